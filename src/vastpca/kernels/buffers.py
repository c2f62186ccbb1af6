"""Memory that a task reuses from block to block, because fresh pages are slow."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


class Buffers:
    """One growing buffer, and a named tree of further ones for whatever its user calls."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._inner: dict[str, Buffers] = defaultdict(Buffers)

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """An uninitialised C-ordered array, valid until the next call."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self._memory.size:
            self._memory = np.empty(size, np.uint8)
        return self._memory[:size].view(dtype).reshape(shape)

    def aligned(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """An `array` that starts on a cache line, so that no vector load straddles two."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self.array((size + _CACHE_LINE,), np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(shape)

    def like(self, model: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """An array with the shape and memory order of a matrix, so that copying is sequential."""
        if abs(model.strides[0]) < abs(model.strides[1]):
            return self.array(model.shape[::-1], dtype).T
        return self.array(model.shape, dtype)

    def __getitem__(self, name: str) -> "Buffers":
        return self._inner[name]
