"""Delimited text and worksheets: which row is the header, and which columns are not data."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from vastpca.errors import InputError, listing
from vastpca.formats.model import Axis, Stored
from vastpca.formats.request import Request
from vastpca.formats.tables import cells
from vastpca.formats.tables.body import Columns, read_body
from vastpca.formats.tables.cells import MISSING, is_word, names_ids, plain
from vastpca.formats.tables.layout import DELIMITERS, Layout, find_layout
from vastpca.formats.tables.lines import Lines
from vastpca.sources.views import select

# Annotations that their cells do not betray, being numbers or mostly blank.
ANNOTATION = re.compile(r"chr|chrom|chromosome|seqnames|strand|description|(gene)?(bio)?type")
# Beside gene ids these are annotations too; elsewhere they may be measurements.
POSITION = re.compile(
    r"(gene|transcript|chrom|effective)?(start|end|stop|length|width|pos)(position)?|position"
)
TOTAL = re.compile(r"(grand)?totals?|sum")
HTSEQ_COUNTERS = "__"  # as in __no_feature


def open_delimited(lines: Lines, request: Request) -> Stored:
    layout = find_layout(lines)
    has_header = _has_header(lines.name, layout)
    columns = _columns(lines.name, layout, has_header)
    lines.skip_to(layout.rows[has_header].line)
    source, rows = read_body(lines, columns, request)
    labels = columns.labels if has_header else None
    for axis, ids in (("row", rows.labels), ("column", labels)):
        if ids is not None and TOTAL.fullmatch(plain(ids[-1])):
            raise InputError(
                f"The last {axis} of {lines.name} is named {ids[-1]!r}, and totals would distort "
                "the components. Remove it, or rename it if it is data."
            )
    corner = "" if columns.ids is None else columns.names[columns.ids]
    samples = _sample_axis(corner)
    stored = Stored(
        lines.name,
        "xlsx" if lines.worksheet else f"{DELIMITERS[layout.delimiter]}-separated text",
        source,
        rows,
        Axis(labels),
        samples,
        f"the id column is named {corner!r}" if samples else "",
        lines.worksheet,
        tuple(_notes(lines.name, layout, columns, rows)),
    )
    return _without_counters(stored)


def _sample_axis(corner: str) -> str | None:
    if cells.FEATURE_ID.fullmatch(plain(corner)):
        return "columns"
    return "rows" if cells.SAMPLE_ID.fullmatch(plain(corner)) else None


def _notes(name: str, layout: Layout, columns: Columns, rows: Axis) -> list[str]:
    notes = []
    if layout.titles:
        notes.append(f"Lines of {name} skipped as titles: {listing(layout.titles)}.")
    if rows.annotations is not None:
        notes.append(
            f"Columns of {name} set aside as annotations: {listing(rows.annotations.columns, 10)}."
        )
    if columns.ids:
        notes.append(f"The ids of the rows of {name} are {columns.describe(columns.ids)}.")
    return notes


def _without_counters(stored: Stored) -> Stored:
    """htseq-count ends its table with counts of the reads that it gave to no gene."""
    ids, annotations = stored.rows.labels, stored.rows.annotations
    if ids is None or not ids[-1].startswith(HTSEQ_COUNTERS) or ids[0].startswith(HTSEQ_COUNTERS):
        return stored
    end = np.flatnonzero(~ids.str.startswith(HTSEQ_COUNTERS))[-1] + 1
    note = f"Rows of {stored.name} set aside as read counters: {listing(ids[end:])}."
    return replace(
        stored,
        source=select(stored.source, np.arange(end), None),
        rows=Axis(ids[:end], None if annotations is None else annotations.iloc[:end]),
        notes=(*stored.notes, note),
    )


def _has_header(name: str, layout: Layout) -> bool:
    top, *below = (row.cells for row in layout.rows)
    if not below:
        problem = "a header and no rows" if any(map(is_word, top[1:])) else "only one row"
        raise InputError(f"{name} has {problem}. Check how it was written.")
    table = list(zip(*below, strict=True))
    numeric = [n for n, column in enumerate(table) if not _is_text(column)]
    if not numeric or names_ids(top[0]) or (not top[0] and 0 not in numeric):
        return True
    names = [top[n] for n in numeric]
    words = sum(map(is_word, names))
    if 2 * words > sum(name not in MISSING for name in names):
        return True
    if layout.short and not words and not _could_be_ids(table[0], table[1:]):
        return False  # Its first row lacks a cell, which reading it will report.
    if layout.short or (not top[0] and _are_ids(table[0])):
        return True
    names = names[1:] if not top[0] else names
    rest = [[row[n] for n in numeric] for row in below]
    if _are_ids(names):
        return True
    if words or _could_be_ids(names, rest):
        raise InputError(
            f"{name}, line {layout.rows[0].line} could be a header or data: it has "
            f"{listing(top)}. If it is the header, start it with a column of ids named 'id'; if it "
            "is data, add a header above it, and write NA for anything that is not a number."
        )
    return False


def _columns(name: str, layout: Layout, has_header: bool) -> Columns:
    width = len(layout.rows[0].cells)
    names = layout.rows[0].cells if has_header else [""] * width
    table = list(zip(*(row.cells for row in layout.rows[has_header:]), strict=True))
    named = _annotations_by_name(names)
    text = [n for n in range(width) if n in named or _is_text(table[n])]
    if 0 not in text and has_header and not names[0]:
        text.insert(0, 0)
    numeric = [table[n] for n in np.delete(range(width), text)]
    ids = _id_column(names, table, text)
    if 0 not in text and (not has_header or ids is None):
        if (
            _are_ids(table[0])
            and not has_header
            and width > 1
            and cells.CODE.fullmatch(table[0][0])
        ):
            ids, text = 0, [0, *text]
        elif _could_be_ids(table[0], numeric[1:]):
            raise InputError(
                f"The first column of {name} could be ids or data: it has {listing(table[0][:4])}. "
                "If they are ids, name that column 'id' in a header; if they are data, add a "
                "column named 'id' before it."
            )
    decimal = cells.decimal_mark((cell for column in numeric for cell in column), layout.delimiter)
    return Columns(names, ids, [n for n in text if n != ids], layout.delimiter, decimal)


def _annotations_by_name(names: list[str]) -> set[int]:
    """Only the columns at either end are looked at: a gene may be called anything."""
    ends = {n: plain(name) for n, name in enumerate(names) if min(n, len(names) - 1 - n) < 30}
    found = {n for n, key in ends.items() if names_ids(key) or ANNOTATION.fullmatch(key)}
    if _sample_axis(names[0]) == "rows":
        return {n for n in found if names_ids(names[n])}
    if any(cells.FEATURE_ID.fullmatch(key) or key.startswith("chr") for key in ends.values()):
        found |= {n for n, key in ends.items() if POSITION.fullmatch(key)}
    return found


def _id_column(names: list[str], table: list[Sequence[str]], text: list[int]) -> int | None:
    if text[:2] == [0, 1] and plain(names[0]) in ("", "x", "unnamed0", "index"):
        # R and pandas write row numbers before the real ids.
        numbered = all(cell.isdecimal() for cell in table[0])
        is_symbol = "symbol" in plain(names[1]) or "genename" in plain(names[1])
        if numbered and names_ids(names[1]) and not is_symbol:
            return 1
        if numbered and _counts_up(table[0]) and (is_symbol or _is_distinct(table[1])):
            return 1
    if text[:1] == [0] and (names_ids(names[0]) or not names[0]):
        return 0
    named = (n for n in text if names_ids(names[n]))
    varied = (
        n for n in text if _is_distinct(table[n]) and not ANNOTATION.fullmatch(plain(names[n]))
    )
    first = [0] if text[:1] == [0] and not ANNOTATION.fullmatch(plain(names[0])) else []
    if first and _is_distinct(table[0]):
        return 0
    return next(named, next(varied, first[0] if first else None))


def _is_text(column: Sequence[str]) -> bool:
    """Distinct cells are counted, so that even a frequent "ND" leaves a column numeric."""
    distinct = set(column) - MISSING
    return 2 * sum(map(is_word, distinct)) > len(distinct)


def _is_distinct(line: Sequence[str]) -> bool:
    return len(set(line)) == len(line)


def _counts_up(line: Sequence[str]) -> bool:
    return line[0] in ("0", "1") and list(line) == [str(int(line[0]) + n) for n in range(len(line))]


def _are_ids(line: Sequence[str]) -> bool:
    """Whether these numbers are beyond doubt labels: positions, or codes with leading zeros."""
    if not line or not all(cell.isdecimal() for cell in line):
        return False
    return (len(line) >= 5 and _counts_up(line)) or any(map(cells.CODE.fullmatch, line))


def _could_be_ids(line: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Whether the numbers of a first row or column stand out from the other rows or columns."""
    if len(line) < 2 or not others or not _is_distinct(line):
        return False
    if not all(cell.isdecimal() for cell in line):
        return _is_sorted(line) and not any(map(_is_sorted, others[:20]))
    others = others[:20]
    whole = [
        [int(cell) for cell in other if cell.isdecimal() and len(cell) < 20] for other in others
    ]
    integers = [all(c in MISSING or c.lstrip("-").isdecimal() for c in other) for other in others]
    largest = max((number for other in whole for number in other), default=0)
    return (
        not any(integers)
        or _are_ids(line)
        or (len(line) >= 3 and line[0] == "0" and _counts_up(line))
        or (_is_sorted(line) and not any(map(_is_sorted, others)))
        or (len(line) >= 20 and not any(map(_is_distinct, others)))
        or min(map(float, line)) > 10 * largest
    )


def _is_sorted(line: Sequence[str]) -> bool:
    """In order, and too long to be so by chance."""
    if len(line) < 8 or not all(map(cells.NUMBER["."].fullmatch, line)):
        return False
    return len({np.sign(b - a) for a, b in pairwise(map(float, line))}) == 1
