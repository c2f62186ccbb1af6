"""The one way that functions are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, to run without the GIL. Indices are not checked.

    Numba keeps the machine code beside the source, or else in the user's cache folder. Where it
    can write to neither, each process compiles for itself. It renews the code only when the
    function's own file changes, not when a function or constant that it imports does.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
