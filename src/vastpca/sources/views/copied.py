"""A source that is read once, and from the working copy after that."""

import uuid
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values, View
from vastpca.sources.chunked import Box, split_box, within
from vastpca.sources.pieces import concatenated, ordered_like
from vastpca.sources.working_copy import COPIES, WorkingCopy

Rectangle = tuple[slice, slice]

# Dense values are kept in pieces, so that a pass along the other axis reads little that it skips.
_PIECE_CELLS, _PIECE_WIDTH = 1 << 21, 2048


class Copied(View):
    """The exact values of a source, which each process reads once and then finds in its copy.

    Rectangles are kept as they are asked for. A later one, of any shape, is put together from
    those if they cover it. `counted` marks the job's own source, whose reads are reported.
    """

    def __init__(self, parent: Source, copy_name: str, counted: bool = False) -> None:
        self.parent, self._copy_name, self._counted = parent, copy_name, counted
        self.shape, self.dtype, self.chunks = parent.shape, parent.dtype, parent.chunks
        self.density, self._group = parent.density, uuid.uuid4().hex

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        copy, wanted = COPIES.get(self._copy_name), (rows, columns)
        if copy is None or not _cells(wanted):
            return self.parent.read(rows, columns, buffers)
        if parts := self._covering(copy, wanted):
            assemble = self._dense if self.density is None else self._sparse
            if (values := assemble(copy, parts, wanted, buffers)) is not None:
                return values
        values = self.parent.read(rows, columns, buffers)
        with copy.lock:
            copy.cells_read += _cells(wanted) * self._counted
        if not copy.is_bypassed:
            self._keep(copy, wanted, values, buffers["piece"])
        return values

    def prefetch(self, rows: slice, columns: slice) -> None:
        copy = COPIES.get(self._copy_name)
        if copy is None or not self._covering(copy, (rows, columns)):
            self.parent.prefetch(rows, columns)

    def overhead(self, height: int, width: int) -> int:
        size = height * width * self.bytes_per_cell
        reading = self.parent.overhead(height, width)
        if self.density is not None:
            return max(reading, int(2 * size))  # The pieces lie beside their concatenation.
        return reading + int(min(size, _PIECE_CELLS * self.dtype.itemsize))

    def _overlaps(self, copy: WorkingCopy, wanted: Rectangle) -> tuple[np.ndarray, np.ndarray]:
        """The kept rectangles, and how many cells of each lie in `wanted`."""
        kept, corners = copy.rectangles[self._group], np.array(_corners(wanted))
        sides = np.minimum(kept[:, 2:], corners[2:]) - np.maximum(kept[:, :2], corners[:2])
        return kept, sides.clip(0).prod(axis=1)

    def _covering(self, copy: WorkingCopy, wanted: Rectangle) -> list[Rectangle]:
        kept, cells = self._overlaps(copy, wanted)
        # Kept rectangles never overlap each other, so their areas tell whether they cover it.
        found = kept[cells > 0].tolist() if cells.sum() == _cells(wanted) else []
        return [(slice(a, c), slice(b, d)) for a, b, c, d in sorted(found)]

    def _pieces(self, kept: Rectangle, wanted: Rectangle) -> Iterator[tuple[Hashable, Rectangle]]:
        """The key and the rectangle of each piece of `kept` that meets `wanted`."""
        if self.density is not None:
            yield _corners(kept), kept
            return
        height, width = (side.stop - side.start for side in kept)
        across = -(-width // -(-width // _PIECE_WIDTH))
        steps = -(-height // -(-height * across // _PIECE_CELLS)), across
        for rows, columns in split_box((slice(0, height), slice(0, width)), steps):
            piece = _moved(rows, kept[0].start), _moved(columns, kept[1].start)
            if _cells(_common(piece, wanted)):
                yield (_corners(kept), _corners(piece)), piece

    def _keep(self, copy: WorkingCopy, wanted: Rectangle, values: Any, buffers: Buffers) -> None:
        def stored(piece: Box) -> Any:
            return values if self.density is not None else _packed(values[piece], buffers)

        if self._overlaps(copy, wanted)[1].sum() > _cells(wanted) / 2:
            return  # Most of it is there, and keeping it would push that out.
        pieces = list(self._pieces(wanted, wanted))
        whole = all(copy.put(self._group, key, stored(within(at, wanted))) for key, at in pieces)
        with copy.lock:
            kept, cells = self._overlaps(copy, wanted)
            stale = [(slice(a, c), slice(b, d)) for a, b, c, d in kept[cells > 0].tolist()]
            for old in [old for old in stale if old != wanted] if whole else [wanted]:
                for key, _ in self._pieces(old, old):
                    copy.discard(self._group, key)
            if whole:
                copy.rectangles[self._group] = np.vstack([kept[cells == 0], _corners(wanted)])

    def _dense(
        self, copy: WorkingCopy, parts: list[Rectangle], wanted: Rectangle, buffers: Buffers
    ) -> np.ndarray | None:
        shape, out = (wanted[0].stop - wanted[0].start, wanted[1].stop - wanted[1].start), None
        for key, piece in (found for part in parts for found in self._pieces(part, wanted)):
            if (values := copy.get(self._group, key, buffers["piece"])) is None:
                return None
            out = ordered_like(values, shape, self.dtype, buffers) if out is None else out
            common = _common(piece, wanted)
            out[within(common, wanted)] = values[within(common, piece)]
        return out

    def _sparse(
        self, copy: WorkingCopy, parts: list[Rectangle], wanted: Rectangle, buffers: Buffers
    ) -> Any:
        commons, pieces = [_common(part, wanted) for part in parts], []
        axis = int(any(columns != wanted[1] for _, columns in commons))
        if axis and any(rows != wanted[0] for rows, _ in commons):
            return None  # They do not lie end to end.
        for part, common in zip(parts, commons, strict=True):
            if (values := copy.get(self._group, _corners(part), buffers["piece"])) is None:
                return None
            if common != part:
                values = values[within(common, part)]
            elif len(parts) > 1:
                values = values.copy()  # The next piece may come in the same buffer.
            else:
                values.data.flags.writeable = False
            pieces.append((common[axis].start, values))
        return concatenated([values for _, values in sorted(pieces, key=lambda p: p[0])], axis)


def _packed(values: np.ndarray, buffers: Buffers) -> np.ndarray:
    """Contiguous, and if they are integers, in the smallest type that holds them."""
    dtype = values.dtype
    if dtype.kind in "iu":
        smallest = np.result_type(*map(np.min_scalar_type, (values.min(), values.max())))
        dtype = smallest if smallest.itemsize < dtype.itemsize else dtype
    if dtype == values.dtype and values.flags.forc:
        return values
    packed = buffers.like(values, dtype)
    np.copyto(packed, values, casting="unsafe")
    return packed


def _corners(at: Rectangle) -> tuple[int, int, int, int]:
    return int(at[0].start), int(at[1].start), int(at[0].stop), int(at[1].stop)


def _cells(at: Rectangle) -> int:
    return max(at[0].stop - at[0].start, 0) * max(at[1].stop - at[1].start, 0)


def _moved(side: slice, by: int) -> slice:
    return slice(side.start + by, side.stop + by)


def _common(first: Rectangle, second: Rectangle) -> Rectangle:
    pairs = zip(first, second, strict=True)
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return rows, columns
