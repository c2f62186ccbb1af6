"""Where figures are drawn, and how they are saved.

Everything is set on the axes themselves, so that a user's Matplotlib settings stay as they were.
"""

import textwrap
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from vastpca.errors import OptionError

Target = Axes | Figure | np.ndarray | None
"""Axes to draw on, an empty figure to size and fill, or None for a new pyplot figure."""

INK, FAINT = "#333333", "#cccccc"
_OWN_FIGURE = "vastpca"  # the gid of a figure that may be resized


def panel(target: Target, size: tuple[float, float] = (5.6, 4.6), is_3d: bool = False) -> Any:
    """The axes of a figure with one panel. A new figure gets `size`, in inches."""
    if isinstance(target, np.ndarray):
        raise OptionError("This figure has one panel. Give a single Axes as ax=.")
    ax: Any = target
    if not isinstance(target, Axes):
        ax = _figure(target, size).add_subplot(projection="3d" if is_3d else None)
    if is_3d != (ax.name == "3d"):
        raise OptionError('Axes made with projection="3d" go with three components, and only so.')
    return _styled(ax)


def panels(
    target: Target, shape: tuple[int, int], size: tuple[float, float]
) -> tuple[np.ndarray, Axes]:
    """A grid of axes, and the axes beside which its legend goes. Given axes are subdivided."""
    rows, columns = shape
    if rows * columns == 1 and not isinstance(target, np.ndarray):
        ax = panel(target, size)
        return np.array([[ax]]), ax
    if isinstance(target, np.ndarray | list | tuple):
        if np.size(target) != rows * columns:
            raise OptionError(f"ax= holds {np.size(target)} axes, but must be {rows} x {columns}.")
        grid = np.array([_styled(ax) for ax in np.ravel(target)]).reshape(shape)
        return grid, grid[0, -1]

    given = panel(target, size)
    figure, spec = given.figure, given.get_subplotspec()
    if spec is None:
        raise OptionError("This figure has several panels. Give ax= from `plt.subplots`.")
    given.remove()
    # The legend gets a thin column of its own: on a panel, it would push the rows apart.
    cells = spec.subgridspec(rows, columns + 1, width_ratios=[1] * columns + [0.001])
    grid = np.array([_styled(figure.add_subplot(cells[at])) for at in np.ndindex(shape)])
    side = figure.add_subplot(cells[:, -1])
    side.set_axis_off()
    return grid.reshape(shape), side


def widen(ax: Axes, inches: float) -> None:
    """Widen the figure for a legend, unless the user chose its size."""
    figure: Any = ax.figure
    if figure.get_gid() == _OWN_FIGURE:
        figure.set_figwidth(figure.get_figwidth() + inches)


def origin_lines(ax: Axes, horizontal: bool = True) -> None:
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    if horizontal:
        ax.axhline(0, color=FAINT, linewidth=0.6, zorder=0)


def add_note(ax: Axes, sentence: str, width: int = 76) -> None:
    """Add, in small print above the axes, something that a reader needs to know."""
    text = f"{ax.get_title('left')}\n{textwrap.fill(sentence, width)}".strip()
    ax.set_title(text, loc="left", fontsize=8, color="#555555")


def add_fallback_fonts(figure: Figure) -> None:
    """Let labels fall back on any installed font that has the letters which theirs lacks."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            own = fontManager.findfont(text.get_fontproperties())
            lacking = set(map(ord, text.get_text().replace("\n", ""))) - _letters(own)
            others = sorted({family for code in lacking if (family := _family_with(code))})
            text.set_fontfamily([*text.get_fontfamily(), *others])


def save(figure: Figure, file: Any, format: str, dpi: int = 300) -> None:
    """Write a figure with text that stays editable, and that journals accept."""
    # Matplotlib takes these only as settings; they last for this one call.
    editable: Any = {"svg.fonttype": "none", "pdf.fonttype": 42}
    with matplotlib.rc_context(editable), warnings.catch_warnings():
        if format == "svg":  # The viewer draws its text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(file, format=format, dpi=dpi, bbox_inches="tight")


def _figure(figure: Figure | None, size: tuple[float, float]) -> Figure:
    if figure is None:
        # Only a figure that pyplot knows shows in a notebook or a window.
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(size)
    figure.set_gid(_OWN_FIGURE)
    figure.set_layout_engine("constrained")
    return figure


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    return ax


@cache
def _letters(path: str) -> frozenset[int]:
    # Matplotlib's font cache may list a font that has since been uninstalled.
    return frozenset(FT2Font(path).get_charmap() if Path(path).exists() else ())


@cache
def _family_with(letter: int) -> str | None:
    # Matplotlib's own Last Resort font has a placeholder for every letter.
    fonts = (font for font in fontManager.ttflist if "Last Resort" not in font.name)
    return next((font.name for font in fonts if letter in _letters(font.fname)), None)
