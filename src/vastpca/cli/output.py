"""The last step of a command that answers with a table: print it, or write it where -o says."""

import argparse
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from vastpca.store.record import Record

_ROWS, _COLUMNS, _CELL_WIDTH = 30, 10, 120


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="TABLE",
        help="write the whole table as .tsv, .csv or .xlsx; - sends TSV to standard output",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def deliver(table: "pd.DataFrame", arguments: argparse.Namespace, record: "Record") -> None:
    """Print the start of a table about this record, or write all of it."""
    from vastpca.store.files import protect_inputs
    from vastpca.store.tables import write_delimited, write_table

    for note in table.attrs.get("notes", ()):
        print(note, file=sys.stderr)
    if arguments.output is None:
        print_table(table)
    elif arguments.output == "-":
        sys.stdout.flush()
        write_delimited(table, sys.stdout.buffer)
    else:
        given = vars(arguments)
        read = [given.get("sheet"), given.get("sets"), *(given.get("data") or ())]
        protect_inputs(arguments.output, record, *read)
        write_table(table, arguments.output, arguments.overwrite)


def print_table(table: "pd.DataFrame", rows: int = _ROWS) -> None:
    """Print the first rows and columns: text to the left, numbers to the right."""
    shown = table.iloc[:rows, :_COLUMNS]
    if shown.index.name is not None:
        shown = shown.reset_index(allow_duplicates=True)
    columns = [_aligned(column) for _, column in shown.items()]
    for cells in zip(*columns, strict=True):
        print("  ".join(cells).rstrip())
    if len(table) > rows or table.shape[1] > _COLUMNS:
        print(f"... of {len(table):,} rows x {table.shape[1]:,} columns; -o writes them all")


def _aligned(column: "pd.Series") -> list[str]:
    from vastpca.report.wording import short

    style = "{:.4g}" if column.dtype.kind == "f" else "{}"
    values = zip(column.tolist(), column.isna(), strict=True)
    cells = [column.name, *("-" if absent else style.format(value) for value, absent in values)]
    cells = [short(cell, _CELL_WIDTH) for cell in cells]
    pad, width = str.rjust if column.dtype.kind in "iuf" else str.ljust, max(map(len, cells))
    return [pad(cell, width) for cell in cells]
