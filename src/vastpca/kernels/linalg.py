"""The step of a tall-skinny QR, and the rule that gives each component its sign."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from vastpca.kernels.buffers import Buffers

# Below this many cells, importing SciPy costs more than its QR saves.
_SMALL = 500_000
# Loadings this close to the largest tie with it, so that rounding cannot change the choice.
_TIE = 1e-4


def stacked_r(r: np.ndarray, rows: np.ndarray, buffers: Buffers) -> np.ndarray:
    """The square, float64 R of `[r; rows]`, computed in the dtype of `rows`."""
    width = len(r)
    stack = buffers.array((width, width + len(rows)), rows.dtype).T
    stack[:width] = r
    # In runs that stay in the cache while they change memory order.
    for start in range(0, len(rows), 256):
        stack[width + start : width + start + 256] = rows[start : start + 256]
    if stack.size < _SMALL:
        return np.linalg.qr(stack.astype(np.float64, copy=False), mode="r")
    _geqrt(stack)
    return np.triu(stack[:width]).astype(np.float64, copy=False)


def pivots(vectors: np.ndarray) -> np.ndarray:
    """For each column, its largest magnitude, with the sign of the first entry that ties with it.

    The pivots of stacked pivots are those of the whole, so pieces can be reduced apart.
    """
    sizes = np.abs(vectors)
    largest = sizes.max(axis=0)
    first = (sizes >= largest * (1 - _TIE)).argmax(axis=0)
    return np.copysign(largest, vectors[first, np.arange(vectors.shape[1])])


def signs(vectors: np.ndarray) -> np.ndarray:
    """What to multiply each column by, so that its largest entry is positive."""
    return np.where(pivots(vectors) < 0, -1.0, 1.0)


def _geqrt(matrix: np.ndarray) -> None:
    """Recursive Householder QR, in place, of a Fortran-ordered matrix. R is its upper triangle."""
    height, width = matrix.shape
    panel = min(width, 16 if width < 256 else 64)
    factors, work = np.empty((2, panel * width), matrix.dtype)
    arguments = (height, width, panel, matrix, height, factors, panel, work, 0)
    arrays = [np.array(value, np.intc) if isinstance(value, int) else value for value in arguments]
    _lapack("sd"[matrix.dtype == np.float64] + "geqrt")(*(array.ctypes for array in arrays))


@cache
def _lapack(name: str) -> Callable[..., None]:
    """A routine from SciPy's C interface. Its Python wrappers would hold the GIL."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    api, text, pointer = ctypes.pythonapi, ctypes.c_char_p, ctypes.c_void_p
    title = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    address = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, text)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(address(capsule, title))
