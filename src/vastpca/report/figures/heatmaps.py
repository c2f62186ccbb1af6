"""Components against sheet columns, and as patterns over the samples (eigengenes)."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from vastpca.analysis import vectors
from vastpca.analysis.associate import associate
from vastpca.analysis.lookup import Components
from vastpca.collection.columns import NUMBER
from vastpca.errors import InputError, OptionError
from vastpca.report.arguments import Column, chosen_components, column_of
from vastpca.report.drawing.canvas import FAINT, INK, Target, add_note, fixed_width, panel
from vastpca.report.drawing.colors import (
    Groups,
    color_bar,
    draw_legend,
    is_quantity,
    numbers_of,
)
from vastpca.report.drawing.palettes import DEFAULT, Palette
from vastpca.report.wording import component_title, escaped
from vastpca.store.record import Record

_MAX_VARIABLES, _MAX_COLUMNS, _MAX_NAMES, _MAX_TIMES = 25, 500, 60, 100


def associations(
    record: Record,
    components: Components = None,
    *,
    table: pd.DataFrame | None = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """How much of each component's variance goes with each sheet column.

    `table` is that of `result.associate()`, if it is at hand.
    """
    chosen = chosen_components(record, components, default=10, most=30)
    table = associate(record) if table is None else table
    if table.empty:
        raise InputError(
            "No sheet column can be set against the components. Give --sheet a table with a "
            "column of groups or numbers that varies among the samples."
        )
    r2, q = (
        table.pivot(index="variable", columns="component", values=name).reindex(
            index=table.variable.unique(), columns=record.components[chosen]
        )
        for name in ("r2", "q")
    )
    kept = r2.index.isin(r2.max(axis=1).fillna(0).nlargest(_MAX_VARIABLES).index)
    r2, q = r2[kept], q[kept]

    axes = panel(ax, (2.2 + 0.56 * max(len(chosen), 4), 1.7 + 0.4 * len(r2)))
    image = axes.imshow(
        r2, cmap=palette.scale("Blues"), vmin=0, vmax=1, aspect="auto", interpolation="nearest"
    )
    has_room = (fixed_width(axes) or np.inf) >= 2.2 + 0.45 * len(chosen)
    for (row, column), share in np.ndenumerate(r2.to_numpy()):
        if np.isfinite(share):
            text = (f"{share:.2f}" if has_room else "") + ("*" if q.iat[row, column] < 0.05 else "")
            ink = "white" if np.mean(image.cmap(share)[:3]) < 0.58 else INK
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=ink)
    titles = [component_title(record, index).replace(" ", "\n") for index in chosen]
    numeric = set(table.variable[table.treated_as == NUMBER])
    names = [
        escaped(name, 32 if has_room else 14)
        + (" (number)" if name in numeric and has_room else "")
        for name in r2.index
    ]
    ticks = titles if has_room else record.components[chosen]
    axes.set_xticks(range(len(chosen)), ticks, fontsize=8, rotation=0 if has_room else 90)
    axes.set_yticks(range(len(r2)), names)
    _hide_frame(axes)
    color_bar(axes, image, "R²", shrink=1 if len(r2) < 6 else 0.55)
    strongest = "" if kept.all() else f" The strongest {len(r2)} of {len(kept):,} columns."
    add_note(axes, f"* False discovery rate below 5%.{strongest}")
    return axes


def eigengenes(
    record: Record,
    components: Components = None,
    *,
    color: Column = None,
    time: Column = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """Components as unit-length patterns over the arrays.

    A heat map, sorted by the column `color`; or curves along the column `time`.
    """
    if color is not None and time is not None:
        raise OptionError("--color sorts the heat map and --time draws curves. Give one of them.")
    if vectors.is_transposed(record) and not (color is None and time is None):
        raise OptionError("A fit with --transpose has no sheet. Leave out --color and --time.")
    chosen = chosen_components(record, components, *((10, 50) if time is None else (3, 12)))
    table = vectors.eigengenes(record).iloc[:, chosen]
    table = table.set_axis([component_title(record, index) for index in chosen], axis="columns")
    if time is not None:
        return _curves(table, column_of(record, time), palette, ax)
    return _heat_map(table, None if color is None else column_of(record, color), palette, ax)


def _heat_map(table: pd.DataFrame, column: pd.Series | None, palette: Palette, ax: Target) -> Axes:
    n, k = table.shape
    groups, order = None, np.arange(n)
    if column is not None:
        groups = None if is_quantity(column) else Groups.of(column)
        order = np.argsort(groups.codes if groups else numbers_of(column), kind="stable")
    runs = np.arange(n) * min(n, _MAX_COLUMNS) // n
    cells = table.iloc[order].groupby(runs).mean().to_numpy().T

    axes = panel(ax, (7.2, 1.9 + 0.28 * max(k, 3) + 0.8 * (n <= _MAX_NAMES)))
    limit = np.abs(cells).max() or 1
    style: Any = {"aspect": "auto", "interpolation": "nearest"}
    extent = (0, n, k - 0.5, -0.5)
    image = axes.imshow(
        cells, palette.scale("RdBu_r"), vmin=-limit, vmax=limit, extent=extent, **style
    )
    axes.set_yticks(range(k), table.columns)
    if n <= _MAX_NAMES:
        names = [escaped(name, 20) for name in table.index[order]]
        axes.set_xticks(np.arange(n) + 0.5, names, rotation=90, fontsize=min(9, 380 / n))
    else:
        axes.set_xticks([])
    sorted_by = "" if column is None else f", sorted by {escaped(column.name)}"
    axes.set_xlabel(f"{n:,} samples{sorted_by}")
    if n > _MAX_COLUMNS:
        add_note(axes, f"Each stripe is the mean of about {round(n / _MAX_COLUMNS, 1):,g} samples.")
    if groups:
        edges = np.cumsum([0, *np.bincount(groups.codes)])
        bars = list(zip(edges[:-1], np.diff(edges), strict=True))
        axes.broken_barh(bars, (-1.1, 0.45), facecolors=groups.colors)
        axes.vlines(edges[1:-1], -1.1, k - 0.5, color="white", linewidth=min(1.5, 400 / n))
        axes.set(xlim=(0, n), ylim=(k - 0.5, -1.1))
        swatches = [Patch(color=color) for color in groups.colors]
        draw_legend(axes, [(groups.title, list(zip(swatches, groups.names, strict=True)))])
    _hide_frame(axes)
    color_bar(axes, image, "Eigengene value", shrink=0.8)
    return axes


def _curves(table: pd.DataFrame, column: pd.Series, palette: Palette, ax: Target) -> Axes:
    steps = None
    if column.dtype.kind in "iuf":
        times = numbers_of(column)
    else:
        steps = Groups.of(column, _MAX_TIMES)
        if column.nunique() > _MAX_TIMES:
            raise OptionError(f"--time has over {_MAX_TIMES} values that are not numbers.")
        times = np.where(steps.codes < steps.named, steps.codes, np.nan)
    known = np.isfinite(times)
    if not known.any():
        raise InputError(f"No sample has a value for {column.name!r}. Give --time another column.")
    times, table = times[known], table[known]
    binned = len(np.unique(times)) > _MAX_TIMES
    bins = pd.cut(times, _MAX_TIMES, labels=False) if binned else times
    means, centres = table.groupby(bins).mean(), pd.Series(times).groupby(bins).mean()

    axes = panel(ax, (5.6, 3.8))
    entries = []
    for at, (name, color) in enumerate(
        zip(table.columns, palette.colors(table.shape[1]), strict=True)
    ):
        marker = "o^sD"[at % 4] if len(means) <= 40 else None
        (curve,) = axes.plot(centres, means[name], color=color, marker=marker, ms=4.5, lw=1.4)
        entries.append((curve, name))
        if len(means) < len(table) <= _MAX_COLUMNS:
            axes.scatter(times, table[name], s=8, color=color, alpha=0.4, linewidths=0)
    if len(means) < len(table):
        add_note(axes, f"Curves join the means of each {'interval' if binned else 'time'}.")
    if steps:
        names = [escaped(name, 20) for name in steps.names[: steps.named]]
        size = min(9, 330 / len(names))
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=size)
    elif (times % 1 == 0).all():
        axes.locator_params("x", integer=True)
    axes.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
    axes.set(xlabel=escaped(column.name), ylabel="Eigengene value")
    draw_legend(axes, [("", entries)])
    return axes


def _hide_frame(ax: Axes) -> None:
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
