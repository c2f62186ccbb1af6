"""What a task does to get its blocks: read, check, preprocess, and keep."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from vastpca.errors import BadValueError, RangeError
from vastpca.kernels.block import Block, Standardization, Tile
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.kernels.tiles import first_cell, make_tile
from vastpca.sources.base import Source
from vastpca.sources.working_copy import WorkingCopy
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


class _Standardized(NamedTuple):
    """Kept in place of a tile that standardising has overwritten."""

    block: Block


@dataclass(frozen=True)
class Reader:
    """`standardization` covers the whole matrix. Tiles that hold whole features can do without."""

    source: Source
    partitioning: Partitioning
    dtype: np.dtype
    standardizer: Standardizer
    standardization: Standardization | None = None
    narrow: bool = False  # tiles are rounded to 16 bits
    wide_registers: bool = False  # and multiplied by our own loops
    group: str | None = None  # of the working copy's entries, if tiles are kept there
    copies_source: bool = True  # the exact values that it reads are kept, for other passes

    def measured(
        self, partition: slice, copy: WorkingCopy | None, buffers: Buffers
    ) -> Iterator[tuple[Tile, Moments]]:
        """For the first pass: each tile, freshly read, with its checked moments."""
        for rows, following in self._rows(partition, copy):
            tile = self._read(rows, following, copy, buffers)
            moments = self._checked_moments(tile, rows, buffers)
            if copy and self.group:
                copy.put(self.group, rows.start, tile)
            yield tile, moments

    def blocks(
        self, partition: slice, copy: WorkingCopy | None, buffers: Buffers
    ) -> Iterator[tuple[slice, Block]]:
        """For later passes: each preprocessed block, with its rows on the long axis."""
        for rows, following in self._rows(partition, copy):
            if copy and self.group:
                yield rows, self._through(copy, self.group, rows, following, buffers)
            else:
                tile = self._read(rows, following, copy, buffers)
                yield rows, tile.standardized(self.standardization_of(tile, rows))

    def _through(
        self, copy: WorkingCopy, group: str, rows: slice, following: slice | None, buffers: Buffers
    ) -> Block:
        """A block from the working copy, which gains it if it had to be read."""
        kept = copy.get(group, rows.start, buffers["tile"])
        if isinstance(kept, _Standardized):
            return kept.block
        if following and (group, following.start) in copy:
            following = None
        tile = kept or self._read(rows, following, copy, buffers)
        standardization = self.standardization_of(tile, rows)
        if not tile.is_changed_by(standardization):
            if not kept:
                copy.put(group, rows.start, tile)
            return tile.standardized(standardization)
        # Taken out before it changes, so that a failed or repeated task finds nothing half done.
        if kept and not copy.discard(group, rows.start):
            tile = self._read(rows, None, copy, buffers)
        block = tile.standardized(standardization)
        copy.put(group, rows.start, _Standardized(block))
        return block

    def _rows(
        self, partition: slice, copy: WorkingCopy | None
    ) -> Iterator[tuple[slice, slice | None]]:
        """The rows of each block, and of the one after it."""
        if copy:
            copy.limit(self.partitioning.copy.memory_limit, may_grow=bool(self.group))
        blocks = self.partitioning.blocks(partition)
        return zip_longest(blocks, blocks[1:])

    def _read(
        self, rows: slice, following: slice | None, copy: WorkingCopy | None, buffers: Buffers
    ) -> Tile:
        partitioning, long = self.partitioning, self.partitioning.samples_long
        if following:
            self.source.prefetch(*partitioning.rectangle(following))
        with copy.bypassed() if copy and not self.copies_source else nullcontext():
            values = self.source.read(*partitioning.rectangle(rows), buffers["read"])
        try:
            if not (self.narrow and isinstance(values, np.ndarray)):
                return make_tile(values, self.dtype, long, buffers["tile"])
            from vastpca.kernels.narrow import NarrowTile

            # Seeded by its position, so that a tile that is read again has the same bits.
            return NarrowTile(values, long, buffers["tile"], rows.start, self.wide_registers)
        except FloatingPointError:
            raise RangeError from None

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
