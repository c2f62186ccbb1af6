"""What a solver is asked for, and what it offers."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

# Eigenpairs estimated past the last one wanted, to tell how far the unwanted ones lie.
GUARD = 10


class Status(Enum):
    """How an attempt at a solution ended."""

    CONVERGED = auto()
    INACCURATE = auto()  # the check on the data failed
    OUT_OF_RANGE = auto()  # the working precision cannot hold the values or the spectrum
    EMPTY_FEATURES = auto()  # some features have no value at all
    TOO_FEW_COMPONENTS = auto()  # the share of variance needs more than `max_components`
    REPEATED_EIGENVALUE = auto()  # it may have more copies than the Krylov block is wide
    TOO_FLAT = auto()  # the residuals fall too slowly to go on


class Estimate(NamedTuple):
    """Leading eigenpairs of `A.T @ A`, not yet checked against the data, and their guards."""

    values: np.ndarray
    vectors: np.ndarray
    guard_values: np.ndarray
    guard_vectors: np.ndarray
    tail: float  # an upper bound on the eigenvalues after the guards


@dataclass(frozen=True)
class Goal:
    """`max_components` components or, with a fraction, the fewest that explain it."""

    max_components: int
    max_rank: int
    fraction: float | None
    tol: float
    seed: int

    @property
    def residual_limit(self) -> float:
        """An eigenvalue's error goes with the square of the residual: 1e-3 at the default."""
        return float(np.sqrt(self.tol / 10))

    def count(self, values: np.ndarray, total: float) -> int:
        if self.fraction is None:
            return self.max_components
        needed = int(np.searchsorted(np.cumsum(values), self._share(total))) + 1
        return min(needed, self.max_components)

    def estimate(
        self, values: np.ndarray, vectors: np.ndarray, total: float, tail: float | None = None
    ) -> Estimate | Status:
        """From leading eigenpairs in descending order. Without `tail`, all guards are trusted."""
        k = self.count(values, total)
        if k == self.max_components < self.max_rank and values[:k].sum() < self._share(total):
            return Status.TOO_FEW_COMPONENTS
        vectors, guards = vectors[:, : k + GUARD].copy(), values[k : k + GUARD]
        if tail is None:
            tail = float(guards[-1]) if guards.size else 0.0
        return Estimate(values[:k], vectors[:, :k], guards, vectors[:, k:], tail)

    def unmet(
        self, residuals: np.ndarray, values: np.ndarray, tail: float, spent: np.ndarray | float = 0
    ) -> np.ndarray:
        """Which relative residuals are too large, in themselves or for their eigenvalue.

        An eigenvalue lies within the residual r, and within about r^2 / gap where a gap
        separates it from what was left out (Parlett, The Symmetric Eigenvalue Problem). `spent` is
        the relative error that it may have from other causes.
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            slack = 4 * residuals  # In a cluster, the nearest eigenvalue may not be the right one.
            errors = np.fmin(slack, residuals**2 / np.maximum(1 - tail / values - slack, 0))
        return ~((residuals <= self.residual_limit) & (errors + spent <= self.tol))

    def _share(self, total: float) -> float:
        # Less a little, so that rounding cannot ask for one more component than exists.
        return (self.fraction or 0) * total * (1 - 1e-9)
