"""Tasks that give one number a sample, or a feature, whichever axis is streamed.

The task that finds each sample's smallest and largest value, and counts its missing ones.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import row_ranges, row_totals
from vastpca.runtime.block_cache import BlockCache
from vastpca.sources.base import Source
from vastpca.streaming.checkpoints import Arrays
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.reader import Reader, refuse_cell


@dataclass(frozen=True)
class Totals:
    """Of each sample, with missing values taken from `fill`, and of each feature, without."""

    reader: Reader
    fill: np.ndarray

    def __call__(self, partition: slice, _: BlockCache | None) -> Arrays:
        buffers = Buffers()
        totals = (
            self._totals(rows, buffers) for rows in self.reader.partitioning.blocks(partition)
        )
        return reduce(self.merge, totals)

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        by_sample = self.reader.partitioning.samples_long
        return list(map(_joined, first, second, (by_sample, not by_sample)))

    @np.errstate(over="ignore", invalid="ignore")
    def _totals(self, rows: slice, buffers: Buffers) -> Arrays:
        source, rectangle = self.reader.source, self.reader.partitioning.rectangle(rows)
        values = source.read(*rectangle, buffers)
        totals = row_totals(values, self.fill[rectangle[1]])
        if not np.isfinite(totals).all():
            refuse_cell(source, rectangle, False, buffers)
        return [totals, row_totals(values.T, np.zeros(len(totals)))]


@dataclass(frozen=True)
class FeatureSquares:
    reader: Reader

    def __call__(self, partition: slice, cache: BlockCache | None) -> np.ndarray:
        axis = 0 if self.reader.partitioning.samples_long else 1
        blocks = self.reader.blocks(partition, cache, Buffers())
        return reduce(self.merge, (block.squared_norms(axis) for _, block in blocks))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _joined(first, second, streamed=not self.reader.partitioning.samples_long)


def _joined(first: np.ndarray, second: np.ndarray, streamed: bool) -> np.ndarray:
    return np.concatenate([first, second]) if streamed else first + second


@dataclass(frozen=True)
class SampleRanges:
    """Its result has three rows, least, greatest and missing, and a column a sample."""

    source: Source
    partitioning: Partitioning

    def __call__(self, partition: slice, _: Any) -> np.ndarray:
        buffers, rectangles = (
            Buffers(),
            map(self.partitioning.rectangle, self.partitioning.blocks(partition)),
        )
        return reduce(self.merge, (row_ranges(self.source.read(*at, buffers)) for at in rectangles))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.partitioning.samples_long:
            return np.hstack([first, second])
        low, high = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
        return np.array([low, high, first[2] + second[2]])
