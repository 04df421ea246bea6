"""Whether time keeps in step with the input, and memory doesn't, whatever the input's shape."""

import filecmp
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

from csv_suite import ROWS, SCRATCH
from dataset import Dataset
from measure import BenchError, Pipeline, Sample, alternate, print_table, summarise

FACTOR = 10
TIME_GOAL = 11
MEMORY_GOAL = 1.1
"""For the reference job. Smaller inputs end before the queues have filled."""
MEMORY_BOUND_MIB = 256
START_GOAL = 0.05

Maker = Callable[[Path, int], str]
"""Fills `input/` and `expected.csv` in a folder, so many times the small size. Names the job."""


def write_expected(folder: Path, header: bytes, bodies: Iterable[bytes]) -> None:
    with (folder / "expected.csv").open("wb") as expected:
        expected.write(header)
        expected.writelines(bodies)


def repeated(data: Dataset, folder: Path, times: int) -> str:
    for turn in range(times):
        for file in data.input.glob("*.csv"):
            (folder / "input" / f"{turn}-{file.name}").symlink_to(file)
    header, _, body = data.expected.read_bytes().partition(b"\n")
    write_expected(folder, header + b"\n", [body] * times)
    return "to-csv.json"


def grid(shape: Callable[[int], tuple[int, int, int, int]], folder: Path, times: int) -> str:
    """`shape` gives the files, the rows in each, the columns, and the bytes in a cell."""
    files, rows, columns, width = shape(times)
    header = ",".join(f"c{column}" for column in range(columns)).encode() + b"\n"

    def write(file: int) -> bytes:
        cells = (str(row).rjust(width, "x") for row in range(file * rows, (file + 1) * rows))
        body = "".join(",".join([cell] * columns) + "\n" for cell in cells).encode()
        (folder / "input" / f"{file:05}.csv").write_bytes(header + body)
        return body

    write_expected(folder, header, map(write, range(files)))
    return "copy.json"


def ten_rows(data: Dataset, folder: Path, _: int) -> str:
    for source, copy in [
        (min(data.input.glob("*.csv")), "input/ten.csv"),
        (data.expected, "expected.csv"),
    ]:
        with source.open("rb") as lines:
            (folder / copy).write_bytes(b"".join(islice(lines, 11)))
    return "to-csv.json"


def measure(pipeline: Pipeline, make: Maker, sizes: list[int], runs: int) -> list[Sample]:
    def checked(job: str, folder: Path) -> Sample:
        with tempfile.TemporaryDirectory(prefix="pipeline-bench-", dir=SCRATCH) as scratch:
            output = Path(scratch) / "output.csv"
            sample = pipeline.measure(job, INPUT=folder / "input", OUTPUT=output)
            if not filecmp.cmp(output, folder / "expected.csv", shallow=False):
                raise BenchError(f"the output of {job} differs from what is expected")
            return sample

    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as root:
        contenders = {}
        for times in sizes:
            folder = Path(root) / str(times)
            (folder / "input").mkdir(parents=True)
            contenders[f"{times} times"] = partial(checked, make(folder, times), folder)
        return [summarise(samples) for samples in alternate(contenders, runs).values()]


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    reference = f"The reference job, {data.rows:,} rows, then {FACTOR * data.rows:,}"
    shapes: dict[str, Maker] = {
        reference: partial(repeated, data),
        "1,000 files of 10 rows, then 10,000": partial(grid, lambda n: (1000 * n, 10, 13, 10)),
        "1,000 columns, 5,000 rows, then 50,000": partial(grid, lambda n: (1, 5000 * n, 1000, 8)),
        "Rows of 1 MB, 100, then 1,000": partial(grid, lambda n: (1, 100 * n, 2, 500_000)),
    }
    rows, missed = [], []
    for name, make in shapes.items():
        small, large = measure(pipeline, make, [1, FACTOR], runs)
        ratio = large.seconds / small.seconds
        times = [f"{small.seconds:.2f} s", f"{large.seconds:.2f} s", f"{ratio:.1f}"]
        rows.append([name, *times, f"{small.peak_mib:.0f} MiB", f"{large.peak_mib:.0f} MiB"])
        bound = MEMORY_GOAL * small.peak_mib if name == reference else MEMORY_BOUND_MIB
        if data.rows == ROWS and (ratio > TIME_GOAL or large.peak_mib > bound):
            missed.append(f"time or memory grows too fast for: {name}")
    print_table(
        f"**Ten times the input**, median of {runs}.",
        ["", "Wall", "Ten times", "Ratio", "Peak memory", "Ten times"],
        rows,
    )
    (start,) = measure(pipeline, partial(ten_rows, data), [1], 5 * runs)
    print(f"\nThe reference job on ten rows: {1000 * start.seconds:.0f} ms, median of {5 * runs}.")
    return missed + ["ten rows take too long"] * (start.seconds > START_GOAL)
