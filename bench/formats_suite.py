"""Avro and XML, to and from CSV, beside fastavro and lxml."""

import filecmp
import sys
import tempfile
from functools import partial
from pathlib import Path

from csv_suite import SCRATCH
from dataset import Dataset
from measure import BENCH, BenchError, Pipeline, Sample, alternate, measure, print_table, summarise

ROWS = 500_000
SPEED_GOAL = 3
MEMORY_GOAL_MIB = 150


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    """Each contender reads what the other has written, and must arrive at the first file."""

    def ours(source: Path, target: Path) -> Sample:
        return pipeline.measure("convert.json", INPUT=source, OUTPUT=target)

    def peer(source: Path, target: Path) -> Sample:
        return measure([sys.executable, BENCH / "format_peers.py", source, target])

    rows, missed = [], []
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-", dir=SCRATCH) as scratch:
        for kind, name in [("avro", "fastavro"), ("xml", "lxml")]:
            own, other = (Path(scratch) / f"{writer}.{kind}" for writer in ("ours", "peer"))
            results = [own.with_suffix(".csv"), other.with_suffix(".csv")]
            for job, files in [
                (f"CSV to {kind}", [(data.expected, own), (data.expected, other)]),
                (f"{kind} to CSV", [(other, results[0]), (own, results[1])]),
            ]:
                turns = {"pipeline": partial(ours, *files[0]), name: partial(peer, *files[1])}
                fast, slow = map(summarise, alternate(turns, runs).values())
                ratio = slow.seconds / fast.seconds
                times = [f"{one.seconds:.2f} s, {one.peak_mib:.0f} MiB" for one in (fast, slow)]
                rows.append([job, name, *times, f"{ratio:.1f}"])
                if ratio < SPEED_GOAL or fast.peak_mib > MEMORY_GOAL_MIB:
                    missed.append(f"{job} is {ratio:.1f} times as fast as {name}, in {times[0]}")
            if not all(filecmp.cmp(result, data.expected, shallow=False) for result in results):
                raise BenchError(f"the rows have changed on their way through {kind}")
    print_table(f"{data.rows:,} rows", ["", "Peer", "pipeline", "The peer", "Times as fast"], rows)
    return missed
