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
from vastpca.solvers.goal import GUARD, Estimate, Goal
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
    width: int
    capacity: int
    rival_steps: float = math.inf  # what another solver would cost, in steps of this one
    sampled: bool = False  # start from a sample of the blocks


class StepLimitError(Exception):
    """The residuals fall too slowly to go on."""


class RepeatedEigenvalueError(Exception):
    """A block finds no more copies of an eigenvalue than it is wide, and it found that many."""


def randomized(matrix: StreamedMatrix, goal: Goal, krylov: Krylov) -> Iterator[Estimate]:
    """Yield a guess when one more step should do, then the answer. Stop early if it is taken."""
    rng = np.random.default_rng(goal.seed)
    start = rng.standard_normal((matrix.short, krylov.width), matrix.dtype)
    if krylov.sampled:
        start = _start_from_sample(matrix, start, goal.room, krylov.capacity, rng)
    space = Subspace(matrix.gram_product, start, krylov.capacity, rng)
    del start
    before, guessed, k = np.empty(0), False, 0
    worst: list[float] = []
    for step in range(_MOST_STEPS):
        if step:
            space.step(k + GUARD, matrix.diagonal)
        values, total = space.values, matrix.profile.squares.sum()
        k = goal.count(values, total)
        if len(values) < k + GUARD and not space.exhaustive:
            continue
        beyond = _beyond(space, k, krylov.width)
        residuals, wanted = _MARGIN * space.residuals(k), values[:k]
        done = not goal.unmet(residuals, wanted, beyond).any()
        # The final pass measures residuals anyway, so let it try the next step's vectors once.
        expected = residuals if guessed else _next_residuals(before, residuals)
        if not goal.unmet(expected, wanted, beyond).any():
            _check_multiplicity(wanted, krylov.width)
            vectors = space.vectors if done else space.refined_vectors
            yield goal.estimate(values, vectors(k + GUARD), total, beyond)
            if done:
                return
            guessed = True
        # While the basis is still taking in the wanted vectors, the rate says little.
        if residuals.max() < 1 and (len(values) >= 3 * k or values[k - 1] > values[0] / 2):
            worst.append(residuals.max())
            if _steps_left(worst, goal) > krylov.rival_steps:
                break
        before = residuals
    raise StepLimitError


def _beyond(space: Subspace, k: int, width: int) -> float:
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


def _start_from_sample(
    matrix: StreamedMatrix, noise: np.ndarray, k: int, capacity: int, rng: np.random.Generator
) -> np.ndarray:
    """Rough components of a few blocks, which save a pass or more over all of them."""
    matrix.runtime.progress.say(f"starting from one block in {SAMPLE_EVERY}")
    sample, k = matrix.sample(SAMPLE_EVERY), min(k, noise.shape[1])
    try:
        space = Subspace(sample.gram_product, noise, capacity, rng)
        for _ in range(_MOST_SAMPLE_STEPS - 1):
            if space.exhaustive or space.residuals(k).max() < _SAMPLE_RESIDUAL:
                break
            space.step(k, sample.diagonal)
    except EmptyFeaturesError:
        return noise
    # Some noise stays, or a direction that the sample lacks altogether would never be found.
    return space.refined_vectors(noise.shape[1]) + noise * (0.1 / len(noise) ** 0.5)


def _check_multiplicity(values: np.ndarray, width: int) -> None:
    """Copies that the block missed would show in the residuals unless they lay this close."""
    firsts, lasts = _runs(values[:-1], width)
    if ((lasts >= 0.99 * firsts) & (firsts > 1e-12 * values[0])).any():
        raise RepeatedEigenvalueError


def _runs(values: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last of every `length` consecutive values."""
    lasts = values[length - 1 :]
    return values[: len(lasts)], lasts
