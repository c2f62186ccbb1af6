"""A worksheet as tab-separated text, so that it is read like any other table."""

import csv
import io
import zipfile
from typing import IO

from python_calamine import CalamineWorkbook

from vastpca.errors import BudgetError, InputError, listing

EXPANSION = 4  # bytes held for each byte of the workbook's XML


def worksheet_text(
    name: str, file: IO[bytes], worksheet: str | None, memory: int | None
) -> tuple[str, IO[str]]:
    """The name and the text of that worksheet, or of the first one that has cells."""
    members = zipfile.ZipFile(file).infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{name} is a zip archive, but not a workbook or a Zarr store. Unzip it.")
    needed = EXPANSION * sum(member.file_size for member in members)
    if memory is not None and needed > memory:
        raise BudgetError(
            f"{name} needs about {needed / 1e6:,.0f} MB to open, because a workbook is read whole, "
            f"and has {memory / 1e6:,.0f} MB. Save it as CSV, or raise --memory."
        )
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    if worksheet is not None and worksheet not in book.sheet_names:
        raise InputError(
            f"{name} has no worksheet {worksheet!r}. Set --dataset to one of: "
            f"{listing(book.sheet_names, 20)}."
        )
    for title in book.sheet_names if worksheet is None else [worksheet]:
        sheet = book.get_sheet_by_name(title)
        if sheet.start is not None:
            text = io.StringIO()
            text.write("\n" * sheet.start[0])  # Line numbers in messages are then row numbers.
            rows = ([cell_text(cell) for cell in row] for row in sheet.to_python())
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
            text.seek(0)
            return title, text
    raise InputError(f"{name} has no cells. Check the file, and --dataset if you gave it.")


def cell_text(cell: object) -> str:
    """Workbooks hold every number as a float, ids too."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
