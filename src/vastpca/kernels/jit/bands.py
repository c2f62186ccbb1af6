"""The layout in which sparse values are multiplied, and the loops that visit each value once.

A matrix is cut into bands of `BAND` rows, and each band is stored column by column. Whatever a
product holds for one band's rows then stays in the processor's cache, while a column's own
numbers stay in registers. The fullest columns come first, which shortens a Gram matrix's work.
"""

from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.jit.compiler import kernel
from vastpca.kernels.jit.lanes import prefetch

BAND = 2048
_AHEAD = 4


class Bands(NamedTuple):
    """Column `order[slot]` of a band has the values from `starts[band, slot]` to the next start.

    Offsets are unsigned, which spares compiled loops the test for a negative index.
    """

    height: int
    order: np.ndarray
    starts: np.ndarray  # uint64
    rows: np.ndarray  # uint16, counted from the top of the band
    values: np.ndarray


def arrange(
    matrix: Any, dtype: np.dtype, features_across: bool, buffers: Buffers
) -> tuple[Bands, np.ndarray, np.ndarray]:
    """A CSR or CSC matrix in bands, which features it stores in full, and each one's origin.

    A full feature is held less its origin, one of its values, so that narrowing keeps its spread.
    Any other has origin 0. Either way it holds a zero, which bounds its mean by its spread.
    """
    height, width = matrix.shape
    # Read-only views, or each loop would be compiled twice.
    indptr, indices, data = (
        np.broadcast_to(vector, vector.shape)
        for vector in (matrix.indptr.astype(np.uint64), _unsigned(matrix.indices), matrix.data)
    )
    by_rows = matrix.format == "csr"
    counts, in_rows = np.zeros((-(-height // BAND), width), np.uint64), np.zeros(height, np.int64)
    _count(indptr, indices, by_rows, counts, in_rows)
    in_columns = counts.sum(axis=0, dtype=np.int64)
    full = in_columns == height if features_across else in_rows == width

    order = np.argsort(-in_columns, kind="stable")
    starts = np.zeros((len(counts), width + 1), np.uint64)
    starts[:, 1:] = counts[:, order]
    starts = starts.cumsum().reshape(starts.shape)
    cursors = counts
    cursors[:, order] = starts[:, :-1]
    rows, values = buffers["rows"].array(data.shape, np.uint16), buffers.array(data.shape, dtype)
    origin = np.where(full, np.nan, 0.0)
    if _fill(indptr, indices, data, by_rows, features_across, origin, cursors, rows, values):
        raise FloatingPointError(f"underflow in narrowing to {dtype}")
    return Bands(height, order, starts, rows, values), full, np.nan_to_num(origin)


def _unsigned(indices: np.ndarray) -> np.ndarray:
    return indices.view(f"u{indices.itemsize}")


@kernel
def _count(indptr: Any, indices: Any, by_rows: bool, counts: Any, in_rows: Any) -> None:
    for line in range(np.uint64(len(indptr) - 1)):
        for at in range(indptr[line], indptr[line + 1]):
            index = np.uint64(indices[at])
            row, column = (line, index) if by_rows else (index, line)
            counts[row // np.uint64(BAND), column] += 1
            in_rows[row] += 1


@kernel
def _fill(
    indptr: Any,
    indices: Any,
    data: Any,
    by_rows: bool,
    features_across: bool,
    origin: Any,
    cursors: Any,
    rows: Any,
    values: Any,
) -> bool:
    """Fill `rows` and `values`, and each origin that is NaN. Whether any value underflowed."""
    underflowed, tiny = False, np.finfo(values.dtype).tiny
    for line in range(np.uint64(len(indptr) - 1)):
        for at in range(indptr[line], indptr[line + 1]):
            index = np.uint64(indices[at])
            row, column = (line, index) if by_rows else (index, line)
            feature = column if features_across else row
            value = np.float64(data[at])
            if origin[feature] != 0 and np.isfinite(value):
                if np.isnan(origin[feature]):
                    origin[feature] = value
                value -= origin[feature]
            band = row // np.uint64(BAND)
            to = cursors[band, column]
            cursors[band, column] = to + 1
            rows[to], values[to] = row % np.uint64(BAND), value
            # Thousands of columns grow at once, too many for the processor's own prefetching.
            prefetch(rows, (to + _AHEAD,))
            prefetch(values, (to + _AHEAD,))
            if abs(value) < tiny and values[to] != value:
                underflowed = True
    return underflowed


@kernel
def deviations(bands: Bands, features_across: bool, centre: Any) -> np.ndarray:
    """For each feature, of its stored values less `centre`: see `_add_deviations`."""
    totals = np.zeros((len(centre), 5))
    for band, starts in enumerate(bands.starts):
        for slot, column in enumerate(bands.order):
            start, stop = starts[slot], starts[slot + 1]
            if features_across:
                _add_deviations(bands.values, start, stop, centre, totals, column)
            else:
                for at in range(start, stop):
                    row = band * BAND + bands.rows[at]
                    _add_deviations(bands.values, at, at + np.uint64(1), centre, totals, row)
    return totals


@kernel
def _add_deviations(
    values: Any, start: int, stop: int, centre: Any, totals: Any, feature: int
) -> None:
    """Add the counts of missing and present values, and the sums of d, d^2 and |d|."""
    count, total, squares, sizes = 0.0, 0.0, 0.0, 0.0
    for at in range(start, stop):
        if not np.isnan(values[at]):
            deviation = values[at] - centre[feature]
            count += 1
            total += deviation
            squares += deviation * deviation
            sizes += abs(deviation)
    for kind, amount in enumerate((stop - start - count, count, total, squares, sizes)):
        totals[feature, kind] += amount


@kernel
def standardize(
    bands: Bands,
    features_across: bool,
    fill: Any,
    offset: Any,
    weight: Any,
    full: Any,
    sample_mean: Any,
) -> None:
    """In place: fill what is missing, centre the features that are full, and weigh all."""
    for band, starts in enumerate(bands.starts):
        for slot, column in enumerate(bands.order):
            for at in range(starts[slot], starts[slot + 1]):
                row = band * BAND + bands.rows[at]
                sample, feature = (row, column) if features_across else (column, row)
                value = fill[feature] if np.isnan(bands.values[at]) else bands.values[at]
                if full[feature]:
                    value += offset[feature] - sample_mean[sample]
                bands.values[at] = value * weight[feature]


@kernel
def add_squares(bands: Bands, left: Any, right: Any, of_rows: Any, of_columns: Any) -> None:
    """Add what the stored values add to the sums of squares of `left.T @ right`, of rank 2."""
    for band, starts in enumerate(bands.starts):
        top = np.uint64(band * BAND)
        for slot, column in enumerate(bands.order):
            first, second, total = 2.0 * right[0, column], 2.0 * right[1, column], 0.0
            for at in range(starts[slot], starts[slot + 1]):
                row, value = top + bands.rows[at], np.float64(bands.values[at])
                added = value * (value + left[0, row] * first + left[1, row] * second)
                of_rows[row] += added
                total += added
            of_columns[column] += total


@kernel
def add_rows(bands: Bands, first: int, dense: Any) -> None:
    """Add the rows from `first` on to those of a dense matrix."""
    for band in range(first // BAND, (first + len(dense) - 1) // BAND + 1):
        starts = bands.starts[band]
        for slot, column in enumerate(bands.order):
            for at in range(starts[slot], starts[slot + 1]):
                row = band * BAND + bands.rows[at] - first
                if 0 <= row < len(dense):
                    dense[row, column] += bands.values[at]
