"""Several matrices as one, end to end."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import along, concatenated, ordered_like


def stack(sources: Sequence[Source], axis: int) -> Source:
    """The sources one after another along an axis. They must agree on the other axis."""
    parts: list[Source] = []
    for source in sources:
        nested = isinstance(source, Stacked) and source.axis == axis
        parts.extend(source.parts if nested else [source])  # type: ignore[attr-defined]
    return parts[0] if len(parts) == 1 else Stacked(parts, axis)


class Stacked(Source):
    """A mix of dense and sparse parts is sparse, unless most of its cells are stored anyway."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        (across,) = {part.shape[1 - axis] for part in parts}
        lengths = [part.shape[axis] for part in parts]
        self.parts, self.axis = tuple(parts), axis
        self.starts = [0, *accumulate(lengths)]
        self.shape = along(axis, self.starts[-1], across)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.in_memory = all(part.in_memory for part in parts)
        self._remote = any(part.remote for part in parts)

        # The planner estimates wasted decoding from `chunks`, so the parts count by their sizes.
        weights = lengths if any(lengths) else None
        height, width = np.average([part.chunks for part in parts], axis=0, weights=weights)
        self.chunks = round(height), round(width)
        sparse = [part.density is not None for part in parts]
        density = float(np.average([_stored_share(part) for part in parts], weights=weights))
        if all(sparse) or (any(sparse) and density < 0.5):
            self.density = density
            if self.dtype == np.float16:  # SciPy has no such matrices
                self.dtype = np.dtype(np.float32)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        shape = rows.stop - rows.start, columns.stop - columns.start
        self.prefetch(rows, columns)
        shares = self._shares(rows, columns)
        pieces = ((target, part.read(r, c, buffers["part"])) for part, (r, c), target in shares)
        if self.density is not None:
            return self._sparse(pieces, shape)
        whole = None
        for target, piece in pieces:
            if not isinstance(piece, np.ndarray):
                piece = piece.toarray()
            if piece.shape == shape and piece.dtype == self.dtype:
                return piece
            if whole is None:
                whole = ordered_like(piece, shape, self.dtype, buffers)
            whole[along(self.axis, target, slice(None))] = piece
        return np.empty(shape, self.dtype) if whole is None else whole

    def _sparse(self, pieces: Iterator[tuple[slice, Values]], shape: tuple[int, int]) -> Values:
        from scipy.sparse import csr_array

        kept = []
        for _, piece in pieces:
            if isinstance(piece, np.ndarray):
                piece = csr_array(piece, dtype=self.dtype)
            # The next part is read into the same buffers.
            kept.append(piece.astype(self.dtype, copy=piece.shape != shape))
        return concatenated(kept, self.axis) if kept else csr_array(shape, dtype=self.dtype)

    def _shares(self, rows: slice, columns: slice) -> Iterator[tuple[Source, Any, slice]]:
        """Each part that a rectangle meets, its own rectangle, and where that goes."""
        lines, across = along(self.axis, rows, columns)
        first = bisect_right(self.starts, lines.start) - 1
        for index in range(first, bisect_left(self.starts, lines.stop)):
            offset = self.starts[index]
            start, stop = max(lines.start, offset), min(lines.stop, self.starts[index + 1])
            if start < stop:
                inside = along(self.axis, slice(start - offset, stop - offset), across)
                yield self.parts[index], inside, slice(start - lines.start, stop - lines.start)

    @property
    def remote(self) -> bool:
        return self._remote

    def prefetch(self, rows: slice, columns: slice) -> None:
        for part, inside, _ in self._shares(rows, columns) if self.remote else ():
            part.prefetch(*inside)

    def overhead(self, height: int, width: int) -> int:
        length, across = along(self.axis, height, width)
        most = 0.0
        for part in self.parts:
            share = min(length, part.shape[self.axis])
            held = part.bytes_per_cell
            if (part.density is None) != (self.density is None):
                held += self.dtype.itemsize + 16 * (part.density is None)  # its converted copy
            most = max(
                most, part.overhead(*along(self.axis, share, across)) + share * across * held
            )
        if self.density is None:
            return int(most)
        # The pieces live beside their concatenation, and may come from the densest parts.
        stored, left = 0.0, length
        for part in sorted(self.parts, key=_stored_share, reverse=True):
            share = min(left, part.shape[self.axis])
            stored, left = stored + share * _stored_share(part), left - share
        excess = 2 * stored - length * self.density
        return int(most + excess * across * (self.dtype.itemsize + 4))

    def fingerprints(self) -> dict[str, Any]:
        return {name: found for part in self.parts for name, found in part.fingerprints().items()}


def _stored_share(source: Source) -> float:
    return 1.0 if source.density is None else source.density
