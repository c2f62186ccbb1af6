"""Dense tiles and blocks. They are centred explicitly, so BLAS sees only the spread."""

from collections.abc import Iterator

import numpy as np

from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments

# Sums in the working dtype run over this many values, then continue in float64.
_RUN = 256


class DenseBlock:
    """See `Block`."""

    rounding = None

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def times(self, right: np.ndarray, buffers: Buffers) -> np.ndarray:
        return self.values @ right

    def transposed_times(self, left: np.ndarray, buffers: Buffers) -> np.ndarray:
        return self.values.T @ left

    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        left = self.values @ right
        total += np.matmul(self.values.T, left, out=buffers.array(total.shape, left.dtype))
        return left

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        values = self.values
        total += np.matmul(values.T, values, out=buffers.array(total.shape, values.dtype))

    def squared_norms(self, axis: int) -> np.ndarray:
        return _column_sums(self.values.T if axis else self.values, squared=True)

    def strips(self, height: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self.values), height):
            yield self.values[start : start + height]


class DenseTile:
    """See `Tile`. It holds `values - origin`, where the origin is near each feature's mean."""

    def __init__(
        self, values: np.ndarray, dtype: np.dtype, samples_long: bool, buffers: Buffers
    ) -> None:
        self._values, self._origin = shifted(values, typical_values(values), dtype, buffers)
        self._samples_long, self._complete = samples_long, False

    @np.errstate(all="ignore")
    def moments(self) -> Moments:
        values = self._values
        observed = np.full(values.shape[1], len(values))
        sums = _column_sums(values)
        missing = np.isnan(values) if np.isnan(sums).any() else None
        self._complete = missing is None
        if missing is not None:
            observed -= np.count_nonzero(missing, axis=0)
            np.copyto(values, 0, where=missing)
            sums = _column_sums(values)
        squares = _column_sums(values, squared=True)
        varies = squares > 0 if squares.all() else values.any(axis=0)
        if missing is not None:
            np.copyto(values, np.nan, where=missing)
        return moments_from_sums(observed, self._origin, sums, squares, varies)

    def centred(self, moments: Moments) -> DenseBlock:
        self._move_origin(moments.mean)
        return self._block()

    def is_changed_by(self, standardization: Standardization) -> bool:
        return True

    def standardized(self, standardization: Standardization) -> DenseBlock:
        values = self._values
        if not self._complete and np.isnan(values.max()):
            fill = (standardization.fill - self._origin).astype(values.dtype)
            np.copyto(values, fill, where=np.isnan(values))
        if standardization.sample_mean is None:
            self._move_origin(standardization.mean)
        else:
            # Both means may be large, so their common part cancels in float64.
            common = standardization.sample_mean.mean()
            self._move_origin(standardization.mean + common)
            values -= (standardization.sample_mean - common).astype(values.dtype)[:, None]
        if standardization.weight is not None:
            values *= standardization.weight.astype(values.dtype)
        return self._block()

    def _move_origin(self, origin: np.ndarray) -> None:
        self._values -= (origin - self._origin).astype(self._values.dtype)
        self._origin = origin

    def _block(self) -> DenseBlock:
        return DenseBlock(self._values if self._samples_long else self._values.T)


def shifted(
    values: np.ndarray, origin: np.ndarray, dtype: np.dtype, buffers: Buffers
) -> tuple[np.ndarray, np.ndarray]:
    """`values - origin`, contiguous and in the working dtype, and the origin as used."""
    origin = origin.astype(np.result_type(values.dtype, dtype))
    in_place = values.flags.writeable and values.flags.forc and values.dtype == dtype
    out = values if in_place else buffers.like(values, dtype)
    # Subtract before casting, to keep the digits. Overflow is seen later, in the moments.
    with np.errstate(under="raise", over="ignore", invalid="ignore"):
        np.subtract(values, origin, out=out, casting="same_kind")
    return out, origin.astype(np.float64)


@np.errstate(all="ignore")
def moments_from_sums(
    observed: np.ndarray,
    origin: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
    varies: np.ndarray,
) -> Moments:
    """The sums are of the values less an origin that lies near their mean."""
    offset = sums / np.maximum(observed, 1)
    return Moments(observed, origin + offset, np.maximum(squares - sums * offset, 0), varies)


def typical_values(values: np.ndarray) -> np.ndarray:
    """For each column, the median of a few of its values, or 0 if it has no finite one.

    Being one of the values, it leaves a constant column exactly zero.
    """
    count = min(len(values), 3 + min(len(values) // 64, 12))
    few = values[np.linspace(0, len(values) - 1, count).astype(int)].astype(np.float64)
    few.sort(axis=0)
    present = count - np.isnan(few).sum(axis=0)
    typical = few[present // 2, np.arange(values.shape[1])]
    if not present.all():
        typical = np.where(present > 0, typical, np.fmax.reduce(values, axis=0))
    return np.where(np.isfinite(typical), typical, 0)


def _column_sums(values: np.ndarray, squared: bool = False) -> np.ndarray:
    whole = len(values) // _RUN * _RUN
    total = np.zeros(values.shape[1])
    for runs in (values[:whole].reshape(-1, _RUN, values.shape[1]), values[None, whole:]):
        if runs.size:
            factors = (runs, runs) if squared else (runs,)
            sums = np.einsum("rij,rij->rj" if squared else "rij->rj", *factors)
            total += sums.sum(axis=0, dtype=np.float64)
    return total
