"""A table copied within one server, and the same rows taken from its change log."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from databases import Database, Postgres, on_each_server
from dataset import Dataset
from measure import (
    BenchError,
    Command,
    Pipeline,
    Sample,
    cells,
    measure,
    output_of,
    print_table,
)
from sql_suite import check, expected_totals

ROWS = 1_000_000
TRANSACTION_ROWS = 1000
LOADED = "loaded"
PIPED, COPY = "Two piped `psql` copies", "`pipeline copy --rows-only`"
CATCH_UP, ONE_TRANSACTION = "Change-log catch-up", "Catch-up of one huge transaction"
# Each step, the one that it is measured against, and the most that it may take of that.
GOALS = [(COPY, PIPED, 1.2), (CATCH_UP, COPY, 2.0), (ONE_TRANSACTION, COPY, None)]


def piped(source: Database, target: Database) -> Sample:
    start = time.perf_counter()
    reader = source.command("COPY customers TO STDOUT")
    with subprocess.Popen(reader, stdout=subprocess.PIPE) as read:
        written = subprocess.run(target.command("COPY customers FROM STDIN"), stdin=read.stdout)
    if read.returncode != 0 or written.returncode != 0:
        raise BenchError("the piped copy failed")
    return Sample(time.perf_counter() - start, 0)


def catch_up(
    pipeline: Pipeline, data: Dataset, source: Database, target: Database, size: int
) -> Sample:
    """Fills the source in transactions of `size` rows, and then takes them from its log."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        given = ["changes.json", "-p", f"FROM={source.url}", "-p", f"TO={target.url}"]
        save = ["copy", source.url, target.url, "--changes", "--tables", "customers"]
        output_of([pipeline.binary, *save, "--save", "changes.json"], folder)
        output_of([pipeline.binary, "run", *given], folder)
        insert = f"INSERT INTO customers SELECT * FROM {LOADED} WHERE id"
        for low in range(0, data.rows, 100 * size):
            starts = range(low, min(low + 100 * size, data.rows), size)
            source.query(*(f"{insert} > {start} AND id <= {start + size}" for start in starts))
        source.query(source.flush)
        sample = measure([pipeline.binary, "run", *given], folder)
        output_of([pipeline.binary, "reset", *given], folder)
    return sample


def turn(
    pipeline: Pipeline, data: Dataset, totals: list[str], server: Database
) -> dict[str, Sample]:
    samples = {}
    with server.fresh() as source, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source.query(source.create_table.replace("customers", LOADED))
        output_of(source.command(source.load(LOADED)), data.folder)
        for step, size in [(ONE_TRANSACTION, data.rows), (CATCH_UP, TRANSACTION_ROWS)]:
            source.query("TRUNCATE customers", server.settle)
            with server.fresh("replica") as target:
                samples[step] = catch_up(pipeline, data, source, target, size)
                check(target, totals, step)
        source.query(f"DROP TABLE {LOADED}")
        # The first read of new rows writes to each of their pages, and neither copy should pay.
        check(source, totals, "the load")
        for step in [COPY, PIPED] if isinstance(server, Postgres) else [COPY]:
            with server.fresh("replica") as target:
                source.query(server.settle)
                copy: Command = [pipeline.binary, "copy", source.url, target.url, "--rows-only"]
                samples[step] = piped(source, target) if step == PIPED else measure(copy, folder)
                check(target, totals, step)
    return samples


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    rows, missed = [], []
    for name, results in on_each_server(partial(turn, pipeline, data, expected_totals(data)), runs):
        if PIPED in results:
            rows.append([name, PIPED, cells(results[PIPED], results[PIPED])[0], "", ""])
        for step, base, most in GOALS:
            baseline = results.get(base, results[step])
            rows.append([name, step, *cells(results[step], baseline)])
            if most and data.rows == ROWS and results[step].seconds > most * baseline.seconds:
                missed.append(f"on {name}, {step} takes over {most} times {base}")
    print_table(
        f"**Replication**, {data.rows:,} rows, fsync on, median of {runs}.",
        ["Database", "", "Wall", "Against `psql`, or the copy", "Peak memory"],
        rows,
    )
    return missed
