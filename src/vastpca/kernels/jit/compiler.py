"""The one way that functions are compiled, and the cache of their machine code."""

import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, to run without the GIL. Indices are not checked.

    The machine code is kept where Numba would keep it: beside the source, or else in the user's
    cache folder. Whatever is wrong with that place costs a compilation, and nothing more.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError, OSError):  # No folder is writable.
        stored: Any = FunctionCache(function)
        stored._cache_file = _CheckedFiles(Path(stored.cache_path), function)
        stored._guard_against_spurious_io_errors = lambda: suppress(Exception)
        compiled._cache = stored
    return compiled


class _CheckedFiles:
    """One file for each signature and processor, with a checksum that also covers the sources.

    Numba's own files are numbered in a shared index. Processes that start together can give one
    number to different code, and a damaged or outdated index is an error for good.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder = folder
        self._name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        self._sources = _digest_of_sources(Path(inspect.getfile(function)).parent)

    def load(self, key: Any) -> Any:
        checksum, _, content = self._path(key).read_bytes().partition(b"\n")
        return pickle.loads(content) if checksum == self._checksum(content) else None

    def save(self, key: Any, code: Any) -> None:
        content, draft = dumps(code), self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(self._checksum(content) + b"\n" + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._name}-{_digest(repr(key).encode())[:24].decode()}.nbc"

    def _checksum(self, content: bytes) -> bytes:
        return _digest(self._sources + content)


@cache
def _digest_of_sources(folder: Path) -> bytes:
    """A function's machine code includes the functions and constants that it imports."""
    sources = [file.read_bytes() for file in sorted(folder.glob("*.py"))]
    return _digest(b"".join([numba.__version__.encode(), *sources]))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
