"""Sparse tiles and blocks. Centring would fill the zeros, so it is kept as a correction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.jit import panels
from vastpca.kernels.jit.bands import (
    BAND,
    Bands,
    add_rows,
    add_squares,
    arrange,
    deviations,
    standardize,
)
from vastpca.kernels.jit.lanes import LANES, lane_rows
from vastpca.kernels.moments import Moments

_BYTES_PER_LINE = 96  # for each row and column: corrections, origins, moments and the like


def kept_bytes(cells: int, density: float, dtype: DTypeLike, short: int) -> int:
    """What a tile of this many cells holds between passes."""
    rows = -(-cells // max(short, 1))
    values = cells * density * (np.dtype(dtype).itemsize + 2)
    return int(values + 8 * short * -(-rows // BAND) + (rows + short) * _BYTES_PER_LINE // 2)


def working_bytes(
    rows: int, short: int, density: float, dtype: DTypeLike, multiplied: bool = True
) -> int:
    """What a tile that is not kept holds while in use, beside operands, totals and results."""
    lanes = multiplied * (2 * short + BAND) * LANES * np.dtype(dtype).itemsize
    arranging = 24 * short * -(-rows // BAND) + (rows + short) * _BYTES_PER_LINE
    return kept_bytes(rows * short, density, dtype, short) + lanes + arranging


class SparseBlock:
    """See `Block`. It is `bands + left.T @ right`, where `left` and `right` have two rows."""

    rounding = None

    def __init__(self, bands: Bands, left: np.ndarray, right: np.ndarray) -> None:
        self.dtype, self.width = bands.values.dtype, len(bands.order)
        self._terms = (bands, left.astype(self.dtype), right.astype(self.dtype))

    def times(self, right: np.ndarray, buffers: Buffers) -> np.ndarray:
        return self.gram_product(right, np.empty((0, 0)), buffers)

    def transposed_times(self, left: np.ndarray, buffers: Buffers) -> np.ndarray:
        total = np.zeros((self.width, left.shape[1]))
        self._multiply(left[:0], np.array(left, order="C"), total, buffers)
        return total

    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        product = np.empty((self._terms[0].height, right.shape[1]), self.dtype)
        self._multiply(right, product, total, buffers)
        return product

    def _multiply(
        self, right: np.ndarray, product: np.ndarray, total: np.ndarray, buffers: Buffers
    ) -> None:
        # Always a read-only view, or the loops would be compiled twice.
        operand = np.broadcast_to(np.ascontiguousarray(right), right.shape)
        corrections = self._terms[2][:, : len(operand)] @ operand
        lanes = lane_rows(BAND + 2 * self.width, self.dtype, buffers)
        workspace = panels.Workspace(*np.split(lanes, [BAND, BAND + self.width]))
        panels.multiply(*self._terms, operand, corrections, workspace, product, total)

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        lanes = lane_rows(BAND + self.width * -(-self.width // LANES), self.dtype, buffers)
        panels.gram(*self._terms, lanes[:BAND], lanes[BAND:], total)

    def squared_norms(self, axis: int) -> np.ndarray:
        bands, *factors = self._terms
        left, right = (factor.astype(np.float64) for factor in factors)
        of_rows = (right @ right.T @ left * left).sum(axis=0)
        of_columns = (left @ left.T @ right * right).sum(axis=0)
        add_squares(bands, left, right, of_rows, of_columns)
        return np.maximum(of_rows if axis else of_columns, 0)

    def strips(self, height: int) -> Iterator[np.ndarray]:
        bands, left, right = self._terms
        for first in range(0, bands.height, height):
            strip = left[:, first : first + height].T @ right
            add_rows(bands, first, strip)
            yield strip


class SparseTile:
    """See `Tile`. Features that are stored in full are centred explicitly, as dense ones are."""

    def __init__(self, values: Any, dtype: np.dtype, samples_long: bool, buffers: Buffers) -> None:
        self._bands, self._full, self._origin = arrange(
            values if samples_long else values.T, dtype, samples_long, buffers
        )
        self._n_samples, self._samples_long = values.shape[0], samples_long
        self._moments: Moments | None = None

    def moments(self) -> Moments:
        self._moments = self._moments or self._measure()
        return self._moments

    @np.errstate(all="ignore")
    def _measure(self) -> Moments:
        count = len(self._origin)
        missing, stored, sums, squares, sizes = deviations(
            self._bands, self._samples_long, np.zeros(count)
        ).T
        observed = self._n_samples - missing.astype(np.int64)
        offset = sums / np.maximum(observed, 1)
        spread = squares - sums * offset
        if (spread < squares / 64).any():  # Digits cancelled: measure again, from the mean.
            squares = deviations(self._bands, self._samples_long, offset)[:, 3]
            spread = squares + (observed - stored) * offset**2
        return Moments(observed, self._origin + offset, spread, sizes > 0)

    def centred(self, moments: Moments) -> SparseBlock:
        shift = self._origin - moments.mean
        return self._block(np.zeros(self._n_samples), shift, np.zeros_like(shift))

    def is_changed_by(self, standardization: Standardization) -> bool:
        complete = self._moments and self._moments.observed.min() == self._n_samples
        return not complete or standardization.weight is not None or bool(self._full.any())

    def standardized(self, standardization: Standardization) -> SparseBlock:
        fill, mean, weight, sample_mean = standardization
        weight = np.ones(len(mean)) if weight is None else weight
        sample_mean = np.zeros(self._n_samples) if sample_mean is None else sample_mean
        origin, full = self._origin, self._full
        if self.is_changed_by(standardization):
            steps = (fill - origin, origin - mean, np.array(weight), full, np.array(sample_mean))
            standardize(self._bands, self._samples_long, *steps)
        implicit = np.where(full, 0, -weight)
        return self._block(sample_mean, mean * implicit, implicit)

    @np.errstate(over="ignore")
    def _block(self, of_samples: np.ndarray, shift: np.ndarray, share: np.ndarray) -> SparseBlock:
        """The values held, plus each feature's shift and its share of a number for each sample."""
        factors = np.stack([np.ones(self._n_samples), of_samples]), np.stack([shift, share])
        return SparseBlock(self._bands, *(factors if self._samples_long else factors[::-1]))
