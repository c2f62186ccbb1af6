"""The last pass: the long-side product, written by its tasks, and what is needed to check it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.linalg import pivots, stacked_r
from vastpca.runtime.block_cache import BlockCache
from vastpca.sources.pieces import cut
from vastpca.streaming.reader import Reader


class Sink(Protocol):
    def write(self, rows: slice, values: np.ndarray) -> None: ...


class Projection(NamedTuple):
    """With Y = A @ vectors. What has a sink is not in the lists."""

    r: np.ndarray  # of Y = QR
    back: np.ndarray  # A.T @ Y
    pivots: np.ndarray  # of Y, if its rows are features
    pieces: list[np.ndarray]  # of Y
    norms: list[np.ndarray]  # pieces of each sample's sum of squares


@dataclass(frozen=True)
class ProjectionPass:
    reader: Reader
    vectors: np.ndarray
    sink: Sink | None
    norms_sink: Sink | None

    def __call__(self, partition: slice, cache: BlockCache | None) -> Projection:
        partitioning, vectors, buffers = self.reader.partitioning, self.vectors, Buffers()
        k = vectors.shape[1]
        r, back, largest = np.zeros((k, k)), np.zeros(vectors.shape), np.zeros(k)
        pieces: list[np.ndarray] = []
        norms = [] if partitioning.samples_long else [np.zeros(partitioning.short)]
        blocks = self.reader.blocks(partition, cache, buffers)
        for chunk in cut(partition, partitioning.output_rows(vectors[0].nbytes)):
            product = np.empty((chunk.stop - chunk.start, k), vectors.dtype)
            chunk_norms = np.empty(len(product))
            for within in partitioning.blocks(slice(0, len(product))):
                _, block = next(blocks)
                product[within] = block.gram_product(vectors, back, buffers["reduce"])
                r = stacked_r(r, product[within], buffers["qr"])
                if partitioning.samples_long:
                    chunk_norms[within] = block.squared_norms(axis=1)
                else:
                    norms[0] += block.squared_norms(axis=0)
                    largest = pivots(np.vstack([largest, pivots(product[within])]))
            _deliver(product, chunk, self.sink, pieces)
            if partitioning.samples_long:
                _deliver(chunk_norms, chunk, self.norms_sink, norms)
        return Projection(r, back, largest, pieces, norms)

    def merge(self, first: Projection, second: Projection) -> Projection:
        samples_long = self.reader.partitioning.samples_long
        return Projection(
            stacked_r(first.r, second.r, Buffers()),
            first.back + second.back,
            pivots(np.vstack([first.pivots, second.pivots])),
            first.pieces + second.pieces,
            first.norms + second.norms if samples_long else [first.norms[0] + second.norms[0]],
        )


def _deliver(values: np.ndarray, rows: slice, sink: Sink | None, kept: list[np.ndarray]) -> None:
    if sink is None:
        kept.append(values)
    else:
        sink.write(rows, values)
