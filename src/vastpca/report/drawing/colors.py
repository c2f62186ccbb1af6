"""A column as coloured groups or as numbers, and the legend and colour bar that explain it."""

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
from vastpca.report.drawing.canvas import fixed_width, grow, is_narrow
from vastpca.report.drawing.palettes import COLORS, DEFAULT, OTHER, UNKNOWN, Palette
from vastpca.report.wording import distinctive, escaped

MAX_GROUPS = len(COLORS)
_LEGEND_ROWS = 22


@dataclass(frozen=True)
class Groups:
    """A column as categories. "other" and "unknown" may follow the first `named` names."""

    title: str
    values: list[str]
    """Of the named groups, in full."""
    names: list[str]
    colors: list[str]
    codes: np.ndarray
    named: int

    @classmethod
    def of(cls, column: pd.Series, limit: int = MAX_GROUPS, palette: Palette = DEFAULT) -> "Groups":
        """Name the `limit` largest categories."""
        codes, values = pd.factorize(column)
        sizes = np.bincount(codes[codes >= 0], minlength=len(values))
        kept = list(np.argsort(-sizes, kind="stable")[:limit])
        if getattr(column.dtype, "ordered", False):
            kept.sort(key=lambda code: values.codes[code])
        else:
            kept.sort(key=lambda code: _natural_order(values[code]))
        texts = [as_text(values[code]) for code in kept]
        names, colors = distinctive(texts), palette.colors(len(kept))

        ranks = np.full(len(values) + 1, len(kept), np.int16)
        ranks[kept] = range(len(kept))
        if len(values) > limit:
            names.append(f"other ({len(values) - limit:,} more)")
            colors.append(OTHER)
        if (codes < 0).any():
            ranks[-1] = len(names)
            names.append("unknown")
            colors.append(UNKNOWN)
        return cls(str(column.name), texts, names, colors, ranks[codes], len(kept))


def is_quantity(column: pd.Series) -> bool:
    """Whether a column calls for a colour scale. Codes and a few recurring values are groups."""
    if kind_of(column, numeric=True) != NUMBER or kind_of(column) == CATEGORY:
        return False
    return column.nunique() > max(2, min(len(column) // 3, 8))


def numbers_of(column: pd.Series) -> np.ndarray:
    """A numeric column, with NaN wherever there is no finite value."""
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def as_text(value: object) -> str:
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
            rows += [] if is_narrow(ax) else [(blank, "", False)]
            rows += [(blank, heading, True)] if heading else []
        rows += [(symbol, name, False) for symbol, name in entries]
    if not rows:
        return
    columns = -(-len(rows) // _LEGEND_ROWS)
    size, limit = (8.5, 36) if columns == 1 else (7, 20)
    letters = max(len(escaped(title)), *(len(escaped(name, limit)) for _, name, _ in rows))
    owner: Any = ax
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1.08 if ax.name == "3d" else 1.01, 1)}
    if is_narrow(ax):
        owner, place, size = ax.figure, {"loc": "outside lower center"}, 8
        longest = max(len(escaped(name, limit)) for _, name, _ in rows)
        columns = max(int((fixed_width(ax) or 0) / (0.35 + 0.066 * longest)), 1)
        if len(rows) <= 8 and any(is_heading for _, _, is_heading in rows):
            columns = 1  # Or a heading could end one column, and its entries start the next.
        grow(ax, height=0.3 + 0.17 * -(-len(rows) // columns))
    legend = owner.legend(
        [symbol for symbol, _, _ in rows],
        [""] * len(rows),
        title=escaped(title),
        title_fontproperties={"weight": "bold", "size": 9},
        alignment="left",
        ncols=columns,
        fontsize=size,
        frameon=False,
        borderaxespad=0,
        columnspacing=0.8,
        handlelength=1.4,
        handletextpad=0.5,
        labelspacing=0.4,
        **place,
    )
    # Names go in afterwards, because Matplotlib drops those that start with an underscore.
    for text, (_, name, is_heading) in zip(legend.get_texts(), rows, strict=True):
        text.set_text(escaped(name, limit))
        if is_heading:
            # Undo the indent that leaves room for a symbol.
            shift = -1.9 * size / 72
            text.set_transform(
                text.get_transform() + ScaledTranslation(shift, 0, ax.figure.dpi_scale_trans)
            )
            text.set(fontweight="bold", fontsize=9)
    grow(ax, width=columns * (0.4 + 0.068 * letters))


def color_bar(ax: Axes, scale: ScalarMappable, title: str, shrink: float = 0.55) -> None:
    bar: Any = ax.figure.colorbar(scale, ax=ax, shrink=shrink, aspect=16, pad=0.02)
    bar.set_label(escaped(title), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.outline.set_visible(False)
    grow(ax, width=0.8)
