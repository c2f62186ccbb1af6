"""The step of a tall-skinny QR: the R of some rows stacked under an earlier R."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from vastpca.kernels.buffers import Buffers

# Below this many cells, importing SciPy costs more than its faster routine saves.
_SMALL = 500_000


def stacked_r(r: np.ndarray, rows: np.ndarray, buffers: Buffers) -> np.ndarray:
    """The square, float64 R of `[r; rows]`, computed in the dtype of `rows`."""
    width = len(r)
    stack = buffers.array((width, width + len(rows)), rows.dtype).T
    stack[:width] = r
    # In runs that stay in the cache while they change memory order.
    for start in range(0, len(rows), 256):
        stack[width + start : width + start + 256] = rows[start : start + 256]
    if rows.size < _SMALL:
        return np.linalg.qr(stack.astype(np.float64, copy=False), mode="r")
    _factorise(stack)
    return np.triu(stack[:width]).astype(np.float64, copy=False)


def _factorise(matrix: np.ndarray) -> None:
    """LAPACK's recursive `geqrt`, in place, on a Fortran-ordered matrix."""
    height, width = matrix.shape
    panel = min(width, 16 if width < 256 else 64)
    factors, work = np.empty((2, panel * width), matrix.dtype)
    m, n, nb, info = (ctypes.byref(ctypes.c_int(size)) for size in (height, width, panel, 0))
    a, t, w = (ctypes.c_void_p(array.ctypes.data) for array in (matrix, factors, work))
    _lapack("sgeqrt" if matrix.dtype == np.float32 else "dgeqrt")(m, n, nb, a, m, t, nb, w, info)


@cache
def _lapack(name: str) -> Callable[..., None]:
    """A routine of SciPy's LAPACK. Called this way it releases the GIL; its wrapper does not."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__[name]
    api, text, pointer = ctypes.pythonapi, ctypes.c_char_p, ctypes.c_void_p
    title = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    address = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, text)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(address(capsule, title))
