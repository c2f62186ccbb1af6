"""Randomized block Krylov, for a matrix that is large both ways.

Tropp and Webber (2023), "Randomized algorithms for low-rank matrix approximation". One pass a
step; memory for `capacity` short vectors. It works on the squared matrix, so it shares the limit
of `gram`.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from vastpca.solvers.goal import GUARD, Estimate, Goal, beyond
from vastpca.solvers.lanczos import lanczos
from vastpca.streaming.matrix import StreamedMatrix

# Aim this far inside the goal, because the final pass rounds differently.
_MARGIN = 1.25


class Krylov(NamedTuple):
    width: int
    capacity: int
    most_steps: int


class RepeatedEigenvalueError(Exception):
    """A block finds no more copies of an eigenvalue than it is wide, and it found that many."""


def randomized(matrix: StreamedMatrix, goal: Goal, krylov: Krylov) -> Iterator[Estimate]:
    """Yield a guess when one more step should do, then the answer. Stop early if it is taken."""
    rng = np.random.default_rng(goal.seed)
    steps = lanczos(
        matrix.times_scatter, matrix.short, krylov.width, krylov.capacity, matrix.dtype, rng
    )
    before, guessed = np.empty(0), False
    for ritz in islice(steps, krylov.most_steps):
        values, total = ritz.values, matrix.profile.squares.sum()
        k = goal.count(values, total)
        if len(values) < k + GUARD and not ritz.exhaustive:
            continue
        residuals = _MARGIN * ritz.residuals(k)
        if not goal.unmet(residuals, values[:k], beyond(values, k)).any():
            check_multiplicity(values[:k], krylov.width)
            yield goal.estimate(values, ritz.vectors(k), total)
            return
        if not guessed and len(before) == k:
            # The final pass measures residuals anyway, so let it try the next step's vectors.
            expected = residuals * np.minimum(2 * residuals / np.maximum(before, 1e-300), 1)
            if not goal.unmet(expected, values[:k], beyond(values, k)).any():
                check_multiplicity(values[:k], krylov.width)
                guessed = True
                yield goal.estimate(values, ritz.refined_vectors(k), total)
        before = residuals


def check_multiplicity(values: np.ndarray, width: int) -> None:
    """Copies that the block missed would show in the residuals unless they lay this close."""
    firsts, lasts = values[: max(len(values) - width, 0)], values[width - 1 : -1]
    if ((lasts >= 0.99 * firsts) & (firsts > 1e-12 * values[0])).any():
        raise RepeatedEigenvalueError
