"""Passes that visit a source in tiles of whole chunks, and the rechunking built on them."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from vastpca.kernels.buffers import Buffers
from vastpca.runtime.base import Runtime
from vastpca.sources.base import Source
from vastpca.sources.pieces import cut
from vastpca.sources.scratch import CopiedSource, stage_tile, tile_bytes, tile_shape
from vastpca.sources.views.stacked import stack
from vastpca.sources.working_copy import WorkingCopy

T = TypeVar("T")

TASKS_A_THREAD = 16
LEAST_TILE_BYTES = 16_000_000


@dataclass(frozen=True)
class Tiling:
    source: Source
    tile: tuple[int, int]
    threads: int  # at work at once on each worker

    @classmethod
    def on_chunks(cls, source: Source, memory: int, threads: int, size: float) -> "Tiling":
        """Whole chunks, about `size` bytes of them, for a worker that has `memory` bytes in all."""
        chunk = tile_bytes(source, *map(min, source.chunks, source.shape))
        threads = max(1, min(threads, memory // max(chunk, 1)))
        wanted = chunk + int(max(size, LEAST_TILE_BYTES))  # A reader has fixed costs too.
        return cls(source, tile_shape(source, min(wanted, memory // threads)), threads)

    @property
    def grid(self) -> tuple[int, int]:
        (height, width), (tall, wide) = self.source.shape, self.tile
        return -(-height // tall), -(-width // wide)

    def rectangle(self, number: int) -> tuple[slice, slice]:
        """The rows and columns of a tile. Tiles are numbered row by row."""
        sides = zip(divmod(number, self.grid[1]), self.tile, self.source.shape, strict=True)
        rows, columns = (slice(at * step, min((at + 1) * step, end)) for at, step, end in sides)
        return rows, columns

    def map(
        self, title: str, visit: Callable[[Source, slice, slice, Buffers], T], runtime: Runtime
    ) -> list[T]:
        """One pass: `visit` on each tile. It must be safe to run twice."""
        count, (height, width) = self.grid[0] * self.grid[1], self.source.shape
        tasks = TASKS_A_THREAD * self.threads * runtime.resources().workers
        return runtime.fold(
            title,
            _Visits(self, visit),
            cut(slice(0, count), -(-count // tasks)),
            operator.add,
            bytes_per_row=height * width * self.source.bytes_per_cell / count,
            threads=self.threads,
        )


@dataclass(frozen=True)
class _Visits(Generic[T]):
    tiling: Tiling
    visit: Callable[[Source, slice, slice, Buffers], T]

    def __call__(self, partition: slice, copy: WorkingCopy | None) -> list[T]:
        source, buffers = self.tiling.source, Buffers()
        tiles = map(self.tiling.rectangle, range(partition.start, partition.stop))
        with copy.bypassed() if copy else nullcontext():  # What is written is not read again.
            return [self.visit(source, rows, columns, buffers) for rows, columns in tiles]


def staged(
    source: Source, runtime: Runtime, scratch: Callable[[], str], memory: int, threads: int
) -> Source:
    """The same matrix, read from a copy. `memory` is the bytes that a worker's threads share."""
    height, width = source.shape
    # Every strip will visit every tile across, so tiles are as large as keeps all threads busy.
    size = height * width * source.bytes_per_cell / (2 * threads * runtime.resources().workers)
    tiling = Tiling.on_chunks(source, memory, threads, size)
    tiles = tiling.map("copying to scratch", partial(_saved, scratch), runtime)
    bands = [stack(tiles[band], axis=1) for band in cut(slice(0, len(tiles)), tiling.grid[1])]
    return CopiedSource(stack(bands, axis=0), source.fingerprints)


def _saved(
    scratch: Callable[[], str], source: Source, rows: slice, columns: slice, buffers: Buffers
) -> Source:
    # A fresh path at each attempt, so that a task run twice cannot spoil a tile being read.
    return stage_tile(source, rows, columns, scratch(), buffers)
