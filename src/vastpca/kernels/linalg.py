"""The step of a tall-skinny QR: the R of some rows stacked under an earlier R.

The sign convention: the largest loading of a component is positive.

The two BLAS and LAPACK routines that NumPy lacks, or wraps with extra copies.

They are SciPy's, called through its C interface, because its Python wrappers hold the GIL.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np

from vastpca.kernels.buffers import Buffers


def stacked_r(r: np.ndarray, rows: np.ndarray, buffers: Buffers) -> np.ndarray:
    """The square, float64 R of `[r; rows]`, computed in the dtype of `rows`."""
    width = len(r)
    stack = buffers.array((width, width + len(rows)), rows.dtype).T
    stack[:width] = r
    # In runs that stay in the cache while they change memory order.
    for start in range(0, len(rows), 256):
        stack[width + start : width + start + 256] = rows[start : start + 256]
    if stack.size < SMALL:
        return np.linalg.qr(stack.astype(np.float64, copy=False), mode="r")
    geqrt(stack)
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


# Loadings this close to the largest tie with it, so that rounding cannot change the choice.
_TIE = 1e-4


def pivots(vectors: np.ndarray) -> np.ndarray:
    """For each column, its largest magnitude, with the sign of the first entry that ties with it.

    The pivots of stacked pivots are those of the whole, so pieces can be reduced apart.
    """
    sizes = np.abs(vectors)
    largest = sizes.max(axis=0)
    first = (sizes >= largest * (1 - _TIE)).argmax(axis=0)
    return np.copysign(largest, vectors[first, np.arange(vectors.shape[1])])


def signs(vectors: np.ndarray) -> np.ndarray:
    return np.where(pivots(vectors) < 0, -1.0, 1.0)


# Below this many cells, importing SciPy costs more than its routines save.
SMALL = 500_000


def geqrt(matrix: np.ndarray) -> None:
    """Recursive Householder QR, in place, of a Fortran-ordered matrix. R is its upper triangle."""
    height, width = matrix.shape
    panel = min(width, 16 if width < 256 else 64)
    factors, work = np.empty((2, panel * width), matrix.dtype)
    arguments = (height, width, panel, matrix, height, factors, panel, work, 0)
    _call("lapack", "geqrt", matrix.dtype, *arguments)


def syrk(values: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Put `values.T @ values` in the lower triangle of a C-ordered matrix, or add it there."""
    if not values.flags.forc:
        values = np.ascontiguousarray(values)
    height, width = values.shape
    # Fortran sees a C-ordered matrix transposed.
    way, step = (b"N", width) if values.flags.c_contiguous else (b"T", height)
    one, kept = np.array([[1], [add]], values.dtype)
    _call(
        "blas", "syrk", values.dtype, b"U", way, width, height, one, values, step, kept, out, width
    )


def _call(library: str, name: str, dtype: np.dtype, *arguments: int | bytes | np.ndarray) -> None:
    def by_reference(value: int | bytes | np.ndarray) -> object:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return value if isinstance(value, bytes) else ctypes.byref(ctypes.c_int(value))

    _routine(library, "sd"[dtype == np.float64] + name)(*map(by_reference, arguments))


@cache
def _routine(library: str, name: str) -> Callable[..., None]:
    capsule = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    api, text, pointer = ctypes.pythonapi, ctypes.c_char_p, ctypes.c_void_p
    title = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    address = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, text)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(address(capsule, title))
