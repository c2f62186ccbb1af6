"""Making one table of annotations from several, whose columns may differ in name and type."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.spelling import folded, with_one_spelling
from vastpca.errors import listing
from vastpca.formats.text.cells import TEXT

# Each study names its own annotations, so keeping all would take memory quadratic in the studies.
MAX_ANNOTATIONS = 200
MIN_CATEGORICAL_ROWS = 100_000  # From here on, repeated text is kept as codes.


def as_text(values: pd.Index | pd.Series) -> pd.Index:
    """Any values as text. Whole numbers have no decimal point, even beside missing values."""
    text = pd.Index(values).to_flat_index().astype(TEXT)
    return text.str.removesuffix(".0") if values.dtype.kind == "f" else text


def compact(values: Any, codes: np.ndarray) -> Any:
    """`values[codes]`, as a Categorical if that is a long column of text."""
    if values.dtype != TEXT or len(codes) < MIN_CATEGORICAL_ROWS:
        return values[codes]
    return pd.Categorical(values)[codes]


def stacked(
    tables: Sequence[pd.DataFrame | None], lengths: Sequence[int]
) -> tuple[pd.DataFrame, list[str]]:
    """Tables one below the other, and a note if the rarest columns had to be left out."""
    spellings: dict[str, str] = {}
    pieces: dict[str, list[pd.Series]] = {}
    start = 0
    for table, length in zip(tables, lengths, strict=True):
        rows = pd.RangeIndex(start, start := start + length)
        for name, column in () if table is None else _columns(table, spellings):
            pieces.setdefault(name, []).append(pd.Series(column.array, rows, copy=False))
    coverage = Counter({name: sum(map(len, columns)) for name, columns in pieces.items()})
    widest = max((len(table.columns) for table in tables if table is not None), default=0)
    kept = dict(coverage.most_common(max(MAX_ANNOTATIONS, widest)))
    columns = {name: _one_column(pieces[name], start) for name in pieces if name in kept}
    notes = []
    if rare := [name for name in pieces if name not in kept]:
        notes.append(f"The {len(rare):,} rarest annotations were left out: {listing(rare)}.")
    return pd.DataFrame(columns, pd.RangeIndex(start), copy=False), notes


def overlaid(layers: Sequence[tuple[pd.DataFrame, np.ndarray]], equals: int = 1) -> pd.DataFrame:
    """Tables of the same rows as one. Each comes with the rows that it describes.

    The first table that has a column and describes a row gives the value, even a missing one.
    Only the first `equals` tables fill in each other's missing values.
    """
    length = len(layers[0][1])
    spellings: dict[str, str] = {}
    found: dict[str, list[tuple[int, pd.Series]]] = {}
    for number, (table, _) in enumerate(layers):
        for name, column in _columns(table, spellings):
            found.setdefault(name, []).append((number, pd.Series(column.array, copy=False)))
    columns = {}
    for name, versions in found.items():
        described, filled, pieces = np.zeros(length, bool), np.zeros(length, bool), []
        for number, column in versions if versions[1:] else ():
            rows = layers[number][1]
            taken = rows & ~(filled if number < equals else described) & column.notna().to_numpy()
            described, filled = described | rows, filled | taken
            pieces.append(column[taken])
        columns[name] = _one_column(pieces, length) if pieces else versions[0][1]
    return pd.DataFrame(columns, pd.RangeIndex(length), copy=False)


def with_one_spelling_each(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """With slips in the spelling of groups mended, and notes on them."""
    columns = {}
    notes: list[str] = []
    for name, column in table.items():
        columns[name], note = (column, None) if name == "file" else with_one_spelling(column)
        notes += filter(None, [note])
    return pd.DataFrame(columns, table.index, copy=False), notes


def _columns(table: pd.DataFrame, spellings: dict[str, str]) -> Iterator[tuple[str, pd.Series]]:
    """A table's columns, under the spelling of their name that came first in any table.

    Two columns of one table stay apart if any row has a value in both.
    """
    alike: dict[str, list[str]] = {}
    for name in table:
        alike.setdefault(folded(name), []).append(name)
    for key, names in alike.items():
        first = spellings.setdefault(key, names[0])
        if len(names) == 1:
            yield first, table[names[0]]
        elif table[names].notna().sum(axis=1).max() > 1:
            yield from table[names].items()
        else:
            pieces = [table[name].reset_index(drop=True).dropna() for name in names]
            yield first, _one_column(pieces, len(table))


def _one_column(pieces: list[pd.Series], length: int) -> pd.Series:
    """Pieces that are indexed by their rows. Numbers if all have numbers, and else text."""
    pieces = [piece for piece in pieces if piece.notna().any()] or pieces[:1]
    kinds = {piece.dtype.kind for piece in pieces}
    if len(pieces) == 1 and len(pieces[0]) == length:
        return pieces[0]
    if kinds == {"b"}:
        whole = pd.concat(pieces).astype("boolean")
    elif len(pieces) == 1 or kinds <= set("iuf") or kinds == {"M"}:
        whole = pd.concat(pieces)
    else:
        whole = pd.concat([pd.Series(as_text(piece).array, piece.index) for piece in pieces])
        if length >= MIN_CATEGORICAL_ROWS and 2 * whole.nunique() < length:
            whole = whole.astype("category")
    return whole.reindex(pd.RangeIndex(length))
