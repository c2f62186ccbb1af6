"""Counts, means and squared deviations of features, which merge without cancellation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Per feature, over the values that are not missing. A feature with none has mean 0."""

    observed: np.ndarray  # int64
    mean: np.ndarray  # float64; exactly the constant, for a constant feature
    squares: np.ndarray  # float64: the sum of squared deviations from the mean
    varies: np.ndarray  # bool: tells a constant feature from one whose squares underflowed

    def pooled(self, other: "Moments") -> "Moments":
        """The same features over both sets of samples (Chan, Golub and LeVeque 1983)."""
        observed = self.observed + other.observed
        share = other.observed / np.maximum(observed, 1)
        step = other.mean - self.mean
        in_both = (self.observed > 0) & (other.observed > 0)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.squares + other.squares + (step * share * self.observed) * step
        varies = self.varies | other.varies | (in_both & (step != 0))
        return Moments(observed, self.mean + step * share, squares, varies)

    @staticmethod
    def joined(parts: Sequence["Moments"]) -> "Moments":
        """Different features, side by side."""
        return Moments(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def take(self, features: slice | np.ndarray) -> "Moments":
        return Moments(*(column[features] for column in self))
