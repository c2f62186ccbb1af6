"""Views that turn stored numbers into the values that they stand for, or refuse them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, Values, View

R_INTEGER_NA = -(2**31)
LARGEST_EXACT = 2**53  # Beyond this, float64 skips whole numbers.


def unpacked(source: Source, attrs: Mapping[str, Any], missing: Sequence[Any] = ()) -> Source:
    """The values by the CF conventions of NetCDF and xarray, or the source if they are the same.

    `missing` lists further stored numbers that mean "no value".
    """
    sentinels = [*_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value"), *missing]
    sentinels = [sentinel for sentinel in sentinels if not np.isnan(sentinel)]
    limits = _numbers(attrs, "valid_range") or [None, None]
    settings = {
        "scale": next(iter(_numbers(attrs, "scale_factor")), None),
        "offset": next(iter(_numbers(attrs, "add_offset")), None),
        "least": next(iter(_numbers(attrs, "valid_min")), limits[0]),
        "most": next(iter(_numbers(attrs, "valid_max")), limits[-1]),
    }
    unsigned = str(attrs.get("_Unsigned")).lower() == "true" and source.dtype.kind == "i"
    if not sentinels and not unsigned and all(value is None for value in settings.values()):
        return source
    return PackedSource(source, sentinels, unsigned, **settings)


def _numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    value = attrs.get(key, ())
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        return np.frombuffer(base64.b64decode(value), "<f8").tolist()  # xarray's floats in Zarr v3
    values = np.ravel(value)
    return values.tolist() if values.dtype.kind in "iuf" else []


class PackedSource(View):
    def __init__(
        self,
        source: Source,
        sentinels: list[Any],
        unsigned: bool,
        scale: float | None,
        offset: float | None,
        least: float | None,
        most: float | None,
    ) -> None:
        self.parent, self.sentinels, self.scale, self.offset = source, sentinels, scale, offset
        self.shape, self.chunks = source.shape, source.chunks
        self.stored = np.dtype(f"u{source.dtype.itemsize}") if unsigned else source.dtype
        # Narrow floats would lose small steps to a large offset.
        is_scaled = scale is not None or offset is not None
        self.dtype = np.dtype(np.float64) if is_scaled else floating(source.dtype)
        self.least, self.most = self._stored_limits(least, most, unsigned)

    def _stored_limits(self, least: Any, most: Any, unsigned: bool) -> tuple[Any, Any]:
        """CF gives them as stored, but many producers give them unpacked, as floats."""
        limits = [least, most]
        if self.stored.kind == "f" or not any(isinstance(limit, float) for limit in limits):
            wrap = 256**self.stored.itemsize
            limits = [limit % wrap if unsigned and limit else limit for limit in limits]
            return limits[0], limits[1]
        scale, offset, info = self.scale or 1.0, self.offset or 0.0, np.iinfo(self.stored)
        packed = [None if limit is None else (limit - offset) / scale for limit in limits]
        low, high = packed[:: 1 if scale > 0 else -1]
        low, high = info.min if low is None else low, info.max if high is None else high
        # Whole numbers that, unpacked, would lie mostly beyond the stored type are as stored.
        is_inside = 2 * (min(high, info.max) - max(low, info.min)) >= high - low > 0
        if not is_inside and not any(limit and limit % 1 for limit in limits):
            return least, most
        # Packing rounds, so a value on a limit may be stored half a step beyond it.
        slack = 0.5 * (self.scale is not None or self.offset is not None)
        return low - slack, high + slack

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        raw = np.asarray(self.parent.read(rows, columns, buffers["packed"]))
        stored = raw.view(self.stored)
        values, missing = buffers.like(raw, self.dtype), buffers["missing"].like(raw, bool)
        np.copyto(values, stored)
        for sentinel in self.sentinels:
            np.copyto(values, np.nan, where=np.equal(raw, sentinel, out=missing))
        for outside, limit in ((np.less, self.least), (np.greater, self.most)):
            if limit is not None:
                np.copyto(values, np.nan, where=outside(stored, limit, out=missing))
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def overhead(self, height: int, width: int) -> int:
        return self.parent.overhead(height, width) + height * width * (self.stored.itemsize + 1)


class Dosages(View):
    """The count of alternative alleles in each run of `ploidy` columns of genotype calls.

    A call of -1 or NaN makes the count missing. One of -2 pads a lower ploidy.
    """

    def __init__(self, calls: Source, ploidy: int) -> None:
        self.parent, self.ploidy, self.dtype = calls, ploidy, np.dtype(np.float32)
        self.shape = calls.shape[0], calls.shape[1] // ploidy
        self.chunks = calls.chunks[0], -(-calls.chunks[1] // ploidy)
        self.in_memory = calls.in_memory

    def _calls(self, columns: slice) -> slice:
        return slice(columns.start * self.ploidy, columns.stop * self.ploidy)

    def prefetch(self, rows: slice, columns: slice) -> None:
        self.parent.prefetch(rows, self._calls(columns))

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        calls = np.asarray(self.parent.read(rows, self._calls(columns), buffers["calls"]))
        values = buffers.array((len(calls), columns.stop - columns.start), self.dtype)
        values[...] = 0
        for copy in range(self.ploidy):
            alleles = calls[:, copy :: self.ploidy]
            values += alleles > 0
            np.copyto(values, np.nan, where=~(alleles >= 0) & ((alleles != -2) | (copy == 0)))
        return values

    def overhead(self, height: int, width: int) -> int:
        per_cell = self.ploidy * self.parent.dtype.itemsize + 4
        return self.parent.overhead(height, width * self.ploidy) + height * width * per_cell


def exact_integers(source: Source, name: str) -> Source:
    """The source, checked as it is read if its type has integers that would give wrong values."""
    is_needed = source.dtype in ("i4", "i8", "u8") and not isinstance(source, _ExactIntegers)
    return _ExactIntegers(source, name) if is_needed else source


class _ExactIntegers(View):
    def __init__(self, parent: Source, name: str) -> None:
        self.parent, self.name = parent, name
        self.shape, self.chunks, self.dtype = parent.shape, parent.chunks, parent.dtype
        self.density, self.in_memory = parent.density, parent.in_memory

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        values = self.parent.read(rows, columns, buffers)
        numbers = values if isinstance(values, np.ndarray) else values.data
        least = int(numbers.min(initial=0))
        if self.dtype.kind == "i" and least == np.iinfo(self.dtype).min:
            raise InputError(
                f"{self.name} holds {least}, which R and NumPy use for a missing {self.dtype}. "
                "Store the matrix as floats with NaN there or, in HDF5 or Zarr, give it the "
                f"attribute missing_value = {least}."
            )
        if (
            self.dtype.itemsize == 8
            and (most := max(-least, int(numbers.max(initial=0)))) > LARGEST_EXACT
        ):
            raise InputError(
                f"{self.name} holds integers as large as {most:,}, and float64 is exact only "
                "to 2**53. Subtract each feature's smallest value first or, if the last digits do "
                "not matter, store the matrix as float64."
            )
        return values

    def overhead(self, height: int, width: int) -> int:
        return self.parent.overhead(height, width)
