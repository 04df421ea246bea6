"""The table that the change-log benchmarks write to: its statements and its checksum."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from databases import Database, Postgres
from measure import BenchError, Command, Pipeline

TABLE = "orders"
COLUMNS = "id, customer_id, status, email, note, amount, changed_at"
NEWEST = f"SELECT max(id) FROM {TABLE}"


def create(database: Database) -> None:
    timestamp = "timestamp" if isinstance(database, Postgres) else "datetime(6)"
    database.query(
        f"CREATE TABLE {TABLE} (id bigint PRIMARY KEY, customer_id bigint NOT NULL, "
        "status varchar(16) NOT NULL, email varchar(80) NOT NULL, note varchar(200), "
        f"amount decimal(12,2) NOT NULL, changed_at {timestamp} NOT NULL)"
    )


def moment(number: int) -> str:
    """A literal that depends on the number alone, so that a statement can be repeated exactly."""
    return f"TIMESTAMP '{datetime(2025, 1, 1) + timedelta(microseconds=1001 * number)}'"


def insert(database: Database, ids: range) -> str:
    if isinstance(database, Postgres):
        series = f"generate_series({ids[0]}::bigint, {ids[-1]}) AS seq"
    else:
        series = f"seq_{ids[0]}_to_{ids[-1]}"
    return (
        f"INSERT INTO {TABLE} ({COLUMNS}) SELECT seq, seq * 7919 % 100003, 'new', "
        "concat('customer', seq * 7919 % 100003, '@example.com'), "
        "CASE WHEN seq % 4 > 0 THEN md5(concat('note', seq)) END, "
        f"seq * 31 % 100000 * 0.01, {moment(ids[0])} FROM {series}"
    )


def transaction(
    database: Database, inserted: range, updated: Iterable[int], deleted: Iterable[int]
) -> str:
    """Its last change is the row with the highest key, so a target that has that row has it all."""

    def among(ids: Iterable[int]) -> str:
        return f"WHERE id IN ({', '.join(map(str, ids))})"

    change = f"status = 'paid', amount = amount + 1, changed_at = {moment(inserted[0])}"
    return (
        f"BEGIN; UPDATE {TABLE} SET {change} {among(updated)}; "
        f"DELETE FROM {TABLE} {among(deleted)}; {insert(database, inserted)}; COMMIT;"
    )


def totals(database: Database) -> Sequence[str]:
    """The number of rows, and the sum of a hash of every value in each."""
    digits = f"left(md5(concat_ws('|', {COLUMNS})), 15)"
    if isinstance(database, Postgres):
        number = f"('x' || {digits})::bit(60)::bigint"
    else:
        number = f"CAST(conv({digits}, 16, 10) AS UNSIGNED)"
    return database.query(f"SELECT count(*), sum({number}) FROM {TABLE}").split("\t")


def check(target: Database, expected: Sequence[str], writer: str) -> None:
    found = totals(target)
    if found != expected:
        raise BenchError(
            f"on {target.name}, {writer} left the count and checksum {found}, not {expected}"
        )


def copy_command(pipeline: Pipeline, source: Database, target: Database, folder: Path) -> Command:
    options = ["--changes", "--tables", TABLE, "--env", "DEV"]
    return [pipeline.binary, "copy", source.url, target.url, *options, "--state", folder / "state"]


@contextmanager
def filled_source(server: Database, rows: int) -> Iterator[Database]:
    """A new database whose table has the keys from 1 to `rows`."""
    with server.fresh() as source:
        create(source)
        source.query(insert(source, range(1, rows + 1)))
        yield source
        # PostgreSQL drops a database's slots with it, once it has noticed that their readers left.
        busy = "SELECT 1 FROM pg_replication_slots WHERE active"
        deadline = time.monotonic() + 60
        while isinstance(server, Postgres) and server.query(busy) and time.monotonic() < deadline:
            time.sleep(0.1)
