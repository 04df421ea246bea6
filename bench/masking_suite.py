"""Each method on one field, with the whole process held to one core."""

import json
import os
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dataset import Dataset
from measure import BenchError, Pipeline, Sample, alternate, measure, print_table, summarise

ROWS = 1_000_000
FPE = "`fpe`, 16 digits"
FPE_GOAL = 500_000
KEY = bytes(range(32)).hex()

Maker = Callable[[int], str]
"""Makes a value of a number with 16 digits."""


def day(number: int) -> str:
    return f"{1940 + number % 70}-{2 + number % 11:02}-{1 + number % 27:02}"


def amount(number: int) -> str:
    return f"{1000 + number % 90_000}.{1 + number % 97:02}"


def address(number: int) -> str:
    return f"user{number % 10**7}@mail.example"


def note(number: int) -> str:
    return f"Asked us to send the invoice to {address(number)} before Friday"


METHODS: dict[str, tuple[dict[str, object], Maker]] = {
    FPE: ({"method": "fpe"}, str),
    "`fpe`, 16 digits with `luhn`": ({"method": "fpe", "luhn": True}, str),
    "`fpe`, an e-mail address": ({"method": "fpe"}, address),
    "`hash`": ({"method": "hash"}, str),
    "`fake`, a name": ({"method": "fake", "kind": "name"}, str),
    "`fake`, a unique e-mail address": (
        {"method": "fake", "kind": "email", "unique": True},
        address,
    ),
    "`date_shift`": ({"method": "date_shift", "subject": "v"}, day),
    "`noise`": ({"method": "noise"}, amount),
    "`generalize`": ({"method": "generalize", "to": "year"}, day),
    "`scrub`, 70 characters": ({"method": "scrub"}, note),
    "`keep_last`": ({"method": "keep_last"}, str),
    "`custom`": ({"method": "custom", "pattern": "xxxxxxxxxxxx####"}, str),
    "`regex`": ({"method": "regex", "regex": ".*(.{4})", "groups": [1]}, str),
    "`variable`": ({"method": "variable"}, str),
    "`fixed`": ({"method": "fixed"}, str),
    "`null`": ({"method": "null"}, str),
}


def turn(pipeline: Pipeline, name: str, numbers: list[int]) -> Sample:
    rule, make = METHODS[name]
    values = [make(number) for number in numbers]
    stages = [
        {"name": "read", "type": "file_origin", "path": "in.csv"},
        {"name": "mask", "type": "field_masker", "rules": [{"fields": "v", **rule}]},
        {"name": "write", "type": "file_destination", "path": "out.csv"},
    ]
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as scratch:
        folder = Path(scratch)
        (folder / "in.csv").write_text("\n".join(["v", *values, ""]))
        (folder / "mask.json").write_text(json.dumps({"stages": stages}))
        core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        key = ["env", "--unset=PIPELINE_MASK_KEY_FILE", f"PIPELINE_MASK_KEY={KEY}"]
        sample = measure([*core, *key, pipeline.binary, "run", "mask.json"], folder)
        masked = (folder / "out.csv").read_text().splitlines()[1:]
    # Noise may happen to be zero.
    if len(masked) != len(values) or sum(map(str.__eq__, masked, values)) > len(values) / 1000:
        raise BenchError(f"{name} lost values, or left them as they were")
    if rule["method"] == "fpe" and len(set(masked)) != len(set(values)):
        raise BenchError(f"{name} merged values")
    return sample


def run(pipeline: Pipeline, data: Dataset, runs: int) -> list[str]:
    numbers = random.Random(7).sample(range(10**15, 10**16), data.rows)
    turns = alternate({name: partial(turn, pipeline, name, numbers) for name in METHODS}, runs)
    rates = {name: data.rows / summarise(samples).seconds for name, samples in turns.items()}
    print_table(
        f"**Masking**, {data.rows:,} values from CSV to CSV on one core, median of {runs}.",
        ["", "Values a second"],
        ([name, f"{round(rate, -4):,.0f}"] for name, rate in rates.items()),
    )
    is_missed = data.rows == ROWS and rates[FPE] < FPE_GOAL
    return [f"{FPE} masks fewer than {FPE_GOAL:,} values a second"] if is_missed else []
