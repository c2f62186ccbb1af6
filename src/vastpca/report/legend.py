"""One legend beside the axes, with a section for each thing that it explains."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from vastpca.report.canvas import widen
from vastpca.report.wording import literal

Section = tuple[str, Sequence[tuple[Artist, str]]]
"""A heading, which may be empty, and the symbols under it with their names."""

_ROWS = 22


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
    columns = -(-len(rows) // _ROWS)
    size = 8.5 if columns == 1 else 7
    legend = ax.legend(
        [symbol for symbol, _, _ in rows],
        [""] * len(rows),
        title=literal(title),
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
        text.set_text(literal(name, 36 if columns == 1 else 20))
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
    bar.set_label(literal(title), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.outline.set_visible(False)
    widen(ax, 0.8)
