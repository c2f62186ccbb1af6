"""A sample sheet in a Zarr group.

The sheet is one array of bytes, an Arrow IPC file: a Zarr array a column would cost two files
for each, and has no types for categories or missing values.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import zarr
from pyarrow import feather
from zarr.codecs import Crc32cCodec

from vastpca.errors import InputError

_ARRAY = "arrow"


def write_frame(group: zarr.Group, frame: pd.DataFrame) -> None:
    """Store the columns in `group`, which is the sheet's own. The index is not kept."""
    columns = {str(at): _typed(column) for at, (_, column) in enumerate(frame.items())}
    sink = pa.BufferOutputStream()
    feather.write_feather(pd.DataFrame(columns), sink, compression="zstd")
    content = np.frombuffer(sink.getvalue(), np.uint8)
    group.create_array(
        _ARRAY,
        data=content,
        chunks=content.shape,
        compressors=Crc32cCodec(),
        dimension_names=["byte"],
        attributes={"columns": [str(name) for name in frame.columns], "rows": len(frame)},
        overwrite=True,
    )


def read_frame(group: zarr.Group) -> pd.DataFrame:
    """The frame that `write_frame` stored, indexed by position."""
    try:
        array = group[_ARRAY]
        assert isinstance(array, zarr.Array)
        frame = feather.read_feather(pa.BufferReader(pa.py_buffer(array[:])))
    except (KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"The stored sample sheet is damaged ({error}). Copy or write the store again."
        ) from error
    description: dict = dict(array.attrs)
    return frame.reindex(range(description["rows"])).set_axis(description["columns"], axis=1)


def _typed(column: pd.Series) -> pd.Series:
    """The column as it is, or as text if its values have no one type."""
    column = column.reset_index(drop=True)
    try:
        pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return column.astype(object).map(str, na_action="ignore")
    return column
