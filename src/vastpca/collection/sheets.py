"""Tables that are read whole: sample sheets, manifests, lists of ids and GMT gene sets."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.text.cells import TEXT, distinct_names, names_ids, stray_words, typed_frame
from vastpca.formats.text.layout import ANY_DELIMITER, find_layout, is_comment, padded, trimmed
from vastpca.formats.text.lines import Row, open_lines
from vastpca.formats.text.numeric_ids import counts_up, numbers_rows
from vastpca.sources import locations

BLOCK, LARGEST_TABLE = 1 << 20, 1 << 28  # characters
NOT_SPACES = ANY_DELIMITER.replace(" ", "")  # A lone column of paths or ids may hold spaces.


@dataclass(frozen=True)
class Sheet:
    """Annotations whose id column is whichever matches the samples."""

    name: str
    table: pd.DataFrame
    keys: pd.DataFrame  # every column that could hold the ids, as text
    delimiter: str | None = None  # of a file, whose table is still text

    def matches(self, ids: pd.Index) -> int:
        """How many of these ids the best id column has."""
        return int((self._best_column(_as_text(ids))[1] >= 0).sum())

    def joined(self, ids: pd.Index) -> tuple[pd.DataFrame, list[str]]:
        """One row an id, in their order, and notes on what did not match."""
        wanted = _as_text(ids)
        column, rows = self._best_column(wanted)
        keys, found = pd.Index(self.keys[column]), rows >= 0
        if not found.any():
            raise InputError(
                f"No column of {self.name} holds the sample ids ({listing(wanted, 3)}); its "
                f"column {column!r} has {listing(keys, 3)}. Add a column of sample ids, or set "
                "--samples if those are not the samples."
            )
        repeated = keys[keys.duplicated()].unique().intersection(keys[rows[found]])
        if len(repeated):
            raise InputError(
                f"{self.name} has more than one row for {listing(repeated)} in column "
                f"{column!r}. Keep one row a sample."
            )
        table = self.table.drop(columns=column, errors="ignore").reindex(rows)
        notes = self._unmatched(wanted, keys, rows)
        if self.delimiter:
            # Typed only now, so that a row of units or totals cannot turn numbers into text.
            columns = {name: cells.tolist() for name, cells in table.fillna("").items()}
            table = typed_frame(columns, self.delimiter).reindex(range(len(ids)))
            notes += [note for name in table if (note := self._suspected_typo(name, table[name]))]
        return table.set_axis(ids), notes

    def _suspected_typo(self, name: str, column: pd.Series) -> str | None:
        """A note if a cell looks mistyped, so that it makes a group of its own or numbers text."""
        if column.dtype != TEXT:
            return None
        levels = pd.Index(column.dropna().unique())
        if strays := stray_words(levels):
            problem = f"is read as text, not numbers, because of {listing(map(repr, strays), 3)}"
        elif (alike := _folded(levels).duplicated(keep=False)).any():
            problem = f"has values that differ only by case or spaces: {listing(levels[alike])}"
        else:
            return None
        return f"Column {name!r} of {self.name} {problem}."

    def _unmatched(self, wanted: pd.Index, keys: pd.Index, rows: np.ndarray) -> list[str]:
        found = rows >= 0
        respelled = wanted[found][wanted[found] != keys[rows[found]]]
        unused = keys.delete(rows[found])
        cases = {
            f"Samples matched to {self.name} despite letter case or spaces": respelled,
            f"Samples with no row in {self.name}": wanted[~found],
            f"Rows of {self.name} that match no sample": unused[unused != ""],
        }
        return [
            f"{case} ({len(ids):,}): {listing(ids)}." for case, ids in cases.items() if len(ids)
        ]

    def _best_column(self, ids: pd.Index) -> tuple[str, np.ndarray]:
        """The column that has most of the ids, and each id's row in it or -1."""
        folded = _folded(ids)
        best, best_rows, best_rank = "", np.full(len(ids), -1), (-1, False)
        for name, (keys, folded_keys) in self._id_candidates.items():
            rows = _rows(keys, ids)
            if (rows < 0).any():
                loose = _rows(folded_keys.where(~folded_keys.duplicated(keep=False), ""), folded)
                rows = np.where((rows < 0) & ~folded.duplicated(keep=False), loose, rows)
            rank = (int((rows >= 0).sum()), names_ids(name) and name in self.table)
            if rank > best_rank:
                best, best_rows, best_rank = name, rows, rank
        return best, best_rows

    @cached_property
    def _id_candidates(self) -> dict[str, tuple[pd.Index, pd.Index]]:
        """Columns that may hold the ids, as given and folded. One of mostly repeats does not."""
        columns = {name: pd.Index(keys) for name, keys in self.keys.items()}
        varied = [
            name
            for position, (name, keys) in enumerate(columns.items())
            if position == 0 or names_ids(name) or 2 * keys.nunique() > (keys != "").sum()
        ]
        return {name: (columns[name], _folded(columns[name])) for name in varied}


def _as_text(values: pd.Index | pd.Series) -> pd.Index:
    text = pd.Index(values).to_flat_index().astype(TEXT).fillna("")
    return text.str.removesuffix(".0") if values.dtype.kind == "f" else text


def _folded(ids: pd.Index) -> pd.Index:
    return ids.str.lower().str.replace(r"\s+", "", regex=True)


def _rows(keys: pd.Index, ids: pd.Index) -> np.ndarray:
    """Where each id first occurs among the keys, or -1."""
    first = np.flatnonzero(~keys.duplicated() & (keys != ""))
    return np.append(first, -1)[keys[first].get_indexer(ids)]


def read_sheet(sheet: "locations.Location | pd.DataFrame") -> Sheet:
    """A sheet from a CSV, TSV or xlsx file, or from a DataFrame."""
    if isinstance(sheet, pd.DataFrame):
        return _frame_sheet(sheet)
    if not isinstance(sheet, str | os.PathLike):
        raise InputError(f"The sheet is a {type(sheet).__name__}. Give a path or a DataFrame.")
    name, rows, delimiter = _read_rows(sheet, ANY_DELIMITER)
    table = _as_frame(name, rows)
    return Sheet(name, table, table, delimiter)


def _frame_sheet(frame: pd.DataFrame) -> Sheet:
    table = frame.set_axis(distinct_names(map(str, frame.columns)), axis=1)
    has_labels = frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index)
    levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
    names = distinct_names([*table.columns, *(str(level.name or "index") for level in levels)])
    index = dict(zip(names[table.shape[1] :], levels, strict=True))
    # Row numbers come last: they are the ids only if no column matches as many.
    columns = {**index, **table} if has_labels else {**table, **index}
    keys = pd.DataFrame({name: _as_text(values) for name, values in columns.items()})
    named = {name: level for name, level in index.items() if level.name == name}
    return Sheet("the sheet", table.reset_index(drop=True).assign(**named), keys)


def read_table(location: locations.Location) -> pd.DataFrame:
    """A table with a header, as text. Blank cells are empty strings."""
    name, rows, _ = _read_rows(location, NOT_SPACES)
    return _as_frame(name, rows)


def read_ids(location: locations.Location) -> list[str]:
    """A list with one id a line, or the first column of a table that is not row numbers."""
    _, rows, _ = _read_rows(location, NOT_SPACES)
    header = rows[0].cells
    table = list(zip(*(padded(row.cells, 2) for row in rows[1:]), strict=True))
    is_vector = len(header) == 2 and not header[0] and table and counts_up(table[0])
    if is_vector or (table and len(header) > 1 and numbers_rows(header, table)):
        return [name for name in table[1] if name]
    ids = [row.cells[0] for row in rows]
    return [name for name in (ids[1:] if names_ids(ids[0]) else ids) if name]


def _as_frame(name: str, table: list[Row]) -> pd.DataFrame:
    header, *rows = table
    width = len(header.cells)
    for line, cells in rows:
        if len(trimmed(cells)) > width:
            raise InputError(
                f"{name}, line {line:,} has {len(trimmed(cells))} cells, but the header has "
                f"{width}. Name every column, and quote cells that hold the separator."
            )
    if not rows:
        raise InputError(f"{name} has a header and no rows. Check how it was written.")
    columns = zip(*(padded(row.cells, width) for row in rows), strict=True)
    named = zip(distinct_names(header.cells), header.cells, columns, strict=True)
    used = {name: cells for name, given, cells in named if given or any(cells)}
    return pd.DataFrame(used, dtype=TEXT)


def _read_rows(location: locations.Location, delimiters: str) -> tuple[str, list[Row], str]:
    with open_lines(location) as lines:
        layout = find_layout(lines, delimiters)
        top = layout.rows[0]
        lines.skip_to(top.line)
        blocks = list(islice(lines.blocks(BLOCK), LARGEST_TABLE // BLOCK + 1))
    if len(blocks) * BLOCK > LARGEST_TABLE:
        raise InputError(
            f"{lines.name} has over {LARGEST_TABLE:,} characters, which is the limit for a sheet "
            "or a list. Check that it is not the matrix."
        )
    rows = (row for block in blocks for row in block.rows(lines.name, layout.delimiter))
    kept = [row for row in islice(rows, 1, None) if not is_comment(row, len(top.cells))]
    name = f"{lines.name} (first worksheet, {lines.worksheet!r})" if lines.worksheet else lines.name
    return name, [top, *kept], layout.delimiter


def read_gmt(location: locations.Location) -> dict[str, list[str]]:
    """Each set's members, by its name. A line has a name, a description and members, in tabs."""
    sets: dict[str, list[str]] = {}
    with open_lines(location) as lines:
        while lines.peek():
            place, cells = f"{lines.name}, line {lines.number:,}", lines.take_cells()
            if not cells or cells[0].startswith("#"):
                continue
            if len(cells) < 2 or not cells[0]:
                raise InputError(
                    f"{place} is not a gene set. A GMT line has a name, a description and the "
                    "members, separated by tabs. Start a comment with #."
                )
            if cells[0] in sets:
                raise InputError(f"{place} repeats the set {cells[0]!r}. Rename or remove it.")
            sets[cells[0]] = [cell for cell in cells[2:] if cell]
    if not any(sets.values()):
        raise InputError(f"{lines.name} lists no members of any set. Give --sets a GMT file.")
    return sets
