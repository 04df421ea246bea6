"""Times the reference job beside its peers, and prints the results as Markdown."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import bounds_suite
import changes_suite
import copy_suite
import csv_suite
import dataset
import follow_suite
import formats_suite
import kafka_suite
import lookup_suite
import masking_suite
import replication_suite
import scale_suite
import shards_suite
import sort_suite
import sql_suite
import unchanged_suite
from measure import BenchError, Pipeline, output_of, unwind_on_signals

Suite = Callable[[Pipeline, dataset.Dataset, int], list[str]]
"""Given the binary, the data and a number of runs, prints a table and returns the missed goals."""

SUITES: dict[str, tuple[Suite, int]] = {
    "csv": (csv_suite.run, csv_suite.ROWS),
    "scale": (scale_suite.run, csv_suite.ROWS),
    "bounds": (bounds_suite.run, bounds_suite.ROWS),
    "formats": (formats_suite.run, formats_suite.ROWS),
    "sql": (sql_suite.run, sql_suite.ROWS),
    "unchanged": (unchanged_suite.run, unchanged_suite.ROWS),
    "replication": (replication_suite.run, replication_suite.ROWS),
    "copy": (copy_suite.run, copy_suite.ROWS),
    "masking": (masking_suite.run, masking_suite.ROWS),
    "sort": (sort_suite.run, sort_suite.ROWS),
    "lookup": (lookup_suite.run, lookup_suite.ROWS),
    "shards": (shards_suite.run, shards_suite.ROWS),
    "kafka": (kafka_suite.run, kafka_suite.ROWS),
    "changes": (changes_suite.run, changes_suite.CHANGES),
    "follow": (follow_suite.run, follow_suite.CHANGES),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def suite_name(text: str) -> str:
    # Before Python 3.12, `choices` refuses an empty list of positional arguments.
    if text not in SUITES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(SUITES)}")
    return text


def program(text: str) -> Path:
    found = shutil.which(text)
    if found is None:
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(found).absolute()


def machine() -> str:
    facts = (line.partition(":") for line in output_of(["env", "LC_ALL=C", "lscpu"]).splitlines())
    model = next((value.strip() for name, _, value in facts if name.strip() == "Model name"), "CPU")
    return f"{model}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("suites", nargs="*", type=suite_name, help=f"{', '.join(SUITES)} (csv)")
    parser.add_argument("--rows", type=positive, help="rows of input (each suite has a default)")
    parser.add_argument("--runs", type=positive, default=5, help="timed runs after a warm-up (5)")
    # scripts/bench supplies these two.
    parser.add_argument("--binary", type=program, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()

    unwind_on_signals()
    failures: list[str] = []
    try:
        print(f"{machine()}; {output_of([args.binary, '--version'])}.")
        for name in args.suites or ["csv"]:
            suite, rows = SUITES[name]
            data = dataset.Dataset(args.cache.absolute(), args.rows or rows)
            failures += suite(Pipeline(args.binary), data, args.runs)
    except BenchError as error:
        failures.append(str(error))
    if failures:
        sys.exit("\n".join(f"bench: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
