"""Randomized block Krylov, for a matrix that is large both ways.

Tropp and Webber (2023), "Randomized algorithms for low-rank matrix approximation". One pass a
step; memory for twice `capacity` short vectors. It works on the squared matrix, so it shares the
limit of `gram`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vastpca.solvers.davidson import Subspace
from vastpca.solvers.goal import GUARD, Estimate, Goal, Status
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.profile import EmptyFeaturesError

# Aim this far inside the goal, because the final pass rounds differently.
_MARGIN = 1.25
_MOST_STEPS = 300
_GUARD_RESIDUAL = 0.1  # Above this, a guard value may lie anywhere.
SAMPLE_EVERY = 12
# A sample is itself off by about this residual, so going further gains nothing.
_SAMPLE_RESIDUAL, _MOST_SAMPLE_STEPS = 0.2, 6


class Krylov(NamedTuple):
    width: int  # of a block of vectors
    capacity: int  # of the basis, which restarts when it is full
    step_budget: float = math.inf  # what `gram` would cost, in steps of this solver
    sampled: bool = False  # start from a sample of the blocks


def randomized(matrix: StreamedMatrix, goal: Goal, krylov: Krylov) -> Iterator[Estimate | Status]:
    """Yield estimates until the caller accepts one, or the reason why there will be none."""
    rng = np.random.default_rng(goal.seed)
    space = Subspace(matrix.gram_product, _start(matrix, goal, krylov, rng), krylov.capacity, rng)
    total, rule = matrix.profile.squares.sum(), _StoppingRule(goal, krylov)
    for _ in range(_MOST_STEPS):
        k = goal.count(space.values, total)
        if len(space.values) >= k + GUARD or space.exhaustive:
            rule.observe(space, k)
            if rule.worth_checking:
                if _may_hide_copies(space.values[:k], krylov.width):
                    yield Status.REPEATED_EIGENVALUE
                    return
                vectors = space.vectors if rule.converged else space.refined_vectors
                yield goal.estimate(space.values, vectors(k + GUARD), total, rule.tail)
                if rule.converged and (space.exhaustive or rule.gives_up(matrix)):
                    return
            if rule.too_slow:
                break
        space.step(k + GUARD, matrix.diagonal)
    yield Status.TOO_FLAT


class _StoppingRule:
    """Follows the residuals from step to step."""

    def __init__(self, goal: Goal, krylov: Krylov) -> None:
        self._goal, self._krylov = goal, krylov
        self._previous, self._checked_early = np.empty(0), False
        self._worst: list[float] = []
        self._rejections = 0

    def observe(self, space: Subspace, k: int) -> None:
        goal, values = self._goal, space.values
        residuals = _MARGIN * space.residuals(k)
        self.tail = _tail_bound(space, k, self._krylov.width)
        self.converged = not goal.unmet(residuals, values[:k], self.tail).any()
        # The last pass measures residuals anyway, so it may try the next step's vectors, once.
        expected = residuals if self._checked_early else _next_residuals(self._previous, residuals)
        self.worth_checking = not goal.unmet(expected, values[:k], self.tail).any()
        self._checked_early |= self.worth_checking
        self._previous, self.too_slow = residuals, False
        # While the basis is still taking in the wanted vectors, the rate says little.
        if residuals.max() < 1 and (len(values) >= 3 * k or values[k - 1] > values[0] / 2):
            self._worst.append(residuals.max())
            self.too_slow = _steps_left(self._worst, goal) > self._krylov.step_budget

    def gives_up(self, matrix: StreamedMatrix) -> bool:
        """Once converged pairs have failed the check. On rounded values, a step more may do."""
        self._rejections += 1
        return not matrix.projects_rounded or self._rejections > 2


def _tail_bound(space: Subspace, k: int, width: int) -> float:
    """The lowest upper bound among the guard values that can be trusted."""
    values, residuals = space.values[: k + GUARD], space.residuals(k + GUARD)
    if len(values) == k:
        return 0.0
    trusted = (residuals[k:] > _GUARD_RESIDUAL).cumsum() == 0
    bound = (values * (1 + residuals))[k:].min(where=trusted, initial=values[k - 1])
    # A gap after a cluster that fills much of a block may hide more of that cluster.
    run = max(width // 2, 2)
    firsts, lasts = _runs(values[max(k - run, 0) : k + run - 1], run)
    return float(max(bound, values[k - 1] - 3 * (firsts - lasts).min(initial=np.inf)))


def _next_residuals(before: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """What refined vectors should reach: half the gain of the last step, if there was one."""
    if len(before) != len(residuals):
        return residuals
    return residuals * np.minimum(2 * residuals / np.maximum(before, 1e-300), 1)


def _steps_left(worst: list[float], goal: Goal) -> float:
    """At the mean rate at which the worst residual has fallen. 0 if it is not falling yet."""
    first, last = worst[0], worst[-1]
    if not goal.residual_limit < last < first:
        return 0
    return (len(worst) - 1) * math.log(goal.residual_limit / last) / math.log(last / first)


def _start(
    matrix: StreamedMatrix, goal: Goal, krylov: Krylov, rng: np.random.Generator
) -> np.ndarray:
    """Random vectors, or rough components of a few blocks, which save a pass over all of them."""
    noise = rng.standard_normal((matrix.short, krylov.width), matrix.dtype)
    if not krylov.sampled:
        return noise
    matrix.runtime.progress.say(f"starting from one block in {SAMPLE_EVERY}")
    sample, k = matrix.sample(SAMPLE_EVERY), min(goal.max_components, krylov.width)
    try:
        space = Subspace(sample.gram_product, noise, krylov.capacity, rng)
        for _ in range(_MOST_SAMPLE_STEPS - 1):
            if space.exhaustive or space.residuals(k).max() < _SAMPLE_RESIDUAL:
                break
            space.step(k, sample.diagonal)
    except EmptyFeaturesError:
        return noise
    finally:
        sample.close()
    # Some noise stays, or a direction that the sample lacks altogether would never be found.
    return space.refined_vectors(noise.shape[1]) + noise * (0.1 / len(noise) ** 0.5)


def _may_hide_copies(values: np.ndarray, width: int) -> bool:
    """A block finds at most `width` copies of an eigenvalue. Whether it found that many.

    Missed eigenvalues that are more than 1% apart would show in the residuals instead.
    """
    firsts, lasts = _runs(values[:-1], width)
    return bool(((lasts >= 0.99 * firsts) & (firsts > 1e-12 * values[0])).any())


def _runs(values: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last of every `length` consecutive values."""
    lasts = values[length - 1 :]
    return values[: len(lasts)], lasts
