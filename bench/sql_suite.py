"""CSV into a table with a primary key, then the same rows again as an upsert.

The databases' own loaders get the finished rows, and do none of the job's transforms.
"""

import csv
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from databases import Database, servers
from dataset import Dataset
from measure import BenchError, Pipeline, Sample, alternate, cells, measure, print_table, summarise

ROWS = 1_000_000
STRATEGIES = ["insert", "upsert"]
GOALS = {"insert": 1.1, "upsert": 1.2}

# The last two catch a null stored as empty text, and text read in the wrong encoding.
TOTALS = "SELECT count(*), sum(balance), count(phone), sum(char_length(address)) FROM customers"

Writer = Callable[[Database, str], Sample]


def expected_totals(data: Dataset) -> list[str]:
    rows, balance, phones, characters = 0, Decimal(0), 0, 0
    with data.expected.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows += 1
            balance += Decimal(row["balance"])
            phones += bool(row["phone"])
            characters += len(row["address"])
    return [str(total) for total in (rows, balance, phones, characters)]


def check(database: Database, expected: list[str], step: str) -> None:
    found = database.query(TOTALS).split("\t")
    if found != expected:
        raise BenchError(
            f"after {step} into {database.name}, `{TOTALS}` gives {found}, not {expected}"
        )


def turn(server: Database, write: Writer, name: str, expected: list[str]) -> dict[str, Sample]:
    samples = {}
    with server.fresh() as database:
        for strategy in STRATEGIES:
            # Spoils one row, if there is one yet, so that an upsert that does nothing is caught.
            database.query("UPDATE customers SET balance = balance + 1 WHERE id = 1", server.settle)
            samples[strategy] = write(database, strategy)
            check(database, expected, f"the {strategy} by {name}")
    return samples


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    def ours(database: Database, strategy: str) -> Sample:
        return pipeline.measure("to-sql.json", INPUT=data.input, DB=database.url, STRATEGY=strategy)

    def theirs(database: Database, strategy: str) -> Sample:
        statements = [database.load()] if strategy == "insert" else database.upsert()
        return measure(database.command(*statements), cwd=data.folder)

    expected, missed = expected_totals(data), []
    with servers() as databases:
        for server in databases:
            writers: dict[str, Writer] = {"pipeline": ours, server.loader: theirs}
            turns = alternate(
                {name: partial(turn, server, how, name, expected) for name, how in writers.items()},
                runs,
            )
            rows = []
            for strategy in STRATEGIES:
                results = {name: summarise([t[strategy] for t in turns[name]]) for name in turns}
                for name, result in results.items():
                    rows.append([strategy, name, *cells(result, results[server.loader])])
                ratio = results["pipeline"].seconds / results[server.loader].seconds
                if data.rows == ROWS and ratio > GOALS[strategy]:
                    missed.append(
                        f"an {strategy} into {server.name} takes {ratio:.2f} of its loader's"
                    )
            print_table(
                f"**Into {server.name} {server.version()}**, {data.rows:,} rows, fsync on, median "
                f"of {runs}. The loader gets finished rows, and upserts through a staging table.",
                ["Strategy", "", "Wall", "Against the loader", "Client's peak memory"],
                rows,
            )
    return missed
