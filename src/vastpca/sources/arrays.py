"""Dense matrices in memory, and the value types that every dense source returns."""

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source

REAL_KINDS = "biuf"


def native(stored: np.dtype) -> np.dtype:
    """The type in which stored values are handed on: one that NumPy and Numba compute with."""
    if stored.kind == "b":
        return np.dtype(np.uint8)
    size = min(stored.itemsize, 8)
    return np.dtype(f"{stored.kind}{max(size, 4) if stored.kind == 'f' else size}")


def floating(stored: np.dtype) -> np.dtype:
    """The narrowest type that holds the stored values and NaN."""
    return np.result_type(native(stored), np.float32)


def converted(values: np.ndarray, dtype: np.dtype, buffers: Buffers) -> np.ndarray:
    """The values in another type, in `buffers`; themselves if they have that type."""
    if values.dtype == dtype:
        return values
    copy = buffers.like(values, dtype)
    np.copyto(copy, values, casting="unsafe")
    return copy


class ArraySource(Source):
    """A 2-D NumPy array. Reads are read-only views, unless they have to be converted."""

    in_memory = True

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.asarray(np.ma.getdata(array))
        self.mask = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        self.shape = (array.shape[0], array.shape[1])
        self.dtype = native(array.dtype) if self.mask is None else floating(array.dtype)
        self.chunks = (1, 1)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        view = self.array[rows, columns]
        view.flags.writeable = False
        if self.mask is None:
            return converted(view, self.dtype, buffers)
        values = buffers.like(view, self.dtype)
        np.copyto(values, view)
        np.copyto(values, np.nan, where=self.mask[rows, columns])
        return values
