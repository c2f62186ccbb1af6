"""The rows of a text matrix, parsed once and block by block."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from vastpca.errors import BudgetError, InputError, listing
from vastpca.formats.model import Axis
from vastpca.formats.request import Request
from vastpca.formats.tables.cells import MISSING, distinct_names, is_numeral, texts, typed_arrow
from vastpca.formats.tables.layout import check_width, is_comment, trimmed
from vastpca.formats.tables.lines import Block, Lines
from vastpca.formats.tables.values import gathered
from vastpca.sources.base import Source

WIDE = 3000  # columns; past it the CSV reader spends longer on its columns than on their cells
SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 14, 1 << 21  # characters
EXPANSION = 40  # the most bytes held for each character of a block while it is parsed
BYTES_PER_COLUMN = 400
MOST_THREADS = 8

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


def read_body(
    lines: Lines, columns: Columns, request: Request, end_mark: str | None = None
) -> tuple[Source, Axis]:
    """The values of the remaining lines, and the ids and annotations of their rows."""
    width = len(columns.names)
    check_width(lines.name, width)
    if width * BYTES_PER_COLUMN > max(request.memory, SMALLEST_BLOCK * EXPANSION):
        raise BudgetError(
            f"{lines.name} has {width:,} columns, which take {width * BYTES_PER_COLUMN / 1e6:,.0f} "
            f"MB to parse; it has {request.memory / 1e6:,.0f} MB. Raise --memory."
        )
    if not len(columns.numeric):
        raise InputError(
            f"{lines.name} has no column of numbers; its table starts with "
            f"{listing(repr(name[:30]) for name in columns.names)}. Check that it is the matrix, "
            "and that tabs, commas, semicolons or spaces separate its cells."
        )
    # Half of the memory is for blocks in flight, and half for the values and labels.
    in_flight = request.memory // 2 // EXPANSION
    size = min(max(in_flight // 4, SMALLEST_BLOCK), LARGEST_BLOCK)
    threads = min(pa.cpu_count(), MOST_THREADS, in_flight // max(size, 10 * width) - 1)
    text: list[list[pa.Array]] = [[] for _ in columns.text]

    def values() -> Iterator[np.ndarray]:
        parse = _Parser(lines.name, columns).parse
        for numbers, cells in _in_order(parse, lines.blocks(size, end_mark), threads):
            for column, chunk in zip(text, cells, strict=True):
                column.append(chunk)
            yield numbers

    source = gathered(values(), len(columns.numeric), lines.fingerprints, request)
    cells = [pa.chunked_array(chunks, pa.string()) for chunks in text]
    ids = None if columns.ids is None else pd.Index(texts(cells.pop(0)))
    names = distinct_names(columns.names[position] for position in columns.annotations)
    annotations = {name: typed_arrow(c) for name, c in zip(names, cells, strict=True)}
    return source, Axis(ids, pd.DataFrame(annotations) if annotations else None)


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


class _Irregular(Exception):
    """A block has something that the quick ways of parsing do not handle."""


class _Parser:
    """Arrow parses regular blocks. Any other is split row by row, which can name a faulty line."""

    def __init__(self, name: str, columns: Columns) -> None:
        self.name, self.columns, self.width = name, columns, len(columns.names)

    def parse(self, block: Block) -> Parsed:
        try:
            return self._quickly(block)
        except (_Irregular, pa.ArrowInvalid):
            return self._row_by_row(block)

    def _quickly(self, block: Block) -> Parsed:
        if self.columns.delimiter == " " and b"  " in block.data:
            raise _Irregular
        values, text = self._read_csv(block) if self.width < WIDE else self._split(block)
        text = [pc.utf8_trim_whitespace(cells) for cells in text]
        # Rows without a value may be blank or comments; lines and rows differ in number after a
        # stray quote; and a quote after a space is still in its cell.
        gaps = np.isnan(values[np.isnan(values[:, 0])]).all(axis=1)
        odd = pc.match_substring_regex(text[0], '^("|# |#$)') if text else pa.array([False])
        if len(values) != block.n_lines or pc.any(odd).as_py():
            raise _Irregular
        if gaps.any():
            ids = text[0].filter(np.isnan(values).all(axis=1)) if text else pa.array([""])
            if pc.any(pc.match_substring_regex(ids, "^(#|$)")).as_py():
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
            if pc.any(pc.not_equal(cells.filter(~used), "")).as_py():
                raise _Irregular
            cells = cells.filter(used)
        unquoted = [
            pc.replace_substring_regex(column, '^"([^"]*)"$', r"\1") for column in self._text(cells)
        ]
        if any(pc.any(pc.match_substring(column, '"')).as_py() for column in unquoted):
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
