"""The reference job's input and right result, kept between runs as they are slow to make."""

import hashlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import BENCH

GENERATE = BENCH / "generate.py"
EXPECTED = BENCH / "expected.py"


@dataclass(frozen=True)
class Dataset:
    folder: Path
    rows: int

    @property
    def input(self) -> Path:
        return self.folder / "input"

    @property
    def expected(self) -> Path:
        path = self.folder / "expected.csv"
        if not path.exists():
            draft = path.with_suffix(".draft")
            with draft.open("wb") as file:
                command = [sys.executable, "-X", "utf8", str(EXPECTED), str(self.input)]
                subprocess.run(command, stdout=file, check=True)
            draft.rename(path)
        return path


def prepare(cache: Path, rows: int) -> Dataset:
    recipe = hashlib.sha256(GENERATE.read_bytes() + EXPECTED.read_bytes()).hexdigest()[:12]
    data = Dataset(cache / f"{rows}-{recipe}", rows)
    if data.folder.exists():
        return data

    print(f"generating {rows:,} rows in {data.folder}", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that an interrupted attempt is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        draft = Dataset(Path(scratch) / "draft", rows)
        subprocess.run([sys.executable, GENERATE, draft.input, "--rows", str(rows)], check=True)
        draft.folder.rename(data.folder)
    return data
