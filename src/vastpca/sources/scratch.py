"""Copies of a source's tiles in scratch files, stored row by row, and the memory they take."""

from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vastpca.errors import BudgetError, OutputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.locations import reason
from vastpca.sources.pieces import cut
from vastpca.sources.raw import RawSource

WRITE_BYTES = 1 << 20


def tile_shape(source: Source, memory: int) -> tuple[int, int]:
    """The most whole chunks that one task can read and save in `memory` bytes, widest first."""
    (height, width), (tall, wide) = source.shape, source.chunks
    tall, wide = min(tall, height), min(wide, width)
    if tile_bytes(source, tall, wide) > memory:
        return _part_of_chunk(source, tall, wide, memory)
    widths = range(wide, width + wide, wide)
    fitting = bisect_right(widths, memory, key=lambda w: tile_bytes(source, tall, min(w, width)))
    wide = min(widths[fitting - 1], width)
    heights = range(tall, height + tall, tall)
    fitting = bisect_right(heights, memory, key=lambda h: tile_bytes(source, min(h, height), wide))
    return min(heights[fitting - 1], height), wide


def _part_of_chunk(source: Source, tall: int, wide: int, memory: int) -> tuple[int, int]:
    """A reordered view has one chunk along its whole axis, but parts of that take less memory."""
    for parts in (2, 4, 8, 16):
        shape = (-(-tall // parts), wide) if tall >= parts else (tall, -(-wide // parts))
        if (least := tile_bytes(source, *shape)) <= memory:
            return shape
    raise BudgetError(
        f"Reading a chunk of the input ({tall:,} x {wide:,}) takes {least / 1e6:,.0f} MB, and a "
        f"task has {memory / 1e6:,.0f} MB. Raise --memory."
    )


def tile_bytes(source: Source, height: int, width: int) -> int:
    """What a task holds to read and save one tile."""
    size = height * width * source.bytes_per_cell
    turned = min(size, WRITE_BYTES) if source.density is None else size + 8 * (height + width)
    return int(size + turned) + source.overhead(height, width)


def stage_tile(source: Source, rows: slice, columns: slice, path: str, buffers: Buffers) -> Source:
    """Save one tile at `path`, or in files whose names begin with it, and describe the copy."""
    values = source.read(rows, columns, buffers["tile"])
    try:
        if not isinstance(values, np.ndarray):
            from vastpca.sources.sparse import save_sparse

            return save_sparse(values.tocsr(), path)
        with Path(path).open("wb") as file:
            for strip in cut(slice(0, len(values)), max(1, WRITE_BYTES // values[0].nbytes)):
                file.write(np.ascontiguousarray(values[strip]).data)
    except OSError as error:
        raise OutputError(
            f"Cannot write the temporary file {path}: {reason(error)}. Choose another --scratch."
        ) from error
    return RawSource(path, values.shape, values.dtype, temporary=True)


class CopiedSource(Source):
    """A copy that is read in place of its original, whose fingerprints `origin` gives."""

    def __init__(self, copy: Source, origin: Callable[[], dict[str, Any]]) -> None:
        self.copy, self.origin = copy, origin
        self.shape, self.dtype, self.chunks = copy.shape, copy.dtype, copy.chunks
        self.in_memory, self.density = copy.in_memory, copy.density

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.copy.read(rows, columns, buffers)

    def overhead(self, height: int, width: int) -> int:
        return self.copy.overhead(height, width)

    def fingerprints(self) -> dict[str, Any]:
        """The copy adds none, but asking it checks that this process can see its files."""
        return self.copy.fingerprints() | self.origin()
