"""A steady load of changes on a table of constant size, and a `copy --follow` that reads it."""

import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import orders
from connection import Connection, connect
from databases import Database
from measure import BenchError, Command, Pipeline, output_of

TABLE_ROWS = 100_000
CHANGES_A_SECOND = 1000
# Each transaction deletes as many of the oldest rows as it inserts.
INSERTS, UPDATES = 3, 4
TRANSACTION_ROWS = 2 * INSERTS + UPDATES
# A writer that manages less of its rate has made the test easier than it claims to be.
LEAST_OF_RATE = 0.95
PATIENCE_SECONDS = 60


class Follower:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self.log = process, log

    def failure(self) -> BenchError:
        code = self.process.returncode
        return BenchError(f"the follower ended with {code}:\n{self.log.read_text()[-4000:]}")

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise self.failure()

    def memory_mib(self, field: str) -> float:
        """Linux calls the resident memory VmRSS, and its peak VmHWM."""
        self.check_alive()
        for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) / 1024
        # Only a process that is ending has no memory.
        self.process.wait()
        raise self.failure()


@contextmanager
def follow(copy: Command, folder: Path) -> Iterator[Follower]:
    log = folder / "follower.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            [*copy, "--follow"], cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    follower = Follower(process, log)
    try:
        yield follower
        process.terminate()
        if process.wait(PATIENCE_SECONDS) != 0:
            raise follower.failure()
    except subprocess.TimeoutExpired:
        raise BenchError("the follower did not stop at a signal") from None
    finally:
        process.kill()
        process.wait()


class Load:
    """Numbers its transactions from 1. The target's highest key tells which it has."""

    def __init__(
        self, source: Database, writer: Connection, reader: Connection, follower: Follower
    ) -> None:
        self.source, self.writer, self.reader, self.follower = source, writer, reader, follower
        self.committed = 0
        self.random = random.Random(0)

    def commit(self) -> None:
        oldest = 1 + self.committed * INSERTS
        kept, new = oldest + INSERTS, oldest + TABLE_ROWS
        updated = self.random.sample(range(kept, new), UPDATES)
        inserted, deleted = range(new, new + INSERTS), range(oldest, kept)
        self.writer.run(orders.transaction(self.source, inserted, updated, deleted))
        self.committed += 1

    def visible(self) -> int:
        self.follower.check_alive()
        return (int(self.reader.ask(orders.NEWEST)) - TABLE_ROWS) // INSERTS

    def await_target(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.visible() < self.committed:
            if time.monotonic() > deadline:
                raise BenchError(f"on {self.source.name}, the target does not catch up")
            time.sleep(0.05)

    def write(self, transactions: int, stop: threading.Event) -> list[float]:
        interval = TRANSACTION_ROWS / CHANGES_A_SECOND
        times: list[float] = []
        start = time.monotonic()
        for number in range(transactions):
            if stop.wait(start + number * interval - time.monotonic()):
                return times
            self.commit()
            times.append(time.monotonic())
        share = transactions * interval / (time.monotonic() - start)
        if share < LEAST_OF_RATE:
            rate = f"{share * CHANGES_A_SECOND:.0f} changes a second"
            raise BenchError(f"on {self.source.name}, the writer managed only {rate}")
        return times

    @contextmanager
    def writing(self, transactions: int) -> Iterator[Future[list[float]]]:
        """Commits at an even pace in a thread, which gives the monotonic time of each commit."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            try:
                yield thread.submit(self.write, transactions, stop)
            finally:
                stop.set()


@contextmanager
def followed(pipeline: Pipeline, server: Database) -> Iterator[Load]:
    """Begins once the follower is on the log. At the end, the target must equal the source."""
    with (
        orders.filled_source(server, TABLE_ROWS) as source,
        server.fresh("replica") as target,
        tempfile.TemporaryDirectory(prefix="pipeline-bench-") as scratch,
    ):
        folder = Path(scratch)
        copy = orders.copy_command(pipeline, source, target, folder)
        output_of(copy, folder)
        with follow(copy, folder) as follower, connect(source) as writer, connect(target) as reader:
            load = Load(source, writer, reader, follower)
            load.commit()
            load.await_target()
            yield load
            load.await_target()
        orders.check(target, orders.totals(source), "the follower")
