"""What HDF5 and Zarr arrays share: a grid of chunks, any of which may be absent or damaged."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from vastpca.errors import InputError, VastPCAError, listing
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import converted, native
from vastpca.sources.base import Source
from vastpca.sources.locations import reason
from vastpca.sources.remote import Download, Prefetcher

Box: TypeAlias = tuple[slice, ...]  # a region of an array: one slice for each axis

# h5py and zarr allocate for all chunks of a request at once, so requests are kept this small.
PIECE_BYTES = 1 << 24
PIECE_CHUNKS = 256


class AbsentError(InputError):
    """A part of an array was never written, or is gone."""


class ChunkedSource(Source):
    """An array of any rank as a matrix, with one row for each position along `axis`.

    The other axes are flattened into the columns, in C order. A vector is n x 1.
    """

    column_major = False
    """Whether a matrix's chunks hold columns, and so are quicker to copy into columns."""
    prefetcher: Prefetcher | None = None
    """Set by a source that fetches its chunks with `_download`."""

    def __init__(
        self, name: str, extent: Sequence[int], grid: Sequence[int], stored: np.dtype, axis: int
    ) -> None:
        self.name, self.extent, self.grid, self.stored = name, tuple(extent), tuple(grid), stored
        self.axis, self.dtype = axis, native(stored)
        self.others = [size for i, size in enumerate(extent) if i != axis]
        self.inner = math.prod(self.others[1:])
        self.shape = (extent[axis], math.prod(self.others))
        steps = list(map(min, grid, extent))
        height, width = steps.pop(axis), (*steps, 1)[0]
        self.chunks = (max(1, height), max(1, width * self.inner))
        self.chunk_bytes = math.prod(grid) * stored.itemsize

    @abstractmethod
    def _fill(self, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        """Put a box of the array into `out`, which has its shape and the stored type."""

    @abstractmethod
    def _download(self, box: Box) -> Download:
        """The requests for the stored chunks of a box, not yet sent."""

    def _box(self, rows: slice, columns: slice) -> Box:
        first = slice(columns.start // self.inner, -(-columns.stop // self.inner))
        sides = [first, *(slice(0, n) for n in self.others[1:])][: len(self.others)]
        return (*sides[: self.axis], rows, *sides[self.axis :])

    def prefetch(self, rows: slice, columns: slice) -> None:
        if self.prefetcher and rows.start < rows.stop and columns.start < columns.stop:
            with suppress(Exception):  # `read` meets the same error, and reports it.
                self.prefetcher.announce(self._box(rows, columns), self._download)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        box = self._box(rows, columns)
        shape = tuple(side.stop - side.start for side in box)
        if self.column_major:
            out = buffers.array(shape[::-1], self.stored).T
        else:
            out = buffers.array(shape, self.stored)
        if out.size:
            self._fill(box, out, buffers)
        width = math.prod(shape[: self.axis] + shape[self.axis + 1 :])
        values = np.moveaxis(out, self.axis, 0).reshape(shape[self.axis], width)
        skipped = columns.start // self.inner * self.inner
        values = values[:, columns.start - skipped : columns.stop - skipped]
        return converted(values, self.dtype, buffers["converted"])

    def overhead(self, height: int, width: int) -> int:
        copies = (self.stored != self.dtype) + (0 < self.axis < len(self.others))
        return height * (copies * width + 2 * (self.inner - 1)) * self.stored.itemsize

    def _piece_bytes(self, height: int, width: int) -> int:
        """The most decoded bytes that one request to the library covers."""
        padded = (height + self.chunks[0]) * (width + self.chunks[1]) * self.stored.itemsize
        return min(math.prod(self._piece()) * self.stored.itemsize, max(padded, self.chunk_bytes))

    def _piece(self, most_bytes: int = PIECE_BYTES, most_chunks: int = PIECE_CHUNKS) -> list[int]:
        """A shape of whole chunks within both limits, or of one chunk."""
        left = max(1, min(most_bytes // self.chunk_bytes, most_chunks))
        piece: list[int] = []
        for size, step in zip(self.extent[::-1], self.grid[::-1], strict=True):
            count = max(1, min(left, -(-size // step)))
            piece.insert(0, count * step)
            left //= count
        return piece

    def _fill_through(
        self, library: Callable[[Box], Any], parts: Iterable[Box], box: Box, out: np.ndarray
    ) -> None:
        """Have the library read these parts of the box, and name the chunk at which it fails."""
        for piece in (piece for part in parts for piece in split_box(part, self._piece())):
            try:
                out[within(piece, box)] = library(piece)
            except (VastPCAError, MemoryError):
                raise
            except Exception as error:  # Every codec has errors of its own.
                if len(chunks := list(split_box(piece, self.grid))) == 1:
                    raise unreadable_chunk_error(
                        self.name, self._chunk_name(piece), error
                    ) from None
                self._fill_through(library, chunks, box, out)

    def _chunk_name(self, part: Box) -> str:
        return f"at {[s.start - s.start % step for s, step in zip(part, self.grid, strict=True)]}"


def split_box(box: Box, steps: Sequence[int]) -> Iterator[Box]:
    """The parts into which a regular grid cuts a box."""
    sides = [
        [
            slice(max(start, side.start), min(start + step, side.stop))
            for start in range(side.start - side.start % step, side.stop, step)
        ]
        for side, step in zip(box, steps, strict=True)
    ]
    return itertools.product(*sides)


def within(part: Box, box: Box) -> Box:
    """A part of a box, counted from the box's corner."""
    return tuple(
        slice(side.start - whole.start, side.stop - whole.start)
        for side, whole in zip(part, box, strict=True)
    )


def unreadable_chunk_error(name: str, chunk: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot read the chunk {chunk} of {name}: {reason(error)}. "
        "If it is damaged or truncated, copy or write the data again."
    )


def absent_error(name: str, what: str) -> AbsentError:
    return AbsentError(
        f"{name} lacks {what}. A half-copied or half-written array looks like this: copy or write "
        "it again. If the absent parts stand for its fill value, pass --absent-chunks fill."
    )


def absent_chunks_error(name: str, count: int, total: int, absent: Iterable[str]) -> AbsentError:
    first = listing(itertools.islice(absent, 3)) + ", ..." * (count > 3)
    return absent_error(name, f"{count:,} of its {total:,} chunks (absent: {first})")


def grid_counts(extent: Sequence[int], steps: Sequence[int]) -> list[int]:
    """The number of chunks along each axis."""
    return [-(-size // step) for size, step in zip(extent, steps, strict=True)]


def grid_positions(counts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every position of a grid, in order, in constant memory."""
    for flat in range(math.prod(counts)):
        yield tuple(flat // math.prod(counts[i + 1 :]) % n for i, n in enumerate(counts))
