"""Diagnostics of a fit: the scree plot, and the samples that stand out."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from vastpca.analysis import outliers as analysis
from vastpca.analysis.variance import reciprocal, retention, variance_table
from vastpca.report.arguments import Column
from vastpca.report.drawing.canvas import INK, Target, add_note, fixed_width, is_narrow, panel
from vastpca.report.drawing.colors import draw_legend
from vastpca.report.drawing.labels import label_points
from vastpca.report.drawing.palettes import DEFAULT, VERMILION, Palette
from vastpca.report.drawing.points import Points
from vastpca.report.wording import component_range, percent, point_noun
from vastpca.store.record import Record

_MAX_RINGS, _MAX_NAMED = 2000, 12


def scree(
    record: Record, *, fraction: float = 0.9, palette: Palette = DEFAULT, ax: Target = None
) -> Axes:
    """Each component's share of the variance, the running total, and where each rule would cut."""
    shares = 100 * variance_table(record)[["ratio", "cumulative_ratio"]]
    rules = retention(record, fraction)
    names = {"fraction": f"{100 * fraction:g}% of variance", "gavish-donoho": "Gavish-Donoho"}
    numbers = np.arange(1, record.n_components + 1)

    axes = panel(ax, (5.4, 3.8))
    crowded, (color, *rule_colors) = len(numbers) > 100, palette.colors(1 + len(rules))
    bars = axes.bar(numbers, shares.ratio, 1 if crowded else 0.8, color=color, rasterized=crowded)
    dots = 3.5 if len(numbers) <= 60 else 0
    (total,) = axes.plot(numbers, shares.cumulative_ratio, "o-", color=INK, ms=dots, linewidth=1)

    cuts, undecided = [], []
    for at, rule in enumerate(rules.itertuples()):
        name = names.get(rule.rule, rule.rule.capitalize())
        if rules.n_components.isna()[at]:
            undecided.append(name)
            continue
        # The lines end at different heights, so that rules which agree all stay visible.
        line = axes.axvline(rule.n_components + 0.5, ymax=0.98 - 0.05 * at, linewidth=1)
        line.set(color=rule_colors[at], linestyle="--", marker="vDs"[at], markevery=[1])
        cuts.append((line, f"{name}: {rule.n_components}"))
    if undecided:
        add_note(axes, f"More components are needed to mark: {', '.join(undecided)}.")

    top = shares.cumulative_ratio.max() or 100
    axes.xaxis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set(xlabel="Component", ylabel="Variance explained (%)")
    # Under the axis, the shares are out of the way of the curve and of the cut-offs.
    inches = axes.get_position().width * (fixed_width(axes) or 5.4)
    if len(numbers) * (0.28 if is_narrow(axes) else 0.5 if fixed_width(axes) else 0.4) <= inches:
        ticks = [f"{number}\n{share:.1f}" for number, share in enumerate(shares.ratio, start=1)]
        axes.set_xticks(numbers, ticks, fontsize=7.5 if is_narrow(axes) else 9)
        axes.set_xlabel("Component, and its variance (%)")
    axes.set(xlim=(0.4, len(numbers) * 1.01 + 0.6), ylim=(0, 1.1 * top))
    curves = [(bars[0], "Each component"), (total, "Cumulative")]
    draw_legend(axes, [("Variance", curves), *([("Components to keep", cuts)] if cuts else [])])
    return axes


def outliers(
    record: Record,
    *,
    n_components: int | None = None,
    alpha: float = analysis.ALPHA,
    color: Column = None,
    table: pd.DataFrame | None = None,
    palette: Palette = DEFAULT,
    ax: Target = None,
) -> Axes:
    """Hotelling's T-squared against the distance to the first components, with both limits.

    `table` is that of `result.outliers()`, if it is at hand.
    """
    table = analysis.outliers(record, n_components, alpha) if table is None else table
    points, xy = Points(record, color, palette=palette), table[["t2", "distance"]].to_numpy()
    flagged = worst_outliers(table)

    axes = panel(ax)
    points.draw(axes, xy)
    dashes = {"color": INK, "linestyle": "--", "linewidth": 0.8}
    axes.axvline(table.t2_limit.iloc[0], **dashes)
    key = [(axes.axhline(table.distance_limit.iloc[0], **dashes), "Limit")]
    if len(flagged):
        size = 8 if len(flagged) <= 50 else 4
        rings = xy[flagged[:_MAX_RINGS]].T
        (ring,) = axes.plot(*rings, "o", mfc="none", mec=VERMILION, ms=size, mew=size / 8, zorder=3)
        key.append((ring, "Outlier"))
        named = flagged[: 4 if is_narrow(axes) else _MAX_NAMED]
        label_points(axes, xy[named], record.samples[named], obstacles=xy)

    k = table.attrs["n_components"]
    model = component_range(k)
    share = percent(record.vector("explained_variance_ratio")[:k].sum())
    axes.set(xlabel=f"Hotelling's T² on {model} ({share})", ylabel=f"Distance from {model}")
    axes.update_datalim([(0, 0)])
    axes.margins(0.06)
    add_note(axes, f"Beyond a limit: {len(flagged):,} of {len(table):,} {point_noun(record)}s.")
    points.draw_key(axes, more=[("", key)])
    return axes


def limit_ratio(outliers: pd.DataFrame) -> np.ndarray:
    """Each sample's larger statistic as a multiple of its limit: an outlier has over 1."""
    within = outliers.t2.to_numpy() * reciprocal(outliers.t2_limit)
    away = outliers.distance.to_numpy() * reciprocal(outliers.distance_limit)
    return np.maximum(within, away**2)


def worst_outliers(outliers: pd.DataFrame) -> np.ndarray:
    """The positions of the flagged samples, the furthest out first."""
    flagged = np.flatnonzero(outliers.outlier)
    return flagged[np.argsort(-limit_ratio(outliers)[flagged], kind="stable")]
