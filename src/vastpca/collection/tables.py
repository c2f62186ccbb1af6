"""Tables of text that are read whole: sheets, GEO platforms, manifests, lists and gene sets."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from vastpca.errors import BudgetError, InputError
from vastpca.formats.text.cells import distinct_names, names_ids, texts, undefused
from vastpca.formats.text.layout import ANY_DELIMITER, find_layout, is_comment, padded, trimmed
from vastpca.formats.text.lines import Block, Lines, Row, open_lines
from vastpca.formats.text.numeric_ids import counts_up, numbers_rows
from vastpca.sources import locations

_BLOCK = 1 << 21  # characters
_MAX_LIST_BYTES = 1 << 27  # compressed
_NOT_SPACES = ANY_DELIMITER.replace(" ", "")  # A lone column of paths or ids may hold spaces.
_PLATFORM_BEGIN, _PLATFORM_END = "!platform_table_begin", "!platform_table_end"
_PLATFORM_ID = re.compile(r"(?:\^PLATFORM|!Annotation_platform) *= *(GPL\d+)", re.IGNORECASE)


class _Packed(NamedTuple):
    """Cells of text, compressed. Their lengths shrink far more than Arrow's offsets would."""

    data: bytes
    size: int
    n_cells: int

    @classmethod
    def of(cls, cells: pa.Array) -> "_Packed":
        lengths = pc.binary_length(cells).to_numpy()
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "")[0].as_buffer()
        whole = lengths.tobytes() + text.to_pybytes()
        return cls(pa.compress(whole, "zstd", asbytes=True), len(whole), len(cells))

    def unpacked(self) -> pa.Array:
        whole = pa.decompress(self.data, self.size, "zstd")
        ends = np.frombuffer(whole, np.int32, self.n_cells).cumsum()
        buffers = [None, pa.py_buffer(np.append(0, ends)), whole[4 * self.n_cells :]]
        return pa.Array.from_buffers(pa.large_string(), self.n_cells, buffers)


class TextTable:
    """A table with a header. Its cells stay compressed until their column is asked for.

    With `platform`, it may be a platform's table as GEO publishes it, below its description.
    """

    def __init__(
        self,
        location: locations.Location,
        delimiters: str = ANY_DELIMITER,
        memory: float = math.inf,
        platform: bool = False,
    ) -> None:
        with open_lines(location, memory=memory) as lines:
            sheet = f" (first worksheet, {lines.worksheet!r})" if lines.worksheet else ""
            self.name, self._is_workbook = lines.name + sheet, bool(lines.worksheet)
            self.from_geo, self.platform = _description(lines) if platform else (False, None)
            has_end = self.from_geo and not lines.peek().startswith("#")
            self.delimiter, self.header = _header(lines, delimiters, self.from_geo)
            self.names = distinct_names(undefused(pa.array(self.header, pa.string())).to_pylist())
            self._chunks: dict[str, list[_Packed]] = {name: [] for name in self.names}
            self.n_rows = self.nbytes = 0
            for number, block in enumerate(
                lines.blocks(_BLOCK, _PLATFORM_END if has_end else None)
            ):
                self._keep(self._parsed(block, has_header=not number))
                if self.nbytes > memory:
                    raise BudgetError(
                        f"The first {self.n_rows:,} rows of {self.name} fill the "
                        f"{memory / 1e6:,.0f} MB of memory that it may take. Check that it is not "
                        "the matrix; if it is a sheet, raise --memory or remove columns."
                    )
            if has_end:
                lines.check_ended(_PLATFORM_END)
        named = zip(self.names, self.header, strict=True)
        self.names = [n for n, given in named if given or pc.any(pc.not_equal(self[n], "")).as_py()]

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.cells(name)

    def cells(self, name: str, blocks: int | None = None) -> pa.ChunkedArray:
        """A column, or its part in the first `blocks` of the file. Blank cells are empty."""
        chunks = [chunk.unpacked() for chunk in self._chunks[name][:blocks]]
        cells = pa.chunked_array(chunks, pa.large_string())
        return cells if self._is_workbook else undefused(cells)

    def require_rows(self) -> "TextTable":
        if not self.n_rows:
            raise InputError(f"{self.name} has a header and no rows. Check how it was written.")
        return self

    def _keep(self, columns: list[pa.Array]) -> None:
        self.n_rows += len(columns[0])
        for chunks, cells in zip(self._chunks.values(), columns, strict=True):
            chunks.append(_Packed.of(cells))
            self.nbytes += len(chunks[-1].data) + 200  # with Python's objects

    def _parsed(self, block: Block, has_header: bool) -> list[pa.Array]:
        """Arrow parses regular blocks. Others are split row by row, which names a faulty line."""
        if self.from_geo and self.delimiter == "\t":
            block = _without_quotes(block)
        if not has_header:
            with suppress(pa.ArrowInvalid):
                if columns := self._regular(block):
                    return columns
        width = len(self.header)
        rows = list(islice(self._rows(block), has_header, None))
        cells = pa.array([cell for row in rows for cell in padded(row.cells, width)], pa.string())
        return [cells[start::width] for start in range(width)]

    def _regular(self, block: Block) -> list[pa.Array] | None:
        delimiter = self.delimiter.encode()
        if delimiter + b' "' in block.data or b'\n "' in block.data:
            return None
        if delimiter == b" " and (b"  " in block.data or b"\t" in block.data):
            return None
        names = [str(position) for position in range(len(self.header))]
        table = csv.read_csv(
            pa.py_buffer(block.data),
            csv.ReadOptions(column_names=names, block_size=len(block.data), use_threads=False),
            csv.ParseOptions(delimiter=self.delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        columns = [pc.utf8_trim_whitespace(cells.combine_chunks()) for cells in table.columns]
        may_be_no_row = pc.match_substring_regex(columns[0], '^([#"]|$)').true_count
        return None if may_be_no_row or table.num_rows != block.n_lines else columns

    def _rows(self, block: Block) -> Iterator[Row]:
        width = len(self.header)
        for number, row in enumerate(block.rows(self.name, self.delimiter)):
            is_header = not (number or self.n_rows or self.nbytes)
            if is_comment(row, width) and not is_header:
                continue
            if len(trimmed(row.cells)) > width and not is_header:
                raise InputError(
                    f"{self.name}, line {row.line:,} has {len(trimmed(row.cells))} cells, but the "
                    f"header has {width}. Name every column, and quote cells that hold the "
                    "separator."
                )
            yield row


def _description(lines: Lines) -> tuple[bool, str | None]:
    """Whether GEO wrote the file, and its platform's id. Lines above a marked table are taken."""
    named = re.search(r"GPL\d+", PurePosixPath(lines.name).name)
    platform = named[0] if named else None
    lines.skip_blank()
    if not re.match(r'"?[!^][A-Za-z]', lines.peek()):
        return lines.peek().startswith("#ID ="), platform
    while not (line := lines.take().lstrip('"')).lower().startswith(_PLATFORM_BEGIN):
        if not line:
            raise InputError(
                f"{lines.name} has no platform table ({_PLATFORM_BEGIN}). Give --feature-sheet the "
                "platform's own file from GEO, such as GPL570.annot.gz."
            )
        if found := _PLATFORM_ID.match(line):
            platform = found[1].upper()
    return True, platform


def _header(lines: Lines, delimiters: str, from_geo: bool) -> tuple[str, list[str]]:
    """The delimiter and the names of the columns. The lines above them are taken."""
    while from_geo and lines.peek().lstrip('"').startswith(("#", "\n")):
        lines.take()
    if from_geo and "\t" in lines.peek():
        return "\t", trimmed([name.strip('" \n') for name in lines.peek().split("\t")])
    layout = find_layout(lines, delimiters)
    lines.skip_to(layout.rows[0].line)
    return layout.delimiter, layout.rows[0].cells


def _without_quotes(block: Block) -> Block:
    """GEO does not escape quotes, so one that opens a cell and does not end it is dropped."""
    if b'"' not in block.data:
        return block
    return block._replace(data=re.sub(rb'(?<![^\t\n])"+(?![^\t\n]*"[\t\n])', b"", block.data))


def _read_list(location: locations.Location) -> TextTable:
    return TextTable(location, _NOT_SPACES, _MAX_LIST_BYTES)


def read_table(location: locations.Location) -> pd.DataFrame:
    """A table with a header, as text. Blank cells are empty strings."""
    table = _read_list(location).require_rows()
    return pd.DataFrame({name: texts(table[name]) for name in table.names})


def read_ids(location: locations.Location) -> list[str]:
    """A list with one id a line, or the first column of a table that is not row numbers."""
    table = _read_list(location)
    header = table.header
    first, *others = (table[name].to_pylist() for name in table.names[:2])
    is_vector = len(header) == 2 and not header[0] and counts_up(first)
    if first and others and (is_vector or numbers_rows(header, [first, *others])):
        return [name for name in others[0] if name]
    has_header = not header[0] or names_ids(header[0])
    return [name for name in (first if has_header else [table.names[0], *first]) if name]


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
