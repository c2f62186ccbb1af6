"""`Source`, the interface of every reader, and `View`, a source that reads another."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from vastpca.kernels.buffers import Buffers

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Values: TypeAlias = "np.ndarray | csr_array | csc_array"


class Source(ABC):
    """A small, picklable description of a matrix. It holds no open file and no labels.

    Workers open the files themselves, by absolute location, and many threads may read at once.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    """Of what `read` returns: real, in native byte order. Missing values are NaN."""
    chunks: tuple[int, int]
    """The typical smallest rectangle that can be read without decoding anything else."""
    density: float | None = None
    """The share of cells that a sparse source stores; None for a dense one."""
    in_memory: bool = False
    """Whether the values are decoded in memory already, so that reading is a copy at most."""

    @abstractmethod
    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        """One rectangle. The slices have explicit bounds inside the shape, and no step.

        The values may live in `buffers`. Dense ones may be in either memory order, and sparse
        ones are CSR or CSC with checked, sorted, unique indices. The caller may change dense
        values, or the `data` of sparse ones, only if that array is flagged writeable.
        """

    @property
    def remote(self) -> bool:
        """Whether reading goes to a URL."""
        return False

    def prefetch(self, rows: slice, columns: slice) -> None:  # noqa: B027
        """Start fetching a rectangle that this thread will `read` soon, with the same bounds.

        It does not wait for the values, and leaves any error to `read`.
        """

    def overhead(self, height: int, width: int) -> int:
        """The most bytes that reading such a rectangle holds, beside the values returned."""
        return 0

    def fingerprints(self) -> dict[str, Any]:
        """For each location read, JSON that changes when its content does, looked up now.

        It raises InputError if the location cannot be seen from this process.
        """
        return {}

    @property
    def bytes_per_cell(self) -> float:
        if self.density is None:
            return self.dtype.itemsize
        return self.density * (self.dtype.itemsize + 4)


class View(Source):
    """A source whose values are computed from those of one other."""

    parent: Source

    @property
    def remote(self) -> bool:
        return self.parent.remote

    def prefetch(self, rows: slice, columns: slice) -> None:
        """A view that reads other rectangles of its parent than its own overrides this."""
        self.parent.prefetch(rows, columns)

    def fingerprints(self) -> dict[str, Any]:
        return self.parent.fingerprints()
