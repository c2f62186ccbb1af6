"""Tasks that give a few numbers a sample, or a feature, whichever axis is streamed."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import row_ranges, row_totals
from vastpca.sources.base import Source
from vastpca.sources.working_copy import WorkingCopy
from vastpca.streaming.checkpoints import Arrays
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.reader import Reader, refuse_cell


@dataclass(frozen=True)
class Totals:
    """Of each sample, with missing values taken from `fill`, and of each feature, without."""

    reader: Reader
    fill: np.ndarray

    def __call__(self, partition: slice, _: WorkingCopy | None) -> Arrays:
        partitioning = self.reader.partitioning
        blocks = partitioning.read(self.reader.source, partition, Buffers())
        return reduce(self.merge, map(self._totals, partitioning.blocks(partition), blocks))

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        by_sample = self.reader.partitioning.samples_long
        return list(map(_joined, first, second, (by_sample, not by_sample)))

    @np.errstate(over="ignore", invalid="ignore")
    def _totals(self, rows: slice, values: Any) -> Arrays:
        source, rectangle = self.reader.source, self.reader.partitioning.rectangle(rows)
        totals = row_totals(values, self.fill[rectangle[1]])
        if not np.isfinite(totals).all():
            refuse_cell(source, rectangle, False, Buffers())
        return [totals, row_totals(values.T, np.zeros(len(totals)))]


@dataclass(frozen=True)
class FeatureSquares:
    reader: Reader

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> np.ndarray:
        axis = 0 if self.reader.partitioning.samples_long else 1
        blocks = self.reader.blocks(partition, copy, Buffers())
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
        blocks = self.partitioning.read(self.source, partition, Buffers())
        return reduce(self.merge, map(row_ranges, blocks))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.partitioning.samples_long:
            return np.hstack([first, second])
        low, high = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
        return np.array([low, high, first[2] + second[2]])
