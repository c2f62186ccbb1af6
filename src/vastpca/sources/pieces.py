"""Cutting a matrix into pieces on its chunk grid, and putting pieces together."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source

T = TypeVar("T")


def along(axis: int, lengthwise: T, across: T) -> tuple[T, T]:
    """The pair in (row, column) order, where `lengthwise` belongs to `axis`. Its own inverse."""
    return (across, lengthwise) if axis else (lengthwise, across)


def cut(whole: slice, step: int) -> list[slice]:
    """A slice in parts of `step`, the last one shorter."""
    return [slice(at, min(at + step, whole.stop)) for at in range(whole.start, whole.stop, step)]


def piece_shape(source: Source, height: int, width: int, size: int) -> tuple[int, int]:
    """Whole chunks in which to cover a rectangle: about `size` bytes of it, and at least one."""
    tall, wide = source.chunks
    cells = int(size / max(source.bytes_per_cell, 1e-3))
    wide *= max(1, cells // (max(1, min(tall, height)) * wide))
    tall *= max(1, cells // (max(1, min(wide, width)) * tall))
    return tall, wide


def ordered_like(
    piece: np.ndarray, shape: tuple[int, int], dtype: np.dtype, buffers: Buffers
) -> np.ndarray:
    """An uninitialised matrix in a piece's memory order, so that copying pieces is sequential."""
    if by_columns(piece):
        return buffers.array(shape[::-1], dtype).T
    return buffers.array(shape, dtype)


def by_columns(values: np.ndarray) -> bool:
    return abs(values.strides[0]) < abs(values.strides[1])


def concatenated(pieces: Sequence[Any], axis: int) -> Any:
    """Sparse pieces end to end, in the format of the first."""
    from scipy.sparse import hstack, vstack

    if len(pieces) == 1:
        return pieces[0]
    format = pieces[0].format
    return (hstack if axis else vstack)([piece.asformat(format) for piece in pieces], format)
