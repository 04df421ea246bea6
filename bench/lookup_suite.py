"""A lookup by key and time, against a plain lookup of the same facts in the current versions."""

import csv
import json
import random
import sqlite3
import tempfile
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from databases import Postgres, servers
from dataset import Dataset
from measure import BenchError, Pipeline, Sample, alternate, cells, print_table, summarise

ROWS = 1_000_000
FACTS_PER_VERSION = 10
VERSIONS_PER_KEY = 5
GOAL = 2.0

EPOCH = datetime(2020, 1, 1)
SPAN_SECONDS = 5 * 365 * 86_400
VALID_AT = {"field": "at", "effective": "valid_from", "expiration": "valid_to"}
CACHES: dict[str, dict[str, object]] = {"none": {}, "`cache`": {"cache": {}}}

Settings = dict[str, object]
Version = tuple[int, int, str, str]


def time_of(seconds: int) -> str:
    return str(EPOCH + timedelta(seconds=seconds))


@dataclass(frozen=True)
class Work:
    """The facts are in `folder`. Both dictionaries go by the table: `latest` or `history`."""

    folder: Path
    tables: dict[str, list[Version]]
    expected: dict[str, list[str]]


def generate(folder: Path, facts: int) -> Work:
    """Each fact has a random key and time, which leaves a batch few keys in common."""
    rng = random.Random(1)
    keys = max(1, facts // FACTS_PER_VERSION // VERSIONS_PER_KEY)
    starts = [sorted(rng.sample(range(SPAN_SECONDS), VERSIONS_PER_KEY)) for _ in range(keys)]
    history: list[Version] = []
    for key, own in enumerate(starts):
        times = [*map(time_of, own), "9999-12-31 00:00:00"]
        first = key * VERSIONS_PER_KEY
        history.extend((first + n, key, times[n], times[n + 1]) for n in range(VERSIONS_PER_KEY))
    tables = {"latest": history[VERSIONS_PER_KEY - 1 :: VERSIONS_PER_KEY], "history": history}
    for table, rows in tables.items():
        with (folder / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("sk", "id", "valid_from", "valid_to"), *rows])

    expected: dict[str, list[str]] = {"latest": [], "history": []}
    with (folder / "facts.csv").open("w", encoding="utf-8") as file:
        file.write("id,at,amount\n")
        for _ in range(facts):
            key, seconds = rng.randrange(keys), rng.randrange(SPAN_SECONDS)
            file.write(f"{key},{time_of(seconds)},{rng.randrange(10**5) / 100:.2f}\n")
            begun = bisect_right(starts[key], seconds)
            expected["history"].append(str(key * VERSIONS_PER_KEY + begun - 1 if begun else -1))
            expected["latest"].append(str((key + 1) * VERSIONS_PER_KEY - 1))
    return Work(folder, tables, expected)


def statements(work: Work, time_type: str) -> Iterator[str]:
    """Makes the tables. Each statement is short enough to be one argument of a client."""
    for table, rows in work.tables.items():
        times = f"valid_from {time_type}, valid_to {time_type}"
        yield f"CREATE TABLE {table} (sk bigint PRIMARY KEY, id bigint, {times})"
        for start in range(0, len(rows), 1500):
            yield f"INSERT INTO {table} VALUES {', '.join(map(str, rows[start : start + 1500]))}"
        yield f"CREATE INDEX {table}_id ON {table} (id)"


def look_up(pipeline: Pipeline, work: Work, table: str, settings: Settings) -> Sample:
    job, output = work.folder / "lookup.json", work.folder / "output.csv"
    lookup = {"name": "find", "type": "lookup", "match": {"id": "id"}, "fetch": {"sk": "sk"}}
    source = {"table": table} if settings else {"file": str(work.folder / f"{table}.csv")}
    by_time = {"valid_at": VALID_AT, "default": {"sk": -1}} if table == "history" else {}
    stages = [
        {"name": "read", "type": "file_origin", "path": str(work.folder / "facts.csv")},
        {**lookup, **source, **by_time, **settings},
        {"name": "write", "type": "file_destination", "path": str(output)},
    ]
    job.write_text(json.dumps({"stages": stages}), encoding="utf-8")
    sample = pipeline.measure(str(job))
    with output.open(encoding="utf-8") as file:
        found = [line.rstrip().rpartition(",")[2] for line in file]
    output.unlink()
    if found[1:] != work.expected[table]:
        raise BenchError(f"a lookup in `{table}` gave wrong keys")
    return sample


def sources(work: Work) -> Generator[tuple[str, str, Settings], None, None]:
    """Each source's name, caching and settings. Closing the generator stops the servers."""
    yield "CSV file", "in memory", {}
    path = work.folder / "dimension.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        for statement in statements(work, "datetime"):
            connection.execute(statement)
    for caching, cache in CACHES.items():
        yield "SQLite", caching, {"connection": f"sqlite:{path}", **cache}
    with servers() as databases:
        for server in databases:
            is_postgres = isinstance(server, Postgres)
            with server.fresh() as database:
                for statement in statements(work, "timestamp" if is_postgres else "datetime"):
                    database.query(statement)
                database.query("ANALYZE" if is_postgres else "ANALYZE TABLE latest, history")
                for caching, cache in CACHES.items():
                    yield server.name, caching, {"connection": database.url, **cache}


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    rows, missed = [], []
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as folder:
        work = generate(Path(folder), data.rows)
        with closing(sources(work)) as each_source:
            for name, caching, settings in each_source:
                contenders = {
                    f"{name}, {table}": partial(look_up, pipeline, work, table, settings)
                    for table in work.tables
                }
                plain, by_time = map(summarise, alternate(contenders, runs).values())
                rows.append([name, caching, f"{plain.seconds:.2f} s", *cells(by_time, plain)])
                if data.rows == ROWS and by_time.seconds > GOAL * plain.seconds:
                    missed.append(f"`valid_at` takes over {GOAL} plain lookups: {name}, {caching}")
    latest, history = map(len, work.tables.values())
    print_table(
        f"**Lookups**, {data.rows:,} facts against {history:,} versions of {latest:,} keys, "
        f"median of {runs}.",
        ["Source", "Caching", "Plain", "`valid_at`", "Against plain", "Peak memory"],
        rows,
    )
    return missed
