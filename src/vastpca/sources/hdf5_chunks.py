"""Plain and gzip chunks of HDF5, decoded in batches with neither h5py's lock nor the GIL.

HDF5 only hands over the stored bytes. libdeflate inflates them, and one NumPy copy a batch undoes
the shuffle filter and puts the values in their place.
"""

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import deflate
import h5py
import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.chunked import Box, within

SHUFFLE, DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
# Like h5py's `read_direct_chunk(corner, out=...)`: the filters that were skipped, and the bytes.
ChunkReader: TypeAlias = Callable[..., tuple[int, Any]]


@cache
def libdeflate() -> Any:
    """The C library inside the `deflate` package; None where that build hides its functions."""
    library = ctypes.CDLL(deflate._deflate.__file__)
    if not hasattr(library, "libdeflate_zlib_decompress"):
        return None
    library.libdeflate_alloc_decompressor.restype = ctypes.c_size_t
    library.libdeflate_free_decompressor.argtypes = [ctypes.c_size_t]
    library.libdeflate_zlib_decompress.argtypes = [ctypes.c_size_t] * 6
    return library


def can_decode(pipeline: list[int]) -> bool:
    return not pipeline or (pipeline in ([DEFLATE], [SHUFFLE, DEFLATE]) and bool(libdeflate()))


def decode(
    read_chunk: ChunkReader,
    grid: tuple[int, ...],
    pipeline: list[int],
    compiled: bool,
    box: Box,
    out: np.ndarray,
    buffers: Buffers,
) -> bool:
    """Decode a box into `out`, unless one of its chunks is unwritten, unfiltered or damaged."""
    shuffled = SHUFFLE in pipeline
    sides = [range(s.start - s.start % n, s.stop, n) for s, n in zip(box, grid, strict=True)]
    counts = [len(side) for side in sides]
    count, size = math.prod(counts), math.prod(grid) * out.itemsize
    stored = buffers["stored"].array((count * (size + size // 256 + 64),), np.uint8)
    ends = _fetch(read_chunk, itertools.product(*sides), stored.data)
    if ends is None:
        return False
    chunks = buffers["chunks"].array((count * size,), np.uint8) if pipeline else stored[: ends[-1]]
    if not (_inflate(stored, ends, chunks, compiled) if pipeline else chunks.size == count * size):
        return False
    if shuffled and compiled and out.itemsize <= 8:
        from vastpca.kernels.jit.shuffle import join_bytes

        # The compressed bytes are no longer needed, so their buffer is reused for the values.
        values = stored[: chunks.size].view(f"u{out.itemsize}").reshape(count, -1)
        join_bytes(chunks.reshape(count, out.itemsize, -1), values)
        chunks, shuffled = values.ravel().view(np.uint8), False
    shape = tuple(n * step for n, step in zip(counts, grid, strict=True))
    if shape == out.shape:
        _assemble(chunks, counts, grid, shuffled, out)
    else:
        order: Any = "F" if out.strides[0] < out.strides[-1] else "C"
        whole = buffers["whole"].array((math.prod(shape),), out.dtype).reshape(shape, order=order)
        _assemble(chunks, counts, grid, shuffled, whole)
        out[...] = whole[within(box, tuple(slice(side.start, None) for side in sides))]
    return True


def _fetch(read_chunk: ChunkReader, corners: Any, memory: memoryview) -> np.ndarray | None:
    """Put the stored chunks end to end, and say where each ends."""
    ends = [0]
    for corner in corners:
        try:
            skipped_filters, chunk = read_chunk(corner, out=memory[ends[-1] :])
        except (OSError, RuntimeError, ValueError):
            return None
        if skipped_filters:
            return None
        ends.append(ends[-1] + len(chunk))
    return np.array(ends)


def _inflate(stored: np.ndarray, ends: np.ndarray, chunks: np.ndarray, compiled: bool) -> bool:
    library, loop = libdeflate(), _compiled_loop() if compiled else _inflate_each
    decompressor = library.libdeflate_alloc_decompressor()
    addresses = (stored.ctypes.data, ends, chunks.ctypes.data, chunks.size // (len(ends) - 1))
    try:
        return loop(library.libdeflate_zlib_decompress, decompressor, *addresses)
    finally:
        library.libdeflate_free_decompressor(decompressor)


def _inflate_each(
    decompress: Any, decompressor: int, stored: int, ends: np.ndarray, chunks: int, size: int
) -> bool:
    """A call fails unless the checksum is right and the chunk comes out at exactly its size."""
    for i in range(len(ends) - 1):
        start, length = stored + int(ends[i]), int(ends[i + 1] - ends[i])
        if decompress(decompressor, start, length, chunks + i * size, size, 0):
            return False
    return True


@cache
def _compiled_loop() -> Callable[..., bool]:
    """For small chunks, which take less time to inflate than the GIL takes to change hands."""
    from vastpca.kernels.jit.compiler import kernel

    return kernel(_inflate_each)


def _assemble(
    chunks: np.ndarray, counts: list[int], grid: tuple[int, ...], shuffled: bool, out: np.ndarray
) -> None:
    """Shuffled, a chunk holds the first byte of every value, then the second, and so on."""
    split = out.reshape([n for pair in zip(counts, grid, strict=True) for n in pair])
    by_chunk = split.transpose([*range(0, split.ndim, 2), *range(1, split.ndim, 2)])
    if not shuffled:
        by_chunk[...] = chunks.view(out.dtype).reshape(by_chunk.shape)
        return
    planes = chunks.reshape(-1, out.itemsize, math.prod(grid))
    target = by_chunk[..., np.newaxis].view(np.uint8)
    for byte in range(out.itemsize):
        target[..., byte] = planes[:, byte].reshape(by_chunk.shape)
