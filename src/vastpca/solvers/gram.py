"""Eigenvectors of the short side's scatter matrix.

One pass, and memory for a few short x short matrices. Squaring hides components whose variance
is below about 1e-4 of the first in float32, or 1e-13 in float64.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from vastpca.solvers.goal import GUARD, Estimate, Goal
from vastpca.solvers.lanczos import lanczos
from vastpca.streaming.matrix import StreamedMatrix

# Up to this size, all of LAPACK's eigenpairs cost less than setting up anything cleverer.
_SMALL = 400
_LANCZOS_STEPS = 16


def gram(matrix: StreamedMatrix, goal: Goal) -> Iterator[Estimate]:
    scatter = matrix.scatter()
    count = min(goal.room + GUARD, len(scatter))
    found = None
    if len(scatter) > max(_SMALL, 25 * count) and matrix.dtype == np.float32:
        found = _by_lanczos(scatter, count, goal.seed)
    values, vectors = found or _by_lapack(scatter, count)
    yield goal.estimate(np.maximum(values, 0), vectors, matrix.profile.squares.sum())


def _by_lapack(scatter: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    size = len(scatter)
    if size <= max(_SMALL, 5 * count):
        values, vectors = np.linalg.eigh(scatter, "L")
    else:
        from scipy.linalg import eigh

        wanted = (size - count, size - 1)
        values, vectors = eigh(scatter.T, lower=False, subset_by_index=wanted, check_finite=False)
    return values[::-1], vectors[:, ::-1]


def _by_lanczos(scatter: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Many times quicker than LAPACK where the spectrum decays; None where it does not."""
    full = np.tril(scatter)
    full += np.tril(scatter, -1).T
    rng = np.random.default_rng(seed)
    start = rng.standard_normal((len(full), count))
    steps = lanczos(full.__matmul__, start, _LANCZOS_STEPS * count, rng)
    for ritz in islice(steps, 1, _LANCZOS_STEPS):
        # About what the float32 products that made the matrix leave anyway.
        if ritz.residuals(count - GUARD).max() < 2e-6:
            return ritz.values[:count], ritz.vectors(count)
    return None
