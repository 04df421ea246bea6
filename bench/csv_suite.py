"""CSV to CSV, beside Polars and DuckDB."""

import filecmp
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from databases import started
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

ROWS = 2_000_000
MEMORY_GOAL_MIB = 150

# Writing to memory keeps the disk's speed out of the comparison.
SCRATCH = Path("/dev/shm") if Path("/dev/shm").is_dir() else Path(tempfile.gettempdir())

PLAIN, SCRIPTED, FROM_S3 = "pipeline", "pipeline, the script on every record", "pipeline, from S3"


def upload(data: Dataset, settings: dict[str, str]) -> str:
    """Copies the input to the S3 server, and points this process's children at that server."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update({name: value for name, value in settings.items() if name.startswith("AWS_")})
    keys = f"{settings['AWS_ACCESS_KEY_ID']}:{settings['AWS_SECRET_ACCESS_KEY']}"
    put = [
        "curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--request", "PUT",
        "--user", keys, "--aws-sigv4", "aws:amz:us-east-1:s3",
        "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ]  # fmt: skip
    bucket = f"{settings['PIPELINE_TEST_S3']}/bench"
    output_of([*put, bucket])
    for file in data.input.glob("*.csv"):
        output_of([*put, "--upload-file", file, f"{bucket}/input/{file.name}"])
    return "s3://bench/input"


def without_when(folder: Path) -> str:
    job = json.loads((BENCH / "to-csv.json").read_text(encoding="utf-8"))
    script = next(stage for stage in job["stages"] if stage["type"] == "script")
    del script["when"]
    script["file"] = str(BENCH / script["file"])
    (folder / "scripted.json").write_text(json.dumps(job), encoding="utf-8")
    return str(folder / "scripted.json")


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    def ours(job: str, source: str | Path, output: Path) -> Sample:
        return pipeline.measure(job, INPUT=source, OUTPUT=output)

    def peer(package: str, output: Path) -> Sample:
        return measure([sys.executable, BENCH / "peers.py", package, data.input, output])

    def checked(name: str, write: Callable[[Path], Sample]) -> Sample:
        with tempfile.TemporaryDirectory(prefix="pipeline-bench-", dir=SCRATCH) as folder:
            output = Path(folder) / "output.csv"
            sample = write(output)
            if not (output.exists() and filecmp.cmp(output, data.expected, shallow=False)):
                raise BenchError(f"the output of {name} differs from {data.expected}")
            return sample

    polars, duckdb = f"Polars {version('polars')}", f"DuckDB {version('duckdb')}"
    with started() as settings, tempfile.TemporaryDirectory(prefix="pipeline-bench-") as jobs:
        writers: dict[str, Callable[[Path], Sample]] = {
            PLAIN: partial(ours, "to-csv.json", data.input),
            FROM_S3: partial(ours, "to-csv.json", upload(data, settings)),
            SCRIPTED: partial(ours, without_when(Path(jobs)), data.input),
            polars: partial(peer, "polars"),
            duckdb: partial(peer, "duckdb"),
        }
        turns = alternate(
            {name: partial(checked, name, how) for name, how in writers.items()}, runs
        )
    results = {name: summarise(samples) for name, samples in turns.items()}
    print_table(
        f"**CSV to CSV**, {data.rows:,} rows, output in {SCRATCH}, whole process, "
        f"median of {runs}.",
        ["", "Wall", "Against Polars", "Peak memory"],
        ([name, *cells(result, results[polars])] for name, result in results.items()),
    )

    # The goals are set for one size: on small inputs, start-up is all that is measured.
    goals = [(PLAIN, 0.6, polars), (SCRIPTED, 1, duckdb), (FROM_S3, 1.6, PLAIN)]
    missed = [
        f"{name} takes more than {goal} times as long as {other}"
        for name, goal, other in goals
        if results[name].seconds > goal * results[other].seconds
    ]
    if results[PLAIN].peak_mib > MEMORY_GOAL_MIB:
        missed.append(f"pipeline's peak memory is above {MEMORY_GOAL_MIB} MiB")
    return missed if data.rows == ROWS else []
