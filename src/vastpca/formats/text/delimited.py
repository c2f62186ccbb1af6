"""Delimited text and worksheets: which row is the header, and which columns are not data."""

import re
import shlex

import numpy as np

from vastpca.errors import InputError, listing
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text import cells
from vastpca.formats.text.body import Columns, read_body
from vastpca.formats.text.cells import MISSING, is_numeral, is_text, is_word, names_ids, plain
from vastpca.formats.text.layout import DELIMITERS, HEAD_LINES, TableHead, find_layout
from vastpca.formats.text.lines import Lines
from vastpca.formats.text.numeric_ids import (
    Hints,
    Table,
    are_ids,
    are_whole_and_distinct,
    could_be_ids,
    counts_up,
    is_distinct,
    numbers_rows,
    old_row_numbers,
)

# Annotations that are known by name, because their cells may be numbers or mostly blank.
CHROMOSOME = re.compile(r"chr|chrom|chromosome|seqnames")
ANNOTATION = re.compile(CHROMOSOME.pattern + r"|strand|description|(gene)?(bio)?type")
# Beside gene ids these are annotations too; elsewhere they may be measurements.
POSITION = re.compile(
    r"(gene|transcript|chrom|effective)?(start|end|stop|length|width|pos)(position)?|position"
)
TOTAL = re.compile(r"(grand)?totals?|sum")
MOST_LEVELS = 4  # of a pandas MultiIndex header
HTSEQ_COUNTERS = "__"  # as in __no_feature


def open_delimited(lines: Lines, request: Request) -> Stored:
    head = find_layout(lines)
    hints = Hints(request)
    has_header = _has_header(lines.name, head, hints)
    columns = _columns(lines.name, head, has_header, hints)
    lines.skip_to(head.rows[has_header].line)
    source, rows, empty = read_body(lines, columns, request)
    _check_annotations(lines.name, columns, rows, empty["rows"])
    labels = columns.labels if has_header else None
    corner = "" if columns.ids is None else columns.names[columns.ids]
    samples = hints.named.get(corner) or _sample_axis(corner)
    stored = Stored(
        lines.name,
        "xlsx" if lines.worksheet else f"{DELIMITERS[head.delimiter]}-separated text",
        source,
        rows,
        Axis(labels),
        samples,
        f"the id column is named {corner!r}" if samples else "",
        lines.worksheet,
        tuple(_notes(lines.name, head, columns, rows, hints)),
        empty,
    )
    _refuse_totals(stored)
    return _without_counters(_without_header_rows(stored))


def _sample_axis(corner: str) -> str | None:
    if cells.FEATURE_ID.fullmatch(plain(corner)):
        return "columns"
    return "rows" if cells.SAMPLE_ID.fullmatch(plain(corner)) else None


def _notes(name: str, head: TableHead, columns: Columns, rows: Axis, hints: Hints) -> list[str]:
    notes = []
    # No error, since the name may be meant for another file of the collection.
    if hints.named and not hints.named.keys() & columns.names:
        notes.append(f"{name} has no column {listing(map(repr, hints.named))} to take ids from.")
    if head.titles:
        notes.append(f"Lines of {name} skipped as titles: {listing(head.titles)}.")
    if columns.ids is not None and not any(columns.names):
        notes.append(f"{name} has no header, and column {columns.ids + 1} was taken as ids.")
    elif columns.ids:
        notes.append(f"The ids of the rows of {name} are {columns.describe(columns.ids)}.")
    if rows.annotations is not None:
        notes.append(
            f"Columns of {name} set aside as annotations: {listing(rows.annotations.columns, 10)}."
        )
    return notes


def _refuse_totals(stored: Stored) -> None:
    for axis, empty in stored.empty.items():
        if (ids := getattr(stored, axis).labels) is None:
            continue
        for last in ids[np.delete(np.arange(len(ids)), empty)[-1:]]:
            if TOTAL.fullmatch(plain(last)):
                raise InputError(
                    f"The last {axis[:-1]} of {stored.name} is named {last!r}, and totals would "
                    "distort the components. Remove it, or rename it if it is data."
                )


def _without_header_rows(stored: Stored) -> Stored:
    """pandas writes each level of a header as a row, and then the name of the ids on its own."""
    ids = stored.rows.labels
    for last in stored.empty["rows"][:1]:
        if ids is not None and last < min(MOST_LEVELS, len(ids) - 1) and names_ids(ids[last]):
            return stored.without("rows", np.arange(last + 1), "as part of the header")
    return stored


def _without_counters(stored: Stored) -> Stored:
    """htseq-count ends its table with counts of the reads that it gave to no gene."""
    ids = stored.rows.labels
    if ids is None or not ids[-1].startswith(HTSEQ_COUNTERS) or ids[0].startswith(HTSEQ_COUNTERS):
        return stored
    end = np.flatnonzero(~ids.str.startswith(HTSEQ_COUNTERS))[-1] + 1
    return stored.without("rows", np.arange(end, len(ids)), "as read counters")


def _has_header(name: str, head: TableHead, hints: Hints) -> bool:
    top, *below = (row.cells for row in head.rows)
    if not below:
        problem = "a header and no rows" if any(map(is_word, top[1:])) else "only one row"
        raise InputError(f"{name} has {problem}. Check how it was written.")
    table = list(zip(*below, strict=True))
    numeric = [n for n, column in enumerate(table) if not is_text(column)]
    if not numeric or names_ids(top[0]) or (not top[0] and 0 not in numeric):
        return True
    if hints.named.keys() & top:
        return True
    names = [top[n] for n in numeric]
    words = sum(map(is_word, names))
    if 2 * words > sum(name not in MISSING for name in names):
        return True
    if head.short:
        # Bare numbers are no header, but a row that lacks a cell: reading it will say so.
        return bool(words) or could_be_ids(table[0], table[1:])
    first, others = table[0], table[1:]
    if not top[0]:
        names = names[1:]
        if counts_up(first) or are_ids(first):
            return True
    rest = [[row[n] for n in numeric] for row in below]
    if are_ids(names) or hints.are_samples([cell for cell in names if not is_word(cell)], rest):
        return True
    if not is_numeral(top[0]) and hints.are_samples(first, others):
        return True
    has_corner = not top[0] and could_be_ids(first, others)
    if not hints.no_ids and (words or has_corner or could_be_ids(names, rest)):
        is_corner = has_corner or hints.lists_all_but_first([top[0], *first])
        if is_corner and are_whole_and_distinct(names):
            return True
        raise InputError(
            f"{name}, line {head.rows[0].line} could be a header or data: it has "
            f"{listing(top)}. If it is the header, {_how_to_name(top[0])}. If it is data, pass "
            "--feature-labels none, and write NA for anything that is not a number."
        )
    return False


def _how_to_name(corner: str) -> str:
    if not is_word(corner):
        return "give a --sheet that lists the sample ids, or name the column of ids 'id'"
    word = shlex.quote(corner)
    return f"pass --sample-labels {word} (samples in rows) or --feature-labels {word} (in columns)"


def _columns(name: str, head: TableHead, has_header: bool, hints: Hints) -> Columns:
    width = len(head.rows[0].cells)
    names = head.rows[0].cells if has_header else [""] * width
    rows = [row.cells for row in head.rows[has_header:]]
    # A padded title or footer says nothing about the columns.
    table: Table = list(zip(*([row for row in rows if any(row[1:])] or rows), strict=True))
    copies = old_row_numbers(names, table)
    named = _annotations_by_name(names) | copies
    chosen = [n for n in range(width) if names[n] in hints.named]
    text = [n for n in range(width) if n in named or n in chosen or is_text(table[n])]
    numeric = [table[n] for n in np.delete(range(width), text)]
    if 0 not in text:
        unnamed = not names[0] and (has_header or are_ids(table[0]))
        is_coded = any(map(cells.CODE.fullmatch, table[0]))
        if unnamed or is_coded or hints.are_samples(table[0], numeric[1:]):
            text.insert(0, 0)
        elif not (chosen or hints.no_ids) and could_be_ids(table[0], numeric[1:]):
            if not hints.lists_all_but_first([n for p, n in enumerate(names) if p not in text]):
                raise InputError(
                    f"The first column of {name} could be ids or data: it has "
                    f"{listing(table[0][:4])}. If they are ids, {_how_to_name(names[0])}. If they "
                    "are data, pass --sample-labels none."
                )
            text.insert(0, 0)
    ids = chosen[0] if chosen else _id_column(names, table, [n for n in text if n not in copies])
    decimal = cells.decimal_mark((cell for column in numeric for cell in column), head.delimiter)
    return Columns(names, ids, [n for n in text if n != ids], head.delimiter, decimal)


def _annotations_by_name(names: list[str]) -> set[int]:
    """Only 30 columns at each end count, since a gene in between may have any name."""
    ends = {n: plain(name) for n, name in enumerate(names) if min(n, len(names) - 1 - n) < 30}
    found = {n for n, key in ends.items() if names_ids(key) or ANNOTATION.fullmatch(key)}
    if _sample_axis(names[0]) == "rows":
        return {n for n in found if names_ids(names[n])}
    if any(cells.FEATURE_ID.fullmatch(key) or CHROMOSOME.fullmatch(key) for key in ends.values()):
        found |= {n for n, key in ends.items() if POSITION.fullmatch(key)}
    return found


def _id_column(names: list[str], table: Table, text: list[int]) -> int | None:
    """The first column, unless it numbers the rows or describes them; else the likeliest other."""
    second = 1 + len(old_row_numbers(names, table) - {0})
    pair = [0, second]
    if text[:2] == pair and numbers_rows([names[n] for n in pair], [table[n] for n in pair]):
        return second
    usable = [n for n in text if not ANNOTATION.fullmatch(plain(names[n]))]
    first = [0] if usable[:1] == [0] else []
    if first and (not names[0] or is_distinct(table[0])):
        return 0
    named = [n for n in usable if names_ids(names[n])]
    return next(iter(named or [n for n in usable if is_distinct(table[n])] or first), None)


def _check_annotations(name: str, columns: Columns, rows: Axis, empty: np.ndarray) -> None:
    """Refuse a column that was taken for text by its first rows, but holds mostly numbers."""
    if rows.annotations is None:
        return
    named = _annotations_by_name(columns.names)
    for position, (_, column) in zip(columns.annotations, rows.annotations.items(), strict=True):
        if position in named or column.dtype.kind in "if":
            continue
        column = column.drop(empty if position == 0 else [])  # Titles stand in the first.
        spread = column.iloc[:: 1 + len(column) // 10_000].dropna()
        if strays := cells.stray_words([*column.iloc[:HEAD_LINES].dropna(), *spread]):
            row = int((column == strays[0]).idxmax())
            raise InputError(
                f"{name}, row {row + 1:,} of the data, {columns.describe(position)}: "
                f"{strays[0]!r} is not a number, but most of the column is. Correct it, write NA "
                "if it is missing, or remove the column if it is not data."
            )
