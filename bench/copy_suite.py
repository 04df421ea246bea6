"""A whole PostgreSQL database, copied with and without masks, against pg_dump and pg_restore."""

import json
import secrets
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from databases import Database, servers
from dataset import Dataset
from measure import (
    BENCH,
    BenchError,
    Pipeline,
    Sample,
    alternate,
    cells,
    measure,
    output_of,
    print_table,
    summarise,
)

ROWS = 5_000_000
DUMP, COPY, MASKED = "`pg_dump -Fd -j2`, `pg_restore -j2`", "`pipeline copy`", "With `--policy`"
GOALS = {COPY: 1.0, MASKED: 1.3}

RULES: dict[str, dict[str, object]] = {
    "customers.first_name": {"method": "fake", "kind": "first_name"},
    "customers.last_name": {"method": "fake", "kind": "last_name"},
    "customers.email": {"method": "fake", "kind": "email", "unique": True},
    "customers.phone": {"method": "fpe"},
    "customers.born_on": {"method": "date_shift", "subject": "id"},
    "addresses.street": {"method": "fake", "kind": "street"},
    "addresses.city": {"method": "fake", "kind": "city"},
    "addresses.postcode": {"method": "fpe"},
    "orders.client_ip": {"method": "fake", "kind": "ip"},
    "payments.card_number": {"method": "fpe", "luhn": True},
    "payments.cardholder": {"method": "fake", "kind": "name"},
    "shipments.signed_by": {"method": "fake", "kind": "last_name"},
    "reviews.body": {"method": "fake", "kind": "text"},
    "visits.session_token": {"method": "hash"},
}

COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = 'public' AND table_name <> '_pipeline_ledger' ORDER BY 1, 2"""
KEYS = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> '_pipeline_ledger'
    UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY 1"""


def fingerprints(database: Database) -> dict[str, str]:
    """A sum of hashes for each `table.column`, and under `keys` the indexes and foreign keys."""
    tables: dict[str, list[str]] = {}
    for line in database.query(COLUMNS).splitlines():
        table, column = line.split("\t")
        tables.setdefault(table, []).append(column)
    found = {"keys": database.query(KEYS)}
    for table, columns in tables.items():
        sums = ", ".join(f"sum(hashtext({column}::text))" for column in columns)
        values = database.query(f"SELECT {sums} FROM {table}").split("\t")
        found |= {f"{table}.{name}": value for name, value in zip(columns, values, strict=True)}
    return found


def dump_and_restore(source: Database, target: Database, folder: Path) -> Sample:
    steps = [
        measure(["pg_dump", "-Fd", "-j2", "--file=dump", source.url], folder),
        measure(["pg_restore", "-j2", f"--dbname={target.url}", "dump"], folder),
    ]
    return Sample(sum(step.seconds for step in steps), max(step.peak_mib for step in steps))


def copy(pipeline: Pipeline, source: Database, target: Database, folder: Path) -> Sample:
    return measure([pipeline.binary, "copy", source.url, target.url], folder)


def masked_copy(pipeline: Pipeline, source: Database, target: Database, folder: Path) -> Sample:
    (folder / "policy.json").write_text(json.dumps({"columns": {**RULES, "*.*": "safe"}}))
    key = f"PIPELINE_MASK_KEY={secrets.token_hex(32)}"
    return measure(
        ["env", key, pipeline.binary, "copy", source.url, target.url, "--policy=policy.json"],
        folder,
    )


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    with servers() as (server, _), server.fresh() as source:
        source.query("DROP TABLE customers")
        *psql, url = source.command()
        unit = max(1, data.rows // 1000)
        output_of([*psql, f"--set=unit={unit}", f"--file={BENCH / 'shop.sql'}", url])
        real = fingerprints(source)

        def turn(name: str, work: Callable[[Database, Database, Path], Sample]) -> Sample:
            with server.fresh("target") as target, tempfile.TemporaryDirectory() as folder:
                target.query("DROP TABLE customers", server.settle)
                sample = work(source, target, Path(folder))
                copied = fingerprints(target)
            changed = {key for key, value in real.items() if copied.get(key) != value}
            if changed != (set(RULES) if name == MASKED else set()):
                raise BenchError(f"{name} gave a wrong copy; these differ: {sorted(changed)}")
            return sample

        works: dict[str, Callable[[Database, Database, Path], Sample]] = {
            DUMP: dump_and_restore,
            COPY: partial(copy, pipeline),
            MASKED: partial(masked_copy, pipeline),
        }
        turns = alternate({name: partial(turn, name, work) for name, work in works.items()}, runs)
    results = {name: summarise(samples) for name, samples in turns.items()}
    print_table(
        f"**A whole database**, {1000 * unit:,} rows, {len(RULES)} of {len(real) - 1} columns "
        f"masked, median of {runs}.",
        ["", "Wall", "Ratio", "Peak memory"],
        [[name, *cells(sample, results[DUMP])] for name, sample in results.items()],
    )
    return [
        f"{name} takes over {most} times {DUMP}"
        for name, most in GOALS.items()
        if data.rows == ROWS and results[name].seconds > most * results[DUMP].seconds
    ]
