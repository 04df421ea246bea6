"""What the shipped example holds in memory, and what a follower costs while it has no input."""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from dataset import Dataset
from measure import BENCH, BenchError, Pipeline, measure, print_table

ROWS = 1_000_000
MEMORY_GOAL_MIB = 150
FILES = 20_000
IDLE_GOAL = 0.01
SETTLING_SECONDS = 20
IDLE_SECONDS = 120
WAKING_GOAL_SECONDS = 10


def count(database: Path, table: str) -> int:
    with closing(sqlite3.connect(database)) as connection:
        return int(connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def refresh(pipeline: Pipeline, data: Dataset, folder: Path) -> float:
    """Returns the higher peak of a load into empty tables and of a load over their rows."""
    job = BENCH.parent / "pipelines" / "refresh.json"
    command: list[str | Path] = [pipeline.binary, "run", job, "-p", f"INPUT={data.input}"]
    peak = max(measure(command, folder).peak_mib for _ in range(2))
    out = folder / "out" / "dev"
    loaded = count(out / "eu.db", "customers") + count(out / "us.db", "clients")
    if loaded != data.expected.read_bytes().count(b"\n") - 1:
        raise BenchError(f"refresh.json has loaded {loaded:,} rows")
    return peak


def processor_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle(pipeline: Pipeline, folder: Path) -> tuple[float, float]:
    """Returns the share of a core while nothing comes, and the seconds to load one more file."""
    (folder / "in").mkdir()
    for number in range(FILES):
        (folder / "in" / f"{number:05}.csv").write_text(f"id\n{number}\n")
    table = {"connection": "sqlite:idle.db", "table": "t", "create": True}
    stages = [
        {"name": "read", "type": "file_origin", "path": "in/*.csv", "incremental": True},
        {"name": "load", "type": "sql_destination", **table},
    ]
    (folder / "idle.json").write_text(json.dumps({"version": 1, "name": "idle", "stages": stages}))
    command = [str(pipeline.binary), "run", "idle.json"]
    measure(command, folder)
    with subprocess.Popen([*command, "--follow"], cwd=folder, stderr=subprocess.DEVNULL) as run:
        try:
            time.sleep(SETTLING_SECONDS)
            before = processor_seconds(run.pid)
            time.sleep(IDLE_SECONDS)
            share = (processor_seconds(run.pid) - before) / IDLE_SECONDS
            (folder / "in" / f"{FILES}.csv").write_text(f"id\n{FILES}\n")
            start = time.perf_counter()
            while count(folder / "idle.db", "t") != FILES + 1:
                if time.perf_counter() - start > IDLE_SECONDS:
                    raise BenchError("the follower has not loaded a new file")
                time.sleep(0.1)
            return share, time.perf_counter() - start
        finally:
            run.terminate()


def run(pipeline: Pipeline, data: Dataset, _runs: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as scratch:
        peak = refresh(pipeline, data, Path(scratch))
        share, delay = idle(pipeline, Path(scratch))
    results = [
        (f"Peak MiB of refresh.json on {data.rows:,} rows", peak, MEMORY_GOAL_MIB),
        (f"Percent of a core, idle after {FILES:,} files", share * 100, IDLE_GOAL * 100),
        ("Seconds until it has loaded one more", delay, WAKING_GOAL_SECONDS),
    ]
    rows = ([name, f"{value:.2f}", f"{goal:g}"] for name, value, goal in results)
    print_table("Bounds", ["", "Measured", "Goal"], rows)
    return [
        f"{name}: {value:.2f} is over {goal:g}" for name, value, goal in results if value > goal
    ]
