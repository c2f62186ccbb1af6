"""Runs of neighbouring columns, each replaced by its mean over the values that are there."""

from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, Values, View


class Averaged(View):
    """Column j is the mean of the parent's columns from `bounds[j]` up to `bounds[j + 1]`."""

    def __init__(self, parent: Source, bounds: np.ndarray) -> None:
        self.parent, self.bounds = parent, bounds
        self.shape = parent.shape[0], len(bounds) - 1
        self.dtype, self.in_memory = floating(parent.dtype), parent.in_memory
        self.chunks = parent.chunks[0], -(-parent.chunks[1] * self.shape[1] // parent.shape[1])
        if parent.density is not None:
            self.density = min(1.0, parent.density * parent.shape[1] / self.shape[1])

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        bounds = self.bounds[columns.start : columns.stop + 1]
        values = self.parent.read(rows, slice(int(bounds[0]), int(bounds[-1])), buffers)
        average = _dense_means if isinstance(values, np.ndarray) else _sparse_means
        with np.errstate(invalid="ignore"):  # no value at all gives NaN
            return average(values, bounds - bounds[0]).astype(self.dtype, copy=False)

    def overhead(self, height: int, width: int) -> int:
        width = min(width, self.shape[1])
        widest = int((self.bounds[width:] - self.bounds[: len(self.bounds) - width]).max())
        per_cell = 32 if self.parent.density is None else 80 * self.parent.density
        return self.parent.overhead(height, widest) + int(height * widest * per_cell)


def _dense_means(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    present = ~np.isnan(values)
    sums = np.add.reduceat(np.where(present, values, 0), bounds[:-1], axis=1, dtype=np.float64)
    sums /= np.add.reduceat(present, bounds[:-1], axis=1, dtype=np.int32)
    return sums


def _sparse_means(values: Any, bounds: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    cells, sizes = values.tocoo(), np.diff(bounds)
    runs = np.repeat(np.arange(len(sizes), dtype=cells.col.dtype), sizes)[cells.col]
    # One summation serves both: the real part sums values, the imaginary part counts NaNs.
    paired = np.where(np.isnan(cells.data), np.complex128(1j), cells.data)
    means = csr_array((paired, (cells.row, runs)), shape=(values.shape[0], len(sizes)))
    means.data = means.data.real / (sizes[means.indices] - means.data.imag)
    return means
