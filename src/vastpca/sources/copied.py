"""A copy that is read in place of its original."""

from collections.abc import Callable
from typing import Any

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values


class CopiedSource(Source):
    """`origin` gives the original's fingerprints."""

    def __init__(self, copy: Source, origin: Callable[[], dict[str, Any]]) -> None:
        self.copy, self.origin = copy, origin
        self.shape, self.dtype, self.chunks = copy.shape, copy.dtype, copy.chunks
        self.in_memory, self.density = copy.in_memory, copy.density

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.copy.read(rows, columns, buffers)

    def overhead(self, height: int, width: int) -> int:
        return self.copy.overhead(height, width)

    def fingerprints(self) -> dict[str, Any]:
        """The copy has none of its own, but is checked to be in sight."""
        return self.copy.fingerprints() | self.origin()
