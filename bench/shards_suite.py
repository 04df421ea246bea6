"""What a shard costs beyond its rows, by hand and on Spark, and what a shuffle costs a row."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from databases import Database, servers
from dataset import Dataset
from measure import BENCH, BenchError, Command, Pipeline, alternate, measure, print_table

ROWS = 1_000_000
FEW, MANY = 2, 22
ROWS_IN_A_SHARD = 10
TRANSACTIONS = "SELECT xact_commit FROM pg_stat_database WHERE datname = 'state'"


def small_files(data: Dataset, folder: Path, count: int) -> Path:
    """One for each shard."""
    folder.mkdir()
    with min(data.input.glob("*.csv")).open("rb") as source:
        header = next(source)
        for number in range(count):
            rows = b"".join(next(source) for _ in range(ROWS_IN_A_SHARD))
            (folder / f"{number}.csv").write_bytes(header + rows)
    return folder


@contextmanager
def load(server: Database, folder: Path, strategy: str, rows: int) -> Iterator[Command]:
    """The arguments of a load into an empty table, with an empty state store. Checks its result."""
    with (
        server.fresh() as target,
        server.fresh("state") as state,
        tempfile.TemporaryDirectory(prefix="pipeline-bench-") as spool,
    ):
        values = [f"INPUT={folder}", f"DB={target.url}", f"STRATEGY={strategy}"]
        places = ["--env=DEV", "--state", state.url, "--spool", spool]
        yield [BENCH / "to-sql.json", *places, *(f"--param={value}" for value in values)]
        if target.query("SELECT count(*) FROM customers") != str(rows):
            raise BenchError("the shards have loaded the wrong number of rows")


def turn(pipeline: Pipeline, data: Dataset, server: Database, scratch: Path) -> dict[str, float]:
    def submit(folder: Path, strategy: str, rows: int, master: str, shards: int) -> float:
        with load(server, folder, strategy, rows) as arguments:
            spark = ["env", "SPARK_LOCAL_IP=127.0.0.1", pipeline.binary, "submit", *arguments]
            flags = [
                f"--master={master}",
                f"--shards={shards}",
                "--",
                "-c",
                "spark.ui.enabled=false",
            ]
            return measure([*spark, *flags]).seconds

    with load(server, scratch / str(MANY), "insert", MANY * ROWS_IN_A_SHARD) as arguments:
        before = int(server.query(TRANSACTIONS))
        shard = [pipeline.binary, "run", *arguments, "--run-id=bench"]
        seconds = sum(measure([*shard, f"--shard={n}/{MANY}"]).seconds for n in range(MANY))
        figures = {
            "`run --shard`, a task (s)": seconds / MANY,
            "Transactions in the state store, a task": (int(server.query(TRANSACTIONS)) - before)
            / MANY,
        }
    for strategy in ("insert", "upsert"):
        few, many = (
            submit(scratch / str(count), strategy, count * ROWS_IN_A_SHARD, "local[1]", count)
            for count in (FEW, MANY)
        )
        each = (many - few) / (MANY - FEW)
        figures[f"`submit`, {strategy}: Spark's start (s)"] = few - FEW * each
        figures[f"`submit`, {strategy}: a shard (s)"] = each
    with load(server, data.input, "upsert", data.rows) as arguments:
        figures[f"`run`, upsert of {data.rows:,} rows (s)"] = measure(
            [pipeline.binary, "run", *arguments]
        ).seconds
    figures["`submit`, the same in 2 shards (s)"] = submit(
        data.input, "upsert", data.rows, "local[2]", 2
    )
    return figures


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    with servers() as (postgres, _), tempfile.TemporaryDirectory(prefix="pipeline-bench-") as name:
        for count in (FEW, MANY):
            small_files(data, Path(name) / str(count), count)
        contender = partial(turn, pipeline, data, postgres, Path(name))
        turns = alternate({"shards": contender}, runs)["shards"]
    print_table(
        f"**Shards**, state and table on PostgreSQL, median of {runs}.",
        ["", "Cost"],
        ([figure, f"{median(one[figure] for one in turns):.2f}"] for figure in turns[0]),
    )
    return []
