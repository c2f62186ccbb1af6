"""The range of each input's values, and how many are missing: one pass, for `inspect`."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source
from vastpca.streaming.tiling import LEAST_TILE_BYTES, Tiling
from vastpca.workflows.job import Job


class ValueRange(NamedTuple):
    """Of stored values, before any log. The bounds are None if there is no value."""

    least: float | None = None
    greatest: float | None = None
    missing: int = 0

    def __str__(self) -> str:
        if self.least is None:
            return f"no values, {self.missing:,} missing"
        return f"values from {self.least:g} to {self.greatest:g}, {self.missing:,} missing"

    def merged(self, other: "ValueRange") -> "ValueRange":
        bounds = [bound for bound in (*self[:2], *other[:2]) if bound is not None]
        missing = self.missing + other.missing
        return ValueRange(min(bounds, default=None), max(bounds, default=None), missing)


def value_ranges(job: Job) -> list[ValueRange]:
    """One for each input, over the samples and features that the job keeps of it."""
    dataset, threads = job.dataset, job.runtime.resources().threads
    tiling = Tiling.on_chunks(dataset.source, job.room // 2, threads, LEAST_TILE_BYTES)
    ranges = [ValueRange()] * len(dataset.parts)
    for found in tiling.map("value ranges", _Measure(dataset.origins), job.runtime):
        for part, in_tile in found:
            ranges[part] = ranges[part].merged(in_tile)
    return ranges


class _Measure(NamedTuple):
    origins: np.ndarray

    def __call__(
        self, source: Source, rows: slice, columns: slice, buffers: Buffers
    ) -> list[tuple[int, ValueRange]]:
        values, origins = source.read(rows, columns, buffers), self.origins[rows]
        bounds = [0, *np.flatnonzero(np.diff(origins)) + 1, len(origins)]
        return [(int(origins[a]), _range(values[a:b])) for a, b in pairwise(bounds)]


def _range(values: Any) -> ValueRange:
    stored = values if isinstance(values, np.ndarray) else values.data
    missing = int(np.count_nonzero(np.isnan(stored)))
    bounds = [0.0] if stored.size < values.shape[0] * values.shape[1] else []
    if missing < stored.size:
        bounds += [float(extreme.reduce(stored, axis=None)) for extreme in (np.fmin, np.fmax)]
    return ValueRange(min(bounds, default=None), max(bounds, default=None), missing)
