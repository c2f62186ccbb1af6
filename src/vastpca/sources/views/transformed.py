"""Normalising and logging, applied to values as they are read."""

from typing import Any

import numpy as np

from vastpca.errors import DomainError
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import first_cell, with_data
from vastpca.kernels.transforms import LOGS
from vastpca.sources.base import Source, Values


class Transformed(Source):
    """Samples in rows, each times its factor and then logged.

    `logs` gives each run of samples its logarithm, as (first sample, end, name). The result is
    float64: a logarithm turns a large mean into a larger one beside the spread.
    """

    def __init__(
        self, source: Source, factors: np.ndarray | None, logs: list[tuple[int, int, str]]
    ) -> None:
        self._source, self._factors, self._logs = source, factors, logs
        self.shape, self.chunks, self.dtype = source.shape, source.chunks, np.dtype(np.float64)
        keeps_zero = all(LOGS[name].keeps_zero for *_, name in logs)
        self.density = source.density if keeps_zero else None

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        values: Any = self._source.read(rows, columns, buffers["untransformed"])
        if self.density is None:
            dense = values if isinstance(values, np.ndarray) else values.toarray()
            values = buffers.like(dense, self.dtype)
            values[...] = dense
            if self._factors is not None:
                values *= self._factors[rows, None]
        else:
            values = values.tocsr()
            data = buffers.array(values.data.shape, self.dtype)
            data[...] = values.data
            values = with_data(values, data)
            if self._factors is not None:
                values.data *= np.repeat(self._factors[rows], np.diff(values.indptr))
        for start, stop, name in self._logs:
            run = slice(max(start, rows.start) - rows.start, min(stop, rows.stop) - rows.start)
            if run.start < run.stop:
                _take_log(values, run, name, (rows.start + run.start, columns.start))
        return values

    def overhead(self, height: int, width: int) -> int:
        # The values as stored, and room for a second float64 copy while converting.
        per_cell = self._source.bytes_per_cell + (0 if self.density is None else 12 * self.density)
        densifies = self.density is None and self._source.density is not None
        per_cell += self._source.dtype.itemsize if densifies else 0
        return self._source.overhead(height, width) + int(height * width * per_cell)

    def fingerprints(self) -> dict[str, Any]:
        return self._source.fingerprints()


def _take_log(values: Any, run: slice, name: str, corner: tuple[int, int]) -> None:
    log = LOGS[name]
    if isinstance(values, np.ndarray):
        cells = values[run]
    else:
        cells = values.data[values.indptr[run.start] : values.indptr[run.stop]]
    if np.fmin.reduce(cells, axis=None, initial=np.inf) <= log.floor and (
        found := first_cell(values[run], lambda x: x <= log.floor)
    ):
        row, column, value = found
        remedy = "Use --log log2p1" if value == 0 else "Drop the log if the data is logged already"
        problem = f"is {value:g}, and {name} needs values above {log.floor:g}. {remedy}."
        raise DomainError(corner[0] + row, corner[1] + column, problem)
    log(cells, out=cells)
