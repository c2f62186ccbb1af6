"""The interfaces of one block of the matrix, before (`Tile`) and after (`Block`) centring."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments

# Compiled loops take an operand this many columns at a time, so other widths waste work.
LANES = 32
# A narrow tile gives each feature a new centre and unit after this many samples.
RUN = 128


class Standardization(NamedTuple):
    """Turns a value x into `(x - sample_mean - mean) * weight`. A missing x is `fill` first.

    All are float64 vectors over the tile's features, but `sample_mean` over its samples.
    """

    fill: np.ndarray
    mean: np.ndarray
    weight: np.ndarray | None = None
    sample_mean: np.ndarray | None = None


class Block(Protocol):
    """Preprocessed rows of the long x short matrix. Operands come in the block's dtype."""

    @property
    def rounding(self) -> tuple[np.ndarray, ...] | None:
        """Vectors over the rows and the columns, or None if the values are exact.

        Their outer product bounds the variance of each value's rounding error.
        """

    def times(self, right: np.ndarray, buffers: Buffers) -> np.ndarray:
        """`block @ right`, as a new array."""

    def transposed_times(self, left: np.ndarray, buffers: Buffers) -> np.ndarray:
        """`block.T @ left`, as a new array."""

    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        """Return `block @ right`, and add `block.T @ block @ right` to the float64 total."""

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        """Add `block.T @ block` to the float64 total. Only its lower triangle need be right."""

    def squared_norms(self, axis: int) -> np.ndarray:
        """Float64 sums of squares along an axis."""

    def strips(self, height: int) -> Iterator[np.ndarray]:
        """The block as dense runs of at most `height` rows."""


class Tile(Protocol):
    """Values as read, samples x features, held in the working dtype without losing their spread.

    It is valid until its buffers are reused. `centred` and `standardized` may change it in place,
    so call only one of them, once.
    """

    def moments(self) -> Moments:
        """Of this tile's values. Infinity makes a feature's mean or squares non-finite."""

    def centred(self, moments: Moments) -> Block:
        """The tile less its own feature means. Only for a tile with no missing value."""

    def is_changed_by(self, standardization: Standardization) -> bool:
        """Whether `standardized` would overwrite the tile's values."""

    def standardized(self, standardization: Standardization) -> Block:
        """The preprocessed tile."""
