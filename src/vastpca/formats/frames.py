"""A pandas DataFrame: numeric columns are features, and the others describe the samples."""

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.model import Axis, Stored
from vastpca.formats.request import Request
from vastpca.formats.tables.cells import MISSING, TEXT, distinct_names, is_text, stray_words
from vastpca.sources.arrays import REAL_KINDS, ArraySource, floating


def open_frame(frame: pd.DataFrame, request: Request) -> Stored:
    frame = frame.infer_objects() if (frame.dtypes == np.dtype(object)).any() else frame
    types = list(frame.dtypes)
    numeric = np.array([dtype.kind in REAL_KINDS for dtype in types], bool)
    others = frame.iloc[:, ~numeric].reset_index(drop=True)
    for name, column in others.items():
        _refuse_numbers(name, column)
    if not numeric.any():
        raise InputError("The DataFrame has no numeric column. Check its dtypes.")
    numbers = frame if numeric.all() else frame.iloc[:, numeric]
    others.columns = distinct_names(map(str, others.columns))
    note = f"Columns of the DataFrame set aside as annotations: {listing(others.columns, 10)}."
    return Stored(
        "DataFrame",
        "pandas",
        ArraySource(_values(numbers)),
        rows=Axis(_labels(frame.index), None if numeric.all() else others),
        columns=Axis(_labels(numbers.columns)),
        samples="rows",
        evidence="in-memory objects have samples in rows",
        notes=() if numeric.all() else (note,),
    )


def _values(numbers: pd.DataFrame) -> np.ndarray:
    """A view of the frame if its columns are one NumPy block."""
    types = set(numbers.dtypes)
    if all(isinstance(dtype, np.dtype) for dtype in types):
        return numbers.to_numpy(np.result_type(*types))
    plain = np.result_type(*(getattr(dtype, "numpy_dtype", np.float64) for dtype in types))
    return numbers.to_numpy(floating(plain), na_value=np.nan)


def _labels(index: pd.Index) -> pd.Index | None:
    if isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index))):
        return None
    if isinstance(index, pd.MultiIndex):
        index = pd.Index(["_".join(map(str, levels)) for levels in index])
    return index.astype(TEXT).fillna("").rename(None)


def _refuse_numbers(name: object, column: pd.Series) -> None:
    """One stray word turns a column of numbers into text, which must not vanish from the matrix."""
    if column.dtype.kind == "c":
        raise InputError(f"Column {name!r} of the DataFrame is complex. Give real numbers.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    cells = set(map(str, column.dropna().iloc[:1000])) - MISSING
    if not is_text(cells) and not all(map(str.isdecimal, cells)):  # Digits alone may be codes.
        words = stray_words(cells)
        stray = f" beside {listing(map(repr, words), 3)}" if words else ""
        raise InputError(
            f"Column {name!r} of the DataFrame holds numbers{stray}, but its dtype is "
            f"{column.dtype}. Convert it with pandas.to_numeric, or with astype('category') if "
            "it is an annotation."
        )
