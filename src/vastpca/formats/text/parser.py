"""One block of lines as numbers and columns of text."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from vastpca.errors import InputError
from vastpca.formats.text.cells import MISSING, is_numeral, texts
from vastpca.formats.text.layout import is_comment, trimmed
from vastpca.formats.text.lines import Block

# Arrow's CSV reader pays for each column of each block, so wide, low blocks are split instead.
NARROW, WIDE, LOW = 100, 5000, 300  # columns, columns, rows

Parsed = tuple[np.ndarray, list[pa.Array]]  # a block's values, and its columns of text


@dataclass(frozen=True)
class Columns:
    """What each column of a table holds."""

    names: list[str]  # blank without a header
    ids: int | None
    annotations: list[int]
    delimiter: str = "\t"
    decimal: str = "."

    @cached_property
    def text(self) -> list[int]:
        return self.annotations if self.ids is None else [self.ids, *self.annotations]

    @cached_property
    def numeric(self) -> np.ndarray:
        return np.delete(np.arange(len(self.names)), self.text)

    @property
    def labels(self) -> pd.Index:
        return pd.Index(texts([self.names[position] for position in self.numeric]))

    def describe(self, position: int) -> str:
        name = self.names[position]
        return f"column {position + 1:,}" + (f" ({name})" if name else "")


def all_missing(values: np.ndarray) -> np.ndarray:
    """Which rows have no value. The first cell settles it for most."""
    empty = np.isnan(values[:, :1]).all(axis=1)
    empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return pc.match_substring_regex(cells, pattern).true_count > 0


class _Irregular(Exception):
    """A block has something that the quick ways of parsing do not handle."""


class Parser:
    """Arrow parses regular blocks. Any other is split row by row, which can name a faulty line."""

    def __init__(self, name: str, columns: Columns) -> None:
        self.name, self.columns, self.width = name, columns, len(columns.names)

    def parse(self, block: Block) -> Parsed:
        is_low = self.width >= WIDE or (self.width >= NARROW and block.n_lines < LOW)
        ways = [self._split] * is_low
        ways += [self._read_csv] * (self.width < WIDE)
        is_aligned = self.columns.delimiter == " " and b"  " in block.data
        for way in [] if is_aligned else ways:
            with suppress(_Irregular, pa.ArrowInvalid):
                return self._checked(block, *way(block))
        return self._row_by_row(block)

    def _checked(self, block: Block, values: np.ndarray, text: list[pa.Array]) -> Parsed:
        text = [pc.utf8_trim_whitespace(cells) for cells in text]
        # A stray quote joins lines, and a quote that follows a space is left in its cell.
        if len(values) != block.n_lines or (text and _any_match(text[0], '^("|# |#$)')):
            raise _Irregular
        # A row without values may be blank, or a comment.
        empty = all_missing(values)
        if empty.any() and (not text or _any_match(text[0].filter(empty), "^(#|$)")):
            raise _Irregular
        return values, text

    def _length(self, block: Block) -> int:
        """The cells in a line, with the empty ones that follow trailing separators."""
        line = block.data[: block.data.index(b"\n")]
        delimiter = self.columns.delimiter.encode()
        spare = len(line) - len(line.rstrip(delimiter))
        return max(self.width, min(self.width + spare, line.count(delimiter) + 1))

    def _read_csv(self, block: Block) -> Parsed:
        types = [pa.float64()] * self.width + [pa.null()] * (self._length(block) - self.width)
        for position in self.columns.text:
            types[position] = pa.string()
        names = [str(position) for position in range(len(types))]
        table = csv.read_csv(
            pa.py_buffer(block.data),
            csv.ReadOptions(column_names=names, block_size=len(block.data), use_threads=False),
            csv.ParseOptions(delimiter=self.columns.delimiter),
            csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=list(MISSING),
                decimal_point=self.columns.decimal,
            ),
        )
        if not table.num_rows:
            raise _Irregular
        (batch,) = table.combine_chunks().to_batches()
        values = batch.select(self.columns.numeric.tolist()).to_tensor(null_to_nan=True)
        return values.to_numpy(), [batch[position] for position in self.columns.text]

    def _split(self, block: Block) -> Parsed:
        length = self._length(block)
        lines = pc.split_pattern(pa.array([block.data[:-1]], pa.string()), "\n").flatten()
        rows = pc.split_pattern(lines, self.columns.delimiter)
        if (np.diff(rows.offsets) != length).any():
            raise _Irregular
        cells = rows.flatten()
        if length > self.width:
            used = np.arange(len(cells)) % length < self.width
            if _any_match(cells.filter(~used), "."):
                raise _Irregular
            cells = cells.filter(used)
        unquoted = [
            pc.replace_substring_regex(column, '^"([^"]*)"$', r"\1") for column in self._text(cells)
        ]
        if any(_any_match(column, '"') for column in unquoted):
            raise _Irregular
        return self._values(cells), unquoted

    def _row_by_row(self, block: Block) -> Parsed:
        numbers, cells = [], []
        for row in block.rows(self.name, self.columns.delimiter):
            if is_comment(row, self.width):
                continue
            if len(used := trimmed(row.cells, self.width)) != self.width:
                raise InputError(
                    f"{self.name}, line {row.line:,} (it starts with {row.cells[0][:40]!r}) has "
                    f"{len(used):,} cells, but the table has {self.width:,} columns. Correct or "
                    "remove that line; if it is the last, the file may be truncated."
                )
            numbers.append(row.line)
            cells += used
        flat = pa.array(cells, pa.string())
        try:
            return self._values(flat), self._text(flat)
        except pa.ArrowInvalid:
            raise self._stray(numbers, flat) from None

    def _text(self, cells: pa.Array) -> list[pa.Array]:
        return [cells.take(np.arange(start, len(cells), self.width)) for start in self.columns.text]

    def _numeric(self, cells: pa.Array) -> pa.Array:
        mask = np.ones((len(cells) // self.width, self.width), bool)
        mask[:, self.columns.text] = False
        return cells.filter(mask.ravel())

    def _values(self, cells: pa.Array) -> np.ndarray:
        return self._floats(self._numeric(cells)).reshape(-1, len(self.columns.numeric))

    def _floats(self, cells: pa.Array) -> np.ndarray:
        missing = pc.is_in(cells, pa.array(MISSING))
        if missing.true_count:
            cells = pc.if_else(missing, "nan", cells)
        if self.columns.decimal == ",":
            # A point then separates thousands, or is a mistake: either way it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return cells.cast(pa.float64()).to_numpy()

    def _stray(self, lines: list[int], cells: pa.Array) -> InputError:
        """The error for the first cell that is not a number, which is found by bisection."""
        numeric = self._numeric(cells)
        low, high = 0, len(numeric)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._floats(numeric[low:middle])
                low = middle
            except pa.ArrowInvalid:
                high = middle
        row, column = divmod(low, len(self.columns.numeric))
        value = numeric[low].as_py()
        remedy = "Correct it, write NA if it is missing, or remove the column if it is not data."
        if is_numeral(value):
            remedy = (
                f"Write plain numbers such as -1234{self.columns.decimal}5, with one decimal mark "
                "throughout and no separator between thousands."
            )
        return InputError(
            f"{self.name}, line {lines[row]:,}, "
            f"{self.columns.describe(self.columns.numeric[column])}: {value[:60]!r} is not a "
            f"number that can be read. {remedy}"
        )
