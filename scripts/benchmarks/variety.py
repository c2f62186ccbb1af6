"""`auto` against each forced solver, over storage, options and sizes."""

import argparse
import shutil
import statistics
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.measuring import evict, header, line, run, warm
from benchmarks.workloads import Workload

SHAPE, CHUNKS = (40_000, 3_000), (2_500, 1_000)


def with_gaps(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(matrix.shape, "f4") < 0.02, np.nan, matrix)


def noise(matrix: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(matrix.shape, "f4")


# name: how the matrix is changed, how it is stored, and the options of the fit
CASES: dict[str, tuple[Callable[[np.ndarray], np.ndarray] | None, dict, dict]] = {
    "base": (None, {}, {}),
    "cold page cache": (None, {}, {}),
    "k = 2": (None, {}, {"n_components": 2}),
    "k = 10": (None, {}, {"n_components": 10}),
    "k = 200": (None, {}, {"n_components": 200}),
    "scaled": (None, {}, {"scale": True}),
    "2% missing": (with_gaps, {}, {}),
    "pure noise": (noise, {}, {}),
    "float64": (lambda matrix: matrix.astype("f8"), {}, {}),
    "int16": (lambda matrix: (100 * matrix).astype("i2"), {}, {}),
    "Blosc": (None, {"compressors": zarr.codecs.BloscCodec(cname="lz4")}, {}),
    "uncompressed": (None, {"compressors": None}, {}),
    "sharded": (None, {"chunks": (500, 500), "shards": (5_000, 3_000)}, {}),
    "chunks (97, 61)": (None, {"chunks": (97, 61)}, {}),
    "chunks (40000, 7)": (None, {"chunks": (40_000, 7)}, {}),
    "10 x samples, 1GB": (lambda matrix: np.tile(matrix, (10, 1)), {}, {"memory": "1GB"}),
    "10 x features, 1GB": (lambda matrix: np.tile(matrix, (1, 10)), {}, {"memory": "1GB"}),
}


def timed(path: Path, cold: bool, repeats: int, options: dict[str, Any]) -> dict[str, list[Any]]:
    runs: dict[str, list[Any]] = {"auto": [], "gram": [], "randomized": []}
    order = deque(runs)
    for _ in range(repeats):
        for solver in order:
            (evict if cold else warm)(path)
            runs[solver].append(run("vastpca", path, solver=solver, **options))
        # A run finds fresh memory sooner if the one before it used as much.
        order.rotate()
    return runs


def main(arguments: argparse.Namespace) -> None:
    base = np.vstack(list(Workload("", *SHAPE).rows(arguments.seed + 1)))
    path = arguments.folder / "variety.zarr"
    header("Case", "auto", "gram", "randomized", "auto over the best", "Peak GB of auto")
    for name, (change, storage, options) in CASES.items():
        matrix = change(base) if change else base
        zarr.create_array(path, data=matrix, overwrite=True, **{"chunks": CHUNKS} | storage)
        del matrix
        runs = timed(path, name.startswith("cold"), arguments.repeats, options)
        seconds = {
            solver: statistics.median(done["seconds"] for done in its)
            for solver, its in runs.items()
            if not isinstance(its[0], str)
        }
        cells = [f"{seconds[solver]:.1f}" if solver in seconds else "refused" for solver in runs]
        auto, best = seconds.pop("auto"), runs["auto"][0]
        cells[0] += f" ({best['solver']})"
        line(name, *cells, f"{auto / min(seconds.values()):.2f}", f"{best['peak'] / 1e9:.2f}")
    shutil.rmtree(path)
