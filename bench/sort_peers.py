#!/usr/bin/env python3
"""Sorts or joins the reference rows under a memory limit, in DuckDB or with GNU's tools."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

CUSTOMERS = "read_csv($customers, header = true, all_varchar = true) AS customers"
ACCOUNTS = "read_csv($accounts, header = true, all_varchar = true) AS accounts"
QUERIES = {
    "sort": f"SELECT * FROM {CUSTOMERS} ORDER BY ssn, email",
    "join": f"SELECT * FROM {CUSTOMERS} JOIN {ACCOUNTS} USING (customer_id)",
}


def run_duckdb(
    work: str, folder: Path, accounts: Path, output: Path, mib: int, threads: int | None = None
) -> None:
    import duckdb

    values = {"customers": f"{folder}/*.csv", "target": str(output)}
    if work == "join":
        values["accounts"] = str(accounts)
    with tempfile.TemporaryDirectory(prefix="pipeline-bench-") as spill:
        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "memory_limit": f"{mib}MiB",
                "temp_directory": spill,
                # What its manual advises for work beyond memory.
                "preserve_insertion_order": False,
            }
        )
        if threads:
            connection.execute(f"SET threads = {threads}")
        connection.execute(f"COPY ({QUERIES[work]}) TO $target (HEADER)", values)


def run_gnu(work: str, folder: Path, accounts: Path, output: Path, mib: int) -> None:
    """They know nothing of quotes, which does no harm: the keys come before any quoted field."""
    os.environ["LC_ALL"] = "C"

    def header(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.readline()

    def sort(files: list[Path], keys: list[str], target: Path) -> None:
        with (
            subprocess.Popen(["tail", "-q", "-n", "+2", *files], stdout=subprocess.PIPE) as rows,
            target.open("ab") as file,
        ):
            command = ["sort", "-t,", f"-S{mib}M", *keys]
            subprocess.run(command, stdin=rows.stdout, stdout=file, check=True)

    files = sorted(folder.glob("*.csv"))
    if work == "sort":
        output.write_bytes(header(files[0]))
        sort(files, ["-k5,5", "-k4,4"], output)
        return
    output.write_bytes(header(files[0]).rstrip() + header(accounts).removeprefix(b"customer_id"))
    with (
        tempfile.TemporaryDirectory(prefix="pipeline-bench-") as scratch,
        output.open("ab") as file,
    ):
        left, right = Path(scratch) / "left", Path(scratch) / "right"
        sort(files, ["-k1,1"], left)
        sort([accounts], ["-k1,1"], right)
        subprocess.run(["join", "-t,", left, right], stdout=file, check=True)


def main() -> None:
    peers: dict[str, Callable[..., None]] = {
        "duckdb": run_duckdb,
        "duckdb-1": partial(run_duckdb, threads=1),
        "gnu": run_gnu,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("work", choices=QUERIES)
    for path in ("folder", "accounts", "output"):
        parser.add_argument(path, type=Path)
    parser.add_argument("mib", type=int)
    args = parser.parse_args()
    peers[args.peer](args.work, args.folder, args.accounts, args.output, args.mib)


if __name__ == "__main__":
    main()
