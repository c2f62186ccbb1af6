"""The step of a tall-skinny QR: the R of some rows stacked under an earlier R."""

import numpy as np

from vastpca.kernels import lapack
from vastpca.kernels.buffers import Buffers


def stacked_r(r: np.ndarray, rows: np.ndarray, buffers: Buffers) -> np.ndarray:
    """The square, float64 R of `[r; rows]`, computed in the dtype of `rows`."""
    width = len(r)
    stack = buffers.array((width, width + len(rows)), rows.dtype).T
    stack[:width] = r
    # In runs that stay in the cache while they change memory order.
    for start in range(0, len(rows), 256):
        stack[width + start : width + start + 256] = rows[start : start + 256]
    if stack.size < lapack.SMALL:
        return np.linalg.qr(stack.astype(np.float64, copy=False), mode="r")
    lapack.geqrt(stack)
    return np.triu(stack[:width]).astype(np.float64, copy=False)


def upper_inverse(r: np.ndarray) -> np.ndarray:
    """By halves, which takes a fraction of the time of a general inverse."""
    if len(r) <= 64:
        return np.triu(np.linalg.inv(r))
    half, inverse = len(r) // 2, np.zeros(r.shape)
    first = inverse[:half, :half] = upper_inverse(r[:half, :half])
    last = inverse[half:, half:] = upper_inverse(r[half:, half:])
    inverse[:half, half:] = -first @ r[:half, half:] @ last
    return inverse
