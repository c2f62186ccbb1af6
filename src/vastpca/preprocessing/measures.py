"""What is measured of each sample and feature to judge its quality."""

from typing import Any, NamedTuple

import numpy as np

from vastpca.sources.views.transformed import strips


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
    if not isinstance(values, np.ndarray):
        from vastpca.kernels.jit import csr

        measured = csr.measure(
            values.data, values.indices, values.indptr, values.shape[values.format == "csr"]
        )
        return measured if values.format == "csr" else measured[::-1]

    found = np.zeros((values.shape[0], 3)), np.zeros((values.shape[1], 3))
    for place in strips(values):
        cells = values[place]
        gaps, zeros = np.isnan(cells), cells == 0
        if has_gaps := gaps.any():
            cells = np.where(gaps, 0, cells)
        for measures, at, axis in zip(found, place, (1, 0), strict=True):
            missing = gaps.sum(axis=axis, dtype=np.int32) if has_gaps else 0
            n_zeros = zeros.sum(axis=axis, dtype=np.int32) if zeros.any() else 0
            measures[at, 0] += cells.sum(axis=axis, dtype=np.float64)
            measures[at, 1] += cells.shape[axis] - n_zeros - missing
            measures[at, 2] += missing
    return found
