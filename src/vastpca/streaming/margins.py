"""Tasks that give one number a sample, or a feature, whichever axis is streamed."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import row_totals
from vastpca.streaming.checkpoints import Arrays
from vastpca.streaming.reader import Reader, refuse_cell
from vastpca.streaming.shelf import Shelf


@dataclass(frozen=True)
class Totals:
    """Of each sample, with missing values taken from `fill`, and of each feature, without."""

    reader: Reader
    fill: np.ndarray

    def __call__(self, span: slice, _: Shelf | None) -> Arrays:
        buffers = Buffers()
        totals = (self._totals(rows, buffers) for rows in self.reader.layout.blocks(span))
        return reduce(self.merge, totals)

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        by_sample = self.reader.layout.samples_long
        return list(map(_joined, first, second, (by_sample, not by_sample)))

    @np.errstate(over="ignore", invalid="ignore")
    def _totals(self, rows: slice, buffers: Buffers) -> Arrays:
        source, rectangle = self.reader.source, self.reader.layout.rectangle(rows)
        values = source.read(*rectangle, buffers)
        totals = row_totals(values, self.fill[rectangle[1]])
        if not np.isfinite(totals).all():
            refuse_cell(source, rectangle, False, buffers)
        return [totals, row_totals(values.T, np.zeros(len(totals)))]


@dataclass(frozen=True)
class FeatureSquares:
    reader: Reader

    def __call__(self, span: slice, shelf: Shelf | None) -> np.ndarray:
        axis = 0 if self.reader.layout.samples_long else 1
        blocks = self.reader.blocks(span, shelf, Buffers())
        return reduce(self.merge, (block.squared_norms(axis) for _, block in blocks))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _joined(first, second, streamed=not self.reader.layout.samples_long)


def _joined(first: np.ndarray, second: np.ndarray, streamed: bool) -> np.ndarray:
    return np.concatenate([first, second]) if streamed else first + second
