"""Figures of the features' own values. A result holds none, so they are given or reconstructed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from vastpca.analysis.lookup import Components
from vastpca.analysis.variance import reciprocal
from vastpca.analysis.vectors import squared_cosines
from vastpca.collection.columns import label_index
from vastpca.errors import InputError, OptionError
from vastpca.report.arguments import (
    Column,
    check_count,
    chosen_components,
    chosen_features,
    column_of,
    columns_of,
    reconstructed,
    shown_names,
)
from vastpca.report.drawing.canvas import INK, Target, add_note, panels
from vastpca.report.drawing.colors import numbers_of
from vastpca.report.drawing.palettes import DEFAULT, VERMILION, Palette
from vastpca.report.drawing.points import Points
from vastpca.report.figures.scores import label_samples
from vastpca.report.wording import component_title, escaped, percent
from vastpca.store.record import Record

_EXACT = 1 - 1e-5
_MAX_PROJECTIONS = 200


def features(
    record: Record,
    features: Any = None,
    *,
    components: Components = None,
    values: pd.DataFrame | None = None,
    label_by: str | None = None,
    color: Column = None,
    shape: Column = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> np.ndarray:
    """Each feature's values (a row of panels) against each component's scores (a column).

    `values` is a frame of samples x features, to draw in place of the reconstruction.
    """
    chosen = chosen_components(record, components, default=2, most=6)
    shown = chosen_features(record, features, chosen, 2, label_by)
    check_count(len(shown), "The number of --features", 8)
    titles = _titles(record, shown, label_by)
    heights, caveats = _values(record, shown, titles, values)
    points, scores = Points(record, color, shape, palette), columns_of(record, "scores", chosen)

    size = 2.8 * len(chosen) + 0.6, 2.4 * len(shown) + 0.6
    grid, beside = panels(ax, (len(shown), len(chosen)), size)
    for (row, column), axes in np.ndenumerate(grid):
        points.draw(axes, np.column_stack([scores[:, column], heights[:, row]]), size=26)
        axes.locator_params(nbins=5)
        axes.tick_params(labelleft=column == 0, labelbottom=row == len(shown) - 1)
    for axes, index in zip(grid[-1], chosen, strict=True):
        axes.set_xlabel(component_title(record, index))
    for axes, title, caveat in zip(grid[:, 0], titles, caveats, strict=True):
        axes.set_ylabel(title)
        if caveat:
            add_note(axes, caveat, 44 * len(chosen))
    points.draw_key(beside, grid)
    return grid


def geometry(
    record: Record,
    features: Any = None,
    *,
    values: pd.DataFrame | None = None,
    label_by: str | None = None,
    color: Column = None,
    labels: Any = False,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> np.ndarray:
    """How PCA works, on two features alone: their own axes, the projections, and the rotated view.

    `values` is a frame of samples x features, to draw in place of the reconstruction.
    """
    shown = chosen_features(record, features, chosen_components(record, None, 2, 2), 2, label_by)
    if len(shown) != 2:
        raise OptionError(f"This figure takes two different --features, and has {len(shown)}.")
    titles = _titles(record, shown, label_by)
    xy, caveats = _values(record, shown, titles, values)
    if record.attrs["options"]["scale"]:
        xy = xy / record.vector("scale").to_numpy()[shown]
        titles = [f"{title} / its standard deviation" for title in titles]
    centre, directions, shares = _own_pca(xy)
    rotated = (xy - centre) @ directions.T
    names = [f"PC{number} ({percent(share)})" for number, share in enumerate(shares, start=1)]

    points = Points(record, color, palette=palette)
    grid, beside = panels(ax, (1, 2), (8.6, 4.5))
    views = (xy, centre, directions), (rotated, np.zeros(2), np.eye(2))
    for axes, (view, origin, basis) in zip(grid[0], views, strict=True):
        points.draw(axes, view)
        key = _construction(axes, view, origin, basis)
        label_samples(record, axes, view, labels, np.linalg.norm(rotated, axis=1))
    original, turned = grid[0]
    original.set(xlabel=titles[0], ylabel=titles[1])
    turned.set(xlabel=names[0], ylabel=names[1])
    add_note(original, "The two features, and the axes of their own PCA.", 56)
    for caveat in filter(None, caveats):
        add_note(original, caveat, 60)
    add_note(turned, "The same points, centred and turned until PC1 is level.", 56)
    points.draw_key(beside, grid, more=[("", key)])
    return grid[0]


def _values(
    record: Record, shown: list[int], titles: list[str], given: pd.DataFrame | None
) -> tuple[np.ndarray, list[str]]:
    """Samples x these features, and for each what a reader must be told about its values."""
    if given is not None:
        return _given_values(record, shown, given), [""] * len(shown)
    variance = record.arrays["feature_variance"][:][shown]
    held = np.where(variance > 0, squared_cosines(record).iloc[shown].sum(axis=1), 1)
    caveats = [
        f"{title} is reconstructed, with {percent(share)} of its variance."
        for title, share in zip(titles, held, strict=True)
    ]
    return reconstructed(record, shown), np.where(held < _EXACT, caveats, "").tolist()


def _given_values(record: Record, shown: list[int], given: pd.DataFrame) -> np.ndarray:
    if not isinstance(given, pd.DataFrame):
        raise OptionError("values= must be a DataFrame of samples x features.")
    found = [
        label_index(given.columns, name, "column in values=") for name in record.features[shown]
    ]
    columns = given.iloc[:, found]
    aligned = [pd.to_numeric(column_of(record, column), "coerce") for _, column in columns.items()]
    table = np.column_stack([numbers_of(column) for column in aligned])
    if np.isnan(table).any():
        sample, feature = np.argwhere(np.isnan(table))[0]
        raise InputError(
            f"values= has no number for sample {record.samples[sample]!r}, feature "
            f"{columns.columns[feature]!r}. Fill it in, or leave values= out."
        )
    return table


def _titles(record: Record, shown: list[int], label_by: str | None) -> list[str]:
    names = shown_names(record, shown, label_by)
    numbered = record.features.dtype.kind in "iu"
    return [
        escaped(f"Feature {name}" if numbered and name.isdecimal() else name, 24) for name in names
    ]


def _own_pca(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, the two directions as rows, and their shares of the variance."""
    variances, vectors = np.linalg.eigh(np.cov(xy.T))
    variances, first = variances[::-1].clip(0), vectors[:, 1]
    first = first * np.sign(first[np.abs(first).round(9).argmax()])
    # PC2 is PC1 turned by 90 degrees, so that the second panel is never a mirror image.
    directions = np.array([first, [-first[1], first[0]]])
    return xy.mean(axis=0), directions, variances * reciprocal(variances.sum())


def _construction(
    ax: Axes, xy: np.ndarray, centre: np.ndarray, directions: np.ndarray
) -> list[tuple[Any, str]]:
    """Draw the centre, the axes and the projections on PC1, and return their legend."""
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.12)
    key = []
    for name, direction, line in zip(("PC1", "PC2"), directions, ("-", "--"), strict=True):
        slope = direction[1] / direction[0] if direction[0] else np.inf
        key.append(
            (ax.axline(tuple(centre), slope=slope, color=INK, ls=line, lw=1, zorder=1.6), name)
        )
    (mark,) = ax.plot(*centre, "X", color=VERMILION, markersize=9, mec="white", mew=0.5, zorder=4)

    some = xy[:: 1 + (len(xy) - 1) // _MAX_PROJECTIONS]
    feet = centre + np.outer((some - centre) @ directions[0], directions[0])
    drops = list(np.stack([some, feet], axis=1))
    ax.add_collection(LineCollection(drops, colors="#999999", linewidths=0.6, zorder=1.5))
    (foot,) = ax.plot(*feet.T, "o", color=INK, mfc="white", markersize=3, mew=0.6, zorder=1.8)
    which = "" if len(some) == len(xy) else f" ({len(some)} points)"
    return [*key, (mark, "Centre"), (foot, f"Projection on PC1{which}")]
