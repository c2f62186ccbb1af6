"""A source turned, or with its rows and columns chosen. Nothing is read until the view is."""

import hashlib
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import along
from vastpca.sources.selected import Selected
from vastpca.sources.stacked import Stacked

# Files of one platform select the same positions. One array for all is held and pickled once.
_POSITIONS: WeakValueDictionary[bytes, np.ndarray] = WeakValueDictionary()


class Transposed(Source):
    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.shape, self.chunks = parent.shape[::-1], parent.chunks[::-1]
        self.dtype, self.density, self.in_memory = parent.dtype, parent.density, parent.in_memory

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.parent.read(columns, rows, buffers).T

    def overhead(self, height: int, width: int) -> int:
        return self.parent.overhead(width, height)

    def fingerprints(self) -> dict[str, Any]:
        return self.parent.fingerprints()


def transpose(source: Source) -> Source:
    return source.parent if isinstance(source, Transposed) else Transposed(source)


def select(source: Source, rows: ArrayLike | None, columns: ArrayLike | None) -> Source:
    """The rows and columns at these positions, in any order.

    None keeps a whole axis, and position -1 gives a line of NaN.
    """
    rows, columns = _positions(rows, source.shape[0]), _positions(columns, source.shape[1])
    if rows is None and columns is None:
        return source
    if isinstance(source, Transposed):
        return transpose(select(source.parent, columns, rows))
    if isinstance(source, Selected):
        return select(source.parent, *map(_through, source.positions, (rows, columns)))
    if isinstance(source, Stacked):
        lengthwise, across = along(source.axis, rows, columns)
        if (shares := _shares(lengthwise, source.starts)) is not None:
            # Parts with no share stay, empty: their labels and fingerprints still count.
            parts = zip(source.parts, shares, strict=True)
            chosen = [select(part, *along(source.axis, share, across)) for part, share in parts]
            return Stacked(chosen, source.axis)
    return Selected(source, rows, columns)


def _positions(given: ArrayLike | None, length: int) -> np.ndarray | None:
    if given is None:
        return None
    positions = np.asarray(given).astype(np.int32 if length < 2**31 else np.int64)
    if len(positions) == length and np.array_equal(positions, np.arange(length)):
        return None
    positions.flags.writeable = False
    key = positions.dtype.char.encode() + hashlib.sha256(positions.data).digest()
    return _POSITIONS.setdefault(key, positions)


def _through(inner: np.ndarray | None, outer: np.ndarray | None) -> np.ndarray | None:
    """The positions that select `outer` from what `inner` selected."""
    if inner is None or outer is None:
        return outer if inner is None else inner
    return np.append(inner, -1)[outer]


def _shares(positions: np.ndarray | None, starts: list[int]) -> list[Any] | None:
    """Each stacked part's own positions, or None unless the parts are visited in order."""
    if positions is None:
        return [None] * (len(starts) - 1)
    owners = np.searchsorted(starts, positions, "right") - 1
    if (np.diff(owners, prepend=0) < 0).any():
        return None
    bounds = pairwise(np.searchsorted(owners, range(len(starts))))
    return [positions[a:b] - start for (a, b), start in zip(bounds, starts, strict=False)]
