"""Colours that colour-blind readers can tell apart, and the groups that they stand for."""

import re
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from vastpca.analysis.annotations import CATEGORY, NUMBER, kind_of

# Okabe and Ito's palette, then the colours of Tol's muted palette that lie furthest from it.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#000000", "#f0e442", "#882255", "#332288", "#999933", "#117733"),
)
BLUE, VERMILION = PALETTE[0], PALETTE[3]
UNKNOWN, OTHER = "#bbbbbb", "#e3d5b8"
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"


@dataclass(frozen=True)
class Groups:
    """A column as categories. After the first `named` come the pooled rest and the unknown."""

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
