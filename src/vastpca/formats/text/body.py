"""The body of a text table: its rows, parsed once, in blocks and on several threads.

The numbers stay in memory while they are few, and otherwise go to a scratch file.
"""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike
from pyarrow import csv

from vastpca.errors import InputError, OutputError, listing
from vastpca.formats.stored import Axis, Request
from vastpca.formats.text.cells import (
    FALSE,
    MISSING,
    TRUE,
    distinct_names,
    is_numeral,
    texts,
    typed_arrow,
    undefused,
)
from vastpca.formats.text.columns import Columns
from vastpca.formats.text.layout import is_comment, padded, trimmed
from vastpca.formats.text.lines import Block, Lines, Row
from vastpca.sources import locations
from vastpca.sources.arrays import ArraySource
from vastpca.sources.base import Source
from vastpca.sources.raw import RawSource
from vastpca.sources.scratch import CopiedSource

SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 14, 1 << 21  # characters
BYTES_PER_CHARACTER = 40  # the peak memory of parsing a block, over its length
MOST_THREADS = 8
# Arrow's CSV reader has a fixed cost for each column of each block. Blocks with many columns and
# few rows are quicker to cut up with Arrow's string functions.
NARROW, WIDE, FEW_ROWS = 100, 5000, 300

_MARKED_MISSING = re.compile(rb"[\t,;](NA|NaN|nan|null)[\t,;\n]")

Parsed = tuple[np.ndarray, list[pa.Array]]  # a block's values, and its columns of text


class Dialect(NamedTuple):
    delimiter: str = "\t"
    decimal: str = "."
    booleans: bool = False  # whether TRUE and FALSE are values


class Gaps:
    """Finds the rows and the columns that have no value, from blocks of rows."""

    def __init__(self, width: int) -> None:
        self._rows, self._columns = [np.zeros(0, bool)], np.ones(width, bool)

    def add(self, block: np.ndarray) -> None:
        self._rows.append(all_missing(block))
        self._columns &= all_missing(block.T)

    def empty(self) -> dict[str, np.ndarray]:
        rows = np.hstack(self._rows)
        return {"rows": np.flatnonzero(rows), "columns": np.flatnonzero(self._columns)}


class Body(NamedTuple):
    source: Source
    rows: Axis
    empty: dict[str, np.ndarray]  # the rows and the columns with no value


def read_body(
    lines: Lines,
    columns: Columns,
    request: Request,
    end_mark: str | None = None,
    dialect: Dialect | None = None,
) -> Body:
    """Parse the remaining lines, up to one that starts with `end_mark`."""
    width = len(columns.names)
    if not len(columns.numeric):
        raise InputError(
            f"{lines.name} has no column of numbers; its table starts with "
            f"{listing(repr(name[:30]) for name in columns.names)}. Check that it is the matrix, "
            "and that tabs, commas, semicolons or spaces separate its cells."
        )
    # Half of the memory is for blocks in flight, and half for the values and labels.
    in_flight = request.memory // 2 // BYTES_PER_CHARACTER
    size = min(max(in_flight // 4, SMALLEST_BLOCK), LARGEST_BLOCK)
    threads = min(pa.cpu_count(), MOST_THREADS, in_flight // max(size, 10 * width) - 1)
    text: list[list[pa.Array]] = [[] for _ in columns.text]
    gaps, parser = Gaps(len(columns.numeric)), Parser(lines.name, columns, dialect or Dialect())

    def values() -> Iterator[np.ndarray]:
        for numbers, cells in _in_order(parser.parse, lines.blocks(size, end_mark), threads):
            for column, chunk in zip(text, cells, strict=True):
                column.append(chunk if lines.worksheet else undefused(chunk))
            gaps.add(numbers)
            yield numbers

    matrix = collect_rows(values(), len(columns.numeric), request)
    parser.check_short_rows(lines)
    cells = [pa.chunked_array(chunks, pa.string()) for chunks in text]
    ids = None if columns.ids is None else pd.Index(texts(cells.pop(0)))
    names = distinct_names(columns.names[position] for position in columns.annotations)
    annotations = {
        name: typed_arrow(column, parser.dialect.delimiter)
        for name, column in zip(names, cells, strict=True)
    }
    rows = Axis(ids, pd.DataFrame(annotations) if annotations else None)
    return Body(CopiedSource(matrix, lines.fingerprints.copy), rows, gaps.empty())


def not_data(name: str) -> str:
    """The remedy for a word in the column of this name."""
    leave_out = f"pass --ignore-columns {shlex.quote(name)}" if name else "remove the column"
    return f"Correct it, write NA if it is missing, or {leave_out} if it is not data."


def _in_order(
    parse: Callable[[Block], Parsed], blocks: Iterator[Block], threads: int
) -> Iterator[Parsed]:
    """Parse a few blocks at once while the next is read. Arrow releases the GIL."""
    if threads < 1:
        yield from map(parse, blocks)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Parsed]] = deque()
        for block in blocks:
            pending.append(pool.submit(parse, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def collect_rows(
    blocks: Iterator[np.ndarray], width: int, request: Request, dtype: DTypeLike = np.float64
) -> Source:
    """Stack blocks of rows in memory, or in a scratch file once they outgrow their share."""
    held, size = deque([np.empty((0, width), dtype)]), 0
    for block in blocks:
        held.append(block)
        size += block.nbytes
        if size > request.memory // 8:
            released = (held.popleft() for _ in range(len(held)))
            return _spilled(chain(released, blocks), width, request.scratch(), dtype)
    return ArraySource(np.concatenate(held))


def _spilled(blocks: Iterator[np.ndarray], width: int, path: str, dtype: DTypeLike) -> Source:
    height = 0
    with Path(path).open("wb") as file:
        for block in blocks:
            try:
                file.write(block.reshape(-1).data)
                file.flush()
            except OSError as error:
                raise OutputError(
                    f"Cannot write the parsed values to {path}: {locations.reason(error)}. "
                    "Set --scratch to a folder with room for 8 bytes a value."
                ) from error
            height += len(block)
    return RawSource(path, (height, width), dtype, temporary=True)


def all_missing(values: np.ndarray) -> np.ndarray:
    """Which rows have no value. Only those whose first cell is missing are read in full."""
    empty = np.isnan(values[:, :1]).all(axis=1)
    empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return pc.match_substring_regex(cells, pattern).true_count > 0


class _ShortRows(NamedTuple):
    """The rows of one block that have too few cells, and the evidence on why."""

    ends: list[Row]  # the first and the last of them
    with_values: int  # how many have more than an id
    full: int  # how many other rows there are
    has_blanks: bool  # whether missing values are blank
    writes_gaps: bool  # whether they are marked, or are written at the end of a row too


class _Irregular(Exception):
    """A block has something that the fast parsers do not handle."""


class Parser:
    """Parses one block with Arrow if it is regular, else row by row, to name any faulty line."""

    def __init__(self, name: str, columns: Columns, dialect: Dialect) -> None:
        self.name, self.columns, self.dialect = name, columns, dialect
        self.width = len(columns.names)
        # What each block says about short rows. Threads only append.
        self._short: list[_ShortRows] = []

    def parse(self, block: Block) -> Parsed:
        values, text, short = self._parse(block)
        gaps_at_end = int(np.isnan(values[:, -1]).sum()) - len(short)
        writes_gaps = gaps_at_end > 0 and self.columns.numeric[-1] == self.width - 1
        # Only a block with short rows is searched for how it marks missing values.
        has_blanks = bool(short) and 2 * self.dialect.delimiter.encode() in block.data
        has_marks = bool(short) and bool(_MARKED_MISSING.search(block.data))
        self._short.append(
            _ShortRows(
                short[:1] + short[1:][-1:],
                sum(len(row.cells) > 1 for row in short),
                len(values) - len(short),
                has_blanks,
                writes_gaps or has_marks,
            )
        )
        return values, text

    def check_short_rows(self, lines: Lines) -> None:
        """Some writers leave out the blank cells at the end of a row. Any other short row has lost
        a cell at an unknown place, or is where the file was cut off."""
        blocks = self._short
        if not (short := sorted(row for block in blocks for row in block.ends)):
            return
        count = sum(block.with_values for block in blocks)
        is_habit = count > 1 or (count and any(block.has_blanks for block in blocks))
        is_habit = is_habit and any(block.full for block in blocks)
        if not is_habit or self.dialect.delimiter == " " or any(b.writes_gaps for b in blocks):
            raise self._misshapen(short[0])
        is_cut = not lines.ends_in_newline or len(short[-1].cells) == 1
        if is_cut and short[-1].line == lines.number - 1:
            raise self._misshapen(short[-1])

    def _misshapen(self, row: Row) -> InputError:
        return InputError(
            f"{self.name}, line {row.line:,} (it starts with {row.cells[0][:40]!r}) has "
            f"{len(trimmed(row.cells, self.width)):,} cells, but the table has {self.width:,} "
            "columns. Correct or remove that line; if it is the last, the file may be truncated."
        )

    def _parse(self, block: Block) -> tuple[np.ndarray, list[pa.Array], list[Row]]:
        """Also gives the rows that were too short, and were padded."""
        is_wide = self.width >= WIDE or (self.width >= NARROW and block.n_lines < FEW_ROWS)
        methods = [self._split] * (is_wide or self.dialect.booleans)
        methods += [self._read_csv] * (self.width < WIDE)
        is_aligned = self.dialect.delimiter == " " and b"  " in block.data
        for method in [] if is_aligned else methods:
            with suppress(_Irregular, pa.ArrowInvalid):
                return *self._checked(block, *method(block)), []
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
        """How many cells a line has, counting the empty ones that trailing separators add."""
        line = block.data[: block.data.index(b"\n")]
        delimiter = self.dialect.delimiter.encode()
        spare = len(line) - len(line.rstrip(delimiter))
        return max(self.width, min(self.width + spare, line.count(delimiter) + 1))

    def _read_csv(self, block: Block) -> Parsed:
        types = [pa.float64()] * self.width + [pa.null()] * (self._length(block) - self.width)
        for position in (*self.columns.text, *self.columns.skipped):
            types[position] = pa.string()
        names = [str(position) for position in range(len(types))]
        table = csv.read_csv(
            pa.py_buffer(block.data),
            csv.ReadOptions(column_names=names, block_size=len(block.data), use_threads=False),
            csv.ParseOptions(delimiter=self.dialect.delimiter),
            csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=list(MISSING),
                decimal_point=self.dialect.decimal,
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
        rows = pc.split_pattern(lines, self.dialect.delimiter)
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

    def _row_by_row(self, block: Block) -> tuple[np.ndarray, list[pa.Array], list[Row]]:
        numbers, cells, short = [], [], []
        for row in block.rows(self.name, self.dialect.delimiter):
            if is_comment(row, self.width):
                continue
            if len(used := trimmed(row.cells, self.width)) > self.width:
                raise self._misshapen(row)
            if len(used) < self.width:
                short.append(row)
            numbers.append(row.line)
            cells += padded(used, self.width)
        flat = pa.array(cells, pa.string())
        try:
            return self._values(flat), self._text(flat), short
        except pa.ArrowInvalid:
            if short and not any(len(row.cells) > 1 for row in short[1:]):
                raise self._misshapen(short[0]) from None
            raise self._stray(numbers, flat) from None

    def _text(self, cells: pa.Array) -> list[pa.Array]:
        return [cells.take(np.arange(start, len(cells), self.width)) for start in self.columns.text]

    def _numeric(self, cells: pa.Array) -> pa.Array:
        mask = np.zeros((len(cells) // self.width, self.width), bool)
        mask[:, self.columns.numeric] = True
        return cells.filter(mask.ravel())

    def _values(self, cells: pa.Array) -> np.ndarray:
        return self._floats(self._numeric(cells)).reshape(-1, len(self.columns.numeric))

    def _floats(self, cells: pa.Array) -> np.ndarray:
        missing = pc.is_in(cells, pa.array(MISSING))
        if missing.true_count:
            cells = pc.if_else(missing, "nan", cells)
        if self.dialect.booleans:
            for number, spellings in (("1", TRUE), ("0", FALSE)):
                cells = pc.if_else(pc.is_in(cells, pa.array(spellings)), number, cells)
        if self.dialect.decimal == ",":
            # A point then separates thousands, or is a mistake: either method it must not parse.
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
        remedy = not_data(self.columns.names[self.columns.numeric[column]])
        if is_numeral(value):
            remedy = (
                f"Write plain numbers such as -1234{self.dialect.decimal}5, with one decimal mark "
                "throughout and no separator between thousands."
            )
        return InputError(
            f"{self.name}, line {lines[row]:,}, "
            f"{self.columns.describe(self.columns.numeric[column])}: {value[:60]!r} is not a "
            f"number that can be read. {remedy}"
        )
