"""Sheets: tables of annotations, whose rows are found by the ids in one of their columns."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.collection.annotations import as_text, compact, overlaid, with_one_spelling_each
from vastpca.collection.spelling import folded
from vastpca.collection.tables import TextTable
from vastpca.errors import BudgetError, InputError, listing
from vastpca.formats.text.cells import (
    TEXT,
    distinct_names,
    is_text,
    is_word,
    names_ids,
    stray_words,
    typed_arrow,
)

# What R, pandas and readr call a column of row numbers.
_UNNAMED = r"column_\d+|Unnamed: 0(\.\d)?|\.\.\.\d"
_ROW_NAMES = re.compile(_UNNAMED + r"|X(\.\d)?|index(_\d+)?|level_\d|(?i:row[\W_]?(names?)?)")
_BYTES_PER_ROW = 150  # while ids are matched, or one column is given its type
# How surely a column holds ids, going by its name.
_ROW_NUMBERS, _ANY_NAME, _ID_NAME, _THE_NAME = range(4)


class Match(NamedTuple):
    """How the ids meet one column."""

    column: str
    rows: np.ndarray  # of each id, or -1
    found: int
    rank: int


class _Keys:
    """A column that may hold ids, as text."""

    def __init__(self, name: str, cells: pa.ChunkedArray, noun: str) -> None:
        blank = pc.equal(cells, "")
        self.cells = pc.if_else(blank, None, cells) if pc.any(blank).as_py() else cells
        self.is_whole = bool(pc.all(pc.match_substring_regex(self.cells, r"^\d{1,15}$")).as_py())
        numbers = self.cells.drop_null().cast(pa.int64()) if self.is_whole else [-1]
        self.low, self.high = np.min(numbers := np.asarray(numbers)), np.max(numbers)
        self.counts_up = self.low in (0, 1) and bool((np.diff(numbers) == 1).all())
        if _ROW_NAMES.fullmatch(name):
            self.rank = _ROW_NUMBERS if self.is_whole else _ID_NAME
        elif name.lower() == noun:
            self.rank = _THE_NAME
        else:
            is_serial = self.counts_up and name.lower() == "id"
            self.rank = _ID_NAME if names_ids(name) and not is_serial else _ANY_NAME

    @cached_property
    def is_unique(self) -> bool:
        return pc.count_distinct(self.cells).as_py() == len(self.cells) - self.cells.null_count

    @property
    def could_be_ids(self) -> bool:
        """Whether it has words, or many whole numbers, and none of them twice."""
        has_words = any(map(is_word, self.cells.drop_null()[:100].to_pylist()))
        return (has_words or (self.is_whole and len(self.cells) >= 10)) and self.is_unique

    @cached_property
    def _loose(self) -> pa.ChunkedArray:
        return _loosely(self.cells)

    def rows(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Each id's first row, or -1. Case and spaces may differ where that leaves no doubt."""
        rows = _first_rows(self.cells, ids)
        if self.is_whole or not len(left := np.flatnonzero(rows < 0)):
            return rows
        loose = _loosely(ids.take(left))
        near = _first_rows(self._loose, loose)
        if (near >= 0).any():
            alike = self._loose.filter(pc.is_in(self._loose, loose))
            doubtful = pa.concat_arrays([_repeated(alike), _repeated(_loosely(ids))])
            rows[left] = np.where(pc.is_in(loose, doubtful), -1, near)
        return rows


def _arrow(values: pd.Index | pd.Series) -> pa.ChunkedArray:
    if isinstance(values, pd.RangeIndex):
        return pa.chunked_array([pa.array(values.to_numpy()).cast(pa.large_string())])
    cells = pa.array(as_text(values))
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _loosely(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_normalize(cells, "NFKD")), r"[\s\pZ\p{Cf}]+", ""
    )


def _repeated(cells: pa.ChunkedArray) -> pa.Array:
    values, counts = pc.value_counts(cells).flatten()
    return values.filter(pc.greater(counts, 1))


def _first_rows(keys: pa.ChunkedArray, ids: pa.ChunkedArray) -> np.ndarray:
    # Arrow builds a hash table of the second argument, so a long sheet is first cut down.
    near = np.arange(len(keys))
    if 4 * len(ids) < len(keys):
        near = np.flatnonzero(pc.is_in(keys, ids, skip_nulls=True))
        keys = keys.take(near)
    return np.append(near, -1)[pc.index_in(ids, keys, skip_nulls=True).fill_null(-1).to_numpy()]


class Table(ABC):
    """One sheet of samples or of features. Its id column is whichever matches best."""

    name: str
    noun: str  # "sample" or "feature"
    names: list[str]
    n_rows: int
    nbytes: int = 0  # that it holds, and the caller does not
    platform: str | None = None

    @abstractmethod
    def column(self, name: str, rows: np.ndarray) -> Any:
        """A pandas array of the values in these rows. Row -1 has none."""

    @abstractmethod
    def _cells(self, name: str, head: bool) -> pa.ChunkedArray:
        """A column as text, or with `head` its first part."""

    def _id_names(self) -> list[str]:
        return self.names

    def _is_index(self, name: str) -> bool:
        """Whether this is an index that somebody gave a DataFrame."""
        return False

    @cached_property
    def keys(self) -> dict[str, _Keys]:
        """The columns that may hold ids. One of fractions or mostly of repeats does not."""

        def is_varied(cells: pa.ChunkedArray) -> bool:
            filled = cells.filter(pc.not_equal(cells, ""))
            fractions = pc.match_substring_regex(filled[:1000], r"^-?\d*\.\d{3,}")
            if 2 * np.count_nonzero(fractions) > len(fractions):
                return False
            return 2 * pc.count_distinct(filled).as_py() > len(filled)

        return {
            name: _Keys(name, self._cells(name, False), self.noun)
            for position, name in enumerate(self._id_names())
            if not position
            or names_ids(name)
            or all(is_varied(self._cells(name, head)) for head in (True, False))
        }

    def count(self, ids: pd.Index) -> int:
        """How many of these ids it has, leaving aside row numbers that may not be ids."""
        matches = self._matches(ids)
        sure = (m for m in matches if m.rank > _ROW_NUMBERS or self._numbers_are_ids(m, ids))
        return max((match.found for match in sure), default=0)

    def match(self, ids: pd.Index) -> Match | None:
        """The column that holds these ids, or None if none has any. Doubt is an error."""
        matches = self._matches(ids)
        named = self._best_named([m for m in matches if m.rank > _ROW_NUMBERS], ids)
        numbers = max((m for m in matches if m.rank == _ROW_NUMBERS), key=_merit, default=None)
        if numbers is None or (named and _outweighs(named, numbers)):
            return named
        if not self._numbers_are_ids(numbers, ids):
            # A feature sheet may be another input's, and a column of that very name ends the doubt.
            is_named = any(keys.rank == _THE_NAME for keys in self.keys.values())
            if (self.noun == "feature" and not named) or (is_named and ids.dtype.kind != "i"):
                return named
            raise InputError(
                f"The {self.noun} ids ({listing(ids[:4], 3)}) match column {numbers.column!r} of "
                f"{self.name} best, but that looks like row numbers, as R and pandas write them. "
                f"{self._remedy(ids)}"
            )
        return numbers

    def _matches(self, ids: pd.Index) -> list[Match]:
        wanted, matches = _arrow(ids), []
        for name, keys in self.keys.items():
            rows = keys.rows(wanted)
            if found := int(np.count_nonzero(rows >= 0)):
                matches.append(Match(name, rows, found, keys.rank))
        return matches

    def _best_named(self, matches: list[Match], ids: pd.Index) -> Match | None:
        """The column with most ids. Numbers also match by chance, so there names count too."""
        if not matches:
            return None
        best = max(matches, key=_merit)
        keys = self.keys[best.column]
        if not keys.is_whole:
            return best
        close = [match for match in matches if 2 * match.found >= best.found]
        if (surest := max(close, key=lambda match: match.rank)).rank > best.rank and (
            keys.counts_up or surest.rank == _THE_NAME
        ):
            best, keys = surest, self.keys[surest.column]
        for other in close:
            is_rival = other.found == best.found or (keys.counts_up and best.rank == _ANY_NAME)
            is_rival &= other.rank == best.rank and self.keys[other.column].is_unique
            if is_rival and not np.array_equal(other.rows, best.rows):
                raise InputError(
                    f"Columns {best.column!r} and {other.column!r} of {self.name} both hold "
                    f"numbers like the {self.noun} ids, in different rows. {self._remedy(ids)}"
                )
        if (
            ids.dtype.kind == "i"
            and (keys.low, keys.high) == (1, len(ids))
            and best.rank > _ANY_NAME
        ):
            raise InputError(
                f"Column {best.column!r} of {self.name} counts from 1. {self._remedy(ids)}"
            )
        return best

    def _numbers_are_ids(self, match: Match, ids: pd.Index) -> bool:
        """Whether a column of whole numbers without a name holds ids, rather than row numbers."""
        keys, is_complete = self.keys[match.column], match.found in (len(ids), self.n_rows)
        if ids.dtype.kind == "i":  # The data has positions, not ids.
            return is_complete and keys.low == 0
        if keys.high > 10 * self.n_rows + 100:
            return True
        others = (other for other in self.keys.values() if other.rank > _ROW_NUMBERS)
        has_ids = any(keys.could_be_ids for keys in others)
        return is_complete and (self._is_index(match.column) or not has_ids)

    def _remedy(self, ids: pd.Index) -> str:
        if ids.dtype.kind == "i":
            return (
                f"The data has no {self.noun} ids, so give the sheet a column {self.noun!r} with "
                "their positions, from 0."
            )
        return f"Give the name {self.noun!r} to the column that holds the ids."

    def no_match(self, ids: pd.Index) -> InputError:
        name, keys = max(self.keys.items(), key=lambda item: item[1].rank)
        examples = listing(keys.cells.drop_null()[:3].to_pylist())
        return InputError(
            f"No column of {self.name} holds the {self.noun} ids ({listing(ids[:3])}); its column "
            f"{name!r} has {examples}. Add a column of {self.noun} ids, or set --samples if those "
            f"are not the {self.noun}s."
        )

    def repeated_rows(self, match: Match) -> np.ndarray:
        """The rows of the matched ids that have more than one."""
        keys = self.keys[match.column]
        if np.count_nonzero(keys.cells.is_valid()) == match.found or keys.is_unique:
            return np.zeros(0, int)
        repeated = _repeated(keys.cells)
        repeated = repeated.filter(pc.is_in(repeated, keys.cells.take(match.rows[match.rows >= 0])))
        return np.flatnonzero(pc.is_in(keys.cells, repeated))

    def annotations(self, match: Match) -> list[str]:
        """The columns other than the ids, and than row numbers."""
        numbers = [
            n for n, keys in self.keys.items() if keys.is_whole and re.fullmatch(_UNNAMED, n)
        ]
        return [name for name in self.names if name != match.column and name not in numbers]


def _merit(match: Match) -> tuple[int, int]:
    return match.found, match.rank


def _outweighs(named: Match, numbers: Match) -> bool:
    """A column that is named as ids wins over row numbers even if it lacks some of the ids."""
    return named.found >= numbers.found / (1 if named.rank == _ANY_NAME else 2)


class _FileTable(Table):
    def __init__(self, text: TextTable, noun: str) -> None:
        self._text, self.noun, self.platform = text, noun, text.platform
        self.name, self.names, self.n_rows = text.name, text.names, text.n_rows
        self.nbytes = text.nbytes

    def column(self, name: str, rows: np.ndarray) -> Any:
        # Only these rows decide the type, so that a row of units or totals leaves numbers numbers.
        cells, wanted = self._text[name], pa.array(rows, mask=rows < 0)
        if 2 * pc.count_distinct(cells[:100_000]).as_py() > len(cells[:100_000]):
            return typed_arrow(cells.take(wanted).fill_null(""), self._text.delimiter)
        coded = cells.dictionary_encode().combine_chunks().take(wanted)
        codes, used = pd.factorize(coded.indices.fill_null(-1).to_numpy())
        distinct = coded.dictionary.take(pa.array(used, mask=used < 0)).fill_null("")
        values = typed_arrow(pa.chunked_array([distinct]), self._text.delimiter)
        return compact(values, codes)

    def _cells(self, name: str, head: bool) -> pa.ChunkedArray:
        return self._text.cells(name, 1 if head else None)

    def _id_names(self) -> list[str]:
        return self.names[:1] if self._text.from_geo else self.names


class _FrameTable(Table):
    def __init__(self, frame: pd.DataFrame, noun: str) -> None:
        self.name, self.noun = "the sheet" if noun == "sample" else "the feature sheet", noun
        levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
        names = distinct_names(
            [*map(str, frame), *(str(level.name or "index") for level in levels)]
        )
        self._index = dict(zip(names[frame.shape[1] :], levels, strict=True))
        columns = zip(names, (column for _, column in frame.items()), strict=False)
        self._columns = {**self._index, **dict(columns)}
        named = [name for name, level in self._index.items() if level.name == name]
        self.names, self.n_rows = [*names[: frame.shape[1]], *named], len(frame)

    def column(self, name: str, rows: np.ndarray) -> Any:
        return pd.Series(self._columns[name].array).reindex(rows).array

    def _cells(self, name: str, head: bool) -> pa.ChunkedArray:
        values = self._columns[name]
        return _arrow(pd.Series(values.array[:10_000]) if head else values).fill_null("")

    def _id_names(self) -> list[str]:
        return list(self._columns)

    def _is_index(self, name: str) -> bool:
        return name in self._index and not self._index[name].equals(pd.RangeIndex(self.n_rows))


def read_one(sheet: Any, noun: str, memory: float = math.inf) -> Table:
    """A sheet of samples or features from a CSV, TSV or xlsx file, or from a DataFrame."""
    if isinstance(sheet, pd.DataFrame):
        return _FrameTable(sheet, noun)
    if not isinstance(sheet, str | os.PathLike):
        raise InputError(f"The sheet is a {type(sheet).__name__}. Give a path or a DataFrame.")
    text = TextTable(sheet, memory=memory, platform=noun == "feature").require_rows()
    _require_memory(text.name, text.nbytes + _BYTES_PER_ROW * text.n_rows, memory)
    return _FileTable(text, noun)


def read_sheet(*sheets: Any, memory: float = math.inf) -> "Sheet":
    """All the sample sheets of a job, which may take `memory` bytes between them."""
    tables: list[Table] = []
    for sheet in sheets:
        tables.append(read_one(sheet, "sample", memory))
        memory -= tables[-1].nbytes
    return Sheet(tables, memory)


def _require_memory(name: str, needed: float, memory: float) -> None:
    if needed > memory:
        raise BudgetError(
            f"The annotations in {name} need more than the {memory / 1e6:,.0f} MB of memory that "
            "is free for them. Raise --memory, or remove columns."
        )


class Sheet:
    """The sample sheets of a job. They may have different columns, different samples, or both."""

    def __init__(self, tables: Sequence[Table], memory: float) -> None:
        self._tables, self._memory = tables, memory

    def matches(self, ids: pd.Index) -> int:
        """How many of these ids the best of the sheets has."""
        return max(table.count(ids) for table in self._tables)

    def joined(
        self, ids: pd.Index, beneath: pd.DataFrame | None = None
    ) -> tuple[pd.DataFrame, list[str]]:
        """One row an id, in their order, and notes on what did not match.

        `beneath` has other annotations of the same samples. They fill in where no sheet has a row.
        """
        frames: list[pd.DataFrame] = []
        listed, notes = [], []
        for table in self._tables:
            if (match := table.match(ids)) is None:
                raise table.no_match(ids)
            frames.append(self._frame(table, match, frames))
            listed.append(match.rows >= 0)
            notes += [*_match_notes(table, match, ids), *_stray_notes(table, frames[-1])]
        self._require_agreement(frames, ids)
        if len(unlisted := np.flatnonzero(~np.any(listed, axis=0))):
            names = " or ".join(table.name for table in self._tables)
            notes.insert(0, _counted(f"Samples with no row in {names}", ids[unlisted]))
        layers = [*zip(frames, listed, strict=True)]
        if beneath is not None:
            layers.append((beneath, np.ones(len(ids), bool)))
        whole, merged = with_one_spelling_each(overlaid(layers, len(frames)))
        whole.index = ids
        return whole, notes + merged

    def _frame(self, table: Table, match: Match, others: list[pd.DataFrame]) -> pd.DataFrame:
        if len(repeated := table.repeated_rows(match)):
            ids = table.keys[match.column].cells.take(repeated).unique().to_pylist()
            raise InputError(
                f"{table.name} has more than one row for {listing(ids)} in column "
                f"{match.column!r}. Keep one row a sample or, if the ids are in another column, "
                "name that one 'sample'."
            )
        held = _BYTES_PER_ROW * len(match.rows) + sum(f.memory_usage().sum() for f in others)
        columns = {}
        for name in table.annotations(match):
            _require_memory(table.name, held, self._memory)
            columns[name] = table.column(name, match.rows)
            held += columns[name].nbytes
            pa.default_memory_pool().release_unused()
        return pd.DataFrame(columns, pd.RangeIndex(len(match.rows)), copy=False)

    def _require_agreement(self, frames: list[pd.DataFrame], ids: pd.Index) -> None:
        seen: dict[str, list[tuple[Table, pd.Series]]] = {}
        for table, frame in zip(self._tables, frames, strict=True):
            for name, column in frame.items():
                for other, earlier in seen.setdefault(folded(name), []):
                    a, b = as_text(earlier), as_text(column)
                    differ = np.flatnonzero(a.notna() & b.notna() & (a != b))
                    at = next((at for at in differ if folded(a[at]) != folded(b[at])), None)
                    if at is not None and other is not table:
                        raise InputError(
                            f"Sample {ids[at]} has {name} {a[at]!r} in {other.name}, and {b[at]!r} "
                            f"in {table.name}. Correct one, or rename one of the columns."
                        )
                seen[folded(name)].append((table, column))


def _counted(what: str, ids: Any) -> str:
    shown = listing(ids[:5].to_pylist() if hasattr(ids, "to_pylist") else ids[:5])
    more = f" and {len(ids) - 5:,} more" if len(ids) > 5 else ""
    return f"{what} ({len(ids):,}): {shown}{more}."


def _match_notes(table: Table, match: Match, ids: pd.Index) -> list[str]:
    keys, found = table.keys[match.column], match.rows >= 0
    wanted = _arrow(ids)
    unused = np.ones(table.n_rows, bool)
    unused[match.rows[found]] = False
    cases = {
        f"Samples matched to {table.name} despite letter case or spaces": wanted.filter(
            pc.not_equal(wanted, keys.cells.take(pa.array(match.rows, mask=~found)))
        ),
        f"Rows of {table.name} that match no sample": keys.cells.filter(unused).drop_null(),
    }
    notes = [_counted(case, cells) for case, cells in cases.items() if len(cells)]
    if keys.is_whole and match.rank == _ANY_NAME:
        notes.append(f"Took the sample ids of {table.name} from its column {match.column!r}.")
    return notes


def _stray_notes(table: Table, frame: pd.DataFrame) -> list[str]:
    """Where a few words keep a column of numbers from being read as numbers."""
    notes = []
    for name, column in frame.items() if isinstance(table, _FileTable) else ():
        if column.dtype == "category":
            column = pd.Series(column.cat.categories)
        if column.dtype != TEXT or is_text(head := column.dropna().iloc[:1000].tolist()):
            continue
        words = column[~column.str.fullmatch(r"[-+.,\deE]+", na=True)].iloc[:1000]
        if strays := stray_words([*head, *words]):
            notes.append(
                f"Column {name!r} of {table.name} is read as text, not numbers, because of "
                f"{listing(map(repr, strays), 3)}."
            )
    return notes
