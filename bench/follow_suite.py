"""The delay from a commit in the source until a follower has made it visible in the target."""

import math
import sys
import time

from databases import Database, servers
from dataset import Dataset
from following import CHANGES_A_SECOND, PATIENCE_SECONDS, TRANSACTION_ROWS, followed
from measure import BenchError, Pipeline, print_table

CHANGES = 60 * CHANGES_A_SECOND
POLL_SECONDS = 0.01
GOAL_SECONDS = 1.0


def turn(pipeline: Pipeline, server: Database, transactions: int) -> tuple[list[float], float]:
    """Each transaction's delay, too long by up to one poll, and the follower's peak memory."""
    with followed(pipeline, server) as load:
        before, progressed = load.committed, time.monotonic()
        seen: list[float] = []
        with load.writing(transactions) as commits:
            while len(seen) < transactions:
                time.sleep(POLL_SECONDS)
                arrived = load.visible() - before - len(seen)
                now = time.monotonic()
                if arrived > 0:
                    seen += [now] * arrived
                    progressed = now
                elif now - progressed > PATIENCE_SECONDS:
                    raise BenchError(f"on {server.name}, changes have stopped arriving")
                if commits.done():
                    # Raises the writer's error, if it had one.
                    commits.result()
            delays = [end - start for start, end in zip(commits.result(), seen, strict=True)]
        return delays, load.follower.memory_mib("VmHWM")


def percentile(values: list[float], percent: int) -> float:
    """The least value that this share of them does not exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    transactions = math.ceil(data.rows / TRANSACTION_ROWS)
    rows, missed = [], []
    with servers() as databases:
        for server in databases:
            turns = []
            for number in range(1, runs + 1):
                print(f"{server.name}: run {number} of {runs}", file=sys.stderr)
                turns.append(turn(pipeline, server, transactions))
            delays = [delay for some, _ in turns for delay in some]
            figures = [f"{percentile(delays, percent) * 1000:.0f} ms" for percent in (50, 99, 100)]
            rows.append([server.name, *figures, f"{max(peak for _, peak in turns):.0f} MiB"])
            if data.rows == CHANGES and percentile(delays, 99) > GOAL_SECONDS:
                missed.append(f"on {server.name}, over 1% of changes take over {GOAL_SECONDS:g} s")
    print_table(
        f"**Following**, {CHANGES_A_SECOND:,} changes a second for "
        f"{data.rows / CHANGES_A_SECOND:g} s, fsync on, every commit of {runs} run(s).",
        ["Database", "Median delay", "99th percentile", "Longest", "Peak memory"],
        rows,
    )
    return missed
