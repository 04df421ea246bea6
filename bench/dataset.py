"""The reference job's input and right result, kept between runs as they are slow to make."""

import hashlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from measure import BENCH

GENERATE = BENCH / "generate.py"
EXPECTED = BENCH / "expected.py"


@dataclass(frozen=True)
class Dataset:
    """Its files are made on first use, since some suites need only the number of rows."""

    cache: Path
    rows: int

    @cached_property
    def folder(self) -> Path:
        recipe = hashlib.sha256(GENERATE.read_bytes() + EXPECTED.read_bytes()).hexdigest()[:12]
        folder = self.cache / f"{self.rows}-{recipe}"
        if folder.exists():
            return folder

        print(f"generating {self.rows:,} rows in {folder}", file=sys.stderr)
        self.cache.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that an interrupted attempt is never taken for a whole one.
        with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
            draft = Path(scratch) / "draft"
            command = [sys.executable, str(GENERATE), str(draft / "input")]
            subprocess.run([*command, "--rows", str(self.rows)], check=True)
            draft.rename(folder)
        return folder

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
