"""A matrix larger than the machine's memory, with a planted spectrum."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks.contestants import K
from benchmarks.measuring import evict, header, in_turns, line, run, warm

ROWS, FEATURES, RANK = 10_000, 1_000, 200
RUNS = {
    "threads, --memory 2GB": {"memory": "2GB"},
    "two workers of 1 GB": {"workers": 2, "worker_memory": "1GB"},
}


def plant(path: Path, blocks: int, seed: int) -> np.ndarray:
    """Return the eigenvalues. Each block has centred, orthonormal factors with its own signs."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((ROWS, RANK))
    factors = np.linalg.qr(factors - factors.mean(axis=0))[0].astype("f4")
    spread = 3000 * np.arange(1, RANK + 1) ** -0.8
    patterns = (np.linalg.qr(rng.standard_normal((FEATURES, RANK)))[0] * spread).T.astype("f4")
    means = rng.uniform(4, 12, FEATURES).astype("f4")
    shape, layout = (
        (blocks * ROWS, FEATURES),
        {"chunks": (ROWS, FEATURES), "compressors": None},
    )
    array = zarr.create_array(path, shape=shape, dtype="f4", overwrite=True, **layout)
    for block in range(blocks):
        array.blocks[block] = factors * rng.choice(np.float32([-1, 1]), RANK) @ patterns + means
    return spread[:K] ** 2 * blocks / (shape[0] - 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gigabytes", type=float, default=30)


def main(arguments: argparse.Namespace) -> None:
    path, size = arguments.folder / "large.zarr", arguments.gigabytes
    exact = plant(path, round(size * 1e9 / (4 * ROWS * FEATURES)), arguments.seed)
    evict(path)
    plain = in_turns([partial(warm, path)], 1)[0]
    print(f"A plain read of {size:g} GB takes {plain:.0f} s: {size / plain:.2f} GB/s\n")
    header("Run", "Seconds", "Passes", "Share of the plain rate", "Peak GB a process", "Error")
    for name, options in RUNS.items():
        evict(path)
        if isinstance(done := run("vastpca", path, **options), str):
            line(name, done)
            continue
        share, error = done["passes"] * plain / done["seconds"], done["eigenvalues"] / exact - 1
        measured = f"{share:.0%}", f"{done['peak'] / 1e9:.2f}", f"{np.abs(error).max():.0e}"
        line(name, f"{done['seconds']:.0f}", done["passes"], *measured)
    shutil.rmtree(path)
