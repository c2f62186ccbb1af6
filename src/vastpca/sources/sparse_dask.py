"""Dask arrays whose chunks are sparse."""

import itertools
import math
from bisect import bisect_left, bisect_right

import dask.array as da
import numpy as np
from scipy.sparse import csr_array, issparse

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.dask_arrays import COPIES, DaskSource
from vastpca.sources.pieces import concatenated
from vastpca.sources.sparse import BYTES_IN_USE, SparseArraySource

SAMPLED_CHUNKS = 8


class SparseDaskSource(DaskSource):
    """The density is that of a few chunks, because counting all would compute the whole array."""

    def __init__(self, array: da.Array, memory: int) -> None:
        super().__init__(array, memory)
        grid = itertools.product(*(np.flatnonzero(sizes).tolist() for sizes in array.chunks))
        positions = list(grid)
        sampled = np.unique(np.linspace(0, len(positions) - 1, SAMPLED_CHUNKS).astype(int))
        densities = [self._chunk(*positions[at]).density or 0.0 for at in sampled]
        self.density, self.fullest = float(np.mean(densities)), max(densities)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        down, across = map(_overlaps, self.edges, (rows, columns))
        if not (down and across):
            return csr_array(
                (rows.stop - rows.start, columns.stop - columns.start), dtype=self.dtype
            )
        strips = [
            concatenated([self._chunk(i, j).read(tall, wide, Buffers()) for j, wide in across], 1)
            for i, tall in down
        ]
        return concatenated(strips, 0).astype(self.dtype, copy=False)

    def _chunk(self, *position: int) -> Source:
        chunk = self._compute((self.name, *position))
        if not issparse(chunk):  # It may be dense, or from the `sparse` package.
            chunk = (
                chunk.to_scipy_sparse() if hasattr(chunk, "to_scipy_sparse") else csr_array(chunk)
            )
        declared = tuple(e[at + 1] - e[at] for e, at in zip(self.edges, position, strict=True))
        if chunk.shape != declared:
            raise InputError(
                f"Chunk {position} of the Dask array is {chunk.shape}, not {declared} as declared. "
                "Correct the array's chunks."
            )
        return SparseArraySource(chunk)

    def overhead(self, height: int, width: int) -> int:
        held = (COPIES * math.prod(self.chunks) + 2 * height * width) * self.fullest
        excess = height * width * (self.fullest - (self.density or 0))
        return int(held * (self.dtype.itemsize + 8) + excess * BYTES_IN_USE)


def _overlaps(edges: list[int], span: slice) -> list[tuple[int, slice]]:
    """Each chunk that has a part of a span, and that part, counted from the chunk's start."""
    found = []
    for at in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        start, stop = max(span.start, edges[at]), min(span.stop, edges[at + 1])
        if start < stop:
            found.append((at, slice(start - edges[at], stop - edges[at])))
    return found
