"""`--normalize quantile`: every sample given the same distribution of values.

As limma's `normalizeQuantiles` (Bolstad et al. 2003): tied values share their mean rank, and a
sample with missing values has its quantiles interpolated.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vastpca.errors import BadValueError, InputError, OptionError
from vastpca.kernels.buffers import Buffers
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, View
from vastpca.sources.pieces import cut
from vastpca.streaming.reader import INFINITE

_STRIP_CELLS = 1 << 22


@dataclass(frozen=True)
class Quantile(Step):
    name, order, sets_scale, needs_pass = "quantile", 20, True, True

    target: np.ndarray  # the samples' sorted values, averaged

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Quantile | None":
        if options.normalize != "quantile":
            return None
        if any(part.log not in (None, options.log or "none") for part in stage.base.parts):
            raise OptionError(
                "Quantiles are taken before the log, so they would mix files on different scales. "
                "Convert the files with their own log settings, and fit that store with "
                "--normalize quantile."
            )
        with stage.naming_cells():
            sorted_ = _BySample(stage.source, _sort)
            _, sums = stage.passes.measure("mean quantiles", sorted_, _column_sums)
        return cls(sums[:, 0] / np.maximum(sums[:, 1], 1))

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if options.normalize != "quantile":
            return stage, 0
        return stage.with_source(_BySample(stage.source, _sort)), 1

    def apply(self, stage: Stage) -> Stage:
        if (stage.columns < 0).any():
            raise InputError(
                "Quantile normalisation ranks each sample's features, so other features cannot be "
                "placed on a transposed fit alone. Fit them together with the rest."
            )
        ranked = _BySample(stage.source, partial(_take_quantiles, self.target))
        stage = stage.with_source(stage.passes.copied(ranked))
        return stage.relabelled(logs=None)  # Every file is now on the target's scale.

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield "The samples were quantile normalised, to the mean of their sorted values."


class _BySample(View):
    """A function that changes one whole sample in place, whichever of its features are read."""

    def __init__(self, parent: Source, function: Any) -> None:
        self.parent, self._function = parent, function
        self.shape, self.dtype = parent.shape, floating(parent.dtype)
        self.chunks = parent.chunks[0], parent.shape[1]

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        width = self.shape[1]
        result = buffers.array((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for strip in cut(rows, self._strip_rows):
            values: Any = self.parent.read(strip, slice(0, width), buffers["whole"])
            values = values if isinstance(values, np.ndarray) else values.toarray()
            whole = buffers["rows"].array(values.shape, self.dtype)
            # In runs that stay in the cache, as the values may lie feature by feature.
            for run in cut(slice(0, width), 1024):
                whole[:, run] = values[:, run]
            for number, row in enumerate(whole, strip.start):
                if np.isinf(row).any():
                    raise BadValueError(number, int(np.isinf(row).argmax()), INFINITE)
                self._function(row)
            result[strip.start - rows.start : strip.stop - rows.start] = whole[:, columns]
        return result

    def prefetch(self, rows: slice, columns: slice) -> None:
        self.parent.prefetch(rows, slice(0, self.shape[1]))

    def overhead(self, height: int, width: int) -> int:
        height, width = min(height, self._strip_rows), self.shape[1]
        a_cell = self.parent.bytes_per_cell + 2 * self.dtype.itemsize
        return self.parent.overhead(height, width) + int(height * width * a_cell) + 64 * width

    @property
    def _strip_rows(self) -> int:
        return self.chunks[0] * max(_STRIP_CELLS // (self.chunks[0] * self.shape[1]), 1)


def _sort(row: np.ndarray) -> None:
    row.sort()
    if 0 < (count := len(row) - np.count_nonzero(np.isnan(row))) < len(row):
        row[:] = np.interp(np.linspace(0, count - 1, len(row)), np.arange(count), row[:count])


def _column_sums(values: np.ndarray, *_: slice) -> tuple[np.ndarray, np.ndarray]:
    """Of the sorted values, and the number of samples that have any."""
    used = ~np.isnan(values[:, :1])
    sums = values.sum(axis=0, dtype=np.float64, where=True if used.all() else used)
    return np.zeros(len(values)), np.column_stack([sums, np.full(len(sums), used.sum())])


def _take_quantiles(target: np.ndarray, row: np.ndarray) -> None:
    gaps = np.isnan(row)
    # Missing values go last as infinity, since NaN makes NumPy take a far slower sort.
    order = np.argsort(np.where(gaps, np.inf, row))[: len(row) - np.count_nonzero(gaps)]
    if not (count := len(order)):
        return
    ordered = row[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    ties = np.diff(starts, append=count)
    ranks = starts + (ties - 1) / 2
    at = ranks * ((len(target) - 1) / (count - 1)) if count > 1 else ranks + (len(target) - 1) / 2
    below = at.astype(np.intp)
    low, high = target[below], target[np.minimum(below + 1, len(target) - 1)]
    row[order] = np.repeat(low + (at - below) * (high - low), ties)
