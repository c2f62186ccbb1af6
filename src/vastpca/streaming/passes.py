"""The tasks that fold blocks into a reduction, with or without the moments known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.moments import Moments
from vastpca.streaming.reader import Reader
from vastpca.streaming.reductions import Reduction
from vastpca.streaming.shelf import Shelf

_GAPS_AT_ONCE = 64


@dataclass(frozen=True)
class Pass:
    reader: Reader
    reduction: Reduction

    def __call__(self, span: slice, shelf: Shelf | None) -> np.ndarray:
        buffers = Buffers()
        total = self.reduction.zero(self.reader.layout.short)
        for _, block in self.reader.blocks(span, shelf, buffers):
            total = self.reduction.add(total, block, buffers["reduce"])
        return total


class Survey(NamedTuple):
    moments: Moments
    total: np.ndarray | None  # None if it was not asked for, or missing values ruled it out


@dataclass(frozen=True)
class FirstPassOverFeatures:
    """Each tile holds whole features, so it can be preprocessed at once."""

    reader: Reader
    reduction: Reduction | None

    def __call__(self, span: slice, shelf: Shelf | None) -> Survey:
        buffers, parts, reduction = Buffers(), [], self.reduction
        total = reduction.zero(self.reader.layout.short) if reduction else None
        for tile, moments in self.reader.measured(span, shelf, buffers):
            parts.append(moments)
            if reduction and total is not None:
                block = tile.standardised(self.reader.recipe.standard(moments))
                total = reduction.add(total, block, buffers["reduce"])
        return Survey(Moments.joined(parts), total)

    def merge(self, first: Survey, second: Survey) -> Survey:
        moments = Moments.joined([first.moments, second.moments])
        return Survey(moments, _merged(self.reduction, first, second))


@dataclass(frozen=True)
class FirstPassOverSamples:
    """The means are not known yet, so each tile is centred on its own.

    Pooling two groups of samples adds one row to the matrix: the gap between their means. That
    gives the reduction of the centred matrix with no large term to subtract afterwards.
    """

    reader: Reader
    reduction: Reduction | None

    def __call__(self, span: slice, shelf: Shelf | None) -> Survey:
        buffers, reduction, layout = Buffers(), self.reduction, self.reader.layout
        total = reduction.zero(layout.short) if reduction else None
        gaps: list[np.ndarray] = []
        pooled = None
        tiles = self.reader.measured(span, shelf, buffers)
        for (tile, moments), rows in zip(tiles, layout.blocks(span), strict=True):
            if (moments.observed < rows.stop - rows.start).any():
                total = None
            if reduction and total is not None:
                total = reduction.add(total, tile.centred(moments), buffers["reduce"])
                if pooled:
                    gaps.append(_gap(pooled, moments))
                if gaps and (len(gaps) == _GAPS_AT_ONCE or rows.stop == span.stop):
                    total, gaps = self.with_rows(total, gaps, buffers["reduce"]), []
            pooled = pooled.pooled(moments) if pooled else moments
        assert pooled, "a span has at least one block"
        return Survey(pooled, total)

    def merge(self, first: Survey, second: Survey) -> Survey:
        total = _merged(self.reduction, first, second)
        if total is not None:
            total = self.with_rows(total, [_gap(first.moments, second.moments)], Buffers())
        return Survey(first.moments.pooled(second.moments), total)

    @np.errstate(over="ignore", invalid="ignore")
    def with_rows(self, total: np.ndarray, rows: list[np.ndarray], buffers: Buffers) -> np.ndarray:
        assert self.reduction, "there is a total only with a reduction"
        return self.reduction.add(total, DenseBlock(np.array(rows, self.reader.dtype)), buffers)


def _gap(first: Moments, second: Moments) -> np.ndarray:
    a, b = float(first.observed[0]), float(second.observed[0])
    return (second.mean - first.mean) * np.sqrt(a * b / (a + b))


def _merged(reduction: Reduction | None, first: Survey, second: Survey) -> np.ndarray | None:
    if reduction is None or first.total is None or second.total is None:
        return None
    return reduction.merge(first.total, second.total)
