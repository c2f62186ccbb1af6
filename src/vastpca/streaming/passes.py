"""Reductions of the matrix to its short side, and the tasks that fold blocks into them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vastpca.kernels.block import Block
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.linalg import stacked_r
from vastpca.kernels.moments import Moments
from vastpca.sources.working_copy import WorkingCopy
from vastpca.streaming.reader import Reader

_ROWS_AT_ONCE = 64


class Reduction(ABC):
    """A function of `A.T @ A` alone, so the rows of A may come in any grouping."""

    title: str
    operand: np.ndarray | None = None

    def zero(self, short: int) -> np.ndarray:
        return np.zeros((short, short))

    @abstractmethod
    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        """The reduction with these rows too. It may be `total`, changed."""

    @np.errstate(invalid="ignore")  # Overflow is reported from the moments.
    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def scale_columns(self, total: np.ndarray, weight: np.ndarray) -> None:
        """Make it the reduction of `A * weight`. Possible only without an operand."""
        total *= weight


class Gram(Reduction):
    """`A.T @ A`, in its lower triangle."""

    title = "scatter matrix"

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        block.gram(total, buffers)
        return total

    def scale_columns(self, total: np.ndarray, weight: np.ndarray) -> None:
        total *= weight
        total *= weight[:, None]


class RFactor(Reduction):
    """The R of `A = QR`."""

    title = "tree QR"

    @staticmethod
    def strip_rows(short: int) -> int:
        """Enough rows at a time to outweigh the R that is factorised again with them."""
        return max(3 * short, 4096)

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        for strip in block.strips(self.strip_rows(len(total))):
            total = stacked_r(total, strip, buffers)
        return total

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return stacked_r(first, second, Buffers())


class GramProduct(Reduction):
    """`A.T @ A @ operand`, with both products from one read of each block."""

    operand: np.ndarray
    title = "Krylov step"

    def __init__(self, operand: np.ndarray) -> None:
        self.operand = operand

    def zero(self, short: int) -> np.ndarray:
        return np.zeros(self.operand.shape)

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        block.gram_product(self.operand, total, buffers)
        return total


@dataclass(frozen=True)
class Pass:
    """The task of every pass in which the features' moments are known."""

    reader: Reader
    reduction: Reduction

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> np.ndarray:
        buffers = Buffers()
        total = self.reduction.zero(self.reader.partitioning.short)
        for _, block in self.reader.blocks(partition, copy, buffers):
            total = self.reduction.add(total, block, buffers["reduce"])
        return total


class FirstPassResult(NamedTuple):
    moments: Moments
    total: np.ndarray | None  # None if it was not asked for, or missing values ruled it out


@dataclass(frozen=True)
class FirstPassOverFeatures:
    """Each tile holds whole features, so it can be preprocessed at once."""

    reader: Reader
    reduction: Reduction | None

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> FirstPassResult:
        buffers, parts, reduction = Buffers(), [], self.reduction
        total = reduction.zero(self.reader.partitioning.short) if reduction else None
        for tile, moments in self.reader.measured(partition, copy, buffers):
            parts.append(moments)
            if reduction and total is not None:
                block = tile.standardized(self.reader.standardizer.standardization(moments))
                total = reduction.add(total, block, buffers["reduce"])
        return FirstPassResult(Moments.joined(parts), total)

    def merge(self, first: FirstPassResult, second: FirstPassResult) -> FirstPassResult:
        moments = Moments.joined([first.moments, second.moments])
        return FirstPassResult(moments, _merged(self.reduction, first, second))


@dataclass(frozen=True)
class FirstPassOverSamples:
    """The means are not known yet, so each tile is centred on its own.

    Pooling two groups of samples adds one row to the matrix: the difference of their means. That
    gives the reduction of the centred matrix with no large term to subtract afterwards.
    """

    reader: Reader
    reduction: Reduction | None

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> FirstPassResult:
        buffers, reduction, partitioning = Buffers(), self.reduction, self.reader.partitioning
        total = reduction.zero(partitioning.short) if reduction else None
        extra: list[np.ndarray] = []
        pooled = None
        tiles = self.reader.measured(partition, copy, buffers)
        for (tile, moments), rows in zip(tiles, partitioning.blocks(partition), strict=True):
            if (moments.observed < rows.stop - rows.start).any():
                total = None
            if reduction and total is not None:
                total = reduction.add(total, tile.centred(moments), buffers["reduce"])
                if pooled:
                    extra.append(_pooling_row(pooled, moments))
                if extra and (len(extra) == _ROWS_AT_ONCE or rows.stop == partition.stop):
                    total, extra = self.with_rows(total, extra, buffers["reduce"]), []
            pooled = pooled.pooled(moments) if pooled else moments
        assert pooled, "a partition has at least one block"
        return FirstPassResult(pooled, total)

    def merge(self, first: FirstPassResult, second: FirstPassResult) -> FirstPassResult:
        total = _merged(self.reduction, first, second)
        if total is not None:
            total = self.with_rows(total, [_pooling_row(first.moments, second.moments)], Buffers())
        return FirstPassResult(first.moments.pooled(second.moments), total)

    @np.errstate(over="ignore", invalid="ignore")
    def with_rows(self, total: np.ndarray, rows: list[np.ndarray], buffers: Buffers) -> np.ndarray:
        assert self.reduction, "there is a total only with a reduction"
        return self.reduction.add(total, DenseBlock(np.array(rows, self.reader.dtype)), buffers)


def _pooling_row(first: Moments, second: Moments) -> np.ndarray:
    a, b = float(first.observed[0]), float(second.observed[0])
    return (second.mean - first.mean) * np.sqrt(a * b / (a + b))


def _merged(
    reduction: Reduction | None, first: FirstPassResult, second: FirstPassResult
) -> np.ndarray | None:
    if reduction is None or first.total is None or second.total is None:
        return None
    return reduction.merge(first.total, second.total)
