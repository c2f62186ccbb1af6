"""A 2 GB text matrix against pyarrow alone, and 500 study files against one."""

import argparse
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measuring import header, in_turns, line, warm
from benchmarks.workloads import Workload

PROBES, STUDIES, STUDY_SAMPLES = 54_675, 500, 20
TEXT_SAMPLES = 6_000  # about 2 GB
PARSE = """
import sys, pyarrow.csv as csv
for _ in csv.open_csv(sys.argv[1], csv.ReadOptions(block_size=1 << 26)): pass
"""


def write_table(path: Path, samples: np.ndarray, first: int = 0) -> None:
    """Probes in rows, with three decimals."""
    columns = {"ID_REF": pa.array([f"{number}_at" for number in range(PROBES)])}
    columns |= {f"GSM{first + at}": values.round(3) for at, values in enumerate(samples)}
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(batch_size=8192))


def main(arguments: argparse.Namespace) -> None:
    folder = arguments.folder / "collection"
    (folder / "studies").mkdir(parents=True, exist_ok=True)
    matrix = np.vstack(list(Workload("", STUDIES * STUDY_SAMPLES, PROBES).rows(arguments.seed)))
    write_table(folder / "text.csv", matrix[:TEXT_SAMPLES])
    write_table(folder / "all.csv", matrix)
    for first in range(0, len(matrix), STUDY_SAMPLES):
        write_table(folder / f"studies/{first:05}.csv", matrix[first:][:STUDY_SAMPLES], first)
    del matrix

    ours, output = Path(sys.executable).with_name("vastpca"), ["-o", "out.zarr", "--overwrite"]
    size = (folder / "text.csv").stat().st_size / 1e9
    pairs = [
        {
            f"convert {size:.1f} GB, --memory 1GB": [
                ours,
                "convert",
                "text.csv",
                "--memory",
                "1GB",
            ],
            "pyarrow alone parses it": [sys.executable, "-c", PARSE, "text.csv"],
        },
        {
            f"fit {STUDIES} files": [ours, "fit", "studies/*.csv"],
            "fit the same in one file": [ours, "fit", "all.csv"],
        },
    ]
    call = partial(subprocess.run, check=True, capture_output=True, cwd=folder)
    header("Whole command", "Seconds")
    for pair in pairs:
        warm(folder)
        jobs = [partial(call, words + output * (words[0] == ours)) for words in pair.values()]
        for name, seconds in zip(pair, in_turns(jobs, arguments.repeats), strict=True):
            line(name, f"{seconds:.1f}")
        shutil.rmtree(folder / "out.zarr")
    shutil.rmtree(folder)
