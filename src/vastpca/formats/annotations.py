"""Sample and feature annotations that a container keeps as one vector a column."""

from collections.abc import Sequence

import pandas as pd

from vastpca.formats.containers import Node, text
from vastpca.sources.arrays import native

MEMORY_SHARE = 0.25
BYTES_PER_TEXT = 120  # Python's objects, while a column is read


def read_annotations(columns: Sequence[Node], size: int, memory: int) -> pd.DataFrame | None:
    """The columns of this length. If all would not fit, those with the longest text are left out.

    Whole protocols are repeated for every sample of some files, at gigabytes a column.
    """
    columns = [
        node
        for node in columns
        if node.shape == (size,) and (node.is_numeric or node.dtype.kind in "OSTU")
    ]
    costs = {node.name: size * _bytes_per_cell(node) for node in columns}
    room, kept = memory * MEMORY_SHARE, set()
    for name in sorted(costs, key=costs.__getitem__):
        if (room := room - costs[name]) >= 0:
            kept.add(name)
    table = {node.name: _column(node) for node in columns if node.name in kept}
    return pd.DataFrame(table) if table else None


def _bytes_per_cell(node: Node) -> float:
    if node.is_numeric:
        return 8
    first = text(node.values(slice(0, 256)))
    return BYTES_PER_TEXT + node.dtype.itemsize + sum(map(len, first)) / len(first)


def _column(node: Node) -> pd.Series:
    values = node.values()
    if node.is_numeric:
        return pd.Series(
            values if values.dtype.kind == "b" else values.astype(native(values.dtype))
        )
    return pd.Series(text(values))
