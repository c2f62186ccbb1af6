"""Where the table lies in a text file: its delimiter, its first row and its width."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from vastpca.errors import InputError
from vastpca.formats.text.cells import is_numeral, is_word, names_ids
from vastpca.formats.text.lines import Lines, Row, split

DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", " ": "space"}  # the likeliest first
ANY_DELIMITER = "".join(DELIMITERS)
HEAD_LINES, HEAD_SIZE = 100, 1 << 20


@dataclass(frozen=True)
class TableHead:
    """The first rows of a table, from which its columns are understood."""

    delimiter: str
    rows: list[Row]  # the table's first rows, all of one width; the top one may be a header
    short: bool  # the top row lacked its corner cell, as R writes a header
    titles: list[int]  # the lines above the table that are neither blank nor comments


def find_layout(lines: Lines, delimiters: str = ANY_DELIMITER) -> TableHead:
    """Find the table in the first lines, without consuming them."""
    head = lines.head(HEAD_LINES, HEAD_SIZE)
    delimiter = "\t" if lines.worksheet else _delimiter(lines, head, delimiters)
    rows = list(split(lines.name, head, delimiter, lines.number))
    body = [row for row in rows if not row.cells[0].startswith("#")]
    if not body:
        raise InputError(f"{lines.name} is empty: it holds no table. Check how it was written.")
    length = _usual(len(row.cells) for row in body)
    # The last columns do not count if they are empty throughout.
    width = max(len(trimmed(row.cells[:length])) for row in body if len(row.cells) >= length)
    top = _top(rows, body, width)
    cells = trimmed(top.cells, width - 1)
    below = [row for row in rows if row.line > top.line and not is_comment(row, width)]
    short = len(cells) == width - 1 and all(cells)
    if short and len(top.cells) >= length:
        # A spreadsheet pads a short header at its end, which also looks like an unnamed column.
        filled = sum(bool(padded(row.cells, width)[-1]) for row in below)
        short = all(map(is_word, cells)) and not names_ids(cells[0]) and 2 * filled > len(below)
    elif len(trimmed(cells)) == width == length - 1 and _is_series(cells):
        short, width = True, width + 1  # The last cell of each row is a missing value.
    if not short:
        width = max(width, len(cells))
    table = [Row(top.line, [""] * short + cells), *below]
    return TableHead(
        delimiter,
        [Row(line, padded(cells, width)) for line, cells in table],
        short,
        [row.line for row in body if row.line < top.line],
    )


def trimmed(cells: list[str], width: int = 0) -> list[str]:
    """Without the empty cells that trailing separators leave, but no shorter than `width`."""
    end = len(cells)
    while end > width and not cells[end - 1]:
        end -= 1
    return cells[:end]


def padded(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def is_comment(row: Row, width: int) -> bool:
    """Whether a row inside a table is a remark, rather than one with an id such as #N/A or #7."""
    first, *rest = row.cells
    is_prose = first == "#" or first.startswith("# ")
    return first.startswith("#") and (is_prose or len(row.cells) < width or not any(rest))


def _delimiter(lines: Lines, head: list[str], delimiters: str) -> str:
    """The delimiter that gives the most lines an equal number of cells; a tab if none does."""
    head = [line for line in head if not line.startswith("#") and not line.isspace()]
    votes = {}
    for delimiter in delimiters:
        counts = [line.count(delimiter) for line in head]
        is_usual = 2 * sum(map(bool, counts)) >= len(head) > 0
        heads_all = delimiter != " " and bool(head) and counts[0] == max(counts) > 0
        if not (is_usual or heads_all):
            continue
        lines.check_width(max(counts) + 1)
        if delimiter == "\t":  # No other character is so rare inside cells.
            return delimiter
        try:
            lengths = [len(row.cells) for row in split(lines.name, head, delimiter, 1)]
        except InputError:
            votes[delimiter] = 0  # If no other fits, reading the table names the fault.
            continue
        if cut := [length for length in lengths if length > 1]:
            usual = _usual(cut)
            votes[delimiter] = cut.count(usual) + (usual - 1 in cut)  # a short header
    return max(votes, key=votes.__getitem__, default="\t")


def _is_series(names: list[str]) -> bool:
    """Whether the names are like s1, s2, s3, so that the first does not head a column of ids."""
    stems = {re.sub(r"\d+", "", name) for name in names}
    return len(names) > 1 and len(stems) == 1 and is_word(names[0])


def _usual(lengths: Iterable[int]) -> int:
    """The commonest row length, weighted by length so that short title lines count for little."""
    counts = Counter(lengths)
    return max(counts, key=lambda length: (counts[length] * length, length))


def _top(rows: list[Row], body: list[Row], width: int) -> Row:
    """The first row of the table. A title is narrow, or is above a blank line or a header."""
    full = next((row for row in body if all(padded(row.cells, width)[1:])), body[0])
    below = [row for row in body if row.line > full.line]
    if _reads_as_header(full, below):
        return full
    above = [row for row in body if row.line < full.line and _could_be_in_table(row, width)]
    spaced_out = len(below) > 1 and below[1].line > below[0].line + 1
    while above and not spaced_out and _stands_apart(above[0], rows):
        above.pop(0)
    if above:
        return above[0]
    # A header may be written as a comment: "#OTU ID", or NumPy's "# a b c" above bare numbers.
    for line, cells in rows:
        if line == full.line - 1 and cells[0].startswith("#"):
            is_prose = cells[0].startswith(("# ", "##")) or cells[0] == "#"
            names = trimmed(cells[1:] if cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]])
            of_numbers = not any(map(is_word, full.cells[1:]))
            if len(names) == width > 1 and (of_numbers or not is_prose):
                return Row(line, names)
    return full


def _reads_as_header(row: Row, below: list[Row]) -> bool:
    """Whether its first cell is blank or names ids, or it has words above all the numbers."""
    if not row.cells[0] or names_ids(row.cells[0]):
        return True
    columns = zip(row.cells, *(other.cells for other in below[:5]), strict=False)
    over_numbers = [name for name, *cells in columns if cells and all(map(is_numeral, cells))]
    return bool(over_numbers) and all(map(is_word, over_numbers))


def _could_be_in_table(row: Row, width: int) -> bool:
    filled = sum(map(bool, row.cells))
    if len(row.cells) < width:
        return filled >= width - 1 or 2 * filled > width
    return 2 * filled > width or any(map(is_numeral, row.cells))


def _stands_apart(row: Row, rows: list[Row]) -> bool:
    return all(other.line != row.line + 1 for other in rows)
