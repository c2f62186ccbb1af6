"""The two BLAS and LAPACK routines that NumPy lacks, or wraps with extra copies.

They are SciPy's, called through its C interface, because its Python wrappers hold the GIL.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np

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
