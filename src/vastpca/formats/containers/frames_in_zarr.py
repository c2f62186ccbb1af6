"""A sheet of samples or features in a Zarr group.

The sheet is one array of bytes, an Arrow IPC file: a Zarr array a column would cost two files
for each, and has no types for categories or missing values.
"""

import io
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.errors import InputError
from vastpca.formats.text.cells import TEXT


def encode_frame(frame: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    """The array's bytes and its attributes. The index is not kept."""
    columns = {str(at): _typed(column) for at, (_, column) in enumerate(frame.items())}
    table = pa.Table.from_pandas(
        pd.DataFrame(columns, copy=False), nthreads=1, preserve_index=False
    )
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_file(sink := io.BytesIO(), table.schema, options=options) as file:
        file.write_table(table, max_chunksize=1 << 16)
    content = np.frombuffer(sink.getvalue(), np.uint8)
    names = [str(name) for name in frame.columns]
    return content, {"columns": names, "rows": len(frame), "crc32": zlib.crc32(content.data)}


def decode_frame(content: np.ndarray, about: Mapping[str, Any]) -> pd.DataFrame:
    """The frame, indexed by position. Its text stays in Arrow."""
    text, columns = dict.fromkeys([pa.string(), pa.large_string()], TEXT), {}
    # A column at a time, so that the sheet is never held in both Arrow's form and pandas'.
    for at in range(len(about["columns"])):
        only = pa.ipc.IpcReadOptions(included_fields=[at], use_threads=False)
        table = pa.ipc.open_file(pa.py_buffer(content), options=only).read_all()
        columns[at] = table.to_pandas(types_mapper=text.get, use_threads=False).iloc[:, 0]
    frame = pd.DataFrame(columns, copy=False)
    frame.index, frame.columns = pd.RangeIndex(about["rows"]), about["columns"]
    return frame


def read_frame(group: Any) -> pd.DataFrame:
    """The same from the sheet's own Zarr group."""
    try:
        content, about = group["arrow"][:], group["arrow"].attrs
        # zarr-python reads an absent chunk as zeros. Format 1 has one chunk, and no such sum.
        if "crc32" in about and zlib.crc32(content) != about["crc32"]:
            raise ValueError("a chunk is absent")
        return decode_frame(content, about)
    except (KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"The stored sheet is damaged ({error}). Copy or write the store again."
        ) from error


def _typed(column: pd.Series) -> pd.Series:
    """The column as it is, or as text if its values have no one type."""
    column = pd.Series(column.array, copy=False)
    try:
        pa.array(column.cat.categories if column.dtype == "category" else column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return column.astype(object).map(str, na_action="ignore")
    return column
