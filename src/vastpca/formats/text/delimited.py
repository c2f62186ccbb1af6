"""Delimited text and worksheets: which rows are the header, and whether column one holds ids."""

import re
import shlex
from dataclasses import replace

import numpy as np

from vastpca.errors import InputError, listing
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text import cells
from vastpca.formats.text.body import Dialect, not_data, read_body
from vastpca.formats.text.cells import MISSING, is_numeral, is_text, is_word, names_ids, plain
from vastpca.formats.text.columns import (
    BOOLEANS,
    NUMBERS,
    WORDS,
    Columns,
    choose,
    named_annotations,
    producer_of,
    propose,
)
from vastpca.formats.text.layout import DELIMITERS, HEAD_LINES, TableHead, find_layout
from vastpca.formats.text.lines import Lines
from vastpca.formats.text.numeric_ids import (
    NO_IDS,
    Hints,
    Table,
    are_ids,
    are_whole_and_distinct,
    could_be_ids,
    counts_up,
    is_distinct,
    old_row_numbers,
)

MOST_LEVELS = 4  # rows of a header
PCL_ROWS = ("AID", "EWEIGHT", "EORDER")  # below the header; they describe the samples
MAGE_TAB = re.compile(r"(hybridi[sz]ation|scan|assay|normali[sz]ation|sample|extract)(name)?ref")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?[^\W\d]{1,5}(/\w+)?")
# STAR's ReadsPerGene.out.tab has no header. These are the names that the GDC gives its columns.
STAR_HEADER = ["gene_id", "unstranded", "stranded_first", "stranded_second"]


def open_delimited(lines: Lines, request: Request) -> Stored:
    head = find_layout(lines)
    rows = [row.cells for row in head.rows]
    levels = _lower_levels(rows)
    height = 1 + len(levels) if levels else int(_has_header(lines.name, head, Hints(request)))
    names, described = _header(rows, height)
    if not lines.worksheet:
        names = cells.undefused_names(names)
    # A padded title or footer says nothing about the columns.
    table = list(zip(*([row for row in rows[height:] if any(row[1:])] or rows), strict=True))
    kinds = list(map(_kind, table))
    if _starts_with_ids(lines.name, names, kinds, table, bool(height), request):
        kinds[0] = WORDS
    columns = propose(lines.name, names, kinds, table, request)
    numbers = (cell for position in columns.numeric for cell in table[position])
    dialect = Dialect(
        head.delimiter,
        cells.decimal_mark(numbers, head.delimiter),
        booleans=any(kinds[position] == BOOLEANS for position in columns.numeric),
    )
    lines.skip_to(head.rows[height].line)
    source, ids, empty = read_body(lines, columns, request, dialect=dialect)
    _check_annotations(lines.name, columns, kinds, ids, empty["rows"], request)

    format = "xlsx" if lines.worksheet else f"{DELIMITERS[head.delimiter]}-separated text"
    stored = columns.stored(lines.name, format, source, ids, request)
    annotations = {name: [row[n] for n in columns.numeric] for name, row in described.items()}
    frame = cells.typed_frame(annotations) if annotations else None
    as_data = {
        name for name in ("sample_labels", "feature_labels") if getattr(request, name) == NO_IDS
    }
    stored = replace(
        stored,
        columns=Axis(columns.labels if any(names) else None, frame),
        dataset=lines.worksheet,
        notes=(*_notes(lines.name, head, columns, list(described)), *stored.notes),
        empty=empty,
        applied=stored.applied | as_data,
    )
    if MAGE_TAB.fullmatch(plain(rows[0][0])) and not stored.samples:
        evidence = "MAGE-TAB has samples in columns"
        stored = replace(stored, format="MAGE-TAB", samples="columns", evidence=evidence)
    return _without_header_rows(stored)


def _notes(name: str, head: TableHead, columns: Columns, levels: list[str]) -> list[str]:
    notes = []
    if head.titles:
        notes.append(f"Lines of {name} skipped as titles: {listing(head.titles)}.")
    if levels:
        notes.append(f"Rows of the header of {name} kept as annotations: {listing(levels)}.")
    if columns.ids is not None and not any(columns.names):
        notes.append(f"{name} has no header, and column {columns.ids + 1} was taken as ids.")
    elif columns.ids:
        notes.append(f"The ids of the rows of {name} are {columns.describe(columns.ids)}.")
    return notes


def _kind(column: tuple[str, ...]) -> str:
    if not is_text(column):
        return NUMBERS
    return BOOLEANS if set(column) - MISSING <= cells.TRUE | cells.FALSE else WORDS


def _lower_levels(rows: list[list[str]]) -> list[list[str]]:
    """The header's rows after the first, which give each column's quantity, unit or group."""
    levels = []
    for number, row in enumerate(rows[1 : min(MOST_LEVELS, len(rows) - 1)], 1):
        if row[0].upper() not in PCL_ROWS:
            if not is_word(row[-1]) and not is_word(row[len(row) // 2]):
                break
            _, *below = zip(row, *rows[number + 1 :], strict=True)
            over = [top for top, *rest in below if not is_text(rest) and any(map(is_numeral, rest))]
            # One word throughout, such as ND, may stand for missing values in a row of data.
            is_named = not row[0] or names_ids(row[0]) or plain(row[0]).startswith("unit")
            is_named = is_named or bool(MAGE_TAB.fullmatch(plain(rows[0][0])))
            if not over or not all(map(is_word, over)) or not (is_named or len(set(over)) > 1):
                break
        levels.append(row)
    return levels


def _header(rows: list[list[str]], height: int) -> tuple[list[str], dict[str, list[str]]]:
    """The names of the columns, and the header's other rows by their first cells."""
    if not height:
        is_star = len(rows[0]) == 4 and rows[0][0] == "N_unmapped" and len(set(rows[0])) == 2
        return STAR_HEADER if is_star else [""] * len(rows[0]), {}
    levels = [row for row in rows[:height] if row[0].upper() not in PCL_ROWS] or rows[:1]
    names, others = levels[0], rows[1:height]
    if len(levels) > 1:
        corner = levels[-1][0] if names_ids(levels[-1][0]) else ""
        if not is_distinct(names[1:]):  # It has groups of samples, or samples with two quantities.
            names = levels[1]
            others = [row for row in rows[:height] if row is not names]
        if not is_distinct(names[1:]):
            names, others = [" ".join(filter(None, n)) for n in zip(*levels, strict=True)], []
        names = [
            corner,
            *(name or lower for name, lower in zip(names[1:], levels[-1][1:], strict=True)),
        ]
    titles = ("quantity" if names_ids(row[0]) else row[0] or "group" for row in others)
    return names, dict(zip(cells.distinct_names(titles), others, strict=True))


def _without_header_rows(stored: Stored) -> Stored:
    """pandas writes each level of a header as a row, and then the name of the ids on its own."""
    ids = stored.rows.labels
    for last in stored.empty["rows"][:1]:
        if ids is not None and last < min(MOST_LEVELS, len(ids) - 1) and names_ids(ids[last]):
            stored = stored.without("rows", np.arange(last + 1), "as part of the header")
            return replace(stored, corner=ids[last])
    return stored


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
    if not hints.no_header and (words or has_corner or could_be_ids(names, rest)):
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


def _starts_with_ids(
    name: str, names: list[str], kinds: list[str], table: Table, has_header: bool, request: Request
) -> bool:
    """Whether a first column of numbers holds ids. It is an error if that is in doubt."""
    hints = Hints(request)
    text = named_annotations(names) | old_row_numbers(names, table)
    text |= {n for n, kind in enumerate(kinds) if kind != NUMBERS or names[n] in hints.named}
    if 0 in text or producer_of(names):
        return False
    others = [column for n, column in enumerate(table) if n and n not in text]
    unnamed = not names[0] and (has_header or are_ids(table[0]))
    if unnamed or any(map(cells.CODE.fullmatch, table[0])) or hints.are_samples(table[0], others):
        return True
    is_settled = hints.named.keys() & names or choose(names[:1], *request.patterns).unwanted
    if is_settled or request.columns or hints.no_ids or not could_be_ids(table[0], others):
        return False
    if hints.lists_all_but_first([name for n, name in enumerate(names) if n not in text]):
        return True
    raise InputError(
        f"The first column of {name} could be ids or data: it has {listing(table[0][:4])}. If they "
        f"are ids, {_how_to_name(names[0])}. If they are data, pass --sample-labels none."
    )


def _has_units(columns: Columns, position: int, first: list[str]) -> bool:
    if 2 * sum(map(bool, map(_WITH_UNIT.fullmatch, first))) <= len(first):
        return False
    own, *others = (re.sub(r"\d+", "#", columns.names[n]) for n in (position, *columns.numeric))
    return own in others


def _check_annotations(
    name: str, columns: Columns, kinds: list[str], rows: Axis, empty: np.ndarray, request: Request
) -> None:
    """Refuse a column that was taken for text by its first rows, but holds mostly numbers."""
    if rows.annotations is None:
        return
    settled = named_annotations(columns.names) | choose(columns.names, *request.patterns).unwanted
    for position, (_, column) in zip(columns.annotations, rows.annotations.items(), strict=True):
        if position in settled or kinds[position] != WORDS or column.dtype.kind in "if":
            continue
        if _has_units(columns, position, column.iloc[:HEAD_LINES].dropna().tolist()):
            raise InputError(
                f"{name}, {columns.describe(position)} is named like the columns of values, but "
                f"has cells such as {column.dropna().iloc[0]!r}. Write plain numbers, or pass "
                f"--ignore-columns {shlex.quote(columns.names[position])} if it is not data."
            )
        column = column.drop(empty if position == 0 else [])  # Titles stand in the first.
        spread = column.iloc[:: 1 + len(column) // 10_000].dropna()
        if strays := cells.stray_words([*column.iloc[:HEAD_LINES].dropna(), *spread]):
            row = int((column == strays[0]).idxmax())
            raise InputError(
                f"{name}, row {row + 1:,} of the data, {columns.describe(position)}: "
                f"{strays[0]!r} is not a number, but most of the column is. "
                + not_data(columns.names[position])
            )
