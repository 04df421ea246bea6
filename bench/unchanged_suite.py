"""A first load by `cdc_hash`, then the same input again by `cdc_hash` and by `diff`."""

from functools import partial

from databases import Database, on_each_server
from dataset import Dataset
from measure import Pipeline, Sample, cells, print_table
from sql_suite import check, expected_totals

ROWS = 1_000_000
STEPS = {
    "`cdc_hash`, first load": "cdc_hash",
    "`cdc_hash`, unchanged": "cdc_hash",
    "`diff`, unchanged": "diff",
}
GOAL = 0.6


def turn(
    pipeline: Pipeline, data: Dataset, totals: list[str], server: Database
) -> dict[str, Sample]:
    samples = {}
    with server.fresh() as database:
        for step, strategy in STEPS.items():
            database.query(server.settle)
            samples[step] = pipeline.measure(
                "to-sql.json", INPUT=data.input, DB=database.url, STRATEGY=strategy
            )
            check(database, totals, step)
    return samples


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    rows: list[list[str]] = []
    missed = []
    for name, results in on_each_server(partial(turn, pipeline, data, expected_totals(data)), runs):
        first, unchanged, _ = results.values()
        rows.extend([name, step, *cells(result, first)] for step, result in results.items())
        if data.rows == ROWS and unchanged.seconds > GOAL * first.seconds:
            missed.append(f"an unchanged run into {name} takes over {GOAL} of the first load")
    print_table(
        f"**Unchanged input**, {data.rows:,} rows, fsync on, median of {runs}.",
        ["Database", "", "Wall", "Against the first load", "Peak memory"],
        rows,
    )
    return missed
