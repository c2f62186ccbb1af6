"""One pass that copies a source to scratch files, after which strips of rows are cheap."""

from collections.abc import Callable
from functools import partial

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source
from vastpca.sources.copied import CopiedSource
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
    return CopiedSource(stack(bands, axis=0), source.fingerprints)


def _saved(
    scratch: Callable[[], str], source: Source, rows: slice, columns: slice, buffers: Buffers
) -> Source:
    # A fresh path at each attempt, so that a task run twice cannot spoil a tile being read.
    return stage_tile(source, rows, columns, scratch(), buffers)
