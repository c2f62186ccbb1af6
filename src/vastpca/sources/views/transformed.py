"""Functions of each value, such as normalising and logging, applied as values are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from vastpca.errors import DomainError
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import with_data
from vastpca.sources.base import Source, Values, View
from vastpca.sources.pieces import cut

_STRIP_CELLS = 1 << 16


@dataclass(frozen=True)
class Transform:
    """`function(values, *of_samples, *of_features)`, which changes float64 values in place.

    The arrays have a row for each sample, or for each feature, of the values. The values are
    dense, or CSR if the matrix is sparse and every transform keeps its zeros.
    """

    function: Callable[..., None]
    of_samples: tuple[np.ndarray, ...] = ()
    of_features: tuple[np.ndarray, ...] = ()
    keeps_zero: bool = False

    def take(self, samples: Any, features: Any) -> "Transform":
        """For the samples and features at these positions or slices. None keeps an axis."""
        return replace(
            self,
            of_samples=tuple(a if samples is None else a[samples] for a in self.of_samples),
            of_features=tuple(a if features is None else a[features] for a in self.of_features),
        )


def strips(values: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Rectangles small enough for the arrays made from one to stay in the cache."""
    height, width = values.shape
    tall = min(height, max(_STRIP_CELLS // width, 64))
    return product(cut(slice(0, height), tall), cut(slice(0, width), _STRIP_CELLS // tall))


class Transformed(View):
    """Samples in rows, after each transform in turn.

    The result is float64: a logarithm turns a large mean into a larger one beside the spread.
    """

    def __init__(self, source: Source, transforms: Sequence[Transform]) -> None:
        self.parent, self._transforms = source, transforms
        self.shape, self.chunks, self.dtype = source.shape, source.chunks, np.dtype(np.float64)
        self.density = source.density if all(each.keeps_zero for each in transforms) else None

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        values: Any = self.parent.read(rows, columns, buffers["untransformed"])
        if self.density is None:
            dense = values if isinstance(values, np.ndarray) else values.toarray()
            values = buffers.like(dense, self.dtype)
            values[...] = dense
        else:
            values = values.tocsr()
            data = buffers.array(values.data.shape, self.dtype)
            data[...] = values.data
            values = with_data(values, data)
        try:
            for part in (transform.take(rows, columns) for transform in self._transforms):
                part.function(values, *part.of_samples, *part.of_features)
        except DomainError as error:
            sample, feature = rows.start + error.sample, columns.start + error.feature
            raise DomainError(sample, feature, error.problem) from None
        return values

    def overhead(self, height: int, width: int) -> int:
        # The values as stored, and room for a second float64 copy while converting.
        per_cell = self.parent.bytes_per_cell + (0 if self.density is None else 12 * self.density)
        densifies = self.density is None and self.parent.density is not None
        per_cell += self.parent.dtype.itemsize if densifies else 0
        return self.parent.overhead(height, width) + int(height * width * per_cell)
