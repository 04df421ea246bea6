"""Configures and runs the program in debezium/, which scripts/bench builds."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from databases import Database, Postgres
from measure import BenchError, Command, Sample, measure, output_of
from orders import TABLE

# Four times the default batch and queue, a short wait for a batch to fill, and no needless records.
ENGINE = {
    "name": "bench",
    "topic.prefix": "bench",
    "snapshot.mode": "no_data",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "offset.storage.file.filename": "offsets",
    "offset.flush.interval.ms": "1000",
    "max.batch.size": "8192",
    "max.queue.size": "32768",
    "poll.interval.ms": "100",
    "tombstones.on.delete": "false",
    "extended.headers.enabled": "false",
    "errors.max.retries": "0",
}


def settings(source: Database, target: Database) -> dict[str, str]:
    url = urlsplit(source.url)
    name, address = url.path[1:], f"{url.hostname}:{url.port}{urlsplit(target.url).path}"
    common = ENGINE | {
        "database.hostname": str(url.hostname),
        "database.port": str(url.port),
        "database.user": str(url.username),
        "database.password": str(url.password),
    }
    if isinstance(source, Postgres):
        return common | {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "publication.autocreate.mode": "filtered",
            "database.dbname": name,
            "table.include.list": f"public.{TABLE}",
            "target.url": f"jdbc:postgresql://{address}?reWriteBatchedInserts=true",
        }
    return common | {
        "connector.class": "io.debezium.connector.mariadb.MariaDbConnector",
        "database.server.id": "5400",
        "database.include.list": name,
        "table.include.list": f"{name}.{TABLE}",
        "include.schema.changes": "false",
        "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
        "schema.history.internal.file.filename": "schema-history",
        "target.url": f"jdbc:mariadb://{address}?rewriteBatchedStatements=true",
    }


@dataclass(frozen=True)
class Debezium:
    """Both databases are on one server. Its settings and its position are kept in `folder`."""

    source: Database
    target: Database
    folder: Path

    def command(self, changes: int) -> Command:
        classes = os.environ.get("PIPELINE_BENCH_DEBEZIUM")
        if classes is None:
            raise BenchError("Debezium is not built: run this suite through scripts/bench")
        return [
            "java", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-classpath", classes, "CatchUp", "debezium.properties", str(changes),
        ]  # fmt: skip

    def take_position(self) -> None:
        """Notes where the log ends. The target must have the source's rows already."""
        lines = (f"{key}={value}\n" for key, value in settings(self.source, self.target).items())
        (self.folder / "debezium.properties").write_text("".join(lines))
        output_of(self.command(0), self.folder)

    def catch_up(self, changes: int) -> Sample:
        return measure(self.command(changes), self.folder)
