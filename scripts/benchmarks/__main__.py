"""Time vastpca and its peers side by side, each run in a fresh process, taking turns."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.chart import draw
from benchmarks.contestants import CONTESTANTS
from benchmarks.workloads import WORKLOADS, prepared

OURS = ["vastpca", "vastpca-1GB"]
# The peers that have a chance on each workload. `--contestants all` runs the others too.
PEERS = {
    "tall": ["sklearn", "scanpy-dask"],
    "wide": ["sklearn", "dask-qr4", "dask-qr8"],
    "square": ["sklearn", "dask-qr4", "dask-qr8"],
    "cells": ["sklearn", "scranpy", "scanpy-dask"],
    "genome": ["sklearn", "scranpy"],
    "archive": ["sklearn"],
}
FAIR_ERROR = 0.01


def run(name: str, path: Path, timeout: float) -> dict[str, Any] | str:
    """What one run measured, or why it measured nothing."""
    command = [sys.executable, "-m", "benchmarks.contestants", name, str(path)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"did not finish in {timeout:g} s"
    if done.returncode:
        return "failed: " + (done.stderr.strip().splitlines() or ["killed"])[-1][:80]
    return json.loads(done.stdout.splitlines()[-1])


def race(workload: str, names: list[str], arguments: argparse.Namespace) -> list[dict[str, Any]]:
    path, exact = prepared(workload, arguments.folder / f"seed-{arguments.seed}", arguments.seed)
    # Untimed: it brings the file into the page cache, and compiles our kernels if they are new.
    run("vastpca", path, arguments.timeout)
    runs: dict[str, list[Any]] = {name: [] for name in names}
    for _ in range(arguments.repeats):
        for name, done in runs.items():
            if not (done and isinstance(done[-1], str)):
                done.append(run(name, path, arguments.timeout))
    return [{"workload": workload, "name": name} | _medians(runs[name], exact) for name in names]


def _medians(runs: list[Any], exact: np.ndarray) -> dict[str, Any]:
    if isinstance(runs[-1], str):
        return {"failure": runs[-1]}
    seconds = [run["seconds"] for run in runs]
    return {
        "seconds": statistics.median(seconds),
        "range": [min(seconds), max(seconds)],
        "peak": max(run["peak"] for run in runs),
        "passes": runs[0]["passes"],
        "error": max(np.abs(np.array(run["eigenvalues"]) / exact - 1).max() for run in runs),
    }


def show(rows: list[dict[str, Any]]) -> None:
    ours = rows[0].get("seconds", np.nan)
    for row in rows:
        start = f"| {row['workload']} | {row['name']} |"
        if "failure" in row:
            print(start, row["failure"], "| | | | |", flush=True)
            continue
        low, high = row["range"]
        ratio = f"{row['seconds'] / ours:.1f}" if row["error"] <= FAIR_ERROR else "not within 1%"
        print(
            f"{start} {row['seconds']:.1f} ({low:.1f} to {high:.1f}) | {ratio} | "
            f"{row['peak'] / 1e9:.2f} | {row['error']:.0e} | {row['passes'] or ''} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--contestants", nargs="+", choices=["all", *CONTESTANTS], metavar="NAME")
    parser.add_argument("--folder", type=Path, default=Path("benchmark-data"), help="takes 9 GB")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=150, help="seconds for one run")
    parser.add_argument("--chart", type=Path, help="also draw the times, into this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")

    print("| Workload | Contestant | Seconds | Times the first | Peak GB | Error | Passes |")
    print("|---" * 7 + "|")
    rows = []
    for workload in arguments.workloads or WORKLOADS:
        names = arguments.contestants or OURS + PEERS[workload]
        rows += (raced := race(workload, list(CONTESTANTS) if "all" in names else names, arguments))
        show(raced)
    if arguments.chart:
        draw([row for row in rows if row.get("error", 1) <= FAIR_ERROR], arguments.chart)


main()
