"""Dense tiles in 16 bits a value, made and measured in one sweep and never changed afterwards.

Integers that span at most 65,533 within a run of samples are exact. Other values are rounded at
random, so that their errors are independent and have mean zero, whatever the data. The moments
are those of the values before rounding. Centring and scaling are applied as parts are widened.
"""

from collections.abc import Iterator

import numpy as np

from vastpca.kernels.block import LANES, RUN, Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock, moments_from_sums, shifted, typical_values
from vastpca.kernels.jit import levels, rounded
from vastpca.kernels.jit.lanes import lane_rows
from vastpca.kernels.moments import Moments

_FLOAT32 = np.dtype(np.float32)
_LEAST_UNIT = 1e-30  # Its inverse must exist. Features this faint move the fit to float64.
_STRIP_ROWS = 2048  # widened at once for BLAS, or for the scatter matrix


class NarrowTile:
    """See `Tile`. `seed` fixes the rounding; `wide` chooses AVX-512 products over BLAS."""

    def __init__(
        self, values: np.ndarray, samples_long: bool, buffers: Buffers, seed: int, wide: bool
    ) -> None:
        self.shape, self.samples_long, self.wide = values.shape, samples_long, wide
        (n, p), whole = values.shape, values.dtype.kind in "iu"
        self._origin = pending = typical_values(values)
        if values.dtype != _FLOAT32 or not values.flags.forc:
            values, self._origin = shifted(values, self._origin, _FLOAT32, buffers["shifted"])
            pending = np.zeros(p)
        panels = -(-p // LANES)
        count = -(-n // RUN) * panels
        centres, units = np.empty((2, count, LANES), _FLOAT32)
        self.parts = levels.Parts(lane_rows(count * RUN, np.int16, buffers), centres, units)
        seeds = np.random.default_rng(seed).integers(-(2**31), 2**31, (1, LANES), np.int32)
        totals, part = np.zeros((4, panels * LANES)), lane_rows(RUN, _FLOAT32, buffers["part"])
        values = values.view()
        values.flags.writeable = False  # Or the loop would be compiled twice.
        least_unit = 1.0 if whole else _LEAST_UNIT
        levels.narrow(values, _in_lanes(pending), least_unit, seeds, part, self.parts, totals)
        absent, sums, squares, sizes = totals[:, :p]
        observed = n - absent.astype(np.int64)
        self._moments = moments_from_sums(observed, self._origin, sums, squares, sizes > 0)
        coarsest = units.reshape(-1, panels * LANES).max(axis=0)[:p]
        self._coarsest = np.where(coarsest > np.float32(least_unit), coarsest, 0)

    def moments(self) -> Moments:
        return self._moments

    def centred(self, moments: Moments) -> "NarrowBlock":
        return self.standardized(Standardization(moments.mean, moments.mean))

    def is_changed_by(self, standardization: Standardization) -> bool:
        return False

    @np.errstate(over="ignore")
    def standardized(self, standardization: Standardization) -> "NarrowBlock":
        (fill, mean, weight, sample_mean), (n, p) = standardization, self.shape
        weight = np.ones(p) if weight is None else weight
        sample_shift, common = np.zeros(-(-n // RUN) * RUN, _FLOAT32), 0.0
        if sample_mean is not None:
            # Both means may be large, so their common part cancels in float64.
            common = sample_mean.mean()
            sample_shift[:n] = common - sample_mean
        terms = map(_in_lanes, (fill - mean - common, self._origin - mean - common, weight))
        affine = levels.Affine(*terms, sample_shift)  # type: ignore[call-arg]
        return NarrowBlock(self, affine, (self._coarsest * weight / 2) ** 2)


def _in_lanes(vector: np.ndarray) -> np.ndarray:
    rows = np.zeros((-(-len(vector) // LANES), LANES), _FLOAT32)
    rows.ravel()[: len(vector)] = vector
    return rows


class NarrowBlock:
    """See `Block`. `variances` bounds that of each feature's rounding errors."""

    def __init__(self, tile: NarrowTile, affine: levels.Affine, variances: np.ndarray) -> None:
        self._terms, self._samples_long, self._wide = (
            (tile.parts, affine),
            tile.samples_long,
            tile.wide,
        )
        way = 1 if tile.samples_long else -1
        self._height, self._width = tile.shape[::way]
        self._padded = (len(affine.sample_shift), affine.weight.size)[::way]
        self.rounding = (np.ones(tile.shape[0]), variances)[::way]

    def times(self, right: np.ndarray, buffers: Buffers) -> np.ndarray:
        if not self._wide:
            return np.vstack([strip @ right for strip in self._strips(buffers)])
        down = self._multiply(_grouped(right, self._padded[1], buffers["across"]), False, buffers)
        return _ungrouped(down, self._height, right.shape[1])

    def transposed_times(self, left: np.ndarray, buffers: Buffers) -> np.ndarray:
        if not self._wide:
            pieces = np.split(left, range(_STRIP_ROWS, len(left), _STRIP_ROWS))
            pairs = zip(self._strips(buffers), pieces, strict=True)
            return np.sum([strip.T @ piece for strip, piece in pairs], axis=0)
        across = self._multiply(_grouped(left, self._padded[0], buffers["down"]), True, buffers)
        return _ungrouped(across, self._width, left.shape[1])

    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        if not self._wide:
            blocks = map(DenseBlock, self._strips(buffers))
            return np.vstack([block.gram_product(right, total, buffers) for block in blocks])
        down = self._multiply(_grouped(right, self._padded[1], buffers["across"]), False, buffers)
        down[:, self._height :] = 0
        for group, across in enumerate(self._multiply(down, True, buffers)):
            columns = total[:, group * LANES : (group + 1) * LANES]
            columns += across[: self._width, : columns.shape[1]]
        return _ungrouped(down, self._height, right.shape[1])

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        for strip in self._strips(buffers, padded=self._wide):
            if self._wide:
                rounded.add_scatter(strip, total, buffers)
            else:
                DenseBlock(strip).gram(total, buffers)

    def squared_norms(self, axis: int) -> np.ndarray:
        if bool(axis) != self._samples_long:
            parts = [DenseBlock(strip).squared_norms(axis) for strip in self._strips(Buffers())]
            return np.concatenate(parts) if axis else np.sum(parts, axis=0)
        totals = np.zeros((self._padded[1 - axis], LANES), _FLOAT32)
        levels.add_sample_squares(*self._terms, lane_rows(RUN, _FLOAT32, Buffers()), totals)
        return totals[: self._height if axis else self._width] @ np.ones(LANES)

    def strips(self, height: int) -> Iterator[np.ndarray]:
        for strip in self._strips(Buffers()):
            yield from DenseBlock(strip).strips(height)

    def _strips(self, buffers: Buffers, padded: bool = False) -> Iterator[np.ndarray]:
        """Padded ones are contiguous, but have columns to be ignored past the block's width."""
        for top in range(0, self._height, _STRIP_ROWS):
            shape = min(_STRIP_ROWS, self._padded[0] - top), self._padded[1]
            if self._samples_long:
                out = buffers["strip"].aligned(shape, _FLOAT32)
                levels.widen(*self._terms, top // RUN, 0, out)
                out = out[: self._height - top]
            else:
                out = buffers["strip"].aligned(shape[::-1], _FLOAT32)
                levels.widen(*self._terms, 0, top // LANES, out)
                out = out.T  # Its padding features have weight 0.
            yield out if padded else out[: self._height - top, : self._width]

    def _multiply(self, operand: np.ndarray, back: bool, buffers: Buffers) -> np.ndarray:
        shape = len(operand), self._padded[back], LANES
        out = buffers["across" if back else "down"].aligned(shape, _FLOAT32)
        out[:] = 0
        part = lane_rows(RUN, _FLOAT32, buffers["part"])
        levels.multiply(*self._terms, back == self._samples_long, part, operand, out)
        return out


def _grouped(matrix: np.ndarray, height: int, buffers: Buffers) -> np.ndarray:
    """In groups of `LANES` columns, padded with zeros."""
    groups = buffers.aligned((-(-matrix.shape[1] // LANES), height, LANES), _FLOAT32)
    groups[:, len(matrix) :] = 0
    for index, group in enumerate(groups[:, : len(matrix)]):
        some = matrix[:, index * LANES : (index + 1) * LANES]
        group[:, : some.shape[1]], group[:, some.shape[1] :] = some, 0
    return groups


def _ungrouped(groups: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.hstack([group[:height, : width - at * LANES] for at, group in enumerate(groups)])
