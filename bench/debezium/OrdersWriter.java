import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** Applies Debezium's records to the table of orders.py, in one transaction for each batch. */
final class OrdersWriter {
    private static final List<String> VALUES =
            List.of("customer_id", "status", "email", "note", "amount", "changed_at");

    private final Connection connection;
    private final PreparedStatement upsert;

    OrdersWriter(String url, String user, String password) throws SQLException {
        boolean postgres = url.startsWith("jdbc:postgresql:");
        String assignment = postgres ? "%1$s = excluded.%1$s" : "%1$s = VALUES(%1$s)";
        connection = DriverManager.getConnection(url, user, password);
        connection.setAutoCommit(false);
        upsert = connection.prepareStatement(
                "INSERT INTO orders (id, " + String.join(", ", VALUES) + ")"
                        + " VALUES (?" + ", ?".repeat(VALUES.size()) + ")"
                        + (postgres ? " ON CONFLICT (id) DO UPDATE SET " : " ON DUPLICATE KEY UPDATE ")
                        + VALUES.stream().map(assignment::formatted).collect(Collectors.joining(", ")));
    }

    /** Commits the changes among these records, and returns their number. */
    int write(List<SourceRecord> records) throws SQLException {
        // Each key's last row, or null if it was deleted. The order of keys is the cheapest to write.
        Map<Long, Struct> rows = new TreeMap<>();
        int changes = 0;
        for (SourceRecord record : records) {
            if (record.topic().endsWith(".orders") && record.value() instanceof Struct change) {
                rows.put(((Struct) record.key()).getInt64("id"), change.getStruct("after"));
                changes++;
            }
        }

        // The drivers merge a batch of inserts into few statements, but not one of deletes.
        StringJoiner deleted = new StringJoiner(",");
        for (Map.Entry<Long, Struct> entry : rows.entrySet()) {
            if (entry.getValue() == null) {
                deleted.add(entry.getKey().toString());
            } else {
                add(entry.getValue());
            }
        }
        if (deleted.length() > 0) {
            try (Statement delete = connection.createStatement()) {
                delete.executeUpdate("DELETE FROM orders WHERE id IN (" + deleted + ")");
            }
        }
        upsert.executeBatch();
        connection.commit();
        return changes;
    }

    private void add(Struct row) throws SQLException {
        Instant changed = Instant.EPOCH.plus(row.getInt64("changed_at"), ChronoUnit.MICROS);
        upsert.setLong(1, row.getInt64("id"));
        upsert.setLong(2, row.getInt64("customer_id"));
        upsert.setString(3, row.getString("status"));
        upsert.setString(4, row.getString("email"));
        upsert.setString(5, row.getString("note"));
        upsert.setBigDecimal(6, (BigDecimal) row.get("amount"));
        upsert.setObject(7, LocalDateTime.ofInstant(changed, ZoneOffset.UTC));
        upsert.addBatch();
    }
}
