"""A sort and a join far larger than their memory budget, against the faster of two peers."""

import random
import sys
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from dataset import Dataset
from measure import (
    BENCH,
    BenchError,
    Pipeline,
    Sample,
    alternate,
    cells,
    measure,
    print_table,
    summarise,
)

ROWS = 10_000_000
BUDGET_MIB = 256
MEMORY_GOAL = 1.5
TIME_GOAL = 1.25


def accounts_of(data: Dataset) -> Path:
    """A row for each customer, in random order."""
    path = data.folder / "accounts.csv"
    if not path.exists():
        rng, ids = random.Random(1), list(range(1, data.rows + 1))
        rng.shuffle(ids)
        draft = path.with_suffix(".draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write("customer_id,account,past_due\n")
            file.writelines(f"{n},{rng.getrandbits(80):020x},{rng.randrange(10**5)}\n" for n in ids)
        draft.rename(path)
    return path


def fingerprint(path: Path, is_ordered: bool) -> tuple[int, int]:
    """The number of lines, and a checksum that counts their order only if it matters."""
    lines = total = 0
    with path.open("rb") as file:
        for line in file:
            lines += 1
            total = zlib.crc32(line, total) if is_ordered else total + zlib.crc32(line)
    return lines, total


def compare(work: str, pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    accounts, seen = accounts_of(data), set()

    def ours(output: Path) -> Sample:
        inputs = {"INPUT": data.input} | ({"ACCOUNTS": accounts} if work == "join" else {})
        budget = f"--memory={BUDGET_MIB}MiB"
        return pipeline.measure(f"{work}.json", budget, OUTPUT=output, **inputs)

    def peer(name: str, output: Path) -> Sample:
        script = BENCH / "sort_peers.py"
        paths = [data.input, accounts, output]
        return measure([sys.executable, script, name, work, *paths, str(BUDGET_MIB)])

    def checked(name: str, write: Callable[[Path], Sample]) -> Sample:
        with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as folder:
            output = Path(folder) / "output.csv"
            sample = write(output)
            seen.add(found := fingerprint(output, work == "sort"))
            if len(seen) > 1 or found[0] != data.rows + 1:
                raise BenchError(f"the output of {name} differs from that of the others")
            return sample

    duckdb = f"DuckDB {version('duckdb')}"
    writers: dict[str, Callable[[Path], Sample]] = {
        "pipeline": ours,
        duckdb: partial(peer, "duckdb"),
        "GNU sort and join": partial(peer, "gnu"),
    }
    try:
        checked(duckdb, writers[duckdb])
    except BenchError as error:
        if "Out of Memory" not in str(error):
            raise
        print(f"\n{duckdb} cannot finish the {work} in {BUDGET_MIB} MiB on all cores.")
        del writers[duckdb]
        writers[f"{duckdb}, one thread"] = partial(peer, "duckdb-1")
    turns = alternate({name: partial(checked, name, how) for name, how in writers.items()}, runs)
    results = {name: summarise(samples) for name, samples in turns.items()}
    rival = min(results.keys() - {"pipeline"}, key=lambda name: results[name].seconds)
    print_table(
        f"**The {work}**, {data.rows:,} rows, a budget of {BUDGET_MIB} MiB, whole process, "
        f"median of {runs}.",
        ["", "Wall", f"Against {rival}", "Peak memory"],
        ([name, *cells(result, results[rival])] for name, result in results.items()),
    )
    missed = []
    if data.rows == ROWS and results["pipeline"].seconds > TIME_GOAL * results[rival].seconds:
        missed.append(f"the {work} takes more than {TIME_GOAL} times as long as in {rival}")
    if results["pipeline"].peak_mib > MEMORY_GOAL * BUDGET_MIB:
        missed.append(f"the {work}'s peak memory is above {MEMORY_GOAL} times its budget")
    return missed


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    return compare("sort", pipeline, data, runs) + compare("join", pipeline, data, runs)
