"""What a task does to get its blocks: read, check, preprocess, and keep."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vastpca.errors import BadValueError, RangeError
from vastpca.kernels.block import Block, Standardization, Tile
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.kernels.tiles import first_cell, make_tile
from vastpca.runtime.block_cache import BlockCache
from vastpca.sources.base import Source
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.profile import Standardizer

INFINITE = "is infinite. Replace it with a number, or with NaN to have it treated as missing."
MISSING = "is missing (NaN). Use --missing mean, drop or lowrank to go on."


def refuse_cell(
    source: Source, rectangle: tuple[slice, slice], missing: bool, buffers: Buffers
) -> None:
    """Raise for the first infinite cell, or missing one. Slow: call it once one is suspected."""
    found = first_cell(source.read(*rectangle, buffers), np.isnan if missing else np.isinf)
    if found:
        sample, feature = rectangle[0].start + found[0], rectangle[1].start + found[1]
        raise BadValueError(sample, feature, MISSING if missing else INFINITE)


@dataclass(frozen=True)
class Reader:
    """`standardization` covers the whole matrix. Tiles that hold whole features can do without."""

    source: Source
    partitioning: Partitioning
    dtype: np.dtype
    standardizer: Standardizer
    standardization: Standardization | None = None
    compiled: bool = False

    def measured(
        self, partition: slice, cache: BlockCache | None, buffers: Buffers
    ) -> Iterator[tuple[Tile, Moments]]:
        """For the first pass: each tile, freshly read, with its checked moments."""
        for rows, slot in self._blocks(partition, cache):
            tile, seconds = self._read(rows, buffers)
            moments = self._checked_moments(tile, rows, buffers)
            if slot:
                standardization = (
                    None
                    if self.partitioning.samples_long
                    else self.standardizer.standardization(moments)
                )
                self._keep(slot, rows, tile, standardization, seconds)
            yield tile, moments

    def blocks(
        self, partition: slice, cache: BlockCache | None, buffers: Buffers
    ) -> Iterator[tuple[slice, Block]]:
        """For later passes: each preprocessed block, with its rows on the long axis."""
        for rows, slot in self._blocks(partition, cache):
            # Out of the cache while it may change, so that a failed task leaves nothing half done.
            if slot and (kept := slot.tiles.pop(rows.start, None)):
                tile, standardization = kept[0], kept[1] or self.standardization_of(kept[0], rows)
                block = tile.standardized(standardization)
                slot.tiles[rows.start] = tile, standardization
            else:
                tile, seconds = self._read(rows, buffers)
                block = tile.standardized(standardization := self.standardization_of(tile, rows))
                if slot:
                    self._keep(slot, rows, tile, standardization, seconds)
            yield rows, block

    def _blocks(
        self, partition: slice, cache: BlockCache | None
    ) -> Iterator[tuple[slice, BlockCache | None]]:
        """Each block's rows, and the cache if the block is to be kept there."""
        count = cache.size // self.partitioning.kept_block_bytes if cache else 0
        for index, rows in enumerate(self.partitioning.blocks(partition)):
            yield rows, cache if index < count else None

    def _read(self, rows: slice, buffers: Buffers) -> tuple[Tile, float]:
        """The tile, and the seconds that it took."""
        start, long = time.perf_counter(), self.partitioning.samples_long
        values = self.source.read(*self.partitioning.rectangle(rows), buffers["read"])
        try:
            tile = make_tile(values, self.dtype, long, buffers["tile"], self.compiled)
        except FloatingPointError:
            raise RangeError from None
        return tile, time.perf_counter() - start

    def _keep(
        self,
        cache: BlockCache,
        rows: slice,
        tile: Tile,
        standardization: Standardization | None,
        seconds: float,
    ) -> None:
        if standardization:
            tile.standardized(standardization)
        cache.keep(rows.start, tile, standardization, seconds * self.partitioning.reuses)

    def standardization_of(self, tile: Tile, rows: slice) -> Standardization:
        if self.standardization is None:
            return self.standardizer.standardization(tile.moments())
        samples, features = self.partitioning.rectangle(rows)
        fill, mean, weight, sample_mean = self.standardization
        return Standardization(
            fill[features],
            mean[features],
            None if weight is None else weight[features],
            None if sample_mean is None else sample_mean[samples],
        )

    def _checked_moments(self, tile: Tile, rows: slice, buffers: Buffers) -> Moments:
        moments = tile.moments()
        samples, _ = rectangle = self.partitioning.rectangle(rows)
        if not (np.isfinite(moments.mean).all() and np.isfinite(moments.squares).all()):
            refuse_cell(self.source, rectangle, False, buffers["read"])
            raise RangeError
        if (
            self.standardizer.refuse_missing
            and (moments.observed < samples.stop - samples.start).any()
        ):
            refuse_cell(self.source, rectangle, True, buffers["read"])
        return moments
