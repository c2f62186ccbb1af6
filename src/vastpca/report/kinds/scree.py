"""How much of the variance each component explains."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from vastpca.analysis.retention import retention
from vastpca.analysis.variance import variance_table
from vastpca.report.canvas import INK, Target, panel, remark
from vastpca.report.colors import BLUE, PALETTE
from vastpca.report.legend import draw_legend
from vastpca.results.record import Record


def scree(record: Record, *, fraction: float = 0.9, ax: Target = None) -> Axes:
    """Each component's share of the variance, the running total, and where each rule would cut."""
    shares = 100 * variance_table(record)[["ratio", "cumulative_ratio"]]
    rules = retention(record, fraction)
    names = {"fraction": f"{100 * fraction:g}% of variance", "gavish-donoho": "Gavish-Donoho"}
    numbers = np.arange(1, record.n_components + 1)

    axes = panel(ax, (5.4, 3.8))
    crowded = len(numbers) > 100
    bars = axes.bar(numbers, shares.ratio, 1 if crowded else 0.8, color=BLUE, rasterized=crowded)
    dots = 3.5 if len(numbers) <= 60 else 0
    (total,) = axes.plot(numbers, shares.cumulative_ratio, "o-", color=INK, ms=dots, linewidth=1)
    if len(numbers) <= 10:
        axes.bar_label(bars, fmt="%.1f", fontsize=8, padding=5, color=INK)

    cuts, undecided = [], []
    for at, rule in enumerate(rules.itertuples()):
        name = names.get(rule.rule, rule.rule.capitalize())
        if rules.n_components.isna()[at]:
            undecided.append(name)
            continue
        # The lines end at different heights, so that rules which agree all stay visible.
        line = axes.axvline(rule.n_components + 0.5, ymax=0.98 - 0.05 * at, linewidth=1)
        line.set(color=PALETTE[1 + at], linestyle="--", marker="vDs"[at], markevery=[1])
        cuts.append((line, f"{name}: {rule.n_components}"))
    if undecided:
        remark(axes, f"More components are needed to mark: {', '.join(undecided)}.")

    top = shares.cumulative_ratio.max() or 100
    axes.xaxis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set(xlabel="Component", ylabel="Variance explained (%)")
    axes.set(xlim=(0.4, len(numbers) * 1.01 + 0.6), ylim=(0, 1.1 * top))
    curves = [(bars[0], "Each component"), (total, "Cumulative")]
    draw_legend(axes, [("Variance", curves), *([("Components to keep", cuts)] if cuts else [])])
    return axes
