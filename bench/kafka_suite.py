"""JSON messages into PostgreSQL, beside Kafka Connect with Debezium's JDBC sink.

Both read the same topic. Each message has Connect's schema, without which the sink cannot work.
"""

import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from databases import Database, Postgres, started
from dataset import Dataset
from measure import BenchError, Pipeline, Sample, alternate, cells, print_table, summarise

ROWS = 1_000_000
OURS, PEER = "`pipeline`", "Kafka Connect, from its first row"
MAX_RATIO, MAX_MIB = 0.5, 200
CONTENT = "SELECT count(*), sum(hashtext(customers::text)) FROM customers"
# Counting the rows would slow the load, so the table's size says when to begin that.
SIZE = "SELECT pg_relation_size('customers')"


def write_properties(path: Path, settings: dict[str, object]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def connect_command(brokers: str, target: Database, folder: Path) -> list[str | Path]:
    """A task for each core, and batches of ten times the default, each sent as one statement."""
    classes, url = os.environ.get("PIPELINE_BENCH_CONNECT"), urlsplit(target.url)
    if classes is None:
        raise BenchError("Kafka Connect is not installed: run this suite through scripts/bench")
    worker: dict[str, object] = {
        "bootstrap.servers": brokers,
        "listeners": "http://127.0.0.1:0",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "service_load",
        "consumer.isolation.level": "read_committed",
        "consumer.max.poll.records": 5000,
        "consumer.enable.metrics.push": "false",
    }
    sink: dict[str, object] = {
        "name": uuid.uuid4(),
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "tasks.max": len(os.sched_getaffinity(0)),
        "topics": "customers",
        "connection.url": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}"
        "?reWriteBatchedInserts=true",
        "connection.username": url.username,
        "connection.password": url.password,
        "batch.size": 5000,
    }
    return [
        "java", "-XX:+UseParallelGC", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-classpath", classes, "org.apache.kafka.connect.cli.ConnectStandalone",
        write_properties(folder / "worker.properties", worker),
        write_properties(folder / "sink.properties", sink),
    ]  # fmt: skip


def run_connect(brokers: str, target: Database, rows: int, size: int) -> Sample:
    """A worker never ends, so the clock runs from its first row to its last."""
    with (
        tempfile.TemporaryDirectory(prefix="pipeline-bench-") as folder,
        (Path(folder) / "log").open("w+") as log,
    ):
        command = connect_command(brokers, target, Path(folder))
        worker = subprocess.Popen(command, stdout=log, stderr=log)

        def wait_until(query: str, least: int, pause: float) -> float:
            while int(target.query(query) or 0) < least:
                text = (Path(folder) / "log").read_text()
                if worker.poll() is not None or " ERROR " in text:
                    raise BenchError(f"Kafka Connect has failed:\n{text[:5000]}")
                time.sleep(pause)
            return time.perf_counter()

        try:
            start = wait_until("SELECT count(*) FROM (SELECT FROM customers LIMIT 1) t", 1, 0.1)
            wait_until(SIZE, size * 95 // 100, 0.3)
            end = wait_until("SELECT count(*) FROM customers", rows, 0.2)
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
            return Sample(end - start, int(peak[0]) / 1024)
        finally:
            worker.kill()
            worker.wait()


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    os.environ["PIPELINE_KAFKA_JAVA"] = "-XX:+UseParallelGC -Xmx1g"
    os.environ["PIPELINE_KAFKA_CREATES_PARTITIONS"] = "4"
    with started() as urls, started("kafka") as kafka:
        server, brokers = Postgres(urls["PIPELINE_TEST_POSTGRES"]), kafka["PIPELINE_TEST_KAFKA"]
        with server.fresh() as reference:
            subprocess.run(
                reference.command(reference.load()), cwd=data.expected.parent, check=True
            )
            expected, size = reference.query(CONTENT), int(reference.query(SIZE))
        pipeline.measure("to-kafka.json", INPUT=data.expected, BROKERS=brokers)

        def checked(name: str, load: Callable[[Database], Sample]) -> Callable[[], Sample]:
            def turn() -> Sample:
                with server.fresh() as target:
                    target.query(target.settle)
                    sample = load(target)
                    if target.query(CONTENT) != expected:
                        raise BenchError(f"{name} has not loaded the right rows")
                return sample

            return turn

        loaders: dict[str, Callable[[Database], Sample]] = {
            OURS: lambda to: pipeline.measure("from-kafka.json", BROKERS=brokers, TARGET=to.url),
            PEER: lambda to: run_connect(brokers, to, data.rows, size),
        }
        samples = alternate({name: checked(name, load) for name, load in loaders.items()}, runs)
    results = {name: summarise(samples[name]) for name in loaders}
    print_table(
        f"**From Kafka**, {data.rows:,} JSON messages into PostgreSQL, median of {runs}.",
        ["", "Wall", "Against Kafka Connect", "Peak memory"],
        ([name, *cells(results[name], results[PEER])] for name in results),
    )
    goals = {
        f"{OURS} takes over {MAX_RATIO} of the time of Kafka Connect": (
            results[OURS].seconds > MAX_RATIO * results[PEER].seconds
        ),
        f"{OURS} takes over {MAX_MIB} MiB": results[OURS].peak_mib > MAX_MIB,
    }
    return [goal for goal, is_missed in goals.items() if is_missed and data.rows == ROWS]
