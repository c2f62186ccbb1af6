"""Products with values less a known centre, in which a missing value counts as the centre."""

from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import with_data


class Deviations:
    """`values - centre`, samples x features, held as `shifted - rest` with a row `rest`.

    Dense values are shifted before they are narrowed or multiplied, so a large offset costs no
    digits. Sparse ones stay sparse, and are multiplied in float64 for the same reason.
    """

    def __init__(self, values: Any, centre: np.ndarray, dtype: np.dtype, buffers: Buffers) -> None:
        self.missing = 0
        if isinstance(values, np.ndarray):
            origin = centre.astype(np.result_type(values.dtype, dtype))
            self._rest = centre - origin
            in_place = values.flags.writeable and values.dtype == dtype
            room = values if in_place else buffers.like(values, dtype)
            with np.errstate(over="ignore"):
                self._shifted = np.subtract(values, origin, out=room, casting="same_kind")
            if np.isnan(room.max()):
                gaps = np.isnan(room)
                self.missing = int(np.count_nonzero(gaps))
                np.copyto(room, self._rest.astype(dtype), where=gaps)
        else:
            data, self._rest = values.data.astype(np.float64), centre
            if (gaps := np.isnan(data)).any():
                self.missing = int(np.count_nonzero(gaps))
                data[gaps] = centre[values.tocoo(copy=False).col[gaps]]
            self._shifted = with_data(values, data)

    @np.errstate(over="ignore", invalid="ignore")
    def times(self, right: np.ndarray) -> np.ndarray:
        product = self._shifted @ right.astype(self._shifted.dtype, copy=False)
        product -= self._rest @ right
        return product

    @np.errstate(over="ignore", invalid="ignore")
    def transposed_times(self, left: np.ndarray) -> np.ndarray:
        return self._shifted.T @ left - np.outer(self._rest, left.sum(axis=0))

    def squares(self) -> np.ndarray:
        """Each feature's sum of squares."""
        shifted, rest = self._shifted, self._rest
        if isinstance(shifted, np.ndarray):
            return np.einsum("ij,ij->j", shifted, shifted)
        columns = shifted.tocoo(copy=False).col
        stored = np.bincount(columns, (shifted.data - rest[columns]) ** 2, len(rest))
        return stored + (shifted.shape[0] - np.bincount(columns, minlength=len(rest))) * rest**2
