"""Plain and gzip chunks of HDF5, decoded in batches with neither h5py's lock nor the GIL.

HDF5, or a download, hands over the stored bytes. libdeflate inflates them, and one NumPy copy a
batch undoes the shuffle filter and puts the values in their place.
"""

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import deflate
import h5py
import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.chunked import Box, within

SHUFFLE, DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE


class Chunks(NamedTuple):
    """The stored bytes of the chunks of a box, in C order: where each starts, and its size."""

    stored: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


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


def _corners(box: Box, grid: tuple[int, ...]) -> list[range]:
    """Along each axis, where the chunks of a box start."""
    return [range(s.start - s.start % n, s.stop, n) for s, n in zip(box, grid, strict=True)]


def read_chunks(dataset: h5py.Dataset, buffers: Buffers, box: Box) -> Chunks | None:
    """From a local file. None if a chunk is unwritten, or has skipped a filter."""
    sides, size = _corners(box, dataset.chunks), math.prod(dataset.chunks) * dataset.dtype.itemsize
    stored = buffers.array((math.prod(map(len, sides)) * (size + size // 256 + 64),), np.uint8)
    ends, memory, read = [0], stored.data, dataset.id.read_direct_chunk
    for corner in itertools.product(*sides):
        try:
            skipped_filters, chunk = read(corner, out=memory[ends[-1] :])
        except (OSError, RuntimeError, ValueError):
            return None
        if skipped_filters:
            return None
        ends.append(ends[-1] + len(chunk))
    return Chunks(stored, np.array(ends[:-1]), np.diff(ends))


def decode(
    found: Chunks,
    grid: tuple[int, ...],
    pipeline: list[int],
    compiled: bool,
    box: Box,
    out: np.ndarray,
    buffers: Buffers,
) -> bool:
    """Decode the chunks of a box into `out`, unless one is damaged."""
    sides, shuffled = _corners(box, grid), SHUFFLE in pipeline
    counts = [len(side) for side in sides]
    count, size = math.prod(counts), math.prod(grid) * out.itemsize
    if pipeline:
        chunks = buffers["chunks"].array((count * size,), np.uint8)
        if not _inflate(found, chunks, compiled):
            return False
    elif (found.sizes != size).any():
        return False
    elif (np.diff(found.starts) == size).all():
        chunks = found.stored[found.starts[0] :][: count * size]
    else:
        chunks = np.concatenate([found.stored[start : start + size] for start in found.starts])
    if shuffled and compiled and out.itemsize <= 8:
        from vastpca.kernels.jit.shuffle import join_bytes

        # `read_chunks` uses this buffer too, and its bytes are no longer needed.
        values = buffers["stored"].array((count, size // out.itemsize), f"u{out.itemsize}")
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


def _inflate(found: Chunks, chunks: np.ndarray, compiled: bool) -> bool:
    library, loop = libdeflate(), _compiled_loop() if compiled else _inflate_each
    decompressor = library.libdeflate_alloc_decompressor()
    sources, size = found.starts + found.stored.ctypes.data, chunks.size // len(found.starts)
    try:
        decompress = library.libdeflate_zlib_decompress
        return loop(decompress, decompressor, sources, found.sizes, chunks.ctypes.data, size)
    finally:
        library.libdeflate_free_decompressor(decompressor)


def _inflate_each(
    decompress: Any, decompressor: int, sources: Any, lengths: Any, target: int, size: int
) -> bool:
    """A call fails unless the checksum is right and the chunk comes out at exactly its size."""
    for i in range(len(sources)):
        if decompress(decompressor, int(sources[i]), int(lengths[i]), target + i * size, size, 0):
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
