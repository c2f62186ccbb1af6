"""Generated matrices, and their exact eigenvalues.

Each has what makes expression data hard: large feature means, and a spectrum that decays slowly
into a floor of noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import h5py
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import zarr

FACTORS = 200


@dataclass(frozen=True)
class Workload:
    """The suffix of `file` chooses the storage."""

    file: str
    samples: int
    features: int
    chunks: tuple[int, int] = (0, 0)
    mean_count: float = 0  # of a sparse matrix's cells
    archive: bool = False  # whole counts, features in rows, as ARCHS4 has them
    groups: int = 0  # of consecutive samples, which share half of their signal

    def rows(self, seed: int) -> Iterator[np.ndarray]:
        rng, p = np.random.default_rng(seed), self.features
        strengths = np.arange(1, FACTORS + 1, dtype="f4") ** -0.8
        patterns = strengths[:, None] * rng.standard_normal((FACTORS, p), "f4")
        means, noise = rng.uniform(4, 12, p).astype("f4"), rng.lognormal(0, 0.3, p).astype("f4")
        abundance = self.mean_count * rng.lognormal(-0.9, 1.2, p)
        centres, step = rng.standard_normal((self.groups, FACTORS), "f4"), max(10_000_000 // p, 1)
        for start in range(0, self.samples, step):
            samples = np.arange(start, min(start + step, self.samples))
            factors = rng.standard_normal((len(samples), FACTORS), "f4")
            if self.groups:
                factors = (factors + centres[samples * self.groups // self.samples]) * 0.5**0.5
            signal = factors @ patterns
            if self.mean_count:
                yield rng.poisson(abundance * np.exp(0.45 * signal)).astype("f4")
            else:
                yield means + signal + noise * rng.standard_normal(signal.shape, "f4")

    def write(self, path: Path, seed: int) -> np.ndarray | scipy.sparse.csr_array:
        if path.suffix == ".h5ad":
            logged = (scipy.sparse.csr_array(rows).log1p() for rows in self.rows(seed))
            matrix = scipy.sparse.vstack(list(logged))
            anndata.AnnData(matrix).write_h5ad(path)
            return matrix
        matrix = np.vstack(list(self.rows(seed)))
        if path.suffix == ".zarr":
            zarr.create_array(path, data=matrix, chunks=self.chunks, overwrite=True)
            return matrix
        with h5py.File(path, "w") as file:
            if self.archive:
                counts = matrix.T.astype("u4")
                file.create_dataset("X", data=counts, chunks=self.chunks, compression="gzip")
            else:
                filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
                file.create_dataset("X", data=matrix, chunks=self.chunks, **filters)
        return matrix


WORKLOADS = {
    "tall": Workload("tall.zarr", 500_000, 1_000, (10_000, 1_000)),
    "wide": Workload("wide.h5", 2_000, 200_000, (250, 2_000)),
    "square": Workload("square.zarr", 24_000, 20_000, (1_000, 5_000)),
    "cells": Workload("cells.h5ad", 500_000, 2_000, mean_count=0.13),
    "genome": Workload("genome.h5ad", 100_000, 20_000, mean_count=0.06),
    "archive": Workload("archive.h5", 6_000, 67_186, (2_000, 1), mean_count=30, archive=True),
}
for name in ("square", "genome"):
    mixed = WORKLOADS[name]
    WORKLOADS[f"sorted-{name}"] = replace(mixed, file=f"sorted-{mixed.file}", groups=100)


def prepared(name: str, folder: Path, seed: int) -> tuple[Path, np.ndarray]:
    """The workload's file, written if it is not there, and its leading eigenvalues."""
    folder /= f"seed-{seed}"
    path, reference = folder / WORKLOADS[name].file, folder / f"{name}.exact.npy"
    if not reference.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(reference, exact_eigenvalues(WORKLOADS[name].write(path, seed), 50))
    return path, np.load(reference)


def exact_eigenvalues(matrix: np.ndarray | scipy.sparse.csr_array, count: int) -> np.ndarray:
    """By ARPACK in float64, on the shorter side."""
    n, p = matrix.shape
    matrix, operator = matrix.astype("f8"), scipy.sparse.linalg.aslinearoperator
    means = matrix.mean(axis=0).reshape(1, p)
    centred = operator(matrix) - operator(np.ones((n, 1))) @ operator(means)
    scatter = centred.T @ centred if p <= n else centred @ centred.T
    values = scipy.sparse.linalg.eigsh(scatter, count, tol=1e-10, return_eigenvectors=False)
    return np.sort(values)[::-1] / (n - 1)
