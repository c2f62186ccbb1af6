"""A source transposed, or indexed by rows and columns in any order, and read in bounded pieces."""

import hashlib
from itertools import pairwise, product
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values, View
from vastpca.sources.pieces import along, by_columns, concatenated, cut, ordered_like, piece_shape
from vastpca.sources.views.stacked import Stacked

Index: TypeAlias = slice | np.ndarray

PIECE_BYTES = 8_000_000  # read from the parent at once
GAP_BYTES = 64_000  # Reading this many unwanted bytes is quicker than starting another read.

# Files of one platform select the same positions. They share one array, which is pickled once.
_POSITIONS: WeakValueDictionary[bytes, np.ndarray] = WeakValueDictionary()


class Transposed(View):
    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.shape, self.chunks = parent.shape[::-1], parent.chunks[::-1]
        self.dtype, self.density, self.in_memory = parent.dtype, parent.density, parent.in_memory

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.parent.read(columns, rows, buffers).T

    def prefetch(self, rows: slice, columns: slice) -> None:
        self.parent.prefetch(columns, rows)

    def overhead(self, height: int, width: int) -> int:
        return self.parent.overhead(width, height)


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
        if (by_part := _by_part(lengthwise, source.starts)) is not None:
            # A part with nothing selected is kept, empty, so that its file is still fingerprinted.
            parts = zip(source.parts, by_part, strict=True)
            chosen = [select(part, *along(source.axis, own, across)) for part, own in parts]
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


def _by_part(positions: np.ndarray | None, starts: list[int]) -> list[Any] | None:
    """Each stacked part's own positions, or None unless the parts are visited in order."""
    if positions is None:
        return [None] * (len(starts) - 1)
    part_of = np.searchsorted(starts, positions, "right") - 1
    if (np.diff(part_of, prepend=0) < 0).any():
        return None
    bounds = pairwise(np.searchsorted(part_of, range(len(starts))))
    return [positions[a:b] - start for (a, b), start in zip(bounds, starts, strict=False)]


class _Run(NamedTuple):
    """Lines (rows or columns) read together: `out[target] = parent[interval][inside]`."""

    interval: slice
    inside: Index
    target: Index


class Selected(View):
    """Positions are arrays, or None for a whole axis. Position -1 is a line of NaN."""

    def __init__(self, parent: Source, rows: np.ndarray | None, columns: np.ndarray | None) -> None:
        self.parent, self.positions = parent, (rows, columns)
        self.shape = (
            parent.shape[0] if rows is None else len(rows),
            parent.shape[1] if columns is None else len(columns),
        )
        present = _present_share(rows) * _present_share(columns)
        self.dtype = parent.dtype if present == 1 else np.result_type(parent.dtype, np.float32)
        self.chunks = self._chunk(0), self._chunk(1)
        self.in_memory = parent.in_memory
        if parent.density is not None:
            self.density = present * parent.density + (1 - present)

    def _chunk(self, axis: int) -> int:
        """Selected lines per parent chunk, or all of them if their order revisits chunks often."""
        parent, positions = self.parent, self.positions[axis]
        chunk = parent.chunks[axis]
        if positions is None:
            return chunk
        present = positions[positions >= 0]
        if not len(present):
            return 1
        if not (parent.in_memory and parent.density is None):
            units = present // max(chunk, self._gap(parent.shape[1 - axis]))
            visits = 1 + np.count_nonzero(units[1:] != units[:-1])
            if visits > 2 * np.count_nonzero(np.bincount(units)):
                return len(positions)
        if chunk == 1:
            return 1
        return -(-len(positions) // int(np.count_nonzero(np.bincount(present // chunk))))

    def _gap(self, across: int) -> int:
        return int(GAP_BYTES / max(across * self.parent.bytes_per_cell, 1))

    def _runs(self, down: Index, across: Index) -> tuple[list[_Run], list[_Run]]:
        """Each pair of a run of rows and a run of columns is one read of the parent."""
        height, width = _extent(down), _extent(across)
        tall, wide = piece_shape(self.parent, height, width, PIECE_BYTES)
        return (
            _runs(down, self.parent.chunks[0], tall, self._gap(min(wide, width))),
            _runs(across, self.parent.chunks[1], wide, self._gap(min(tall, height))),
        )

    def prefetch(self, rows: slice, columns: slice) -> None:
        if not self.remote:
            return
        down, across = map(_wanted, self.positions, (rows, columns))
        if isinstance(down, slice) and isinstance(across, slice):
            self.parent.prefetch(down, across)
            return
        for row, column in product(*self._runs(down, across)):
            self.parent.prefetch(row.interval, column.interval)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        down, across = map(_wanted, self.positions, (rows, columns))
        if isinstance(down, slice) and isinstance(across, slice):
            return self.parent.read(down, across, buffers["parent"]).astype(self.dtype, copy=False)

        self.prefetch(rows, columns)
        row_runs, column_runs = self._runs(down, across)
        shape = rows.stop - rows.start, columns.stop - columns.start
        if self.density is not None:
            return self._sparse(row_runs, column_runs, shape, buffers["parent"])

        whole = None
        for row in row_runs:
            for column in column_runs:
                piece = self.parent.read(row.interval, column.interval, buffers["parent"])
                if whole is None:
                    whole = ordered_like(piece, shape, self.dtype, buffers)
                _put(whole, row.target, column.target, _take(piece, row.inside, column.inside))
        if whole is None:
            whole = buffers.array(shape, self.dtype)
        for lines, wanted in ((whole, down), (whole.T, across)):
            if isinstance(wanted, np.ndarray) and (absent := wanted < 0).any():
                lines[absent] = np.nan
        return whole

    def _sparse(
        self, rows: list[_Run], columns: list[_Run], shape: tuple[int, int], buffers: Buffers
    ) -> Values:
        def piece(row: _Run, column: _Run) -> Any:
            values = self.parent.read(row.interval, column.interval, buffers)
            return _take_sparse(values, row.inside, column.inside).astype(self.dtype, copy=False)

        if not (rows and columns):
            return _sparse_nan(shape, self.dtype)
        strips = [concatenated([piece(row, column) for column in columns], 1) for row in rows]
        whole = concatenated(strips, 0)
        del strips
        whole = _reordered(_reordered(whole, rows, shape[0]).T, columns, shape[1]).T
        whole.sort_indices()
        return whole

    def overhead(self, height: int, width: int) -> int:
        # Even a few positions may lie far apart, so a whole piece of the parent is allowed for.
        rows, columns = self.positions
        extents = (
            height if rows is None else self.parent.shape[0],
            width if columns is None else self.parent.shape[1],
        )
        tall, wide = map(min, piece_shape(self.parent, *extents, PIECE_BYTES), extents)
        piece = max(PIECE_BYTES, tall * wide * self.parent.bytes_per_cell)
        piece = min(piece, extents[0] * extents[1] * self.parent.bytes_per_cell)
        block = height * width * self.bytes_per_cell
        copies = piece + min(piece, block) if self.density is None else piece + 2 * block
        unbroken = self.parent.overhead(*map(min, (height, width), extents))
        return int(max(self.parent.overhead(tall, wide), unbroken) + piece + copies)


def _present_share(positions: np.ndarray | None) -> float:
    return 1.0 if positions is None or not len(positions) else float(np.mean(positions >= 0))


def _wanted(positions: np.ndarray | None, lines: slice) -> Index:
    return lines if positions is None else _as_slice_if_unbroken(positions[lines])


def _as_slice_if_unbroken(positions: np.ndarray) -> Index:
    if len(positions):
        first, last = int(positions[0]), int(positions[-1])
        if first >= 0 and last - first == len(positions) - 1 and (np.diff(positions) == 1).all():
            return slice(first, last + 1)
    return positions


def _extent(wanted: Index) -> int:
    if isinstance(wanted, slice):
        return wanted.stop - wanted.start
    present = wanted[wanted >= 0]
    return int(present.max() - present.min()) + 1 if len(present) else 0


def _runs(wanted: Index, chunk: int, step: int, gap: int) -> list[_Run]:
    """Runs no longer than `step`. They share no chunk, and end at `gap` unwanted lines."""
    if isinstance(wanted, slice):
        start = wanted.start
        parts = [
            slice(max(part.start, start), part.stop)
            for part in cut(slice(start // chunk * chunk, wanted.stop), step)
            if part.stop > start
        ]
        return [_Run(s, slice(None), slice(s.start - start, s.stop - start)) for s in parts]

    order = np.argsort(wanted, kind="stable")[np.count_nonzero(wanted < 0) :]
    if not len(order):
        return []
    chunks = wanted[order].astype(np.intp) // chunk
    steps = (chunks - chunks[0]) // (step // chunk)
    breaks = (steps[1:] != steps[:-1]) | ((chunks[1:] - chunks[:-1] - 1) * chunk > gap)
    runs = []
    for first, last in pairwise([0, *(np.flatnonzero(breaks) + 1), len(order)]):
        interval = slice(int(wanted[order[first]]), int(wanted[order[last - 1]]) + 1)
        target = np.sort(order[first:last])
        inside = wanted[target] - interval.start
        runs.append(_Run(interval, _as_slice_if_unbroken(inside), _as_slice_if_unbroken(target)))
    return runs


def _take(piece: np.ndarray, rows: Index, columns: Index) -> np.ndarray:
    if by_columns(piece):
        return _take(piece.T, columns, rows).T
    piece = piece[rows]
    if isinstance(columns, slice) or not piece.flags.c_contiguous:
        return piece[:, columns]
    return piece.take(columns, axis=1)  # faster, but it would first copy a strided piece


def _put(whole: np.ndarray, rows: Index, columns: Index, piece: np.ndarray) -> None:
    if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
        rows = rows[:, None]
    whole[rows, columns] = piece


def _take_sparse(piece: Any, rows: Index, columns: Index) -> Any:
    """Always a copy, because the piece may live in buffers. A slice is the whole piece."""
    if piece.format == "csc":
        return _take_sparse(piece.T, columns, rows).T
    taken = piece if isinstance(rows, slice) else piece[rows]
    taken = taken if isinstance(columns, slice) else taken[:, columns]
    return taken.copy() if taken is piece else taken


def _reordered(values: Any, runs: list[_Run], height: int) -> Any:
    """Sparse rows that lie run after run, put in the order asked for. Other rows are NaN."""
    lines = np.arange(height)
    order = np.full(height, values.shape[0])
    order[np.concatenate([lines[run.target] for run in runs])] = np.arange(values.shape[0])
    if values.shape[0] < height:
        values = concatenated([values, _sparse_nan((1, values.shape[1]), values.dtype)], 0)
    return values if np.array_equal(order, lines) else values[order]


def _sparse_nan(shape: tuple[int, int], dtype: np.dtype) -> Any:
    from scipy.sparse import csr_array

    return csr_array(np.full(shape, np.nan), dtype=dtype)
