"""The task that finds each sample's smallest and largest value, and counts its missing ones."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import row_ranges
from vastpca.sources.base import Source
from vastpca.streaming.layout import Layout


@dataclass(frozen=True)
class SampleRanges:
    """Its result has three rows, least, greatest and missing, and a column a sample."""

    source: Source
    layout: Layout

    def __call__(self, span: slice, _: Any) -> np.ndarray:
        buffers, rectangles = Buffers(), map(self.layout.rectangle, self.layout.blocks(span))
        return reduce(self.merge, (row_ranges(self.source.read(*at, buffers)) for at in rectangles))

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.layout.samples_long:
            return np.hstack([first, second])
        low, high = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
        return np.array([low, high, first[2] + second[2]])
