"""An uncompressed matrix in a file. It is not mapped: mapped pages count as resident memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.arrays import converted, native
from vastpca.sources.base import Source
from vastpca.sources.remote import HELD_BYTES, REQUEST_BYTES, Download, Prefetcher, Ranges
from vastpca.sources.views.selected import transpose
from vastpca.sources.views.stacked import stack

SHORTEST_RUN = 1 << 12  # bytes; a page is the least that a disk reads
WIDEST_GAP = 1 << 14  # unwanted bytes between rows that are cheaper to read than to skip
READ_BYTES = 1 << 21  # read at once, unwanted columns included


class RawSource(Source):
    """C-ordered values that start `offset` bytes into a file, with rows `stride` bytes apart.

    A `temporary` file is the job's own, so only its presence is checked.
    """

    def __init__(
        self,
        path: locations.Location,
        shape: tuple[int, int],
        dtype: DTypeLike,
        offset: int = 0,
        temporary: bool = False,
        stride: int | None = None,
    ) -> None:
        self.path, self.offset, self.temporary = locations.absolute(path), offset, temporary
        self.shape = (int(shape[0]), int(shape[1]))
        self.stored = np.dtype(dtype)
        self.dtype = native(self.stored)
        self.stride = stride or self.shape[1] * self.stored.itemsize
        self._prefetcher = Prefetcher() if locations.is_url(self.path) else None
        run = (REQUEST_BYTES if self.remote else SHORTEST_RUN) // self.stored.itemsize
        self.chunks = (1, max(1, min(self.shape[1], run)))

    @property
    def remote(self) -> bool:
        return self._prefetcher is not None

    def prefetch(self, rows: slice, columns: slice) -> None:
        if self._prefetcher:
            self._prefetcher.announce((rows, columns), self._download)

    def _download(self, box: tuple[slice, slice]) -> Download:
        rows, columns = box
        height, run = rows.stop - rows.start, (columns.stop - columns.start) * self.stored.itemsize
        start = self.offset + rows.start * self.stride + columns.start * self.stored.itemsize
        if run == self.stride:
            return Ranges(self.path, [start], height * run).download()
        return Ranges(self.path, start + self.stride * np.arange(height), run).download()

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        values = buffers.array((rows.stop - rows.start, columns.stop - columns.start), self.stored)
        if self._prefetcher:
            with locations.reading(self.path):
                download = self._prefetcher.claim((rows, columns), self._download)
                download.plan.gather(download, values.reshape(-1).view(np.uint8))
        else:
            start = self.offset + rows.start * self.stride + columns.start * self.stored.itemsize
            with locations.open_binary(self.path) as file:
                self._read_rows(values.view(np.uint8), file, start, buffers["whole_rows"])
        return converted(values, self.dtype, buffers["converted"])

    def _read_rows(self, out: np.ndarray, file: Any, start: int, buffers: Buffers) -> None:
        (height, run), stride = out.shape, self.stride
        if run == stride:
            self._fill(out, file, start)
        elif stride - run > WIDEST_GAP or stride > READ_BYTES:
            for row in range(height):
                self._fill(out[row], file, start + row * stride)
        else:
            for row in range(0, height, READ_BYTES // stride):
                part = out[row : row + READ_BYTES // stride]
                padded = buffers.array((len(part), stride), np.uint8)
                # The file may end with the last value of the last row.
                self._fill(padded.ravel()[: padded.size - stride + run], file, start + row * stride)
                part[:] = padded[:, :run]

    def _fill(self, values: np.ndarray, file: Any, position: int) -> None:
        file.seek(position)
        if file.readinto(values.reshape(-1)) < values.nbytes:
            raise InputError(
                f"{locations.redacted(self.path)} ends before its matrix does: it is truncated. "
                "Copy or write it again."
            )

    def overhead(self, height: int, width: int) -> int:
        unconverted = height * width * self.stored.itemsize * (self.stored != self.dtype)
        if self.remote:
            return unconverted + min(HELD_BYTES, 2 * self.shape[0] * self.stride)
        return unconverted + READ_BYTES * (width * self.stored.itemsize < self.stride)

    def fingerprints(self) -> dict[str, Any]:
        found = locations.fingerprint(self.path)
        return {} if self.temporary else {locations.redacted(self.path): found}


def raw_array(
    path: str, shape: Sequence[int], dtype: np.dtype, offset: int, axis: int, stride: int = 0
) -> Source:
    """A C-ordered array as a matrix with one row for each position along `axis`.

    `stride` is the bytes between positions of the first axis, if they do not adjoin.
    """
    rest = math.prod(shape[1:])
    stride = stride or rest * dtype.itemsize
    if axis == 0:
        return RawSource(path, (shape[0], rest), dtype, offset, stride=stride)
    if axis == len(shape) - 1 and stride == rest * dtype.itemsize:
        return transpose(RawSource(path, (math.prod(shape[:-1]), shape[-1]), dtype, offset))
    starts = range(offset, offset + shape[0] * stride, stride)
    return stack([raw_array(path, shape[1:], dtype, start, axis - 1) for start in starts], 1)
