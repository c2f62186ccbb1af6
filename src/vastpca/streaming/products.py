"""The pass that multiplies the matrix by known vectors, whichever axis is streamed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vastpca.errors import RangeError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.pieces import cut
from vastpca.sources.working_copy import WorkingCopy
from vastpca.streaming.projection import Sink
from vastpca.streaming.reader import Reader


class Product(NamedTuple):
    pieces: list[np.ndarray]  # those that went to no sink
    norms: list[np.ndarray]  # pieces of each sample's sum of squares, if they were asked for
    missing: int

    @property
    def values(self) -> np.ndarray:
        return self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)


@dataclass(frozen=True)
class ProductPass:
    """With Z the standardised samples x features: `Z @ operand` for axis 0, or `Z.T @ operand`."""

    reader: Reader
    operand: np.ndarray
    axis: int
    with_norms: bool = False
    sink: Sink | None = None

    @property
    def streamed(self) -> bool:
        """Whether each block gives rows of the product, rather than a term of all of it."""
        return self.reader.partitioning.samples_long == (self.axis == 0)

    @property
    def output_rows(self) -> int:
        return self.reader.partitioning.output_rows(self.operand[0].nbytes)

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> Product:
        buffers, total, partitioning = Buffers(), Product([], [], 0), self.reader.partitioning
        tiles = self.reader.measured(partition, copy, buffers)
        for chunk in cut(partition, self.output_rows):
            for rows in partitioning.blocks(chunk):
                total = self.merge(total, self._product(rows, *next(tiles), buffers["product"]))
            if self.sink and self.streamed:
                self.sink.write(chunk, total.values)
                total = total._replace(pieces=[])
        return total

    def merge(self, first: Product, second: Product) -> Product:
        def joined(parts: list[np.ndarray], streamed: bool) -> list[np.ndarray]:
            return parts if streamed or len(parts) < 2 else [np.add(*parts, dtype=np.float64)]

        return Product(
            joined(first.pieces + second.pieces, self.streamed),
            joined(first.norms + second.norms, self.reader.partitioning.samples_long),
            first.missing + second.missing,
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _product(self, rows: slice, tile: Any, moments: Any, buffers: Buffers) -> Product:
        partitioning = self.reader.partitioning
        block = tile.standardized(self.reader.standardization_of(tile, rows))
        if self.streamed:
            product = block.times(self.operand, buffers)
        else:
            product = block.transposed_times(self.operand[rows], buffers)
        if not np.isfinite(product).all():
            raise RangeError
        norms = [block.squared_norms(int(partitioning.samples_long))] if self.with_norms else []
        cells = (rows.stop - rows.start) * partitioning.short
        return Product([np.array(product)], norms, cells - int(moments.observed.sum()))
