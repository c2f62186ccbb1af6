"""A pandas DataFrame: numeric columns are features, and the others describe the samples."""

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text.cells import (
    MISSING,
    TEXT,
    distinct_names,
    is_text,
    names_ids,
    stray_words,
)
from vastpca.sources.arrays import REAL_KINDS, ArraySource, floating


def open_frame(frame: pd.DataFrame, request: Request) -> Stored:
    frame = frame.infer_objects() if (frame.dtypes == np.dtype(object)).any() else frame
    frame = _indexed(frame, request)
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
        notes=() if numeric.all() else (note,),
    )


def _indexed(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    """With the ids as the index, if `read_csv` or `reset_index` left them in the first column."""
    if not frame.columns.is_unique or frame.shape[1] < 2:
        return frame
    if request.sample_labels in frame.columns:
        return frame.set_index(request.sample_labels)
    first, ids = frame.columns[0], frame.iloc[:, 0]
    is_numbered = frame.index.name is None and frame.index.dtype.kind == "i"
    if is_numbered and names_ids(str(first)) and ids.dtype.kind in "iuO" and ids.is_unique:
        return frame.set_index(first)
    return frame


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
