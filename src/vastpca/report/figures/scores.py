"""Where the samples lie along one, two, three or more components."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from pandas.api.types import is_list_like

from vastpca.analysis.lookup import Components
from vastpca.analysis.variance import reciprocal
from vastpca.errors import OptionError
from vastpca.report.arguments import (
    Column,
    chosen_components,
    column_of,
    columns_of,
    joined,
    positions,
    projection_onto,
)
from vastpca.report.drawing.canvas import (
    INK,
    Target,
    add_note,
    fixed_width,
    is_narrow,
    origin_lines,
    panel,
    panels,
)
from vastpca.report.drawing.labels import MAX_LABELS, label_points
from vastpca.report.drawing.palettes import DEFAULT, Palette
from vastpca.report.drawing.points import MAX_POINTS, Points, seeded_rng, subsample
from vastpca.report.wording import component_title, escaped, point_noun
from vastpca.store.record import Record


def scores(
    record: Record,
    components: Components = None,
    *,
    color: Column = None,
    shape: Column = None,
    ellipses: bool = False,
    labels: Any = False,
    overlay: Any = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """The samples on two components; on one, as a strip per group; on three, in perspective.

    `labels` is True, or the samples to name. `overlay` is a projection onto this fit.
    """
    chosen = chosen_components(record, components, default=2, most=3)
    titles = [component_title(record, index) for index in chosen]
    record, points, values = _with_overlay(record, overlay, chosen, color, shape, palette)
    if len(chosen) == 3:
        if ellipses or labels is not False or overlay is not None:
            raise OptionError(
                "The 3-D view has no ellipses, labels or overlay. Name two --components."
            )
        return _perspective(record, panel(ax, (5.8, 5.2), is_3d=True), points, values, titles)

    if len(chosen) == 1:
        strips = len(points.groups.names) if points.groups else 1
        axes = panel(ax, (6.4, min(2.2 + 0.4 * strips, 9)))
        xy = _strips(axes, points, values[:, 0])
    else:
        axes, xy = panel(ax, scatter_size(labels)), values
        points.draw(axes, xy)
        axes.set_ylabel(titles[1])
        if ellipses:
            points.draw_ellipses(axes, xy)
    axes.set_xlabel(titles[0])
    origin_lines(axes, horizontal=len(chosen) == 2)
    label_samples(record, axes, xy, labels, _extremeness(values))
    points.draw_key(axes, colors=len(chosen) == 2 or points.groups is None)
    return axes


def pairs(
    record: Record,
    components: Components = None,
    *,
    color: Column = None,
    shape: Column = None,
    ellipses: bool = False,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> np.ndarray:
    """Every pair of the first four components, or of those named."""
    chosen = chosen_components(record, components, default=4, most=8)
    if len(chosen) == 1:
        only = scores(record, chosen[0] + 1, color=color, shape=shape, palette=palette, ax=ax)
        return np.array([[only]])
    points = Points(record, color, shape, palette)
    values = [record.column("scores", index) for index in chosen]
    side = len(chosen) - 1
    inches = fixed_width(ax) or max(2.1 * side + 0.5, 4.8)
    grid, beside = panels(ax, (side, side), (inches, inches))
    for (row, column), axes in np.ndenumerate(grid):
        if column > row:
            axes.set_axis_off()
            continue
        xy = np.column_stack([values[column], values[row + 1]])
        points.draw(axes, xy, size=24)
        if ellipses:
            points.draw_ellipses(axes, xy)
        origin_lines(axes)
        axes.sharex(grid[-1, column])
        axes.sharey(grid[row, 0])
        axes.locator_params(nbins=2 if is_narrow(axes) else 4)
        axes.tick_params(labelbottom=row == side - 1, labelleft=column == 0)
    size = 8 if is_narrow(beside) else None
    for at in range(side):
        grid[-1, at].set_xlabel(component_title(record, chosen[at]), fontsize=size)
        grid[at, 0].set_ylabel(component_title(record, chosen[at + 1]), fontsize=size)
    for axes in grid[np.tril_indices(side)]:
        axes.autoscale()
    points.draw_key(beside, grid)
    return grid


def label_samples(
    record: Record, ax: Axes, xy: np.ndarray, labels: Any, extremeness: np.ndarray
) -> None:
    """Name the samples listed in `labels`; for True, all of them or else the most extreme."""
    if labels is False or labels is None:
        return
    if labels is True:
        count = record.n_samples if record.n_samples <= MAX_LABELS else 20
        rows = np.argsort(-extremeness, kind="stable")[:count].tolist()
        if count < record.n_samples:
            add_note(ax, f"The {count} outermost {point_noun(record)}s are named.")
    else:
        rows = positions(record.samples, labels, "sample")
    label_points(ax, xy[rows], record.samples[rows], obstacles=xy)


def scatter_size(labels: Any) -> tuple[float, float]:
    return (7.6, 6.2) if labels is True else (5.6, 4.6)


def jitter(n: int) -> np.ndarray:
    return seeded_rng().uniform(-0.28, 0.28, n)


def _with_overlay(
    record: Record, overlay: Any, chosen: list[int], color: Column, shape: Column, palette: Palette
) -> tuple[Record, Points, np.ndarray]:
    """All samples to draw, how they look, and their scores on the chosen components."""
    if overlay is None:
        return record, Points(record, color, shape, palette), columns_of(record, "scores", chosen)
    projection = projection_onto(record, overlay)
    both = joined(record, projection, chosen)
    # Values that were given for the fit's samples say nothing of the projected ones.
    color, shape = (
        column_of(record, given)
        .reset_index(drop=True)
        .reindex(range(both.n_samples))
        .set_axis(both.samples)
        if is_list_like(given)
        else given
        for given in (color, shape)
    )
    return both, Points(both, color, shape, palette, projection.n_samples), both.arrays["scores"]


def _extremeness(values: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the mean, in standard deviations."""
    return (values - values.mean(axis=0)) ** 2 @ reciprocal(values.var(axis=0))


def _strips(ax: Axes, points: Points, values: np.ndarray) -> np.ndarray:
    names = points.groups.names if points.groups else []
    codes = points.groups.codes if points.groups else np.zeros(len(values), int)
    xy = np.column_stack([values, codes + jitter(len(values))])
    points.draw(ax, xy)
    if points.groups:
        strips = np.arange(len(names))
        medians = [np.median(values[codes == code]) for code in strips]
        ax.vlines(medians, strips - 0.38, strips + 0.38, color=INK, linewidth=1.4, zorder=3)
        ax.set_ylabel(escaped(points.groups.title))
        add_note(ax, "Bars mark the medians.")
    ax.set_yticks(range(len(names)), [escaped(name) for name in names])
    ax.set_ylim(codes.max() + 0.6, -0.6)
    ax.spines["left"].set_visible(bool(names))
    return xy


def _perspective(
    record: Record, ax: Any, points: Points, values: np.ndarray, titles: list[str]
) -> Axes:
    rows = subsample(_extremeness(values), MAX_POINTS, MAX_POINTS // 5)
    points.draw(ax, values, rows)
    if len(rows) < len(values):
        shown = f"{len(rows):,} of {len(values):,} {point_noun(record)}s"
        add_note(ax, f"{shown}: the outermost {len(rows) // 5:,}, and others at random.")
    ax.set(xlabel=titles[0], ylabel=titles[1], zlabel=titles[2])
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_major_locator(MaxNLocator(5))
        axis.set_pane_color("white")
    ax.view_init(elev=20, azim=-55)
    ax.set_box_aspect(None, zoom=0.88)  # Or the third title falls outside the figure.
    points.draw_key(ax)
    return ax
