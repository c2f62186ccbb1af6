"""A worksheet as tab-separated text, so that it is read like any other table."""

import csv
import io
import zipfile
from typing import IO

from python_calamine import CalamineWorkbook

from vastpca.errors import BudgetError, InputError, listing

EXPANSION = 4  # bytes held for each byte of the workbook's XML


def worksheet_text(
    name: str, file: IO[bytes], worksheet: str | int | None, memory: float
) -> tuple[IO[str], str]:
    """The text and title of a worksheet, given its title or its place among those with tables.

    Given neither, the workbook must have only one table. A single column may be a read-me.
    """
    members = zipfile.ZipFile(file).infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{name} is a zip archive, but not a workbook or a Zarr store. Unzip it.")
    needed = EXPANSION * sum(member.file_size for member in members)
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
