"""The last pass: the long-side product, written by its tasks, and what is needed to check it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from vastpca.kernels.block import Block
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.linalg import pivots, stacked_r
from vastpca.sources.pieces import cut
from vastpca.sources.working_copy import WorkingCopy
from vastpca.streaming.reader import Reader


class Sink(Protocol):
    def write(self, rows: slice, values: np.ndarray) -> None: ...


class Rounding(NamedTuple):
    """Bounds on the variances of E, the independent errors of a rounded matrix."""

    along_vectors: Any = 0.0  # of each `y.T @ E @ v`, where `y = A @ v`
    columns: Any = 0.0  # summed down each column
    row: float = 0.0  # summed along a row, at most
    cell: float = 0.0

    @classmethod
    def of(cls, block: Block, product: np.ndarray, vectors: np.ndarray) -> "Rounding":
        if block.rounding is None:
            return cls()
        rows, columns = block.rounding
        along = (rows @ np.square(product)) * (columns @ np.square(vectors))
        most = rows.max()
        return cls(along, rows.sum() * columns, most * columns.sum(), most * columns.max())

    def merged(self, other: "Rounding") -> "Rounding":
        return Rounding(
            self.along_vectors + other.along_vectors,
            self.columns + other.columns,
            max(self.row, other.row),
            max(self.cell, other.cell),
        )


class Projection(NamedTuple):
    """With Y = A @ vectors. What has a sink is not in the lists."""

    r: np.ndarray  # of Y = QR
    back: np.ndarray  # A.T @ Y
    pivots: np.ndarray  # of Y, if its rows are features
    pieces: list[np.ndarray]  # of Y
    norms: list[np.ndarray]  # pieces of each sample's sum of squares
    rounding: Rounding


@dataclass(frozen=True)
class ProjectionPass:
    reader: Reader
    vectors: np.ndarray
    sink: Sink | None
    norms_sink: Sink | None

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> Projection:
        partitioning, vectors, buffers = self.reader.partitioning, self.vectors, Buffers()
        k = vectors.shape[1]
        r, back, largest = np.zeros((k, k)), np.zeros(vectors.shape), np.zeros(k)
        pieces: list[np.ndarray] = []
        rounding = Rounding()
        norms = [] if partitioning.samples_long else [np.zeros(partitioning.short)]
        blocks = self.reader.blocks(partition, copy, buffers)
        for chunk in cut(partition, partitioning.output_rows(vectors[0].nbytes)):
            product = np.empty((chunk.stop - chunk.start, k), vectors.dtype)
            chunk_norms = np.empty(len(product))
            for within in partitioning.blocks(slice(0, len(product))):
                _, block = next(blocks)
                product[within] = block.gram_product(vectors, back, buffers["reduce"])
                r = stacked_r(r, product[within], buffers["qr"])
                rounding = rounding.merged(Rounding.of(block, product[within], vectors))
                if partitioning.samples_long:
                    chunk_norms[within] = block.squared_norms(axis=1)
                else:
                    norms[0] += block.squared_norms(axis=0)
                    largest = pivots(np.vstack([largest, pivots(product[within])]))
            _deliver(product, chunk, self.sink, pieces)
            if partitioning.samples_long:
                _deliver(chunk_norms, chunk, self.norms_sink, norms)
        return Projection(r, back, largest, pieces, norms, rounding)

    def merge(self, first: Projection, second: Projection) -> Projection:
        samples_long = self.reader.partitioning.samples_long
        return Projection(
            stacked_r(first.r, second.r, Buffers()),
            first.back + second.back,
            pivots(np.vstack([first.pivots, second.pivots])),
            first.pieces + second.pieces,
            first.norms + second.norms if samples_long else [first.norms[0] + second.norms[0]],
            first.rounding.merged(second.rounding),
        )


def _deliver(values: np.ndarray, rows: slice, sink: Sink | None, kept: list[np.ndarray]) -> None:
    if sink is None:
        kept.append(values)
    else:
        sink.write(rows, values)
