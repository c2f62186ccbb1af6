"""Which features drive the components: bars, the correlation circle and the biplot."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from vastpca.analysis.lookup import Components
from vastpca.analysis.vectors import feature_correlations, top_features
from vastpca.report.arguments import (
    Column,
    check_count,
    chosen_components,
    chosen_features,
    columns_of,
)
from vastpca.report.drawing.canvas import FAINT, INK, Target, add_note, origin_lines, panel, panels
from vastpca.report.drawing.colors import BLUE, VERMILION
from vastpca.report.drawing.labels import label_points
from vastpca.report.drawing.points import Points
from vastpca.report.figures.scores import jitter, label_samples, scatter_size
from vastpca.report.wording import component_title, escaped
from vastpca.store.record import Record

_ARROW = "#7a1f00"


def loadings(
    record: Record, components: Components = None, *, top: int = 10, ax: Target = None
) -> Axes | np.ndarray:
    """The `top` strongest features at each end of PC1, or of each component named."""
    chosen = chosen_components(record, components, default=1, most=4)
    check_count(top, "--top", 50)
    tables = [top_features(record, index + 1, top) for index in chosen]
    rows = max(2, *map(len, tables))
    grid, _ = panels(ax, (1, len(chosen)), (1.5 + 3.2 * len(chosen), 1.2 + 0.2 * rows))
    for axes, index, table in zip(grid[0], chosen, tables, strict=True):
        table = table.sort_values("loading", kind="stable")
        heights = np.arange(len(table))
        colors = np.where(table.loading > 0, VERMILION, BLUE)
        axes.barh(heights, table.loading, 0.72, color=colors)
        axes.set_yticks(heights, [escaped(name, 24) for name in table.feature], fontsize=8.5)
        axes.set(xlabel=f"Loading on {component_title(record, index)}")
        axes.set_ylim(-0.7, max(len(table), 1) - 0.3)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.locator_params("x", nbins=4)
        axes.spines["left"].set_visible(False)
        axes.tick_params("y", length=0)
        if table.empty:
            add_note(axes, "This component has no variance.")
    return grid[0] if len(chosen) > 1 else grid[0, 0]


def circle(
    record: Record,
    components: Components = None,
    *,
    features: Any = None,
    top: int = 10,
    ax: Target = None,
) -> Axes:
    """Features' correlations with two components: those named, or the `top` strongest."""
    chosen = chosen_components(record, components, default=2, most=2)
    shown = chosen_features(record, features, chosen, top)
    tips = feature_correlations(record).iloc[shown, chosen]

    axes = panel(ax, (5.4, 5.4 if len(chosen) == 2 else 1.5 + 0.25 * len(shown)))
    _arrows(axes, tips)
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
    color: Column = None,
    shape: Column = None,
    labels: Any = False,
    ax: Target = None,
) -> Axes:
    """The samples, with the loadings of the named or the `top` strongest features as arrows."""
    chosen = chosen_components(record, components, default=2, most=2)
    shown = chosen_features(record, features, chosen, top)
    points, values = Points(record, color, shape), columns_of(record, "scores", chosen)
    weights = columns_of(record, "loadings", chosen)[shown]
    factor = _scale_factor(values, weights)

    axes = panel(ax, scatter_size(labels))
    xy = values if len(chosen) == 2 else np.column_stack([values, jitter(len(values)) + 1])
    points.draw(axes, xy)
    _arrows(axes, pd.DataFrame(factor * weights, record.features[shown]))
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


def _arrows(ax: Axes, vectors: pd.DataFrame) -> None:
    """An arrow for each row: from the origin, or with one component each on a line of its own."""
    tips = vectors.to_numpy(np.float64)
    tails = np.zeros((len(tips), 2))
    if tips.shape[1] == 1:
        tails[:, 1] = -np.arange(len(tips)) / 3
        tips = np.column_stack([tips, tails[:, 1]])
    for tail, tip in zip(tails, tips, strict=True):
        style: Any = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0}
        ax.add_artist(
            FancyArrowPatch(tuple(tail), tuple(tip), color=_ARROW, linewidth=0.9, zorder=3, **style)
        )
    shafts = np.linspace(tails, tips, 25).reshape(-1, 2)
    ax.update_datalim(shafts)
    ax.autoscale_view()
    label_points(ax, tips, vectors.index, obstacles=shafts, color=_ARROW)
