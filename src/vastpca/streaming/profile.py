"""From the features' moments to the way each value is filled, centred and scaled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vastpca.errors import RangeError
from vastpca.kernels.block import Standardization
from vastpca.kernels.moments import Moments


class Profile(NamedTuple):
    """What the first pass learned of the features."""

    moments: Moments
    standardization: Standardization
    squares: np.ndarray  # each feature's sum of squares, once preprocessed


class EmptyFeaturesError(Exception):
    """Some features have no value at all. The caller drops them and starts again."""

    def __init__(self, moments: Moments) -> None:
        self.moments = moments


@dataclass(frozen=True)
class Standardizer:
    """The steps that need no more than each feature's own moments."""

    n_samples: int
    center: bool = True
    scale: bool = False
    refuse_missing: bool = False

    def standardization(self, moments: Moments) -> Standardization:
        mean = moments.mean if self.center else np.zeros_like(moments.mean)
        return Standardization(moments.mean, mean, self.weights(moments.squares))

    def weights(self, squares: np.ndarray) -> np.ndarray | None:
        """One over each standard deviation; 1 for a constant feature."""
        if not self.scale:
            return None
        return 1 / np.sqrt(np.where(squares > 0, squares / (self.n_samples - 1), 1))

    @np.errstate(over="ignore")
    def profile(self, moments: Moments, dtype: np.dtype) -> Profile:
        if not moments.observed.all():
            raise EmptyFeaturesError(moments)
        standardization = self.standardization(moments)
        squares = moments.squares + self.n_samples * (moments.mean - standardization.mean) ** 2
        self._check_range(moments, squares, dtype)
        if standardization.weight is not None:
            squares = squares * standardization.weight**2
        return Profile(moments, standardization, squares)

    def _check_range(self, moments: Moments, squares: np.ndarray, dtype: np.dtype) -> None:
        limits = np.finfo(dtype)
        faint = moments.squares < self.n_samples * float(limits.tiny / limits.eps)
        # Faint features beside ordinary ones matter only if scaling brings them up.
        lost = (faint & moments.varies).any() and (self.scale or faint.all())
        if lost or not squares.sum() < float(limits.max * limits.eps):
            raise RangeError
