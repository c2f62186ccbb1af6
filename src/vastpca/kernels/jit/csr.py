"""Loops over the stored cells of a CSR matrix, for the preprocessing.

Each does in one sweep, and without temporary arrays, what takes SciPy several. Positions are cast
to unsigned, which spares Numba the test for a negative index.
"""

import numpy as np

from vastpca.kernels.jit.compiler import kernel


@kernel
def measure(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row and each column: the total, and how many values are non-zero and missing."""
    rows, columns = np.empty((len(indptr) - 1, 3)), np.zeros((width, 3))
    for row in range(len(rows)):
        total, detected, missing = 0.0, 0, 0
        for at in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            value, column = np.float64(data[at]), np.uintp(indices[at])
            if np.isnan(value):
                missing += 1
                columns[column, 2] += 1
            elif value != 0:
                total, detected = total + value, detected + 1
                columns[column, 0] += value
                columns[column, 1] += 1
        rows[row, 0], rows[row, 1], rows[row, 2] = total, detected, missing
    return rows, columns


@kernel
def add_by_group(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    """`sums` is groups x columns x (count, total, squares). A missing value lowers the count."""
    for row in range(len(groups)):
        own = sums[groups[row]]
        for at in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            value, column = np.float64(data[at]), np.uintp(indices[at])
            if np.isnan(value):
                own[column, 0] -= 1
            else:
                own[column, 1] += value
                own[column, 2] += value * value


@kernel
def multiply_rows(data: np.ndarray, indptr: np.ndarray, factors: np.ndarray) -> None:
    for row in range(len(indptr) - 1):
        factor = factors[row]
        for at in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            data[at] *= factor


@kernel
def clip_columns(data: np.ndarray, indices: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """A missing value stays missing."""
    for at in range(len(data)):
        column = np.uintp(indices[at])
        if data[at] > high[column]:
            data[at] = high[column]
        elif data[at] < low[column]:
            data[at] = low[column]
