"""The times as bars, one panel a workload."""

from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    races = [list(race) for _, race in groupby(rows, key=lambda row: row["workload"])]
    figure = Figure(figsize=(7, 0.6 + 0.24 * len(rows) + 0.25 * len(races)), layout="constrained")
    panels = figure.subplots(len(races), squeeze=False, height_ratios=list(map(len, races)))
    for axes, race in zip(panels[:, 0], races, strict=True):
        names, seconds = ([row[key] for row in race] for key in ("name", "seconds"))
        colours = ["#0072B2" if name.startswith("vastpca") else "#B0B0B0" for name in names]
        axes.bar_label(axes.barh(names, seconds, color=colours), fmt="%.1f s", padding=3)
        axes.set_title(race[0]["workload"], loc="left", fontsize=10, fontweight="bold", pad=2)
        axes.set(xticks=[], xlim=(0, 1.12 * max(seconds)))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel("Time from file to scores; each workload has its own scale", fontsize=9)
    figure.savefig(path, dpi=130)
