"""One pass that copies a source to scratch files, after which strips of rows are cheap."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import cut
from vastpca.sources.stacked import stack
from vastpca.sources.staged import stage_tile
from vastpca.streaming.runtime import Runtime
from vastpca.streaming.tiling import Tiling


def staged(
    source: Source, runtime: Runtime, scratch: Callable[[], str], room: int, threads: int
) -> Source:
    """The same matrix, read from a copy. `room` is the bytes that a worker's threads share."""
    height, width = source.shape
    # Every strip will visit every tile across, so tiles are as large as keeps all threads busy.
    size = height * width * source.bytes_per_cell / (2 * threads * runtime.resources().workers)
    tiling = Tiling.on_chunks(source, room, threads, size)
    tiles = tiling.map("copying to scratch", partial(_saved, scratch), runtime)
    bands = [stack(tiles[band], axis=1) for band in cut(slice(0, len(tiles)), tiling.grid[1])]
    return _Copy(stack(bands, axis=0), source)


def _saved(
    scratch: Callable[[], str], source: Source, rows: slice, columns: slice, buffers: Buffers
) -> Source:
    # A fresh path at each attempt, so that a task run twice cannot spoil a tile being read.
    return stage_tile(source, rows, columns, scratch(), buffers)


class _Copy(Source):
    def __init__(self, tiles: Source, original: Source) -> None:
        self.tiles, self.original = tiles, original
        self.shape, self.dtype = tiles.shape, tiles.dtype
        self.chunks, self.density = tiles.chunks, tiles.density

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.tiles.read(rows, columns, buffers)

    def overhead(self, height: int, width: int) -> int:
        return self.tiles.overhead(height, width)

    def fingerprints(self) -> dict[str, Any]:
        """Those of the original. The tiles have none, but are checked to be in sight."""
        return self.tiles.fingerprints() | self.original.fingerprints()
