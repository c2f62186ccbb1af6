"""The sample sheet of a result, and what each of its columns can be used as."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vastpca.analysis.lookup import label_index
from vastpca.store.record import Record

CATEGORY, NUMBER = "category", "number"

# Whole numbers under such a name are codes: batch 4 is not twice batch 2.
_NAMES_A_CODE = re.compile(
    r"(batch|plate|lane|chip|slide|cluster|leiden|louvain|group|class|site|donor|patient"
    r"|subject|replicate|(\b|_)(run|id))([\W_]?(id|no|number|code))?$",
    re.IGNORECASE,
)
_ID_LIKE = 0.8  # With more levels a sample than this, a column "explains" anything.


def sheet_of(record: Record, sheet: Any = None) -> pd.DataFrame:
    """The stored sheet, and the columns of a given path or frame, joined by sample id.

    A given column replaces a stored one of its name. `attrs["notes"]` tells of unmatched ids.
    """
    if sheet is None:
        return record.sheet
    from vastpca.collection.sheets import read_sheet

    given, notes = read_sheet(sheet).joined(record.samples)
    stored = record.sheet.drop(columns=given.columns, errors="ignore")
    joined = pd.concat([given.set_axis(record.samples), stored], axis="columns")
    joined.attrs["notes"] = notes
    return joined


def kind_of(column: pd.Series, categorical: bool = False, numeric: bool = False) -> str:
    """`CATEGORY`, `NUMBER`, or why the column is of no use: "empty", "constant" or "id-like"."""
    present = column.dropna()
    is_number = column.dtype.kind in "iuf" and not categorical
    if is_number:
        present = present[np.isfinite(present)]
    levels = present.nunique()
    if levels < 2:
        return "constant" if levels else "empty"
    if is_number and (numeric or not _holds_codes(present)):
        return NUMBER
    most_levels = len(present) - 1 if categorical else _ID_LIKE * len(present)
    return CATEGORY if levels <= most_levels else "id-like"


def kinds_of(
    sheet: pd.DataFrame, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
) -> dict[str, str]:
    """The kind of every column, given the names of those declared categories or numbers."""
    categories, numbers = _positions(sheet, categorical), _positions(sheet, numeric)
    return {
        name: kind_of(column, position in categories, position in numbers)
        for position, (name, column) in enumerate(sheet.items())
    }


def _positions(sheet: pd.DataFrame, names: Iterable[str]) -> set[int]:
    names = [names] if isinstance(names, str) else names
    return {label_index(sheet.columns, name, "sheet column") for name in names}


def _holds_codes(column: pd.Series) -> bool:
    return bool(_NAMES_A_CODE.search(str(column.name)) and (column % 1 == 0).all())
