"""Catching up on a log of mixed changes, beside Debezium's embedded engine on the same log.

Every row that the table starts with is updated or deleted once, in a random order, so neither
reader saves work by merging the changes of one key.
"""

import random
import sys
import tempfile
from pathlib import Path

import orders
from connection import connect
from databases import Database, Postgres, servers
from dataset import Dataset
from debezium_peer import Debezium
from measure import BenchError, Pipeline, Sample, cells, measure, output_of, print_table, summarise

CHANGES = 1_000_000
INSERTS, UPDATES, DELETES = 40, 40, 20
TRANSACTION_ROWS = INSERTS + UPDATES + DELETES
OURS, PEER = "`pipeline copy --changes`", "Debezium, with batched JDBC"
TIMES_FASTER = 3


def write_changes(source: Database, transactions: int, rows: int) -> None:
    old = random.Random(0).sample(range(1, rows + 1), rows)
    with connect(source) as connection:
        for number in range(transactions):
            first, start = rows + 1 + number * INSERTS, number * (UPDATES + DELETES)
            ids, new = old[start : start + UPDATES + DELETES], range(first, first + INSERTS)
            connection.run(orders.transaction(source, new, ids[:UPDATES], ids[UPDATES:]))


def quieten(database: Database) -> None:
    """Does the server's pending work on the table now, so that no reader pays for it."""
    if isinstance(database, Postgres):
        database.query(f"VACUUM ANALYZE {orders.TABLE}", "CHECKPOINT")
    else:
        database.query(f"FLUSH TABLES {orders.TABLE} FOR EXPORT", "UNLOCK TABLES")


def turn(pipeline: Pipeline, server: Database, transactions: int) -> dict[str, Sample]:
    rows = transactions * (UPDATES + DELETES)
    server.query("CHECKPOINT" if isinstance(server, Postgres) else "RESET MASTER")
    with (
        orders.filled_source(server, rows) as source,
        server.fresh("ours") as ours,
        server.fresh("theirs") as theirs,
        tempfile.TemporaryDirectory(prefix="pipeline-bench-") as scratch,
    ):
        folder = Path(scratch)
        copy = orders.copy_command(pipeline, source, ours, folder)
        peer = Debezium(source, theirs, folder)
        orders.create(theirs)
        theirs.query(orders.insert(theirs, range(1, rows + 1)))
        output_of(copy, folder)
        for target in (ours, theirs):
            quieten(target)
        # The targets share the source's log, and both readers start after what they wrote there.
        output_of(copy, folder)
        peer.take_position()

        write_changes(source, transactions, rows)
        quieten(source)
        expected = orders.totals(source)
        # Ours is first, as it reads to the end of the log and would meet the peer's writes there.
        # The peer stops at the last change, before ours.
        samples = {OURS: measure(copy, folder)}
        orders.check(ours, expected, OURS)
        quieten(ours)
        samples[PEER] = peer.catch_up(transactions * TRANSACTION_ROWS)
        orders.check(theirs, expected, PEER)
    return samples


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    transactions, rest = divmod(data.rows, TRANSACTION_ROWS)
    if rest:
        raise BenchError(f"for the changes suite, --rows must be a multiple of {TRANSACTION_ROWS}")
    rows, missed = [], []
    with servers() as databases:
        for server in databases:
            # Each turn makes its own tables and log, so a warm-up need only load the programs.
            print(f"{server.name}: warm-up", file=sys.stderr)
            turn(pipeline, server, 1)
            turns = []
            for number in range(1, runs + 1):
                print(f"{server.name}: run {number} of {runs}", file=sys.stderr)
                turns.append(turn(pipeline, server, transactions))
            results = {name: summarise([one[name] for one in turns]) for name in (OURS, PEER)}
            rows += [[server.name, name, *cells(results[name], results[PEER])] for name in results]
            slow = results[OURS].seconds * TIMES_FASTER > results[PEER].seconds
            if slow and data.rows == CHANGES:
                missed.append(f"on {server.name}, {OURS} takes over 1/{TIMES_FASTER} of {PEER}")
    print_table(
        f"**Catching up**, {data.rows:,} mixed changes, fsync on, median of {runs}.",
        ["Database", "", "Wall", "Against Debezium", "Peak memory"],
        rows,
    )
    return missed
