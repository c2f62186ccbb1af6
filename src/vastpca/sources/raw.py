"""An uncompressed matrix in a file. It is not mapped: mapped pages count as resident memory."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.arrays import converted, native
from vastpca.sources.base import Source

SHORTEST_RUN = 1 << 12  # bytes; a page is the least that a disk reads
WIDEST_GAP = 1 << 14  # unwanted bytes between rows that are cheaper to read than to skip
READ_BYTES = 1 << 21  # read at once, unwanted columns included


class RawSource(Source):
    """C-ordered values that start `offset` bytes into a file.

    A `temporary` file is the job's own, so only its presence is checked.
    """

    def __init__(
        self,
        path: locations.Location,
        shape: tuple[int, int],
        dtype: DTypeLike,
        offset: int = 0,
        temporary: bool = False,
    ) -> None:
        self.path, self.offset, self.temporary = locations.absolute(path), offset, temporary
        self.shape = (int(shape[0]), int(shape[1]))
        self.stored = np.dtype(dtype)
        self.dtype = native(self.stored)
        run = self.shape[1] if locations.is_url(self.path) else SHORTEST_RUN // self.stored.itemsize
        self.chunks = (1, max(1, min(self.shape[1], run)))

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        height, width = rows.stop - rows.start, columns.stop - columns.start
        values = buffers.array((height, width), self.stored)
        stride = self.shape[1] * self.stored.itemsize
        start = self.offset + rows.start * stride + columns.start * self.stored.itemsize
        with locations.open_binary(self.path) as file:
            if width == self.shape[1]:
                self._fill(values, file, start)
            elif stride - width * self.stored.itemsize > WIDEST_GAP or stride > READ_BYTES:
                for row in range(height):
                    self._fill(values[row], file, start + row * stride)
            else:
                for row in range(0, height, READ_BYTES // stride):
                    part = values[row : row + READ_BYTES // stride]
                    whole_rows = buffers["whole_rows"].array(
                        (len(part), self.shape[1]), self.stored
                    )
                    self._fill(whole_rows, file, self.offset + (rows.start + row) * stride)
                    part[:] = whole_rows[:, columns]
        return converted(values, self.dtype, buffers["converted"])

    def _fill(self, values: np.ndarray, file: Any, position: int) -> None:
        file.seek(position)
        if file.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:
            raise InputError(
                f"{locations.redacted(self.path)} ends before its matrix does: it is truncated. "
                "Copy or write it again."
            )

    def overhead(self, height: int, width: int) -> int:
        unconverted = height * width * self.stored.itemsize * (self.stored != self.dtype)
        return unconverted + READ_BYTES * (width < self.shape[1])

    def fingerprints(self) -> dict[str, Any]:
        found = locations.fingerprint(self.path)
        return {} if self.temporary else {locations.redacted(self.path): found}
