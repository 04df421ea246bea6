"""Follows a steady load on PostgreSQL and MariaDB at once, and fails if memory grows."""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from databases import MariaDb, servers
from following import CHANGES_A_SECOND, TRANSACTION_ROWS, Load, followed
from measure import BenchError, Pipeline, output_of, print_table, unwind_on_signals
from run import machine, program

WARM_UP_SECONDS = 60
# Memory may grow by the larger of these.
MARGIN_SHARE, MARGIN_MIB = 0.1, 4
# Left alone, MariaDB keeps its whole log.
TRIM_LOG = "SET GLOBAL max_binlog_size = 64 * 1024 * 1024, GLOBAL binlog_expire_logs_seconds = 600"


def minutes(text: str) -> float:
    if not 0.1 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be at least 0.1")
    return float(text)


def progress(load: Load, resident_mib: float) -> str:
    visible = load.visible()
    behind = max(load.committed - visible, 0) * TRANSACTION_ROWS
    applied = f"{visible * TRANSACTION_ROWS:,} changes"
    return f"{load.source.name} {applied}, {behind:,} behind, {resident_mib:.1f} MiB"


def watch(loads: Sequence[Load], seconds: int) -> dict[Load, list[float]]:
    """Runs the loads, and returns each follower's resident memory at every second."""
    resident: dict[Load, list[float]] = {load: [] for load in loads}
    transactions = seconds * CHANGES_A_SECOND // TRANSACTION_ROWS
    with ExitStack() as stack:
        writers = [stack.enter_context(load.writing(transactions)) for load in loads]
        start = time.monotonic()
        for second in range(1, seconds + 1):
            time.sleep(max(start + second - time.monotonic(), 0))
            for load, writer in zip(loads, writers, strict=True):
                resident[load].append(load.follower.memory_mib("VmRSS"))
                if writer.done():
                    # Raises the writer's error, if it had one.
                    writer.result()
            if second % 60 == 0 or second == seconds:
                states = "; ".join(progress(load, resident[load][-1]) for load in loads)
                print(f"minute {second / 60:g}: {states}", file=sys.stderr)
        for writer in writers:
            writer.result()
    return resident


def soak(pipeline: Pipeline, seconds: int) -> list[str]:
    warm_up = min(WARM_UP_SECONDS, seconds // 10)
    tenth = math.ceil((seconds - warm_up) / 10)
    rows, failures = [], []
    with servers() as databases, ExitStack() as stack:
        for server in databases:
            if isinstance(server, MariaDb):
                server.query(TRIM_LOG)
        loads = [stack.enter_context(followed(pipeline, server)) for server in databases]
        for load, samples in watch(loads, seconds).items():
            first = statistics.median(samples[warm_up : warm_up + tenth])
            last = statistics.median(samples[-tenth:])
            figures = (first, last, load.follower.memory_mib("VmHWM"))
            rows.append([load.source.name, *(f"{figure:.1f} MiB" for figure in figures)])
            if last - first > max(MARGIN_SHARE * first, MARGIN_MIB):
                failures.append(f"on {load.source.name}, memory grew by {last - first:.1f} MiB")
        print_table(
            f"**Resident memory**, following {CHANGES_A_SECOND:,} changes a second for "
            f"{seconds / 60:g} minutes; medians, after a warm-up of {warm_up} s. "
            f"It may grow by {MARGIN_SHARE:.0%} or {MARGIN_MIB} MiB, whichever is more.",
            ["Database", "First tenth", "Last tenth", "Peak"],
            rows,
        )
    print("\nEach target equals its source.")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=minutes, default=60, help="how long (60)")
    # scripts/soak supplies this.
    parser.add_argument("--binary", type=program, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()

    unwind_on_signals()
    try:
        print(f"{machine()}; {output_of([args.binary, '--version'])}.", flush=True)
        failures = soak(Pipeline(args.binary), round(args.minutes * 60))
    except BenchError as error:
        failures = [str(error)]
    if failures:
        sys.exit("\n".join(f"soak: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
