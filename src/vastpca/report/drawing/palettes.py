"""The colours of groups and of numbers: by default for colour-blind readers, or the user's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, is_color_like, to_hex

from vastpca.errors import OptionError

UNKNOWN, OTHER = "#bbbbbb", "#e3d5b8"
PER_MARKER = 12
"""So many of the default colours are safe for colour-blind readers. Later ones add a marker."""

# Okabe and Ito's palette, and four colours of Tol's muted one. Each later colour is the one
# that lies furthest, in the Oklab space, from those before it.
COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#000000", "#f0e442", "#882255", "#332288", "#999933", "#117733"),
    *("#00ee88", "#443311", "#8855dd", "#886655", "#ffaaff", "#770099"),
    *("#dd3366", "#aa99ff", "#55ddcc", "#ff9988", "#005555", "#4477ff"),
    *("#aa1100", "#66bb00", "#665588", "#442244", "#bb44bb", "#660000"),
    *("#8888aa", "#aacc77", "#3344cc", "#004400", "#dd77ee", "#bb8866"),
)
BLUE, VERMILION = COLORS[0], COLORS[3]
_MAX_QUALITATIVE = 20  # Matplotlib's sets of distinct colours have no more; its scales have 256.


@dataclass(frozen=True)
class Palette:
    """Distinct colours for groups and a scale for numbers. Either stands in for the other."""

    distinct: tuple[str, ...] | None = None
    continuous: Colormap | None = None

    @classmethod
    def of(cls, given: str | Iterable[str] | Colormap | None) -> "Palette":
        """From a Matplotlib colour map or its name, or from colours, listed or joined by commas."""
        if given is None:
            return DEFAULT
        if isinstance(given, str) and given in colormaps:
            given = colormaps[given]
        if isinstance(given, Colormap):
            if given.N > _MAX_QUALITATIVE:
                return cls(continuous=given)
            return cls(tuple(map(to_hex, given(np.arange(given.N)))), given)
        colors = [name.strip() for name in given.split(",")] if isinstance(given, str) else [*given]
        if not colors or not all(map(is_color_like, colors)):
            raise OptionError(
                f"--palette is {given!r}, but must name a Matplotlib colour map, such as tab10 or "
                "magma, or list colours, such as 'navy,#e69f00'."
            )
        distinct = tuple(map(to_hex, colors))
        stops = distinct if len(distinct) > 1 else ("white", *distinct)
        return cls(distinct, LinearSegmentedColormap.from_list("palette", stops))

    @property
    def per_marker(self) -> int:
        """After so many groups, the next ones get another marker."""
        return min(len(self.distinct or COLORS), PER_MARKER)

    def colors(self, count: int, margin: float = 0.1) -> list[str]:
        """For so many groups. Colours repeat if there are too few."""
        if self.distinct:
            return [self.distinct[at % len(self.distinct)] for at in range(count)]
        # The margin avoids the ends of the scale, which are often white or black.
        return [to_hex(rgba) for rgba in self.scale()(np.linspace(margin, 1 - margin, count))]

    def scale(self, default: str = "viridis") -> Colormap:
        return self.continuous or colormaps[default]

    def signs(self) -> tuple[str, str]:
        """The colours of negative and of positive values."""
        negative, positive = (BLUE, VERMILION) if self == DEFAULT else self.colors(2)
        return negative, positive


DEFAULT = Palette(COLORS)
