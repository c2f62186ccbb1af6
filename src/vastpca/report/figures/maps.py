"""The loadings of gridded data, drawn where they lie on the grid."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from vastpca.report.arguments import columns_of
from vastpca.report.drawing.canvas import Target, add_note, is_narrow, panels
from vastpca.report.drawing.colors import color_bar
from vastpca.report.drawing.palettes import Palette
from vastpca.report.wording import component_title, escaped
from vastpca.store.record import Record

_NO_DATA = "#dddddd"


def is_mappable(record: Record) -> bool:
    grid = record.attrs.get("grid") or ()
    return len(grid) >= 2 and all(name in record.feature_sheet for name in grid)


def draw_maps(record: Record, chosen: list[int], palette: Palette, ax: Target) -> list[Axes]:
    """A map for each component. Of further dimensions, it shows the level that weighs most."""
    *levels, up, across = record.attrs["grid"]
    if up.lower().startswith("lon") or (up.lower(), across.lower()) == ("x", "y"):
        up, across = across, up
    cells = record.feature_sheet[[*levels, up, across]].reset_index(drop=True)
    (x, x_edges), (y, y_edges) = _cells_along(cells[across]), _cells_along(cells[up])

    columns = 1 if is_narrow(ax) else min(len(chosen), 2)
    rows = -(-len(chosen) // columns)
    grid, _ = panels(ax, (rows, columns), (4.4 * columns, 2.8 * rows))
    for unused in grid.flat[len(chosen) :]:
        unused.set_axis_off()
    drawn = list(grid.flat[: len(chosen)])
    for axes, index in zip(drawn, chosen, strict=True):
        loadings = columns_of(record, "loadings", [index])[:, 0]
        title, shown = component_title(record, index), np.ones(len(cells), bool)
        if levels:
            level = cells.groupby(levels, observed=True).ngroup().to_numpy()
            shown = level == np.bincount(level, loadings**2).argmax()
            where = ", ".join(f"{name} = {cells[name][shown].iloc[0]}" for name in levels)
            title += f", at its strongest level: {escaped(where, 60)}"
        field = np.full((len(y_edges) - 1, len(x_edges) - 1), np.nan)
        field[y[shown], x[shown]] = loadings[shown]
        limit = np.nanmax(np.abs(field)) or 1
        mesh = axes.pcolormesh(x_edges, y_edges, field, vmin=-limit, vmax=limit, rasterized=True)
        mesh.set_cmap(palette.scale("RdBu_r"))
        axes.set(xlabel=escaped(across), ylabel=escaped(up), facecolor=_NO_DATA)
        add_note(axes, title, 50)
        color_bar(axes, mesh, "Loading", shrink=0.9)
    return drawn


def _cells_along(coordinate: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's position along one dimension of the grid, and the edges of the cells."""
    if coordinate.dtype.kind not in "iuf":
        coordinate = pd.Series(pd.factorize(coordinate)[0])
    centres = np.unique(coordinate.to_numpy(float))
    steps = np.diff(centres)
    step = np.median(steps) if len(steps) else 1
    # A row that the fit left out whole, such as one of land, must stay a gap.
    is_gap = steps > 1.9 * step
    centres = np.union1d(centres, [*centres[:-1][is_gap] + step, *centres[1:][is_gap] - step])
    middles = (centres[:-1] + centres[1:]) / 2
    edges = np.array([centres[0] - step / 2, *middles, centres[-1] + step / 2])
    return np.searchsorted(centres, coordinate.to_numpy(float)), edges
