"""Finding a sheet's column by name, and telling what it can be used as."""

import difflib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from vastpca.errors import OptionError, listing

CATEGORY, NUMBER = "category", "number"

# Whole numbers under such a name are codes: batch 4 is not twice batch 2.
_NAMES_A_CODE = re.compile(
    r"(batch|plate|lane|chip|slide|cluster|leiden|louvain|group|class|site|donor|patient"
    r"|subject|replicate|(\b|_)(run|id))([\W_]?(id|no|number|code))?$",
    re.IGNORECASE,
)
_ID_LIKE = 0.8  # With more levels a sample than this, a column "explains" anything.
_MAX_COMPARED = 100_000  # A search for similar spellings among more labels would take seconds.


def label_index(labels: pd.Index, label: object, noun: str) -> int:
    """The first position of a label. On a command line, integer labels arrive as text."""
    text = str(label)
    numbered = labels.dtype.kind in "iu"
    found = np.flatnonzero(labels == (int(text) if numbered and text.isdecimal() else text))
    if found.size:
        return int(found[0])
    spellings = {str(name).lower(): name for name in labels[:_MAX_COMPARED]}
    if not numbered and (close := difflib.get_close_matches(text.lower(), spellings, n=3)):
        hint = f"Did you mean {' or '.join(repr(spellings[name]) for name in close)}?"
    else:
        hint = f"Choose from {listing(labels)}." if len(labels) else "There are none."
    raise OptionError(f"There is no {noun} {text!r}. {hint}")


def kind_of(column: pd.Series, categorical: bool = False, numeric: bool = False) -> str:
    """`CATEGORY`, `NUMBER`, or why the column is of no use: "empty", "constant" or "id-like"."""
    present = column.dropna()
    is_number = column.dtype.kind in "iuf" and not categorical
    if is_number:
        present = present[np.isfinite(present)]
    levels = present.nunique()
    if levels < 2:
        return "constant" if levels else "empty"
    if is_number and (numeric or not holds_codes(present)):
        return NUMBER
    most_levels = len(present) - 1 if categorical else _ID_LIKE * len(present)
    return CATEGORY if levels <= most_levels else "id-like"


def kinds_of(
    sheet: pd.DataFrame, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
) -> dict[str, str]:
    """The kind of every column, given the names of those declared categories or numbers."""
    categories, numbers = _positions(sheet, categorical), _positions(sheet, numeric)
    if both := [sheet.columns[position] for position in sorted(categories & numbers)]:
        raise OptionError(
            f"{listing(both)} cannot be both --categorical and --numeric. Choose one."
        )
    return {
        name: kind_of(column, position in categories, position in numbers)
        for position, (name, column) in enumerate(sheet.items())
    }


def _positions(sheet: pd.DataFrame, names: Iterable[str]) -> set[int]:
    names = [names] if isinstance(names, str) else names
    return {label_index(sheet.columns, name, "sheet column") for name in names}


def holds_codes(column: pd.Series) -> bool:
    return bool(_NAMES_A_CODE.search(str(column.name)) and (column % 1 == 0).all())
