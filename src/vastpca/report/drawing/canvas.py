"""Where figures are drawn, and how they are saved.

Everything is set on the axes themselves, so that a user's Matplotlib settings stay as they were.
"""

import re
import textwrap
import warnings
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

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
_NARROW = 5.0  # In a figure that must be narrower, in inches, the legend goes below.
_INCHES = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4}
_SIZE = re.compile(r"(\d*\.?\d+)\s*(?:(?:in|cm|mm)?\s*[x,\s]\s*(\d*\.?\d+))?\s*(in|cm|mm)?")
_LEAST_INCHES, _MAX_INCHES, _MAX_PIXELS = 1.5, 100, 200_000_000

_sizes: WeakKeyDictionary[Any, tuple[float | None, float | None]] = WeakKeyDictionary()
"""The figures that are ours to resize, with the width and height that the user fixed, if any."""


def sized(target: Target, size: Any) -> Figure:
    """An empty figure of a fixed size: inches as a number or a pair, or text such as 89x60mm.

    With only a width, the height follows from what is drawn.
    """
    if not isinstance(target, Figure | None):
        raise OptionError("size= is for a new figure. Leave out ax=, or size its figure yourself.")
    text = size if isinstance(size, str) else "x".join(map(str, np.ravel(size)))
    found = _SIZE.fullmatch(text.strip().lower())
    sides = found.groups()[:2] if found else ()
    inches = [float(side) * _INCHES[found[3] or "in"] for side in sides if found and side]
    if not inches or not all(_LEAST_INCHES <= side <= _MAX_INCHES for side in inches):
        raise OptionError(
            f"--size is {size!r}, but must be a width, or a width and a height, such as 7x5 or "
            f"89mm, from {_LEAST_INCHES} to {_MAX_INCHES} inches."
        )
    figure = _new_figure() if target is None else target
    _sizes[figure] = inches[0], inches[1] if len(inches) == 2 else None
    return figure


def fixed_width(target: Any) -> float | None:
    """The width that the user chose for this figure, or for that of these axes."""
    figure = target.figure if isinstance(target, Axes) else target
    return _sizes.get(figure, (None, None))[0] if isinstance(figure, Figure) else None


def is_narrow(target: Any) -> bool:
    return (fixed_width(target) or _NARROW) < _NARROW


def set_dpi(figure: Figure, dpi: float) -> None:
    if not 10 <= dpi <= (_MAX_PIXELS / figure.get_size_inches().prod()) ** 0.5:
        raise OptionError(
            f"--dpi is {dpi:g}, but must be at least 10 and give at most "
            f"{_MAX_PIXELS // 10**6} million pixels. Journals ask for 300 to 1200."
        )
    figure.set_dpi(dpi)


def add_title(ax: Axes, title: str) -> None:
    """Above a figure of our own; otherwise above the axes and their notes."""
    figure: Any = ax.figure
    title = title.replace("$", r"\$")
    if figure in _sizes:
        lines = textwrap.wrap(title, int(10 * figure.get_figwidth()))
        figure.suptitle("\n".join(lines), fontsize=12)
        grow(ax, height=0.25 * len(lines))
    else:
        ax.set_title(title + "\n" * len(ax.get_title("left").splitlines()))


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


def grow(ax: Axes, width: float = 0, height: float = 0) -> None:
    """Enlarge a figure of our own by so many inches, where the user did not fix its size."""
    figure: Any = ax.figure
    if figure in _sizes:
        fixed, (wide, high) = _sizes[figure], figure.get_size_inches()
        figure.set_size_inches(fixed[0] or wide + width, fixed[1] or high + height)


def origin_lines(ax: Axes, horizontal: bool = True) -> None:
    ax.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    if horizontal:
        ax.axhline(0, color=FAINT, linewidth=0.6, zorder=0)


def add_note(ax: Axes, sentence: str, width: int = 76) -> None:
    """Add, in small print above the axes, something that a reader needs to know."""
    width = min(width, int(13 * (fixed_width(ax) or _MAX_INCHES)))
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


def save(figure: Figure, file: Any, format: str, dpi: float = 300) -> None:
    """Write a figure with text that stays editable, and that journals accept."""
    # Matplotlib takes these only as settings; they last for this one call.
    editable: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "vastpca"}
    with matplotlib.rc_context(editable), warnings.catch_warnings():
        if format == "svg":  # The viewer draws its text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        # Without a date, the same figure is the same file.
        undated: Any = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        crop = None if fixed_width(figure) else "tight"
        figure.savefig(file, format=format, dpi=dpi, bbox_inches=crop, metadata=undated)


def _figure(figure: Figure | None, size: tuple[float, float]) -> Figure:
    figure = _new_figure() if figure is None else figure
    width, height = _sizes.setdefault(figure, (None, None))
    # The text stays as large in a narrower figure, so its height cannot shrink as much.
    factor = min(max(width / size[0], 0.8), 1) if width else 1
    figure.set_size_inches(width or size[0], height or factor * size[1])
    figure.set_layout_engine("constrained")
    return figure


def _new_figure() -> Figure:
    # Only a figure that pyplot knows shows in a notebook or a window.
    from matplotlib import pyplot

    return pyplot.figure()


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
