"""A matrix larger than the machine's memory, with a planted spectrum, from a cold cache."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks.contestants import K
from benchmarks.measuring import evict, header, in_turns, line, run, warm

RANK, CHUNK_CELLS = 200, 10_000_000
RUNS = {
    "threads": {"memory": "2GB"},
    "workers": {"workers": 2, "worker_memory": "1GB"},
}


def plant(path: Path, n: int, p: int, seed: int) -> np.ndarray:
    """Write factors x patterns + means, both orthogonal, and return the eigenvalues."""
    rng, rows = np.random.default_rng(seed), max(CHUNK_CELLS // p // 128, 1) * 128
    factors = rng.standard_normal((n, RANK), "f4")
    factors -= factors.mean(axis=0, dtype="f8").astype("f4")
    gram = sum(part.T @ part.astype("f8") for part in np.array_split(factors, n // 10_000 + 1))
    spread = np.sqrt(n * p) * np.arange(1, RANK + 1) ** -0.8
    patterns = (np.linalg.qr(rng.standard_normal((p, RANK)))[0] * spread).T
    # The inverse of the Cholesky factor is what makes the factors orthonormal.
    patterns = np.linalg.solve(np.linalg.cholesky(gram).T, patterns).astype("f4")
    means = rng.uniform(4, 12, p).astype("f4")
    layout = {"chunks": (rows, p), "compressors": None}
    array = zarr.create_array(path, shape=(n, p), dtype="f4", overwrite=True, **layout)
    for top in range(0, n, rows):
        array[top : top + rows] = factors[top : top + rows] @ patterns + means
    return spread[:K] ** 2 / (n - 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", type=int, nargs=2, default=(100_000, 75_000), metavar="N")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))


def main(arguments: argparse.Namespace) -> None:
    path, size = arguments.folder / "large.zarr", 4e-9 * np.prod(arguments.shape)
    exact = plant(path, *arguments.shape, arguments.seed)
    evict(path)
    plain = in_turns([partial(warm, path)], 1)[0]
    print(f"A plain read of {size:g} GB takes {plain:.0f} s: {size / plain:.2f} GB/s\n")
    names = ("Source reads", "Copy on disk, GB", "GB read by the client", "Peak GB a process")
    header("Run", "Seconds", "Passes", *names, "Error")
    for name in arguments.runs:
        evict(path)
        if isinstance(done := run("vastpca", path, **RUNS[name]), str):
            line(name, done)
            continue
        sizes = (f"{n / 1e9:.1f}" for n in (done["copy"]["disk"], done["bytes_read"], done["peak"]))
        error = f"{np.abs(done['eigenvalues'] / exact - 1).max():.0e}"
        line(name, f"{done['seconds']:.0f}", done["passes"], done["reads"], *sizes, error)
    shutil.rmtree(path)
