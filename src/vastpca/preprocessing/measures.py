"""What is measured of each sample and feature to judge its quality."""

from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.tiles import with_data


class Measures(NamedTuple):
    """Of each sample over the features, or of each feature over the samples."""

    total: np.ndarray
    detected: np.ndarray  # how many values are present and not 0
    missing: np.ndarray  # how many are not

    def columns(self, length: int) -> dict[str, np.ndarray]:
        """For a sheet, where `missing` is a share of the other axis's length."""
        detected, missing = self.detected.astype(np.int64), self.missing / length
        return {"total": self.total, "detected": detected, "missing": missing}


def measure_block(values: Any, *_: slice) -> tuple[np.ndarray, np.ndarray]:
    """The three `Measures` as columns, for the rows and for the columns."""
    is_dense = isinstance(values, np.ndarray)
    cells = values if is_dense else values.data

    def sums(data: np.ndarray) -> list[np.ndarray]:
        if is_dense:
            dtype = np.int32 if data.dtype == bool else np.float64
            return [data.sum(axis=axis, dtype=dtype) for axis in (1, 0)]
        matrix = with_data(values, data.astype(np.float64, copy=False))
        return [matrix @ np.ones(matrix.shape[1]), matrix.T @ np.ones(matrix.shape[0])]

    totals = sums(cells)
    missing = [np.zeros(len(each)) for each in totals]
    if np.isnan(totals[0]).any():
        gaps = np.isnan(cells)
        cells = np.where(gaps, 0, cells)
        totals, missing = sums(cells), sums(gaps)
    rows, columns = map(np.column_stack, zip(totals, sums(cells != 0), missing, strict=True))
    return rows, columns
