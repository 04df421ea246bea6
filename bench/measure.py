"""Runs whole processes, times them, and prints tables of the results."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

BENCH = Path(__file__).resolve().parent
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

Command = Sequence[str | Path]
T = TypeVar("T")


class BenchError(Exception):
    """A command failed or gave a wrong result, so its timings would mean nothing."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mib: float


def unwind_on_signals() -> None:
    """Unwinding stops the servers and frees the tmpfs."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))


def output_of(command: Command, cwd: Path | None = None) -> str:
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise BenchError(f"a command ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def measure(command: Command, cwd: Path | None = None) -> Sample:
    # Linux starts a child's peak memory at its parent's, so the parent that calls wait4 is GNU
    # time, at about 1 MiB, and not this interpreter.
    with tempfile.NamedTemporaryFile("r") as peak_kib:
        start = time.perf_counter()
        output_of(["time", "--format=%M", "--output", peak_kib.name, *command], cwd)
        return Sample(time.perf_counter() - start, int(peak_kib.read()) / 1024)


@dataclass(frozen=True)
class Pipeline:
    binary: Path

    def measure(self, job: str, *flags: str, **parameters: str | Path) -> Sample:
        """Runs a pipeline file of this folder, with no state from an earlier run."""
        options = [part for name, value in parameters.items() for part in ("-p", f"{name}={value}")]
        with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as state:
            return measure(
                [
                    self.binary,
                    "run",
                    BENCH / job,
                    *options,
                    *flags,
                    "--env",
                    "DEV",
                    "--state",
                    state,
                ]
            )


def alternate(contenders: Mapping[str, Callable[[], T]], runs: int) -> dict[str, list[T]]:
    """Takes turns, so that drift in the machine's speed falls on all alike. Drops a warm-up."""
    results: dict[str, list[T]] = {name: [] for name in contenders}
    for turn in range(runs + 1):
        for name, contender in contenders.items():
            print(f"{name}: {f'run {turn} of {runs}' if turn else 'warm-up'}", file=sys.stderr)
            results[name].append(contender())
    return {name: turns[1:] for name, turns in results.items()}


def summarise(samples: Sequence[Sample]) -> Sample:
    """The median time and the highest peak."""
    return Sample(
        statistics.median(sample.seconds for sample in samples),
        max(sample.peak_mib for sample in samples),
    )


def print_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{caption}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def cells(sample: Sample, baseline: Sample) -> list[str]:
    """Wall time, its ratio to the baseline's, and peak memory."""
    ratio = sample.seconds / baseline.seconds
    return [f"{sample.seconds:.2f} s", f"{ratio:.2f}", f"{sample.peak_mib:.0f} MiB"]
