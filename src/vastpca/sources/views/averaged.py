"""Groups of columns, each replaced by its mean over the values that are there."""

from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, Values, View
from vastpca.sources.pieces import by_columns, cut
from vastpca.sources.views.selected import select

# SciPy multiplies values that lie column by column. Rows are turned a few at a time, in the cache.
_ROWS_TURNED, _ROWS_COPIED = 8, 64


class Averaged(View):
    """Column j is the mean of the parent's columns `positions[bounds[j] : bounds[j + 1]]`."""

    def __init__(self, parent: Source, positions: np.ndarray, bounds: np.ndarray) -> None:
        self.parent, self.positions, self.bounds = parent, positions, bounds
        self.shape = parent.shape[0], len(bounds) - 1
        self.dtype, self.in_memory = floating(parent.dtype), parent.in_memory
        tall, wide = select(parent, None, positions).chunks
        self.chunks = tall, -(-wide * self.shape[1] // len(positions))
        if parent.density is not None:
            self.density = min(1.0, parent.density * len(positions) / self.shape[1])

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        bounds = self.bounds[columns.start : columns.stop + 1]
        source, span, positions = self._window(columns)
        values = source.read(rows, span, buffers["parent"])
        groups = _indicators(positions, bounds - bounds[0], values.shape[1], self.dtype)
        with np.errstate(invalid="ignore"):  # no value at all gives NaN
            if isinstance(values, np.ndarray):
                return _dense_means(values, groups, buffers)
            return _sparse_means(values, groups).astype(self.dtype, copy=False)

    def prefetch(self, rows: slice, columns: slice) -> None:
        source, span, _ = self._window(columns)
        source.prefetch(rows, span)

    def _window(self, columns: slice) -> tuple[Source, slice, np.ndarray]:
        """What to read for these columns, and where their members are in it."""
        positions = self.positions[self.bounds[columns.start] : self.bounds[columns.stop]]
        first, last = (int(positions.min()), int(positions.max())) if len(positions) else (0, -1)
        if last - first < 2 * len(positions):  # Leaving out the rest would cost more, as a copy.
            return self.parent, slice(first, last + 1), positions - first
        used, places = np.unique(positions, return_inverse=True)
        return select(self.parent, None, used), slice(0, len(used)), places

    def overhead(self, height: int, width: int) -> int:
        width = min(width, self.shape[1])
        members = int((self.bounds[width:] - self.bounds[: len(self.bounds) - width]).max())
        span = min(2 * members, self.parent.shape[1])
        reading = self.parent.overhead(height, span)
        if width < self.shape[1] or 2 * members <= self.parent.shape[1]:
            selected = select(self.parent, None, self.positions)
            reading = max(reading, selected.overhead(height, members))
        if self.parent.density is not None:
            return reading + int(80 * height * span * self.parent.density)
        strips = 4 * min(height, _ROWS_COPIED) * self.dtype.itemsize
        return reading + span * (height * self.parent.dtype.itemsize + strips + 40)


def _indicators(positions: np.ndarray, bounds: np.ndarray, width: int, dtype: np.dtype) -> Any:
    """A sparse matrix with a row for each group, and ones at its members."""
    from scipy.sparse import csr_array

    ones = np.ones(len(positions), dtype)
    return csr_array((ones, positions, bounds), shape=(len(bounds) - 1, width))


def _dense_means(values: np.ndarray, groups: Any, buffers: Buffers) -> np.ndarray:
    sizes = np.diff(groups.indptr).astype(groups.dtype)[:, None]
    means = buffers.array((len(values), groups.shape[0]), groups.dtype)
    for rows in cut(slice(0, len(values)), _ROWS_COPIED if by_columns(values) else _ROWS_TURNED):
        strip = np.ascontiguousarray(values[rows].T, groups.dtype)
        sums, counts = groups @ strip, sizes
        if np.isnan(sums).any():
            missing = np.isnan(strip)
            sums = groups @ np.where(missing, 0, strip)
            counts = sizes - groups @ missing.astype(groups.dtype)
        np.divide(sums.T, counts.T, out=means[rows])
    return means


def _sparse_means(values: Any, groups: Any) -> Any:
    # One product serves both: the real part sums values, the imaginary part counts NaNs.
    paired = values.astype(np.complex128)
    paired.data[np.isnan(paired.data)] = 1j
    means = (paired @ groups.T).tocsr()
    means.sort_indices()
    means.data = means.data.real / (np.diff(groups.indptr)[means.indices] - means.data.imag)
    return means
