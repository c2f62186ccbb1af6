"""Samples as points, with colours, shapes and ellipses; too many become a density image."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from vastpca.collection.spelling import case_note
from vastpca.errors import OptionError
from vastpca.report.arguments import Column, column_of
from vastpca.report.drawing.canvas import INK, add_note, is_narrow
from vastpca.report.drawing.colors import (
    MAX_GROUPS,
    Groups,
    Section,
    color_bar,
    draw_legend,
    is_quantity,
    numbers_of,
)
from vastpca.report.drawing.palettes import DEFAULT, UNKNOWN, Palette
from vastpca.report.wording import escaped, point_noun
from vastpca.store.record import Record

MAX_POINTS = 20_000  # More are drawn as a density.
_CELLS, _COARSE_CELLS = 250, 50  # along each axis of a density
_ISOLATED = 3  # With no more points than this in a coarse cell, each is drawn as a dot.
_MARKERS = "o^sDvPX*<>"
_MAX_VECTOR_POINTS = 2000  # More would make an SVG or PDF slow to open.
_RADIUS_OF_95_PERCENT = np.sqrt(-2 * np.log(0.05))


class Points:
    """How each sample looks, in every panel of one figure."""

    def __init__(
        self,
        record: Record,
        color: Column = None,
        shape: Column = None,
        palette: Palette = DEFAULT,
        n_projected: int = 0,
    ) -> None:
        """The last `n_projected` samples are drawn over the others, with an outline."""
        self._n, self._noun, self._palette = record.n_samples, point_noun(record), palette
        self._n_fitted = self._n - n_projected
        self.groups: Groups | None = None
        self._scale: tuple[ScalarMappable, str] | None = None
        self._color_key: list[Section] = []
        self._shape_key: list[Section] = []
        self._notes: list[str] = []
        self._markers = np.zeros(self._n, np.int16)
        self._behind = np.zeros(self._n, bool)
        # Each sample has a position in a table of colours, which saves 30 bytes a sample.
        self._rgba, self._color = to_rgba_array(palette.colors(1)), np.zeros(self._n, np.int16)

        shapes = None if shape is None else column_of(record, shape)
        if color is not None:
            colors = column_of(record, color)
            if is_quantity(colors):
                self._color_by_number(colors)
            else:
                self._color_by_group(colors, may_use_markers=shapes is None)
        if shapes is not None:
            self._shape_by_group(shapes)

    def draw(self, ax: Any, points: np.ndarray, rows: Any = slice(None), size: float = 38) -> None:
        """Draw the `rows` of `points`, which has two or three columns and a row for each sample."""
        # Shuffled, so that the last group in the file does not bury the others.
        order = seeded_rng().permutation(np.arange(self._n_fitted, dtype=np.int32)[rows])
        if self._n_fitted < self._n:
            self._draw_projected(ax, points[self._n_fitted :], size)
        order = np.concatenate([order[self._behind[order]], order[~self._behind[order]]])
        if len(order) > MAX_POINTS:
            self._notes.append(
                f"Density of {len(order):,} {self._noun}s: darker is denser, on a log scale."
            )
            if self._shape_key:
                self._notes.append("A density has no shapes.")
                self._shape_key = []
            draw_density(ax, points[: self._n_fitted], order, self._color, self._rgba)
            return
        points, colors, markers = points[order], self._color[order], self._markers[order]
        crowded = len(points) > _MAX_VECTOR_POINTS
        for marker in np.unique(markers):
            at = markers == marker
            ax.scatter(
                *points[at].T,
                c=self._rgba[colors[at]],
                marker=_MARKERS[marker],
                s=max(size * min(1, (150 / len(points)) ** 0.5), 2),
                alpha=0.45 if self._n_fitted < self._n else 0.7 if crowded else 0.9,
                edgecolors="white",
                linewidths=0 if crowded else 0.3,
                rasterized=crowded,
                zorder=2,
                **({"depthshade": False} if ax.name == "3d" else {}),
            )

    def draw_ellipses(self, ax: Axes, points: np.ndarray) -> None:
        """Around each group of three or more, the ellipse with 95% of a normal fitted to it."""
        if self.groups is None:
            raise OptionError("Ellipses go around groups. Give --color a column of categories.")
        angle = np.linspace(0, 2 * np.pi, 200)
        circle = _RADIUS_OF_95_PERCENT * np.column_stack([np.cos(angle), np.sin(angle)])
        for code, color in enumerate(self.groups.colors[: self.groups.named]):
            members = points[: self._n_fitted][self.groups.codes[: self._n_fitted] == code]
            if len(members) >= 3:
                variances, directions = np.linalg.eigh(np.cov(members.T))
                rim = members.mean(axis=0) + circle * np.sqrt(variances.clip(0)) @ directions.T
                ax.add_patch(Polygon(rim, fc=(color, 0.07), ec=color, linewidth=0.9, zorder=1.5))
        ax.autoscale_view()
        self._notes.append("Ellipses hold 95% of a normal distribution fitted to each group.")

    def draw_key(
        self,
        ax: Axes,
        grid: np.ndarray | None = None,
        colors: bool = True,
        more: Iterable[Section] = (),
    ) -> None:
        """Put the legend and the colour scale beside `ax`, once the points are drawn."""
        for sentence in dict.fromkeys(self._notes):
            # A note much wider than its panel would squeeze all panels.
            width = 66 if grid is None or grid.size == 1 else 26 if is_narrow(ax) else 46
            add_note(ax if grid is None else grid[0, 0], sentence, width)
        if n_projected := self._n - self._n_fitted:
            symbol = Line2D([], [], marker="D", linestyle="", mfc="white", mec="black")
            more = [("", [(symbol, f"projected ({n_projected:,})")]), *more]
        draw_legend(ax, [*(self._color_key if colors else []), *self._shape_key, *more])
        if self._scale:
            color_bar(ax, *self._scale)

    def _draw_projected(self, ax: Any, points: np.ndarray, size: float) -> None:
        shrink = min(1, (150 / len(points)) ** 0.5)
        ax.scatter(
            *points.T,
            c=self._rgba[self._color[self._n_fitted :]],
            marker="D",
            s=max(size * shrink, 4),
            edgecolors="black",
            linewidths=max(0.9 * shrink, 0.2),
            rasterized=len(points) > _MAX_VECTOR_POINTS,
            zorder=2.5,
        )

    def _color_by_number(self, column: pd.Series) -> None:
        values = numbers_of(column)
        colormap = self._palette.scale()
        scale = ScalarMappable(Normalize(np.nanmin(values), np.nanmax(values)), colormap)
        self._scale, self._behind = (scale, column.name), np.isnan(values)
        self._rgba = np.vstack([colormap(np.arange(colormap.N)), to_rgba_array(UNKNOWN)])
        steps = np.minimum(np.asarray(scale.norm(values)) * colormap.N, colormap.N - 1)
        self._color = np.where(self._behind, colormap.N, steps).astype(np.int16)
        if self._behind.any():
            self._color_key = [(column.name, [(_dot(UNKNOWN, 0), "unknown")])]

    def _color_by_group(self, column: pd.Series, may_use_markers: bool) -> None:
        has_markers = may_use_markers and self._n <= MAX_POINTS
        per_marker = self._palette.per_marker
        # No two groups may look the same.
        looks = len(self._palette.distinct or range(MAX_GROUPS))
        looks = max(looks, len(_MARKERS) * per_marker) if has_markers else looks
        self.groups = groups = self._groups_of(column, min(looks, MAX_GROUPS))
        codes = np.arange(len(groups.names), dtype=np.int16)
        markers = np.where(has_markers & (codes < groups.named), codes // per_marker, 0)
        self._rgba, self._color = to_rgba_array(groups.colors), groups.codes
        self._markers = markers[groups.codes]
        self._behind = groups.codes >= groups.named
        dots = map(_dot, groups.colors, markers)
        self._color_key = [(column.name, list(zip(dots, groups.names, strict=True)))]

    def _shape_by_group(self, column: pd.Series) -> None:
        groups = self._groups_of(column, len(_MARKERS) - 2)
        self._markers = groups.codes
        entries = [(_dot(INK, code), name) for code, name in enumerate(groups.names)]
        self._shape_key = [(column.name, entries)]

    def _groups_of(self, column: pd.Series, limit: int) -> Groups:
        groups = Groups.of(column, limit, self._palette)
        if note := case_note(pd.Series(groups.values, name=column.name)):
            self._notes.append(escaped(note, 200))
        return groups


def seeded_rng() -> np.random.Generator:
    """A fixed, unusual seed: with 0 or 42, jitter could correlate with simulated data."""
    return np.random.default_rng(0x5CA77E2)


def draw_density(
    ax: Axes, points: np.ndarray, order: np.ndarray, colors: np.ndarray, rgba: np.ndarray
) -> None:
    """A cell has the colour of its last point in `order`, and is more opaque the more it holds.

    A blend of their colours would be one that the legend does not have.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    extent = np.where(high > low, high - low, 1)

    def cell_of_each(cells: int) -> np.ndarray:
        column, row = (
            np.minimum((values - start) * (cells / length), cells - 1).astype(np.int32)
            for values, start, length in zip(points.T, low, extent, strict=True)
        )
        return row * cells + column

    cell = cell_of_each(_CELLS)
    counts = np.bincount(cell, minlength=_CELLS**2)
    last = np.zeros(_CELLS**2, np.int32)
    np.maximum.at(last, cell[order], np.arange(len(order), dtype=np.int32))
    pixels = rgba[colors[order[last]]]
    pixels[:, 3] = (counts > 0) * (0.1 + 0.9 * (np.log1p(counts) / np.log1p(counts.max())) ** 1.5)

    (left, bottom), (right, top) = low, low + extent
    image = ax.imshow(
        pixels.reshape(_CELLS, _CELLS, 4),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect=ax.get_aspect(),
        interpolation="nearest",
        zorder=1,
    )
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()

    coarse = cell_of_each(_COARSE_CELLS)
    isolated = np.flatnonzero((np.bincount(coarse) <= _ISOLATED)[coarse])
    x, y = points[isolated].T
    ax.scatter(x, y, s=3, c=rgba[colors[isolated]], linewidths=0, rasterized=True)


def subsample(extremeness: np.ndarray, limit: int, n_extreme: int) -> np.ndarray:
    """The positions of `limit` points at most: the most extreme, the rest at random."""
    if len(extremeness) <= limit:
        return np.arange(len(extremeness))
    ranked = np.argpartition(-extremeness, n_extreme)
    extreme, others = ranked[:n_extreme], ranked[n_extreme:]
    drawn = seeded_rng().choice(others, limit - len(extreme), replace=False)
    return np.sort(np.concatenate([extreme, drawn]))


def _dot(color: str, marker: int) -> Line2D:
    return Line2D([], [], color=color, marker=_MARKERS[marker], linestyle="", markeredgewidth=0)
