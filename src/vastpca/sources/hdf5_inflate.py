"""Gzip chunks of HDF5, decoded in batches with neither h5py's lock nor the GIL.

HDF5 only hands over the stored bytes. A compiled loop calls libdeflate for each chunk of a batch
and undoes the shuffle filter while it copies the values to their place.
"""

import ctypes
import itertools
import math
from functools import cache
from typing import Any

import deflate
import h5py
import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.jit import kernel
from vastpca.sources.chunked import Box

BATCH_BYTES = 1 << 22


@cache
def _libdeflate() -> Any:
    """The C library inside the `deflate` package; None where that build hides its functions."""
    library = ctypes.CDLL(deflate._deflate.__file__)
    if not hasattr(library, "libdeflate_zlib_decompress"):
        return None
    library.libdeflate_alloc_decompressor.restype = ctypes.c_size_t
    library.libdeflate_free_decompressor.argtypes = [ctypes.c_size_t]
    library.libdeflate_zlib_decompress.argtypes = [ctypes.c_size_t] * 6
    return library


def inflate_box(
    dataset: h5py.Dataset, shuffled: bool, box: Box, out: np.ndarray, buffers: Buffers
) -> list[Box]:
    """Decode a box into `out`. Return the parts left to h5py: unwritten, unfiltered or damaged."""
    if (library := _libdeflate()) is None:
        return [box]
    grid = dataset.chunks
    sides = [range(s.start - s.start % n, s.stop, n) for s, n in zip(box, grid, strict=True)]
    # The kernel sees a matrix of bytes, whose rows are the runs that are contiguous in a chunk.
    down, across = (0, 1) if out.flags.c_contiguous else (1, 0)
    if len(grid) == 1:
        target, height, width = out[np.newaxis], 1, grid[0]
    else:
        target = out.reshape(len(out), -1) if down == 0 else out.T
        height, width = grid[down], math.prod(grid) // grid[down]
    chunk = buffers["chunk"].array((height * width * out.itemsize,), np.uint8)
    count = max(1, BATCH_BYTES // (chunk.size + 256))
    packed = buffers.array((count * (chunk.size + chunk.size // 256 + 256),), np.uint8)

    remaining: list[Box] = []
    corners = itertools.product(*sides)
    decompressor = library.libdeflate_alloc_decompressor()
    try:
        while batch := list(itertools.islice(corners, count)):
            sizes = _fetch(dataset.id, batch, memoryview(packed))
            places = np.array(batch) - [side.start for side in box]
            tops = places[:, down] * (len(grid) > 1)
            lefts = places[:, across if len(grid) > 1 else 0] * math.prod(grid[2:])
            done = _inflate(
                library.libdeflate_zlib_decompress, decompressor, packed, sizes, chunk, width,
                out.itemsize, shuffled, target.view(np.uint8), tops, lefts,
            )  # fmt: skip
            remaining += [_clipped(batch[i], grid, box) for i in np.flatnonzero(~done)]
    finally:
        library.libdeflate_free_decompressor(decompressor)
    return remaining


def _fetch(dataset: Any, corners: list[tuple[int, ...]], room: memoryview) -> np.ndarray:
    """Put stored chunks end to end. The size is 0 for one that did not go through every filter."""
    sizes = []
    for corner in corners:
        try:
            skipped_filters, stored = dataset.read_direct_chunk(corner, out=room)
            size = 0 if skipped_filters else len(stored)
        except (OSError, RuntimeError, ValueError):
            size = 0
        sizes.append(size)
        room = room[size:]
    return np.array(sizes)


def _clipped(corner: tuple[int, ...], grid: tuple[int, ...], box: Box) -> Box:
    return tuple(
        slice(max(start, side.start), min(start + step, side.stop))
        for start, step, side in zip(corner, grid, box, strict=True)
    )


@kernel
def _inflate(
    decompress: Any,
    decompressor: int,
    packed: np.ndarray,
    sizes: np.ndarray,
    chunk: np.ndarray,
    width: int,
    itemsize: int,
    shuffled: bool,
    target: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
) -> np.ndarray:
    done = np.zeros(len(sizes), np.bool_)
    cells = chunk.size // itemsize
    start = 0
    for i, size in enumerate(sizes):
        # This fails unless the checksum is right and the chunk comes out at exactly its size.
        stored = packed[start:].ctypes.data
        start += size
        if decompress(decompressor, stored, size, chunk.ctypes.data, chunk.size, 0):
            continue
        done[i] = True
        top, left = tops[i], lefts[i]
        first, last = max(left, 0), min(left + width, target.shape[1] // itemsize)
        for row in range(max(top, 0), min(top + cells // width, len(target))):
            run = target[row, first * itemsize : last * itemsize]
            cell = (row - top) * width + first - left
            if not shuffled or itemsize == 1:
                _interleave(chunk[cell * itemsize :], 0, 1, run)
            elif itemsize == 4:  # With a constant size, the loop is vectorised.
                _interleave(chunk[cell:], cells, 4, run)
            elif itemsize == 8:
                _interleave(chunk[cell:], cells, 8, run)
            elif itemsize == 2:
                _interleave(chunk[cell:], cells, 2, run)
            else:
                _interleave(chunk[cell:], cells, itemsize, run)
    return done


@kernel
def _interleave(planes: np.ndarray, stride: int, itemsize: int, run: np.ndarray) -> None:
    """Byte b of value i lies at `b * stride + i`. Unsigned indices need no test for wrapping."""
    for i in range(run.size // itemsize):
        for byte in range(itemsize):
            run[np.uintp(i * itemsize + byte)] = planes[np.uintp(byte * stride + i)]
