"""A low-rank product: as a matrix, subtracted from one, or imputing its missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import with_data
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, Values, View
from vastpca.sources.pieces import cut

_CELLS_AT_ONCE = 1 << 13
_STRIP_CELLS = 1 << 18


class LowRank(Source):
    """`left @ right.T`, plus an offset for each column."""

    in_memory = True

    def __init__(
        self, left: np.ndarray, right: np.ndarray, offset: np.ndarray | None = None
    ) -> None:
        self.left, self.right = left, right
        self.offset = np.zeros(len(right)) if offset is None else offset
        self.shape, self.chunks = (len(left), len(right)), (1, 1)
        self.dtype = np.result_type(left, right)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        left, right = self.left[rows], self.right[columns]
        values = np.matmul(left, right.T, out=buffers.array((len(left), len(right)), self.dtype))
        values += self.offset[columns]
        return values

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = self.offset[columns]
        for run in cut(slice(0, len(rows)), _CELLS_AT_ONCE):
            values[run] += np.einsum("ij,ij->i", self.left[rows[run]], self.right[columns[run]])
        return values


class _WithTerm(View):
    def __init__(self, source: Source, term: LowRank, dtype: np.dtype | None = None) -> None:
        self.parent, self._term = source, term
        self.shape, self.chunks = source.shape, source.chunks
        self.dtype = dtype or floating(source.dtype)

    def _writable(self, values: Any, buffers: Buffers) -> np.ndarray:
        """Dense values that may be changed."""
        values = values if isinstance(values, np.ndarray) else values.toarray()
        if values.flags.writeable and values.dtype == self.dtype:
            return values
        copy = buffers.array(values.shape, self.dtype)
        copy[...] = values
        return copy

    def _strips(
        self, values: np.ndarray, rows: slice, columns: slice, buffers: Buffers
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A few rows of the values at a time, with those of the term."""
        for run in cut(rows, max(_STRIP_CELLS // values.shape[1], 1)):
            strip = values[run.start - rows.start : run.stop - rows.start]
            yield strip, self._term.read(run, columns, buffers["term"])

    def overhead(self, height: int, width: int) -> int:
        source = self.parent
        per_cell = source.bytes_per_cell
        if source.density is not None:
            per_cell += source.dtype.itemsize if self.density is None else 30 * self.density
        strip = 9 * max(_STRIP_CELLS, width)
        return source.overhead(height, width) + int(height * width * per_cell) + strip


class Subtracted(_WithTerm):
    """A matrix less the term. Missing values stay missing."""

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        values = self._writable(self.parent.read(rows, columns, buffers["source"]), buffers)
        for strip, term in self._strips(values, rows, columns, buffers):
            strip -= term
        return values


class Filled(_WithTerm):
    """A matrix whose missing values are taken from the term. A sparse one stays sparse."""

    def __init__(self, source: Source, term: LowRank, dtype: np.dtype | None = None) -> None:
        super().__init__(source, term, dtype)
        self.density = source.density

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        values: Any = self.parent.read(rows, columns, buffers["source"])
        if self.density is None:
            values = self._writable(values, buffers)
            for strip, term in self._strips(values, rows, columns, buffers):
                np.copyto(strip, term, where=np.isnan(strip))
            return values
        data, cells = values.data.astype(self.dtype), values.tocoo(copy=False)
        missing = np.isnan(data)
        data[missing] = self._term.cells(
            cells.row[missing] + rows.start, cells.col[missing] + columns.start
        )
        return with_data(values, data)
