"""vastpca and its peers side by side, each run in a fresh process, taking turns."""

import argparse
import os
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.chart import draw
from benchmarks.contestants import CONTESTANTS
from benchmarks.measuring import header, line, run, warm
from benchmarks.workloads import WORKLOADS, prepared

OURS = ["vastpca", "vastpca-1GB", "vastpca-2-workers"]
# The peers that have a chance on each workload. `--contestants` can name the others.
PEERS = {
    "tall": ["sklearn", "scanpy-dask"],
    "wide": ["sklearn", "sklearn-3+50", "sklearn-8+50", "dask-qr-4+50"],
    "square": ["sklearn", "sklearn-3+30", "sklearn-6+50", "dask-qr-2+50", "dask-qr-8+10"],
    "cells": ["sklearn", "scanpy-dask"],
    "genome": ["sklearn", "scanpy-dask"],
    "archive": ["sklearn"],
}
FAIR_ERROR, OUR_TOLERANCE = 0.01, 1e-5


def race(workload: str, names: list[str], arguments: argparse.Namespace) -> list[dict[str, Any]]:
    path, exact = prepared(workload, arguments.folder, arguments.seed)
    # Untimed, to compile our kernels if they are new.
    run("vastpca", path)
    runs: dict[str, list[Any]] = {name: [] for name in names}
    for _ in range(arguments.repeats):
        for name, done in runs.items():
            if not (done and isinstance(done[-1], str)):
                warm(path)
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
        if "failure" in row:
            line(row["workload"], row["name"], row["failure"], *[""] * 4)
            continue
        seconds = "{:.1f} ({:.1f} to {:.1f})".format(row["seconds"], *row["range"])
        ratio = f"{row['seconds'] / ours:.1f}" if row["error"] <= FAIR_ERROR else "not within 1%"
        measured = f"{row['peak'] / 1e9:.2f}", f"{row['error']:.0e}", row["passes"] or ""
        line(row["workload"], row["name"], seconds, ratio, *measured)


def lead(rows: list[dict[str, Any]], ours: str, error: float, kind: str = "") -> str:
    """Over the fastest peer within this error that has `kind` in its name."""
    seconds = {row["name"]: row["seconds"] for row in rows if row.get("error", 1) <= error}
    peers = [name for name in seconds if name not in OURS and kind in name]
    if ours not in seconds or not peers:
        return "no such peer"
    fastest = min(peers, key=seconds.get)
    return f"{seconds[fastest] / seconds[ours]:.1f}x {fastest}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(PEERS))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, metavar="NAME")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one run")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and BLAS to AVX2")
    parser.add_argument("--chart", type=Path, help="also draw the times, into this file")


def main(arguments: argparse.Namespace) -> None:
    if arguments.avx2:
        os.environ.update(
            NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="", OPENBLAS_CORETYPE="Haswell"
        )
    header("Workload", "Contestant", "Seconds", "Times the first", "Peak GB", "Error", "Passes")
    races = {}
    for workload in arguments.workloads:
        names = arguments.contestants or OURS + PEERS.get(workload, [])
        races[workload] = race(workload, names, arguments)
        show(races[workload])
    print()
    header("Workload", "Peer within 1%", "Dask peer within 1%, us in 1 GB", "Peer within 1e-5")
    for workload, rows in races.items():
        in_a_gigabyte = lead(rows, "vastpca-1GB", FAIR_ERROR, "dask")
        loose, strict = (lead(rows, "vastpca", error) for error in (FAIR_ERROR, OUR_TOLERANCE))
        line(workload, loose, in_a_gigabyte, strict)
    if arguments.chart:
        fair = [row for rows in races.values() for row in rows if row.get("error", 1) <= FAIR_ERROR]
        draw(fair, arguments.chart)
