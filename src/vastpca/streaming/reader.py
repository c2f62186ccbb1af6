"""What a task does to get its blocks: read, check, preprocess, and keep."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vastpca.errors import BadValueError, RangeError
from vastpca.kernels.block import Block, Standard, Tile
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.kernels.tiles import first_cell, make_tile
from vastpca.sources.base import Source
from vastpca.streaming.layout import Layout
from vastpca.streaming.profile import Recipe
from vastpca.streaming.shelf import Shelf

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
    """`standard` covers the whole matrix. Tiles that hold whole features can do without."""

    source: Source
    layout: Layout
    dtype: np.dtype
    recipe: Recipe
    standard: Standard | None = None
    compiled: bool = False

    def measured(
        self, span: slice, shelf: Shelf | None, buffers: Buffers
    ) -> Iterator[tuple[Tile, Moments]]:
        """For the first pass: each tile, freshly read, with its checked moments."""
        for rows, place in self._blocks(span, shelf):
            tile, seconds = self._read(rows, buffers)
            moments = self._checked_moments(tile, rows, buffers)
            if place:
                standard = None if self.layout.samples_long else self.recipe.standard(moments)
                self._keep(place, rows, tile, standard, seconds)
            yield tile, moments

    def blocks(
        self, span: slice, shelf: Shelf | None, buffers: Buffers
    ) -> Iterator[tuple[slice, Block]]:
        """For later passes: each preprocessed block, with its place on the long axis."""
        for rows, place in self._blocks(span, shelf):
            # Off the shelf while it may change, so that a failed task leaves nothing half done.
            if place and (kept := place.tiles.pop(rows.start, None)):
                tile, standard = kept[0], kept[1] or self._standard(kept[0], rows)
                block = tile.standardised(standard)
                place.tiles[rows.start] = tile, standard
            else:
                tile, seconds = self._read(rows, buffers)
                block = tile.standardised(standard := self._standard(tile, rows))
                if place:
                    self._keep(place, rows, tile, standard, seconds)
            yield rows, block

    def _blocks(self, span: slice, shelf: Shelf | None) -> Iterator[tuple[slice, Shelf | None]]:
        """Each block's rows, and the shelf if that has room for it."""
        room = shelf.size // self.layout.kept_block_bytes if shelf else 0
        for index, rows in enumerate(self.layout.blocks(span)):
            yield rows, shelf if index < room else None

    def _read(self, rows: slice, buffers: Buffers) -> tuple[Tile, float]:
        """The tile, and the seconds that it took."""
        start, long = time.perf_counter(), self.layout.samples_long
        values = self.source.read(*self.layout.rectangle(rows), buffers["read"])
        try:
            tile = make_tile(values, self.dtype, long, buffers["tile"], self.compiled)
        except FloatingPointError:
            raise RangeError from None
        return tile, time.perf_counter() - start

    def _keep(
        self, shelf: Shelf, rows: slice, tile: Tile, standard: Standard | None, seconds: float
    ) -> None:
        if standard:
            tile.standardised(standard)
        shelf.keep(rows.start, tile, standard, seconds * self.layout.reuses)

    def _standard(self, tile: Tile, rows: slice) -> Standard:
        if self.standard is None:
            return self.recipe.standard(tile.moments())
        samples, features = self.layout.rectangle(rows)
        fill, mean, weight, sample_mean = self.standard
        return Standard(
            fill[features],
            mean[features],
            None if weight is None else weight[features],
            None if sample_mean is None else sample_mean[samples],
        )

    def _checked_moments(self, tile: Tile, rows: slice, buffers: Buffers) -> Moments:
        moments = tile.moments()
        samples, _ = rectangle = self.layout.rectangle(rows)
        if not (np.isfinite(moments.mean).all() and np.isfinite(moments.squares).all()):
            refuse_cell(self.source, rectangle, False, buffers["read"])
            raise RangeError
        if self.recipe.refuse_missing and (moments.observed < samples.stop - samples.start).any():
            refuse_cell(self.source, rectangle, True, buffers["read"])
        return moments
