"""What a solver is asked for, and what it offers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Eigenpairs estimated past the last one wanted, to tell how far the unwanted ones lie.
GUARD = 10


class Estimate(NamedTuple):
    """Leading eigenpairs of `A.T @ A`, not yet checked against the data, and their guards."""

    values: np.ndarray
    vectors: np.ndarray
    guard_values: np.ndarray
    guard_vectors: np.ndarray
    beyond: float  # the most that is left once the guards are set aside too


class TooFewComponentsError(Exception):
    """The share of variance asked for needs more components than the plan has room for."""


@dataclass(frozen=True)
class Goal:
    """`room` components or, with a fraction, the fewest that explain it."""

    room: int
    existing: int
    fraction: float | None
    tol: float
    seed: int

    @property
    def residual_limit(self) -> float:
        """An eigenvalue's error goes with the square of the residual: 1e-3 at the default."""
        return float(np.sqrt(self.tol / 10))

    def count(self, values: np.ndarray, total: float) -> int:
        if self.fraction is None:
            return self.room
        return min(int(np.searchsorted(np.cumsum(values), self._share(total))) + 1, self.room)

    def estimate(
        self, values: np.ndarray, vectors: np.ndarray, total: float, beyond: float | None = None
    ) -> Estimate:
        """From leading eigenpairs in descending order. Without `beyond`, all guards are trusted."""
        k = self.count(values, total)
        if k == self.room < self.existing and values[:k].sum() < self._share(total):
            raise TooFewComponentsError
        vectors, guards = vectors[:, : k + GUARD].copy(), values[k : k + GUARD]
        if beyond is None:
            beyond = float(guards[-1]) if guards.size else 0.0
        return Estimate(values[:k], vectors[:, :k], guards, vectors[:, k:], beyond)

    def unmet(self, residuals: np.ndarray, values: np.ndarray, beyond: float) -> np.ndarray:
        """Which relative residuals are too large, in themselves or for their eigenvalue.

        An eigenvalue lies within the residual r, and within about r^2 / gap where a gap
        separates it from what was left out (Parlett, The Symmetric Eigenvalue Problem).
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            blur = 4 * residuals  # In a cluster, the nearest eigenvalue may not be the right one.
            errors = np.fmin(blur, residuals**2 / np.maximum(1 - beyond / values - blur, 0))
        return ~((residuals <= self.residual_limit) & (errors <= self.tol))

    def _share(self, total: float) -> float:
        # Less a little, so that rounding cannot ask for one more component than exists.
        return (self.fraction or 0) * total * (1 - 1e-9)
