"""The SVD of R, from a tall-skinny QR that keeps nothing else.

Demmel, Grigori, Hoemmen and Langou (2012), "Communication-optimal parallel and sequential QR and
LU factorizations". One pass at several times the arithmetic of `gram`. Nothing is squared, so in
float64 it resolves singular values down to 1e-11 of the first.
"""

from collections.abc import Iterator

import numpy as np

from vastpca.solvers.goal import Estimate, Goal, Status
from vastpca.streaming.matrix import StreamedMatrix


def tsqr(matrix: StreamedMatrix, goal: Goal) -> Iterator[Estimate | Status]:
    r = matrix.r_factor().astype(matrix.dtype, copy=False)
    _, singular_values, vectors = np.linalg.svd(r)
    values = singular_values.astype(np.float64) ** 2
    yield goal.estimate(values, vectors.T, matrix.profile.squares.sum())
