"""Which features drive the components: bars, the correlation circle and the biplot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from vastpca.analysis.lookup import Components
from vastpca.analysis.variance import eigenvalues
from vastpca.analysis.vectors import feature_correlations, largest
from vastpca.report.arguments import (
    Column,
    check_count,
    chosen_components,
    chosen_features,
    columns_of,
    shown_names,
)
from vastpca.report.drawing.canvas import (
    FAINT,
    INK,
    Target,
    add_note,
    is_narrow,
    origin_lines,
    panel,
    panels,
)
from vastpca.report.drawing.labels import label_points
from vastpca.report.drawing.palettes import DEFAULT, Palette
from vastpca.report.drawing.points import Points
from vastpca.report.figures.maps import draw_maps, is_mappable
from vastpca.report.figures.scores import jitter, label_samples, scatter_size
from vastpca.report.wording import component_title, escaped
from vastpca.store.record import Record

_ARROW = "#7a1f00"


def loadings(
    record: Record,
    components: Components = None,
    *,
    top: int | None = None,
    label_by: str | None = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes | np.ndarray:
    """The `top` (10) strongest features at each end of PC1, or of each component named.

    Gridded data is drawn as maps instead, unless `top` is given.
    """
    chosen = chosen_components(record, components, default=1, most=4)
    if top is None and is_mappable(record):
        drawn = draw_maps(record, chosen, palette, ax)
    else:
        drawn = _bars(record, chosen, 10 if top is None else top, label_by, palette, ax)
    return np.array(drawn) if len(chosen) > 1 else drawn[0]


def strongest(record: Record, component: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the features at the positive and the negative end, the outermost first."""
    values = record.column("loadings", component) * (eigenvalues(record)[component] > 0)
    return largest(values, top), largest(-values, top)


def _bars(
    record: Record, chosen: list[int], top: int, label_by: str | None, palette: Palette, ax: Target
) -> list[Axes]:
    check_count(top, "--top", 50)
    ends = [strongest(record, index, top) for index in chosen]
    height = 1.2 + 0.2 * max(2, *(len(positive) + len(negative) for positive, negative in ends))
    rows, columns = (len(chosen), 1) if is_narrow(ax) else (1, len(chosen))
    grid, _ = panels(ax, (rows, columns), (1.5 + 3.2 * columns, height * rows))
    for axes, index, (positive, negative) in zip(grid.flat, chosen, ends, strict=True):
        shown = [*negative, *positive[::-1]]
        values, heights = record.column("loadings", index)[shown], np.arange(len(shown))
        axes.barh(heights, values, 0.72, color=np.take(palette.signs(), values > 0))
        names = [
            escaped(name, 20 if is_narrow(axes) else 24)
            for name in shown_names(record, shown, label_by)
        ]
        axes.set_yticks(heights, names, fontsize=8.5)
        axes.set(xlabel=f"Loading on {component_title(record, index)}")
        axes.set_ylim(-0.7, max(len(shown), 1) - 0.3)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.locator_params("x", nbins=2 if is_narrow(axes) else 3)
        axes.spines["left"].set_visible(False)
        axes.tick_params("y", length=0)
        if not shown:
            add_note(axes, "This component has no variance.")
    return list(grid.flat)


def circle(
    record: Record,
    components: Components = None,
    *,
    features: Any = None,
    top: int = 10,
    label_by: str | None = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """Features' correlations with two components: those named, or the `top` strongest."""
    chosen = chosen_components(record, components, default=2, most=2)
    shown = chosen_features(record, features, chosen, top, label_by)
    tips = (
        feature_correlations(record)
        .iloc[shown, chosen]
        .set_axis(shown_names(record, shown, label_by))
    )

    axes = panel(ax, (5.4, 5.4 if len(chosen) == 2 else 1.5 + 0.25 * len(shown)))
    _arrows(axes, tips, _ARROW if palette == DEFAULT else palette.colors(1)[0])
    titles = [f"Correlation with {component_title(record, index)}" for index in chosen]
    _frame(axes, titles)
    axes.set(xlim=(-1.25, 1.25), xticks=np.linspace(-1, 1, 5))
    if len(chosen) == 2:
        axes.add_patch(Circle((0, 0), 1, fill=False, edgecolor="#888888", linewidth=0.8))
        axes.set(ylim=(-1.25, 1.25), yticks=np.linspace(-1, 1, 5), aspect="equal")
    else:
        axes.vlines([-1, 1], 0, 1, transform=axes.get_xaxis_transform(), color=FAINT)
    return axes


def biplot(
    record: Record,
    components: Components = None,
    *,
    features: Any = None,
    top: int = 8,
    label_by: str | None = None,
    color: Column = None,
    shape: Column = None,
    labels: Any = False,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """The samples, with the loadings of the named or the `top` strongest features as arrows."""
    chosen = chosen_components(record, components, default=2, most=2)
    shown = chosen_features(record, features, chosen, top, label_by)
    points, values = Points(record, color, shape, palette), columns_of(record, "scores", chosen)
    weights = columns_of(record, "loadings", chosen)[shown]
    factor = _scale_factor(values, weights)

    axes = panel(ax, scatter_size(labels))
    xy = values if len(chosen) == 2 else np.column_stack([values, jitter(len(values)) + 1])
    points.draw(axes, xy)
    _arrows(axes, pd.DataFrame(factor * weights, shown_names(record, shown, label_by)))
    label_samples(record, axes, xy, labels, np.linalg.norm(values, axis=1))
    _frame(axes, [component_title(record, index) for index in chosen])
    if len(chosen) == 2:
        # Angles between arrows mean something only if both axes have the same scale.
        axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    add_note(axes, f"Arrows are loadings multiplied by {factor:,g}.")
    points.draw_key(axes)
    return axes


def _scale_factor(scores: np.ndarray, weights: np.ndarray) -> float:
    """A round number that stretches the arrows over most of the cloud."""
    reach, longest = np.abs(scores).max(), np.linalg.norm(weights, axis=1).max()
    return float(f"{0.75 * reach / longest:.2g}") if reach > 0 and longest > 0 else 1.0


def _frame(ax: Axes, titles: list[str]) -> None:
    origin_lines(ax, horizontal=len(titles) == 2)
    ax.set_xlabel(titles[0])
    if len(titles) == 2:
        ax.set_ylabel(titles[1])
    else:
        ax.set_yticks([])
        ax.margins(y=0.15)
        ax.spines["left"].set_visible(False)


def _arrows(ax: Axes, vectors: pd.DataFrame, color: str = _ARROW) -> None:
    """An arrow for each row: from the origin, or with one component each on a line of its own."""
    tips = vectors.to_numpy(np.float64)
    tails = np.zeros((len(tips), 2))
    if tips.shape[1] == 1:
        tails[:, 1] = -np.arange(len(tips)) / 3
        tips = np.column_stack([tips, tails[:, 1]])
    for tail, tip in zip(tails, tips, strict=True):
        style: Any = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0}
        ax.add_artist(
            FancyArrowPatch(tuple(tail), tuple(tip), color=color, linewidth=0.9, zorder=3, **style)
        )
    shafts = np.linspace(tails, tips, 25).reshape(-1, 2)
    ax.update_datalim(shafts)
    ax.autoscale_view()
    label_points(ax, tips, vectors.index, obstacles=shafts, color=color)
