"""Whole commands on a small table, and the estimator against scikit-learn's."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import vastpca
from benchmarks.measuring import header, in_turns, line
from benchmarks.workloads import Workload

SCRIPT = """
import sys, pandas as pd
from sklearn.decomposition import PCA
table = pd.read_csv(sys.argv[1], sep="\\t", index_col=0).T
pd.DataFrame(PCA(50).fit_transform(table), table.index).to_csv(sys.argv[2])
"""
ARRAYS = [
    (100, 10, 2),
    (10_000, 1_000, 10),
    (10_000, 1_000, 50),
    (10_000, 1_000, None),
    (100_000, 1_000, 50),
    (10_000, 5_000, 50),
    (1_000, 50_000, 50),
]


def commands(folder: Path, table: Path, repeats: int) -> None:
    ours, result = Path(sys.executable).with_name("vastpca"), folder / "small.zarr"
    fit = [ours, "fit", table, "--samples", "columns", "-o", result, "--overwrite"]
    timed = {
        "vastpca --help": [ours, "--help"],
        "vastpca fit": fit,
        "a pandas and scikit-learn script": [sys.executable, "-c", SCRIPT, table, folder / "s.csv"],
        **{f"vastpca {name}": [ours, name, result] for name in ("show", "top", "outliers")},
        "vastpca project": [ours, "project", result, table, "-o", "-"],
        "vastpca plot": [ours, "plot", result, "scores", "-o", folder / "s.png", "--overwrite"],
        "vastpca report": [ours, "report", result, "-o", folder / "s.html", "--overwrite"],
    }
    call = partial(subprocess.run, check=True, capture_output=True)
    seconds = in_turns([partial(call, command) for command in timed.values()], repeats)
    header("Command", "Seconds")
    for name, taken in zip(timed, seconds, strict=True):
        line(name, f"{taken:.2f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--table", type=Path, help="a TSV of features x samples to use")


def main(arguments: argparse.Namespace) -> None:
    def matrix(n: int, p: int) -> np.ndarray:
        return np.vstack(list(Workload("", n, p).rows(arguments.seed)))

    table = arguments.table or arguments.folder / "small.tsv.gz"
    if not arguments.table:
        frame = pd.DataFrame(matrix(57, 22_283).T).add_prefix("s").add_prefix("g", axis=0)
        frame.to_csv(table, sep="\t", float_format="%.3f")
    commands(arguments.folder, table, arguments.repeats)
    print()
    header("float32 array", "k", "vastpca.PCA", "scikit-learn")
    for n, p, k in ARRAYS:
        values = matrix(n, p)
        jobs = [partial(model(k).fit_transform, values) for model in (vastpca.PCA, PCA)]
        # Each is timed in a row, so that neither meets the other's spinning BLAS threads.
        seconds = [in_turns([job], arguments.repeats + 2)[0] for job in jobs]
        line(f"{n:,} x {p:,}", k or "all", *(f"{taken:.3f}" for taken in seconds))
