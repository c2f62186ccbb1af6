"""Each feature's moments within groups of samples, such as batches."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.moments import Moments
from vastpca.kernels.tiles import with_data
from vastpca.preprocessing.stage import Stage

# A sum of squares below this share of what it was computed from is rounding.
ROUNDING = 1e-12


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
        with stage.naming_cells():
            _, sums = stage.passes.measure(title, source, partial(_sums, codes, count, centre))
        observed, totals, raw = np.split(sums, 3, axis=1)
        offset = totals / np.maximum(observed, 1)
        squares = raw - totals * offset
        return cls(
            observed, centre[:, None] + offset, np.where(squares > ROUNDING * raw, squares, 0)
        )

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
    from scipy.sparse import csr_array

    codes, is_dense = codes[samples], isinstance(values, np.ndarray)
    rows = np.flatnonzero(codes >= 0)
    groups, within = np.unique(codes[rows], return_inverse=True)
    members: Any = csr_array((np.ones(len(rows)), (within, rows)), (len(groups), len(codes)))
    if is_dense and len(groups) <= 32:  # BLAS is the quicker, zeros and all.
        members = members.toarray()

    def by_group(cells: np.ndarray) -> np.ndarray:
        return (members @ cells if is_dense else (members @ with_data(values, cells)).toarray()).T

    cells = values - centre[features] if is_dense else values.data.astype(np.float64)
    sums = np.zeros((values.shape[1], 3, count))
    sums[:, 0, groups] = np.bincount(within)
    if (gaps := np.isnan(cells)).any():
        cells[gaps] = 0
        sums[:, 0, groups] -= by_group(gaps.astype(np.float64))
    sums[:, 1, groups] = by_group(cells)
    sums[:, 2, groups] = by_group(np.square(cells, out=cells))
    return np.zeros(len(codes)), sums.reshape(len(sums), -1)
