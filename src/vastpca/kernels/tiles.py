"""Where storage decides the arithmetic: above this file, dense and sparse are the same."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vastpca.kernels.block import Tile
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseTile


def make_tile(values: Any, dtype: np.dtype, samples_long: bool, buffers: Buffers) -> Tile:
    """A tile of the exact values. Only sparse ones need Numba, which is slow to load."""
    if isinstance(values, np.ndarray):
        return DenseTile(values, dtype, samples_long, buffers)
    from vastpca.kernels.sparse import SparseTile

    return SparseTile(values, dtype, samples_long, buffers)


def first_cell(
    values: Any, test: Callable[[np.ndarray], np.ndarray]
) -> tuple[int, int, float] | None:
    """The row, column and value of the first stored cell that passes a test."""
    if isinstance(values, np.ndarray):
        found = test(values)
        if not found.any():
            return None
        row, column = np.unravel_index(found.argmax(), found.shape)
        return int(row), int(column), float(values[row, column])
    if not test(values.data).any():
        return None
    cells = values.tocsr().tocoo()
    at = test(cells.data).argmax()
    return int(cells.row[at]), int(cells.col[at]), float(cells.data[at])


def row_totals(values: Any, fill: np.ndarray) -> np.ndarray:
    """Float64 sums of each row, in which a missing value counts as its column's `fill`."""
    if isinstance(values, np.ndarray):
        totals = values.sum(axis=1, dtype=np.float64)
        if np.isnan(totals).any():
            missing = np.isnan(values)
            totals = values.sum(axis=1, dtype=np.float64, where=~missing)
            totals += np.broadcast_to(fill, values.shape).sum(axis=1, where=missing)
        return totals
    totals = values @ np.ones(values.shape[1])
    if np.isnan(totals).any():
        missing = np.isnan(values.data)
        totals = with_data(values, np.where(missing, 0, values.data)) @ np.ones(values.shape[1])
        totals += with_data(values, missing) @ fill
    return totals


def row_ranges(values: Any) -> np.ndarray:
    """Three rows: the least and the greatest value of each row, and how many are missing."""
    if isinstance(values, np.ndarray):
        ends = [end.reduce(values, axis=1) for end in (np.fmin, np.fmax)]
        return np.array([*ends, np.isnan(values).sum(axis=1)], np.float64)
    ends = [end(axis=1).toarray().ravel() for end in (values.nanmin, values.nanmax)]
    return np.array([*ends, with_data(values, np.isnan(values.data)).sum(axis=1)], np.float64)


def with_data(sparse: Any, data: np.ndarray) -> Any:
    """A sparse matrix with the same cells stored, and other values in them."""
    return type(sparse)((data, sparse.indices, sparse.indptr), shape=sparse.shape)
