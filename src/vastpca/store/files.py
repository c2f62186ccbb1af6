"""Writes single files, such as tables and figures, whole or not at all.

Tables open in R and in spreadsheets, and a label in them never becomes a formula.
"""

import io
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vastpca.errors import OptionError, OutputError, VastPCAError
from vastpca.options import READ_OPTIONS
from vastpca.sources.locations import reason
from vastpca.sources.retries import causes
from vastpca.store.paths import sync_file
from vastpca.store.record import Record

FilePath = str | os.PathLike[str]
_TABLE_SUFFIXES = (".tsv", ".txt", ".tab", ".csv", ".xlsx")
_DELIMITERS = {"": "\t", ".tsv": "\t", ".txt": "\t", ".tab": "\t", ".csv": ","}
_FORMULA = r"(?s)^'*\s*[=+\-@]."  # Readers take one apostrophe off, so "'=x" needs another.
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# Spreadsheets split at any of these, whatever the suffix says, so all of them call for quotes.
_STRUCTURAL = r'[\t,;"\r\n]'
_WORKBOOK_ROWS, _WORKBOOK_COLUMNS, _WORKBOOK_CELLS = 1_048_575, 16_384, 5_000_000


@contextmanager
def writing(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary sibling of `path`, with its suffix, and rename it into place."""
    if "://" in os.fspath(path):
        raise OutputError("Tables and figures are written to local files. Give -o a path.")
    target = Path(path).expanduser()
    partial = target.parent / f".partial-{secrets.token_hex(4)}{target.suffix}"
    try:
        check_free(target, overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        check_free(target, overwrite)  # It may have appeared meanwhile.
        if target.exists():
            sync_file(partial)  # Or a power cut could leave neither file.
        partial.replace(target)
    except VastPCAError:
        raise
    except Exception as error:
        # Libraries that meet a full disk often fail in another way while they clean up.
        if not (failures := [cause for cause in causes(error) if isinstance(cause, OSError)]):
            raise
        raise OutputError(
            f"Cannot write {target}: {reason(failures[-1])}. Check the free space and your "
            "permissions there, or give -o another path."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def protect_inputs(path: FilePath, record: Record, *others: object) -> None:
    """Refuse to write into the result, or over any part of what the fit read or of `others`."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if record.location and _lies_in(target, record.location):
        raise OutputError(f"{path} would be part of the result, which is an input. Change -o.")
    options = record.attrs.get("options", {})
    read: list[object] = [part["name"] for part in record.attrs.get("inputs", ())]
    for given in (*map(options.get, READ_OPTIONS), *others):
        read += given if isinstance(given, list | tuple) else [given]
    for source in read:
        if isinstance(source, str | os.PathLike) and _lies_in(target, source) and target.exists():
            raise OutputError(f"{path} is an input, and is never replaced. Change -o.")


def _lies_in(target: Path, source: FilePath) -> bool:
    with suppress(OSError):
        read = Path(source).expanduser()
        return any(place.exists() and place.samefile(read) for place in (target, *target.parents))
    return False


def is_table(path: FilePath) -> bool:
    """Whether an output that may be a table or a store is a table."""
    return os.fspath(path).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)


def check_free(path: FilePath, overwrite: bool) -> None:
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        raise OutputError(f"{target} is not a regular file. Give -o the name of a file.")
    if target.exists() and not overwrite:
        raise OutputError(f"{target} exists. Add --overwrite to replace it, or change -o.")


def write_table(frame: pd.DataFrame, path: FilePath, overwrite: bool = False) -> None:
    """Write TSV, CSV (either with .gz) or xlsx, as the suffix says. A named index comes first."""
    name = Path(path).name.lower()
    delimiter = _DELIMITERS.get(Path(name.removesuffix(".gz")).suffix)
    if delimiter is None and not name.endswith(".xlsx"):
        raise OptionError(f"Cannot write a table as {path}. End -o in .tsv, .csv or .xlsx.")
    with writing(path, overwrite) as partial:
        if delimiter is None:
            _write_workbook(_arrow_table(frame), partial)
        else:
            with pa.output_stream(partial, "gzip" if name.endswith(".gz") else None) as stream:
                write_delimited(frame, stream, delimiter)


def write_h5ad(adata: Any, path: FilePath, overwrite: bool = False) -> None:
    """Build the file in memory, because HDF5 crashes the process when the disk fills up."""
    import anndata
    import h5py

    with writing(path, overwrite) as partial:
        adata.strings_to_categoricals()
        with h5py.File(content := io.BytesIO(), "w") as file:
            anndata.io.write_elem(file, "/", adata)
        partial.write_bytes(content.getvalue())


def write_delimited(frame: pd.DataFrame, stream: Any, delimiter: str = "\t") -> None:
    """Write UTF-8 to a binary stream. Missing values are empty; quotes appear only if needed."""
    table = _arrow_table(frame)
    names = _defused(pa.array(table.column_names, pa.large_string()))
    columns = [_spelled(column) for column in table.columns]
    quoted = any(
        pc.any(pc.match_substring_regex(text, _STRUCTURAL)).as_py()
        for text in filter(_is_text, [names, *columns])
    )
    # Arrow would put quotes around every heading.
    headings = [
        '"' + name.replace('"', '""') + '"' if quoted else name for name in names.to_pylist()
    ]
    stream.write(f"{delimiter.join(headings)}\n".encode())
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if quoted else "none"
    )
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), stream, options)


def _arrow_table(frame: pd.DataFrame) -> pa.Table:
    if frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    columns = [
        pa.array(column)
        if column.dtype.kind in "iufb"
        else pa.array(column.astype("string[pyarrow]")).cast(pa.large_string())
        for _, column in frame.items()
    ]
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _is_text(column: Any) -> bool:
    return pa.types.is_large_string(column.type)


def _spelled(column: Any) -> Any:
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "TRUE", "FALSE")  # R takes Arrow's "true" for text.
    return _defused(column) if _is_text(column) else column


def _defused(text: Any) -> Any:
    """Put an apostrophe before what a spreadsheet would evaluate."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _write_workbook(table: pa.Table, path: Path) -> None:
    """Cells of a workbook are typed, so labels go in unchanged, and MARCH1 stays a gene."""
    import xlsxwriter

    rows, columns = table.shape
    if rows > _WORKBOOK_ROWS or columns > _WORKBOOK_COLUMNS or rows * columns > _WORKBOOK_CELLS:
        raise OptionError(f"{rows:,} x {columns:,} is too large for xlsx. End -o in .tsv or .csv.")
    # Rows wait in a temporary file. The zipped workbook is small, and is built in memory because
    # a zip file that fails to be written complains again when Python collects it.
    with tempfile.TemporaryDirectory(".partial", ".", path.parent) as folder:
        settings = {"constant_memory": True, "nan_inf_to_errors": True, "tmpdir": folder}
        workbook = xlsxwriter.Workbook(content := io.BytesIO(), settings)
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.column_names)
        for number, row in enumerate(zip(*(c.to_pylist() for c in table.columns), strict=True), 1):
            sheet.write_row(number, 0, row)
        workbook.close()
    path.write_bytes(content.getvalue())
