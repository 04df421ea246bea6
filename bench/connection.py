"""A database's own client, kept open for statements too frequent to start one for each."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from databases import Database
from measure import BenchError


@dataclass(frozen=True)
class Connection:
    name: str
    statements: IO[str]
    answers: IO[str]

    def ask(self, sql: str) -> str:
        """Runs statements that print one line between them, and waits for that line."""
        with suppress(BrokenPipeError):
            self.statements.write(f"{sql};\n")
            self.statements.flush()
        answer = self.answers.readline()
        if not answer:
            raise BenchError(f"the client of {self.name} has ended")
        return answer.strip()

    def run(self, sql: str) -> None:
        """Runs statements that print nothing and end in a semicolon, and waits for them."""
        self.ask(f"{sql} SELECT 1")


@contextmanager
def connect(database: Database) -> Iterator[Connection]:
    pipe = subprocess.PIPE
    with subprocess.Popen(database.command(), stdin=pipe, stdout=pipe, text=True) as client:
        assert client.stdin and client.stdout
        try:
            yield Connection(database.name, client.stdin, client.stdout)
        finally:
            # A client that has died must not hide the error that says so.
            with suppress(BrokenPipeError):
                client.stdin.close()
