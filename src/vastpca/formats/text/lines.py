"""A plain or compressed file as numbered lines of text. A worksheet becomes tab-separated lines."""

import csv
import io
import lzma
import math
import re
import unicodedata
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from vastpca.errors import BudgetError, InputError, listing
from vastpca.sources import locations

LONGEST_LINE = 1 << 26  # characters
MOST_COLUMNS = 2_000_000
BYTES_PER_COLUMN = 700  # of the cells of a few rows, as Python strings
BYTES_PER_XML_BYTE = 4  # the memory of an open workbook, over its unzipped size
FEWEST_LINES = 3  # that `head` returns, however long they are
TALLEST_CELL = 100  # lines within one pair of quotes
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_FROM_R = (
    "write.csv(as.matrix(x), 'x.csv'); take assay(x) of a SummarizedExperiment, exprs(x) of an "
    "ExpressionSet, or use zellkonverter::writeH5AD for single cells"
)
# Formats that are not read, by how they begin once they are decompressed.
_UNREAD = {
    rb"X\n\0\0\0[\x02\x03]": f"an RDS file. In R, run x <- readRDS(file) and {_FROM_R}",
    rb"RD[XA][23]\n": f"an RData file. In R, run load(file) and {_FROM_R}",
    rb"MATLAB 5\.0": "an old MATLAB file. Save it again with save(..., '-v7.3')",
    rb"CDF\x05": "a NetCDF file with 64-bit data (CDF-5). Convert it with `nccopy -k nc4`",
    rb"GRIB...[\x01\x02]": "a GRIB file. Convert it with `grib_to_netcdf`",
    rb"FEA1": "a Feather file of version 1. Save it again with arrow::write_feather, or as Parquet",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (xls). Save it again as xlsx or CSV",
    rb"\x80[\x02-\x05]": "a Python pickle. Load it in Python if you trust it, and pass the table",
    rb"\x6c\x1b\x01": "a PLINK .bed file. Export dosages with `plink --bfile NAME --recode A`",
    rb"##fileformat=VCF|BCF\x02": "a VCF file. Export dosages with `plink --vcf FILE --recode A`",
    rb"\$FL[23]@|<stata_dta>": "an SPSS or Stata file. Export the table as CSV",
    rb"SQLite format 3\0": "an SQLite database. Export the table as CSV",
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it, and give the files inside",
    rb"\x89HDF|\x93NUMPY|PAR1\x15|ARROW1\0|CDF[\x01\x02]|PK\x03\x04": (
        "a binary matrix, and not text. If it is compressed, decompress it first"
    ),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Block(NamedTuple):
    """Whole lines in UTF-8, each of which ends in a line feed."""

    line: int
    n_lines: int
    data: bytes

    def rows(self, name: str, delimiter: str) -> Iterator[Row]:
        return split(name, io.StringIO(self.data.decode()).readlines(), delimiter, self.line)


class Lines:
    """Text that is read once: line by line at first, then in blocks."""

    def __init__(
        self, location: str, memory: float, text: IO[str], worksheet: str | None = None
    ) -> None:
        self.name, self.worksheet = locations.redacted(location), worksheet
        self.fingerprints = {self.name: locations.fingerprint(location)}
        self.number = 1  # of the next line
        self.ended = False  # whether `blocks` met its end mark
        self.ends_in_newline = True  # whether the last block did
        self._memory, self._text = memory, text
        self._ahead: deque[str] = deque()

    def peek(self, offset: int = 0) -> str:
        """A line that is not taken yet, with its line feed. It is empty past the end."""
        while len(self._ahead) <= offset:
            self._ahead.append(_composed(self._read_line()))
        return self._ahead[offset]

    def take(self) -> str:
        self.peek()
        self.number += 1
        return self._ahead.popleft()

    def take_cells(self) -> list[str]:
        """The next line of a tab-separated format."""
        number, line = self.number, self.take()
        self.check_width(line.count("\t") + 1)
        return next(split(self.name, [line], "\t", number), Row(number, [])).cells

    def skip_to(self, number: int) -> None:
        while self.number < number:
            self.take()

    def skip_blank(self) -> None:
        while self.peek().isspace():
            self.take()

    def check_width(self, width: int) -> None:
        """Refuse a table that is too wide, before any line of it is split."""
        if width > MOST_COLUMNS:
            raise InputError(
                f"{self.name} has {width:,} columns, and the limit for text is {MOST_COLUMNS:,}. "
                "Write the matrix transposed, or as Zarr or HDF5."
            )
        if (needed := width * BYTES_PER_COLUMN) > max(self._memory, 1e6):
            raise BudgetError(
                f"{self.name} has {width:,} columns, which take {needed / 1e6:,.0f} MB to parse, "
                f"and only {self._memory / 1e6:,.0f} MB is free for it. Raise --memory."
            )

    def check_ended(self, end_mark: str) -> None:
        if not self.ended:
            raise InputError(
                f"{self.name} lacks its last line ({end_mark}): it is truncated. Download it again."
            )

    def head(self, count: int, size: int) -> list[str]:
        """Peek at `count` lines besides comments, or fewer if they exceed `size` characters."""
        found: list[str] = []
        seen = characters = quotes = 0
        while (line := self.peek(len(found))) and characters < LONGEST_LINE:
            enough = seen >= count or characters > max(size, FEWEST_LINES * len(line))
            if enough and (quotes % 2 == 0 or characters > 2 * size):
                break
            found.append(line)
            characters += len(line)
            if not line.startswith("#") and not line.isspace():
                seen += 1
                quotes += line.count('"')
        return found

    def blocks(self, size: int, end_mark: str | None = None) -> Iterator[Block]:
        """The remaining lines in blocks of about `size` characters, stopping at `end_mark`."""
        while not self.ended and (text := self._read_block(size)):
            if end_mark and end_mark[0] in text:
                before, mark, _ = ("\n" + text).partition("\n" + end_mark)
                if mark:
                    text, self.ended = (before + "\n")[1:], True
            self.ends_in_newline = text.endswith("\n")
            data = text.encode() if self.ends_in_newline else (text + "\n").encode()
            block = Block(self.number, _count(data, "\n"), data)
            self.number += block.n_lines
            yield block
        # A compressed file's checksum is checked only at its end.
        while self._text.read(size):
            pass

    def _read_block(self, size: int) -> str:
        pieces = []
        while self._ahead and size > 0:
            pieces.append(self._ahead.popleft())
            size -= len(pieces[-1])
        if size > 0:
            pieces.append(_composed(self._text.read(size) + self._read_line()))
        text = "".join(pieces)
        if '"' in text and _count(text.encode(), '"') % 2:
            # The cut may lie inside a quoted cell: go on to the line that closes it.
            closing = (n for n in range(TALLEST_CELL) if self.peek(n).count('"') % 2)
            text += "".join([self._ahead.popleft() for _ in range(next(closing, -1) + 1)])
        return text

    def _read_line(self) -> str:
        line = self._text.readline(LONGEST_LINE)
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"{self.name} has a line of over {LONGEST_LINE:,} characters, which is the limit "
                "for text. Write the matrix transposed, or as Zarr or HDF5."
            )
        return line


def _composed(text: str) -> str:
    """Unicode NFC. macOS stores an accent apart from its letter, and such ids would not match."""
    return unicodedata.normalize("NFC", text)


def _count(data: bytes, character: str) -> int:
    """Like bytes.count, but other threads can run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def split(name: str, lines: Sequence[str], delimiter: str, first: int) -> Iterator[Row]:
    """The rows that are not blank, with each cell unquoted and stripped."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    # A lone quote in a comment must not swallow the lines below it.
    lines = [
        line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line
        for line in lines
    ]
    reader = csv.reader(lines, **dialect)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                # Likewise, only a well-formed cell may span lines.
                list(csv.reader(lines[start : reader.line_num], strict=True, **dialect))
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(first + start, cells)
            start = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {first + start:,}: a quote is not closed, or a cell is too long "
            f"({error}). Correct that line."
        ) from None


@contextmanager
def open_lines(
    location: locations.Location, worksheet: str | int | None = 0, memory: float = math.inf
) -> Iterator[Lines]:
    """Open a table. For the choice of a worksheet, see `worksheet_text`."""
    location = locations.absolute(location)
    name = locations.redacted(location)
    with locations.reading(location), locations.open_binary(location) as file:
        magic = file.read(6)
        file.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            yield Lines(location, memory, *worksheet_text(name, file, worksheet, memory))
            return
        try:
            stream = _decompressed(file, magic)
            _refuse_binary(name, stream.peek(512))
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                lines = Lines(location, memory, text)
                if "\0" in lines.peek():
                    raise UnicodeError
                yield lines
                if locations.fingerprint(location) != lines.fingerprints[name]:
                    raise InputError(f"{name} changed while it was read. Run the job again.")
        except UnicodeError:
            raise InputError(
                f"{name} is not UTF-8 text, nor another format that vastpca reads. If it is a "
                'table, save it again as UTF-8 (in Excel, "CSV UTF-8") or as xlsx.'
            ) from None


def _decompressed(file: IO[bytes], magic: bytes) -> Any:
    if magic == b"\xfd7zXZ\x00":
        return io.BufferedReader(lzma.LZMAFile(file))  # type: ignore[type-var]
    for start, codec in _CODECS.items():
        if magic.startswith(start):
            return io.BufferedReader(pa.CompressedInputStream(file, codec))
    return file if hasattr(file, "peek") else io.BufferedReader(file)  # type: ignore[type-var]


def _refuse_binary(name: str, head: bytes) -> None:
    for signature, remedy in _UNREAD.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{name} is {remedy}.")


def worksheet_text(
    name: str, file: IO[bytes], worksheet: str | int | None, memory: float
) -> tuple[IO[str], str]:
    """The text and title of a worksheet, chosen by title or by its index among the tables.

    With None, the workbook must have only one table. A sheet of one column counts as a read-me.
    """
    members = zipfile.ZipFile(file).infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{name} is a zip archive, but not a workbook or a Zarr store. Unzip it.")
    needed = BYTES_PER_XML_BYTE * sum(member.file_size for member in members)
    if needed > memory:
        raise BudgetError(
            f"{name} needs about {needed / 1e6:,.0f} MB to open, because a workbook is read whole, "
            f"and has {memory / 1e6:,.0f} MB. Save it as CSV, or raise --memory."
        )
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    sheets = {
        title: book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names
    }
    titles = [title for title, sheet in sheets.items() if sheet.start is not None]
    if not titles:
        raise InputError(f"{name} is empty: no worksheet has a cell. Check how it was written.")
    tables = [title for title in titles if sheets[title].width > 1] or titles
    if isinstance(worksheet, int) or (worksheet is None and len(tables) == 1):
        worksheet = tables[worksheet or 0]
    if worksheet is None or worksheet not in titles:
        raise InputError(
            f"{name} has the worksheets {listing(map(repr, titles), 20)}. Set --dataset to one."
        )
    sheet, text = sheets[worksheet], io.StringIO()
    # Line numbers in messages are then the spreadsheet's row numbers.
    text.write("\n" * (sheet.start or (0, 0))[0])
    rows = (map(_cell_text, row) for row in sheet.to_python())
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    text.seek(0)
    return text, worksheet


def _cell_text(cell: object) -> str:
    """Workbooks hold every number as a float, ids too."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
