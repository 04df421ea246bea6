import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.SQLException;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Runs Debezium's embedded engine: {@code CatchUp PROPERTIES CHANGES}.
 *
 * <p>It exits as soon as that many changes are committed in the target, so that the engine's
 * shutdown is not timed. With 0, it only saves the log's present position for the next run.
 */
public final class CatchUp implements DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> {
    private static final int PATIENCE_SECONDS = 120;

    private final OrdersWriter writer;
    private final long wanted;
    private final CountDownLatch finished = new CountDownLatch(1);
    private volatile long applied;

    private CatchUp(OrdersWriter writer, long wanted) {
        this.writer = writer;
        this.wanted = wanted;
    }

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(arguments[0]))) {
            settings.load(file);
        }
        long wanted = Long.parseLong(arguments[1]);
        if (wanted == 0) {
            // Only a record carries a position, and an idle table gives none but heartbeats.
            settings.setProperty("heartbeat.interval.ms", "100");
            settings.setProperty("offset.flush.interval.ms", "0");
        }
        OrdersWriter writer = new OrdersWriter(
                settings.getProperty("target.url"),
                settings.getProperty("database.user"),
                settings.getProperty("database.password"));
        CatchUp consumer = new CatchUp(writer, wanted);

        // This format hands over the connector's own records, with no serialisation.
        var engine = DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
                .using(settings)
                .using((success, message, error) -> {
                    if (consumer.finished.getCount() > 0) {
                        fail(message, error);
                    }
                })
                .notifying(consumer)
                .build();
        new Thread(engine).start();
        consumer.await();
        if (wanted == 0) {
            engine.close();
        }
        Runtime.getRuntime().halt(0);
    }

    @Override
    public void handleBatch(
            List<RecordChangeEvent<SourceRecord>> events,
            RecordCommitter<RecordChangeEvent<SourceRecord>> committer)
            throws InterruptedException {
        if (events.isEmpty()) {
            return;
        }
        try {
            applied += writer.write(events.stream().map(RecordChangeEvent::record).toList());
        } catch (SQLException error) {
            fail("the target refused a batch", error);
        }
        // There is one log, so the last record's position stands for the whole batch.
        committer.markProcessed(events.get(events.size() - 1));
        committer.markBatchFinished();
        if (applied >= wanted) {
            finished.countDown();
        }
    }

    private void await() throws InterruptedException {
        long before = applied;
        while (!finished.await(PATIENCE_SECONDS, TimeUnit.SECONDS)) {
            if (applied == before) {
                fail("nothing came after " + applied + " of " + wanted + " changes", null);
            }
            before = applied;
        }
    }

    private static void fail(String message, Throwable cause) {
        System.err.println(message);
        if (cause != null) {
            cause.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }
}
