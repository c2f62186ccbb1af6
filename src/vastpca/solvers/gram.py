"""Eigenvectors of the short side's scatter matrix.

One pass, and memory for a few short x short matrices. Squaring hides components whose variance
is below about 1e-4 of the first in float32, or 1e-13 in float64.
"""

from collections.abc import Iterator

import numpy as np

from vastpca.solvers.davidson import Subspace
from vastpca.solvers.goal import GUARD, Estimate, Goal, Status
from vastpca.sources.pieces import cut
from vastpca.streaming.matrix import StreamedMatrix

# Up to this size, all of LAPACK's eigenpairs cost less than setting up anything cleverer.
_SMALL = 400


def gram(matrix: StreamedMatrix, goal: Goal) -> Iterator[Estimate | Status]:
    scatter = matrix.gram()
    count = min(goal.max_components + GUARD, len(scatter))
    found = None
    if len(scatter) > max(_SMALL, 25 * count) and matrix.dtype == np.float32:
        found = _by_davidson(scatter, count, goal.seed)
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


def _by_davidson(
    scatter: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Many times quicker than LAPACK where the spectrum decays; None if it takes too long."""
    rng = np.random.default_rng(seed)
    start = rng.standard_normal((len(scatter), count))
    space = Subspace(_mirrored(scatter).dot, start, 6 * count, rng)
    for _ in range(len(scatter) // count):  # By then LAPACK would have finished.
        space.step(count, scatter.diagonal())
        # About what the float32 products that made the matrix leave anyway.
        if space.residuals(count - GUARD).max() < 4e-6:
            return space.values[:count], space.vectors(count)
    return None


def _mirrored(lower: np.ndarray) -> np.ndarray:
    """The whole matrix. SciPy could use the triangle, but its BLAS would compete with NumPy's."""
    whole = np.require(lower, requirements="W")
    for part in cut(slice(0, len(whole)), 128):
        whole[: part.start, part] = whole[part, : part.start].T
        whole[part, part] = np.tril(whole[part, part]) + np.tril(whole[part, part], -1).T
    return whole
