"""Values packed and marked as missing by the CF conventions, as NetCDF and xarray write them."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating
from vastpca.sources.base import Source, View


def unpacked(source: Source, attrs: Mapping[str, Any], fill_value: Any = None) -> Source:
    """The values that the stored numbers stand for; the source itself if they are the same.

    `fill_value` also means missing, unless it is 0, which is merely the default of most writers.
    """
    sentinels = [*_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value")]
    sentinels = [
        sentinel
        for sentinel in [*sentinels, *[fill_value] * bool(fill_value)]
        if not np.isnan(sentinel)
    ]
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
        wrap = 256**self.stored.itemsize
        self.limits = [
            (outside, limit % wrap if unsigned else limit)
            for outside, limit in ((np.less, least), (np.greater, most))
            # Floating-point limits of packed integers are in unpacked units, and are ignored.
            if limit is not None and not (is_scaled and self._is_unpacked(limit))
        ]

    def _is_unpacked(self, limit: float) -> bool:
        return isinstance(limit, float) and self.stored.kind != "f"

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        raw = np.asarray(self.parent.read(rows, columns, buffers["packed"]))
        stored = raw.view(self.stored)
        values, missing = buffers.like(raw, self.dtype), buffers["missing"].like(raw, bool)
        np.copyto(values, stored)
        for sentinel in self.sentinels:
            np.copyto(values, np.nan, where=np.equal(raw, sentinel, out=missing))
        for outside, limit in self.limits:
            np.copyto(values, np.nan, where=outside(stored, limit, out=missing))
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def overhead(self, height: int, width: int) -> int:
        return self.parent.overhead(height, width) + height * width * (self.stored.itemsize + 1)
