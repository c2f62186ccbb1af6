"""A matrix with the same values in each feature, and no relation between features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, View
from vastpca.sources.chunked import Box, split_box, within
from vastpca.sources.pieces import piece_shape
from vastpca.sources.views.selected import transpose

TILE_CELLS = 1_000_000


class Shuffled(View):
    """Each feature is permuted on its own, within tiles, and the same way at every read.

    A tile that lacks some samples cannot mix them with the rest, which would leave groups of
    sorted samples apart. There, each value is also mirrored about `centre` or not, at random.
    """

    def __init__(self, source: Source, centre: np.ndarray, seed: tuple[int, ...]) -> None:
        self.parent, self._centre, self._seed = source, centre, seed
        self.shape, self.dtype = source.shape, floating(source.dtype)
        (n, p), size = source.shape, int(TILE_CELLS * source.bytes_per_cell)
        tile = piece_shape(source, n, p, size)
        if n < p:
            tile = piece_shape(transpose(source), p, n, size)[::-1]
        tall, wide = min(tile[0], n), min(tile[1], p)
        # One chunk of a sparse source may be far too large to make dense.
        parts = -(-tall * wide // (8 * TILE_CELLS))
        self.chunks = (-(-tall // parts), wide) if tall >= wide else (tall, -(-wide // parts))

    def _tiles(self, box: Box) -> Iterator[tuple[Box, Box]]:
        """Each part of a box, with the whole tile that it lies in."""
        for part in split_box(box, self.chunks):
            sides = zip(part, self.chunks, self.shape, strict=True)
            yield (
                part,
                tuple(slice(at := s.start // n * n, min(at + n, end)) for s, n, end in sides),
            )

    def prefetch(self, rows: slice, columns: slice) -> None:
        for _, tile in self._tiles((rows, columns)):
            self.parent.prefetch(*tile)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        box = rows, columns
        out = buffers.array((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for part, tile in self._tiles(box):
            out[within(part, box)] = self._tile(tile[0], tile[1], buffers)[within(part, tile)]
        return out

    def _tile(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        values: Any = self.parent.read(rows, columns, buffers["source"])
        values = values if isinstance(values, np.ndarray) else values.toarray()
        values = values.astype(self.dtype, order="F")
        rng = np.random.default_rng([*self._seed, rows.start, columns.start])
        rng.permuted(values, axis=0, out=values)
        if len(values) < self.shape[0]:
            mirrored = rng.integers(2, size=values.shape[::-1], dtype=bool).T
            np.subtract(2 * self._centre[columns], values, out=values, where=mirrored)
        return values

    def overhead(self, height: int, width: int) -> int:
        per_cell = self.parent.bytes_per_cell + 2 * self.dtype.itemsize + 1
        return self.parent.overhead(*self.chunks) + int(self.chunks[0] * self.chunks[1] * per_cell)
