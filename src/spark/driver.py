"""Spark's side of `pipeline submit`: each task starts the binary, and no value is decoded here."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

import pyarrow
from pyspark import SparkFiles, TaskContext
from pyspark.sql import SparkSession, functions

# As in engine/src/modes/shard/shuffle/envelope.rs.
ENVELOPE = "part int, shuffle int, place binary, shape long, payload binary"
ARROW_ENVELOPE = pyarrow.schema(
    [
        ("part", pyarrow.int32()),
        ("shuffle", pyarrow.int32()),
        ("place", pyarrow.binary()),
        ("shape", pyarrow.int64()),
        ("payload", pyarrow.binary()),
    ]
)
SETTINGS = {
    # Two attempts at one shard would only take it from each other.
    "spark.speculation": "false",
    # A partition's number is its shard, so none may be merged or dropped.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
}
# A task's own message comes back inside Spark's, between these.
OPENING, CLOSING = "[[pipeline ", " pipeline]]"

Batches = Iterator[pyarrow.RecordBatch]


@dataclass(frozen=True)
class Binary:
    """The shipped program. It reaches the executors inside each task, which Spark never shows."""

    name: str
    spec: dict[str, Any] = field(repr=False)

    @contextmanager
    def call(self, work: str, phase: int, shard: int) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Gives its standard input and output, and raises its error if it fails."""
        variables = {**os.environ, **self.spec["variables"], "PIPELINE_LOG_FORMAT": "text"}
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                [SparkFiles.get(self.name), "task", work, str(phase), str(shard)],
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
            feed, output = cast("IO[bytes]", process.stdin), cast("IO[bytes]", process.stdout)
            # Where a pipe breaks off, the exit status says why.
            broken_off = suppress(BrokenPipeError, pyarrow.ArrowInvalid)
            is_whole = False
            try:
                with broken_off:
                    feed.write(json.dumps(self.spec).encode() + b"\n")
                    feed.flush()
                    yield feed, output
                    is_whole = True
            except BaseException:
                process.kill()
                raise
            finally:
                process.communicate()
            log.seek(0)
            said = log.read().decode(errors="replace")
        sys.stderr.write(said)
        if process.returncode != 0 or not is_whole:
            _, is_error, error = f"\n{said}".rpartition("\nerror: ")
            cause = error.strip() if is_error else f"status {process.returncode}\n{said}".strip()
            raise RuntimeError(f"{OPENING}shard {shard}: {cause}{CLOSING}")

    def read(self, shard: int) -> None:
        with self.call("run", 0, shard):
            pass

    def send(self, phase: int, senders: Batches) -> Batches:
        for shard in (shard for batch in senders for shard in batch["id"].to_pylist()):
            with self.call("send", phase, shard) as (_, output):
                yield from pyarrow.ipc.open_stream(output)

    def receive(self, phase: int, shards: list[int], envelopes: Batches) -> Batches:
        shard = cast("TaskContext", TaskContext.get()).partitionId()
        if shard in shards:
            with (
                self.call("run", phase, shard) as (feed, _),
                pyarrow.ipc.new_stream(feed, ARROW_ENVELOPE) as stream,
            ):
                for batch in envelopes:
                    stream.write_batch(batch.cast(ARROW_ENVELOPE))
        yield from ()


def shuffle(spark: SparkSession, binary: Binary, phase: int, shards: list[int], count: int) -> None:
    # Spark places a row by a hash, so each shard needs a number that hashes to its own partition.
    numbers = dict(spark.range(64 * count).selectExpr(f"pmod(hash(id), {count})", "id").collect())
    choices = functions.array(*(functions.lit(numbers[n]).cast("long") for n in range(count)))
    part = functions.col("part")
    (
        spark.range(count, numPartitions=count)
        .mapInArrow(lambda senders: binary.send(phase, iter(senders)), ENVELOPE)
        .where(part.isin(shards))
        .repartition(count, choices[part])
        .sortWithinPartitions("shuffle", "place")
        .mapInArrow(lambda rows: binary.receive(phase, shards, iter(rows)), "nothing int")
        .collect()
    )


def main(assignment_file: Path, failure_file: Path) -> None:
    assignment = json.loads(assignment_file.read_text(encoding="utf-8"))
    assignment_file.unlink()
    program = Path(assignment["program"])
    binary = Binary(program.name, assignment["spec"])
    spark = SparkSession.builder.config(map=dict(SETTINGS)).getOrCreate()
    try:
        spark.sparkContext.addFile(program.as_uri())
        for phase, shards in enumerate(assignment["phases"]):
            if shards and phase == 0:
                spark.sparkContext.parallelize(shards, len(shards)).foreach(binary.read)
            elif shards:
                shuffle(spark, binary, phase, shards, assignment["shards"])
    except Exception as error:
        pattern = f"RuntimeError: {re.escape(OPENING)}(.*?){re.escape(CLOSING)}"
        if found := re.search(pattern, str(error), re.DOTALL):
            failure_file.write_text(found[1], encoding="utf-8")
        raise
    finally:
        spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
