"""Each feature's moments within groups of samples, such as batches."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.moments import Moments
from vastpca.preprocessing.stage import Stage
from vastpca.sources.pieces import cut
from vastpca.sources.views.transformed import strips

# A sum of squares below this share of what it was computed from is rounding.
ROUNDING = 1e-12
_SUMS_BYTES = 16_000_000
_MAX_GROUPS = 256


class GroupMoments(NamedTuple):
    """Features x groups, over the values that are not missing."""

    observed: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # about the group's mean

    @classmethod
    def of(
        cls, stage: Stage, codes: np.ndarray, title: str, centre: np.ndarray | None = None
    ) -> "GroupMoments":
        """`codes` number the groups, or are -1. `centre` is near the features' means."""
        source, count = stage.source, int(codes.max()) + 1
        if centre is None or source.density is not None:
            centre = np.zeros(source.shape[1])
        shape = source.shape[1], count
        found = cls(np.empty(shape, np.int32), np.empty(shape), np.empty(shape))
        # Every task holds sums for all the groups of its pass, so many groups take turns.
        for some in cut(slice(0, count), min(max(_SUMS_BYTES // (24 * shape[0]), 1), _MAX_GROUPS)):
            rows = np.flatnonzero((codes >= some.start) & (codes < some.stop))
            part = stage if len(rows) == len(codes) else stage.take(rows)
            function = partial(_sums, codes[rows] - some.start, some.stop - some.start, centre)
            with part.naming_cells():
                _, sums = stage.passes.measure(title, part.source, function)
            observed, totals, raw = sums.transpose(1, 0, 2)
            offset = totals / np.maximum(observed, 1)
            squares = raw - totals * offset
            found.observed[:, some], found.mean[:, some] = observed, centre[:, None] + offset
            found.squares[:, some] = np.where(squares > ROUNDING * raw, squares, 0)
        return found

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.observed - 1, 1)

    def pooled(self) -> Moments:
        observed = self.observed.sum(axis=1)
        mean = (self.observed * self.mean).sum(axis=1) / np.maximum(observed, 1)
        between = (self.observed * (self.mean - mean[:, None]) ** 2).sum(axis=1)
        squares = self.squares.sum(axis=1) + between
        return Moments(observed.astype(np.int64), mean, squares, squares > 0)

    @property
    def share_between(self) -> float:
        """The share of the total variance that lies between the groups."""
        total = self.pooled().squares.sum()
        return float(1 - self.squares.sum() / total) if total else 0.0


def _sums(
    codes: np.ndarray, count: int, centre: np.ndarray, values: Any, samples: slice, features: slice
) -> tuple[np.ndarray, np.ndarray]:
    """For `Passes.measure`: features x (count, total, squares) x groups."""
    codes, (height, width) = codes[samples], values.shape
    sums = np.zeros((count, width, 3))
    sums[:, :, 0] = np.bincount(codes, minlength=count)[:, None]
    if isinstance(values, np.ndarray):
        for rows, columns in strips(values):
            _add_dense(
                values[rows, columns] - centre[features][columns], codes[rows], sums[:, columns]
            )
    else:
        from vastpca.kernels.jit import csr

        values = values.tocsr()
        csr.add_by_group(values.data, values.indices, values.indptr, codes.astype(np.intp), sums)
    return np.zeros(height), sums.transpose(1, 2, 0)


def _add_dense(cells: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    groups = np.unique(codes)
    members = (groups[:, None] == codes).astype(np.float64)
    if np.isnan(totals := members @ cells).any():
        gaps = np.isnan(cells)
        cells[gaps] = 0
        sums[groups, :, 0] -= members @ gaps
        totals = members @ cells
    sums[groups, :, 1] += totals
    sums[groups, :, 2] += members @ np.square(cells, out=cells)
