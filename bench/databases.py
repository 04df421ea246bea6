"""The test servers as their own clients drive them: the table, the loader and the upsert."""

import shlex
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

from expected import COLUMNS
from measure import (
    BENCH,
    STOP_SIGNALS,
    BenchError,
    Command,
    Sample,
    alternate,
    output_of,
    summarise,
)

SCRIPTS = BENCH.parent / "scripts"


def columns(timestamp: str) -> str:
    types = {"id": "bigint PRIMARY KEY", "signed_up_at": timestamp, "balance": "decimal(12,2)"}
    return ", ".join(f"{name} {types.get(name, 'text')}" for name in COLUMNS)


class Database(ABC):
    """Its loader reads `expected.csv` from the working directory, so no path needs quoting."""

    name: str
    loader: str
    create_table: str
    flush: str
    """Finishes earlier writes, so that the next contender doesn't pay for them."""
    settle: str
    """That, and clears away their log."""

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def command(self, *statements: str) -> Command:
        """The client, running these on one connection and printing tab-separated values.

        Given none, it runs those on its standard input, and answers each at once.
        """

    @abstractmethod
    def load(self, table: str = "customers") -> str: ...

    @abstractmethod
    def upsert(self) -> list[str]: ...

    def query(self, *statements: str) -> str:
        return output_of(self.command(*statements))

    def version(self) -> str:
        return self.query("SELECT version()").removeprefix(self.name).split()[0].partition("-")[0]

    @contextmanager
    def fresh(self, name: str = "bench") -> Iterator["Database"]:
        """A new database on the same server, with an empty `customers`."""
        self.query(f"CREATE DATABASE {name}")
        database = type(self)(urlsplit(self.url)._replace(path=f"/{name}").geturl())
        database.query(self.create_table)
        yield database
        self.query(f"DROP DATABASE {name}")


class Postgres(Database):
    name = "PostgreSQL"
    loader = "`\\copy`"
    create_table = f"CREATE TABLE customers ({columns('timestamp')})"
    flush = settle = "CHECKPOINT"

    def command(self, *statements: str) -> Command:
        return [
            "psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--field-separator=\t",
            "--set=ON_ERROR_STOP=1", *(f"--command={sql}" for sql in statements), self.url,
        ]  # fmt: skip

    def load(self, table: str = "customers") -> str:
        return f"\\copy {table} FROM 'expected.csv' (FORMAT csv, HEADER, ENCODING 'UTF8')"

    def upsert(self) -> list[str]:
        changes = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS if name != "id")
        return [
            "CREATE TEMPORARY TABLE staging (LIKE customers)",
            self.load("staging"),
            f"INSERT INTO customers SELECT * FROM staging ON CONFLICT (id) DO UPDATE SET {changes}",
        ]


class MariaDb(Database):
    name = "MariaDB"
    loader = "`LOAD DATA LOCAL`"
    create_table = f"CREATE TABLE customers ({columns('datetime(6)')}) CHARACTER SET utf8mb4"
    flush = "FLUSH TABLES customers FOR EXPORT; UNLOCK TABLES"
    settle = f"{flush}; RESET MASTER"

    def command(self, *statements: str) -> Command:
        url = urlsplit(self.url)
        work = f"--execute={'; '.join(statements)}" if statements else "--unbuffered"
        return [
            "mariadb", "--no-defaults", "--batch", "--skip-column-names", "--local-infile",
            f"--host={url.hostname}", f"--port={url.port}", f"--user={url.username}",
            f"--password={url.password}", work, url.path[1:],
        ]  # fmt: skip

    def load(self, table: str = "customers") -> str:
        # An empty cell is a null, and only phones are ever empty.
        targets = ", ".join("@phone" if name == "phone" else name for name in COLUMNS)
        return (
            f"LOAD DATA LOCAL INFILE 'expected.csv' INTO TABLE {table} CHARACTER SET utf8mb4 "
            "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' ESCAPED BY '' IGNORE 1 LINES "
            f"({targets}) SET phone = NULLIF(@phone, '')"
        )

    def upsert(self) -> list[str]:
        changes = ", ".join(f"{name} = VALUES({name})" for name in COLUMNS if name != "id")
        return [
            "CREATE TEMPORARY TABLE staging LIKE customers",
            self.load("staging"),
            f"INSERT INTO customers SELECT * FROM staging ON DUPLICATE KEY UPDATE {changes}",
        ]


@contextmanager
def started(action: str = "start") -> Iterator[dict[str, str]]:
    """The settings of servers of our own, whose data is under TMPDIR, which should be on a disk."""
    if subprocess.run([SCRIPTS / "install-tools"]).returncode != 0:
        raise BenchError("the servers could not be installed")
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as folder:
        services: Command = ["env", f"PIPELINE_SERVICES_DIR={folder}", SCRIPTS / "services"]
        try:
            output_of([*services, action])
            words = shlex.split(output_of([*services, "env"]))
            yield dict(word.split("=", 1) for word in words if word != "export")
        finally:
            # A signal waits until the servers are gone. The script inherits the mask.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            output_of([*services, "stop"])
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def servers() -> Iterator[list[Database]]:
    with started() as urls:
        yield [Postgres(urls["PIPELINE_TEST_POSTGRES"]), MariaDb(urls["PIPELINE_TEST_MYSQL"])]


def on_each_server(
    turn: Callable[[Database], dict[str, Sample]], runs: int
) -> Iterator[tuple[str, dict[str, Sample]]]:
    """Each server's name, and the median of each step that a turn measures."""
    with servers() as databases:
        contenders = {each.name: partial(turn, each) for each in databases}
        for name, turns in alternate(contenders, runs).items():
            yield name, {step: summarise([one[step] for one in turns]) for step in turns[0]}
