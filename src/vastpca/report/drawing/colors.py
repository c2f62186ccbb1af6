"""Colours for groups and numbers, and the legend and colour bar that explain them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from vastpca.collection.columns import CATEGORY, NUMBER, kind_of
from vastpca.report.drawing.canvas import widen
from vastpca.report.wording import escaped

# For colour-blind readers: Okabe and Ito's palette, then four colours of Tol's muted one.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#000000", "#f0e442", "#882255", "#332288", "#999933", "#117733"),
)
BLUE, VERMILION = PALETTE[0], PALETTE[3]
UNKNOWN, OTHER = "#bbbbbb", "#e3d5b8"
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"
_LEGEND_ROWS = 22


@dataclass(frozen=True)
class Groups:
    """A column as categories. "other" and "unknown" may follow the first `named` names."""

    title: str
    names: list[str]
    colors: list[str]
    codes: np.ndarray
    named: int

    @classmethod
    def of(cls, column: pd.Series, limit: int = len(PALETTE)) -> "Groups":
        """Name the `limit` largest categories. Colours repeat once the palette is used up."""
        codes, values = pd.factorize(column)
        sizes = np.bincount(codes[codes >= 0], minlength=len(values))
        kept = list(np.argsort(-sizes, kind="stable")[:limit])
        if getattr(column.dtype, "ordered", False):
            kept.sort(key=lambda code: values.codes[code])
        else:
            kept.sort(key=lambda code: _natural_order(values[code]))
        names = [_name(values[code]) for code in kept]
        colors = [PALETTE[rank % len(PALETTE)] for rank in range(len(kept))]

        ranks = np.full(len(values) + 1, len(kept))
        ranks[kept] = range(len(kept))
        if len(values) > limit:
            names.append(f"other ({len(values) - limit:,} more)")
            colors.append(OTHER)
        if (codes < 0).any():
            ranks[-1] = len(names)
            names.append("unknown")
            colors.append(UNKNOWN)
        return cls(str(column.name), names, colors, ranks[codes], len(kept))


def is_quantity(column: pd.Series) -> bool:
    """Whether a column calls for a colour scale. Codes and a few recurring values are groups."""
    if kind_of(column, numeric=True) != NUMBER or kind_of(column) == CATEGORY:
        return False
    return column.nunique() > max(2, min(len(column) // 3, 8))


def numbers_of(column: pd.Series) -> np.ndarray:
    """A numeric column, with NaN wherever there is no finite value."""
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def _name(value: object) -> str:
    # A column of whole numbers with a gap in it arrives as floats.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _natural_order(value: object) -> list:
    """Numbers by size, and "day 2" before "day 10"."""
    if isinstance(value, Real):
        return ["", value]
    parts = re.split(r"(\d{1,18})", str(value).casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


Section = tuple[str, Sequence[tuple[Artist, str]]]
"""A heading, which may be empty, and the symbols under it with their names."""


def draw_legend(ax: Axes, sections: list[Section]) -> None:
    title = sections[0][0] if sections else ""
    rows: list[tuple[Artist, str, bool]] = []
    for position, (heading, entries) in enumerate(sections):
        if position:
            blank = Line2D([], [], linestyle="")
            rows += [(blank, "", False), (blank, heading, True)][: 2 if heading else 1]
        rows += [(symbol, name, False) for symbol, name in entries]
    if not rows:
        return
    columns = -(-len(rows) // _LEGEND_ROWS)
    size = 8.5 if columns == 1 else 7
    legend = ax.legend(
        [symbol for symbol, _, _ in rows],
        [""] * len(rows),
        title=escaped(title),
        title_fontproperties={"weight": "bold", "size": 9},
        loc="upper left",
        bbox_to_anchor=(1.08 if ax.name == "3d" else 1.01, 1),
        alignment="left",
        ncols=columns,
        fontsize=size,
        frameon=False,
        borderaxespad=0,
        columnspacing=0.8,
        handlelength=1.4,
        handletextpad=0.5,
        labelspacing=0.4,
    )
    # Names go in afterwards, because Matplotlib drops those that start with an underscore.
    for text, (_, name, is_heading) in zip(legend.get_texts(), rows, strict=True):
        text.set_text(escaped(name, 36 if columns == 1 else 20))
        if is_heading:
            # Undo the indent that leaves room for a symbol.
            shift = -1.9 * size / 72
            text.set_transform(
                text.get_transform() + ScaledTranslation(shift, 0, ax.figure.dpi_scale_trans)
            )
            text.set(fontweight="bold", fontsize=9)
    letters = max(len(text.get_text()) for text in (*legend.get_texts(), legend.get_title()))
    widen(ax, columns * (0.4 + 0.068 * letters))


def color_bar(ax: Axes, scale: ScalarMappable, title: str, shrink: float = 0.55) -> None:
    bar: Any = ax.figure.colorbar(scale, ax=ax, shrink=shrink, aspect=16, pad=0.02)
    bar.set_label(escaped(title), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.outline.set_visible(False)
    widen(ax, 0.8)
