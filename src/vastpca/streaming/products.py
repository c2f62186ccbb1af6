"""The pass that multiplies data by known vectors, from either side, whichever axis is streamed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vastpca.errors import RangeError
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.deviations import Deviations
from vastpca.runtime.block_cache import BlockCache
from vastpca.sources.base import Source
from vastpca.sources.pieces import cut
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.projection import Sink
from vastpca.streaming.reader import refuse_cell


@dataclass(frozen=True)
class Standardised:
    """The matrix `Z = (source - centre) / scale`, which is zero where a value is missing."""

    source: Source
    centre: np.ndarray
    scale: np.ndarray
    refuse_missing: bool = False


class Product(NamedTuple):
    pieces: list[np.ndarray]  # those that went to no sink
    missing: int
    squares: float  # of all of Z, if they were asked for

    @property
    def values(self) -> np.ndarray:
        return self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)


@dataclass(frozen=True)
class ProductPass:
    """`Z @ operand + offset` for axis 0, and `Z.T @ operand` for axis 1."""

    matrix: Standardised
    partitioning: Partitioning
    operand: np.ndarray
    axis: int
    offset: np.ndarray | None = None
    with_squares: bool = False
    sink: Sink | None = None

    @property
    def streamed(self) -> bool:
        """Whether each block gives rows of the product, rather than a term of all of it."""
        return self.partitioning.samples_long == (self.axis == 0)

    @property
    def output_rows(self) -> int:
        return self.partitioning.output_rows(self.operand[0].nbytes)

    def __call__(self, partition: slice, _: BlockCache | None) -> Product:
        buffers, total = Buffers(), Product([], 0, 0.0)
        for chunk in cut(partition, self.output_rows):
            for rows in self.partitioning.blocks(chunk):
                total = self.merge(total, self._product(rows, buffers))
            if self.sink and self.streamed:
                self.sink.write(chunk, total.values)
                total = total._replace(pieces=[])
        return total

    def merge(self, first: Product, second: Product) -> Product:
        pieces: Sequence[np.ndarray] = first.pieces + second.pieces
        if len(pieces) > 1 and not self.streamed:
            pieces = [np.add(*pieces, dtype=np.float64)]
        return Product(list(pieces), first.missing + second.missing, first.squares + second.squares)

    def _product(self, rows: slice, buffers: Buffers) -> Product:
        matrix, dtype = self.matrix, self.operand.dtype
        samples, features = rectangle = self.partitioning.rectangle(rows)
        values = matrix.source.read(*rectangle, buffers["read"])
        block = Deviations(values, matrix.centre[features], dtype, buffers)
        scale = matrix.scale[features, None]
        if self.axis == 0:
            product = block.times(self.operand[features] / scale)
        else:
            product = block.transposed_times(self.operand[samples]) / scale
        if self.offset is not None and features.start == 0:
            product += self.offset
        if block.missing and matrix.refuse_missing:
            refuse_cell(matrix.source, rectangle, True, buffers["read"])
        if not np.isfinite(product).all():
            refuse_cell(matrix.source, rectangle, False, buffers["read"])
            raise RangeError
        squares = float(block.squares() @ scale[:, 0] ** -2) if self.with_squares else 0.0
        return Product([product.astype(dtype, copy=False)], block.missing, squares)
