"""Sample and feature annotations that a container keeps as one vector a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import listing
from vastpca.formats.containers import Node, text
from vastpca.formats.tables.cells import typed
from vastpca.sources.arrays import native

MEMORY_SHARE = 0.25
BYTES_PER_TEXT = 120  # Python's objects, while a column is read


def read_annotations(
    columns: Sequence[Node], size: int, memory: int, no_value: str | None
) -> tuple[pd.DataFrame | None, list[str]]:
    """The columns of this length, and a note if those with the longest text would not fit.

    Whole protocols are repeated for every sample of some files, at gigabytes a column.
    """
    usable = [c for c in columns if c.shape == (size,) and (c.is_numeric or c.is_text)]
    costs = {column: size * _bytes_per_cell(column) for column in usable}
    room, left_out = memory * MEMORY_SHARE, []
    for column in sorted(usable, key=costs.__getitem__):
        if (room := room - costs[column]) < 0:
            left_out.append(column)
    table = {c.name: _values(c, no_value) for c in usable if c not in left_out}
    names = listing(column.path for column in left_out)
    notes = [f"These annotations need more --memory and were left out: {names}."] * bool(left_out)
    return (pd.DataFrame(table) if table else None), notes


def _bytes_per_cell(column: Node) -> float:
    if column.is_numeric:
        return 8
    first = text(column.values(slice(0, 256)))
    return BYTES_PER_TEXT + column.dtype.itemsize + sum(map(len, first)) / len(first)


def _values(column: Node, no_value: str | None) -> Any:
    values = column.values()
    if column.is_text:
        codes, distinct = pd.factorize(values)
        return typed(["" if cell == no_value else cell for cell in text(distinct)])[codes]
    if no_value and (missing := values == float(no_value)).any():
        return np.where(missing, np.nan, values)
    return values if values.dtype.kind == "b" else values.astype(native(values.dtype))
