"""Tables with typed columns: pandas and Dask frames, and Parquet and Feather files.

Their columns get the same roles as those of a CSV file. All but a pandas frame are read once, a
part at a time, into memory or a scratch file.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.errors import BudgetError, InputError, listing
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text.body import Gaps, collect_rows
from vastpca.formats.text.cells import (
    FEATURE_ID,
    MISSING,
    TEXT,
    distinct_names,
    is_text,
    names_ids,
    plain,
    stray_words,
)
from vastpca.formats.text.columns import (
    BOOLEANS,
    NUMBERS,
    WORDS,
    Columns,
    choose,
    named_annotations,
    propose,
)
from vastpca.formats.text.layout import HEAD_LINES
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.arrays import REAL_KINDS, ArraySource, floating
from vastpca.sources.base import Source
from vastpca.sources.scratch import CopiedSource
from vastpca.sources.views.packed import exact_integers

COPIES = 8  # of a part while it is decoded, converted and written
LARGEST_PART = 32_000_000  # bytes


def open_frame(frame: pd.DataFrame, request: Request) -> Stored:
    """The values are a view of the frame if its columns are one NumPy block."""
    frame = _inferred(frame)
    columns = _proposal("DataFrame", frame, request)
    values, gaps = _values(frame, columns), Gaps(len(columns.numeric))
    gaps.add(values)
    source, text = exact_integers(ArraySource(values), "The DataFrame"), _text(frame, columns)
    return _stored("DataFrame", "pandas", columns, source, text, gaps, frame, request)


def open_dask_frame(frame: Any, request: Request) -> Stored:
    """Labels and values come from one computation, since a shuffle's order is not repeatable."""
    import dask

    def parts() -> Iterator[pd.DataFrame]:
        pending, count = frame.to_delayed(), 1
        while pending:
            computed, pending = dask.compute(*pending[:count]), pending[count:]
            size = max(part.size for part in computed) * 8
            count = max(1, min(2 * count, _part_bytes(request) // max(size, 1)))
            yield from computed

    return _streamed("Dask DataFrame", "Dask", parts(), request)


def open_parquet(location: str, files: Sequence[str], request: Request) -> Stored:
    """One file, or the files of a folder that Dask or Spark wrote."""
    from pyarrow import parquet

    def parts() -> Iterator[pd.DataFrame]:
        for path in files:
            with locations.open_binary(path) as file:
                width = parquet.read_metadata(file).num_columns
                # Without a buffer size, Arrow reads each column of a row group whole.
                buffer = min(max(_part_bytes(request) // width, 1 << 10), 1 << 20)
                reader = parquet.ParquetFile(file, buffer_size=buffer, pre_buffer=False)
                height = max(1, _part_bytes(request) // (8 * width))
                yield from (batch.to_pandas() for batch in reader.iter_batches(height))

    return _from_files(location, "Parquet", files, parts(), request)


def parquet_files(folder: str) -> list[str]:
    """In the order of their numbers, so that part.10 follows part.9."""
    system, path = locations.filesystem(folder)
    names = [entry.rpartition("/")[2] for entry in system.ls(path, detail=False)]
    names = [name for name in names if name.endswith((".parquet", ".parq")) and name[0] not in "._"]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [f"{folder}/{name}" for name in names]


def open_feather(location: str, request: Request) -> Stored:
    def parts() -> Iterator[pd.DataFrame]:
        with locations.open_binary(location) as file:
            reader = pa.ipc.open_file(file)
            narrow = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0]))
            height = max(1, _part_bytes(request) // (8 * len(reader.schema)))
            sizes = (field.type for field in reader.schema)
            row_bytes = sum(t.byte_width if pa.types.is_floating(t) else 8 for t in sizes)
            for number in range(reader.num_record_batches):
                if (needed := 2 * len(narrow.get_batch(number)) * row_bytes) > request.memory:
                    raise BudgetError(
                        f"{locations.redacted(location)} has a record batch that takes "
                        f"{needed / 1e6:,.0f} MB to read, and {request.memory / 1e6:,.0f} MB is "
                        "free for it. Raise --memory, or save the table as Parquet."
                    )
                batch = reader.get_batch(number)
                for start in range(0, len(batch), height):
                    yield batch.slice(start, height).to_pandas()

    return _from_files(location, "Feather", [location], parts(), request)


def _part_bytes(request: Request) -> int:
    return min(request.memory // COPIES, LARGEST_PART)


def _from_files(
    location: str,
    format: str,
    files: Sequence[str],
    parts: Iterator[pd.DataFrame],
    request: Request,
) -> Stored:
    name = locations.redacted(location)
    origin = {locations.redacted(file): locations.fingerprint(file) for file in files}
    try:
        with locations.reading(location):
            stored = _streamed(name, format, parts, request)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {name} ({error}). Copy or write it again.") from None
    return replace(stored, source=CopiedSource(stored.source, origin.copy))


def _streamed(name: str, format: str, parts: Iterator[pd.DataFrame], request: Request) -> Stored:
    parts = (_inferred(part) for part in parts if len(part))
    if (first := next(parts, None)) is None:
        raise InputError(f"{name} is empty: it has no rows. Check how it was written.")
    columns, head = _proposal(name, first, request), first.iloc[:0].copy()
    # An integer column of one part can have missing values in the next.
    dtype = floating(_values(first.iloc[:1], columns).dtype)
    text, gaps = [], Gaps(len(columns.numeric))

    def blocks(parts: Iterator[pd.DataFrame]) -> Iterator[np.ndarray]:
        for part in parts:
            if not part.columns.equals(head.columns):
                raise InputError(f"The parts of {name} differ in their columns. Make them alike.")
            values = _values(part, columns)
            if not np.can_cast(values.dtype, dtype, "safe" if dtype == np.float32 else "same_kind"):
                raise InputError(f"The parts of {name} differ in their dtypes. Make them alike.")
            whole = slice(0, len(values)), slice(0, values.shape[1])
            exact_integers(ArraySource(values), name).read(*whole, Buffers())
            text.append(_text(part, columns).copy())
            gaps.add(values)
            yield np.ascontiguousarray(values, dtype)

    parts, first = chain([first], parts), None
    source = collect_rows(blocks(parts), len(columns.numeric), request, dtype)
    return _stored(name, format, columns, source, pd.concat(text), gaps, head, request)


def _inferred(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.infer_objects() if np.dtype(object) in set(frame.dtypes.tolist()) else frame


class _Head(Sequence[Sequence[str]]):
    """The first cells of each column as text, made only for the columns that are asked for."""

    def __init__(self, column: Callable[[int], Any], width: int) -> None:
        self._column, self._width = column, width

    def __len__(self) -> int:
        return self._width

    def __getitem__(self, position: Any) -> Any:
        return list(_as_text(pd.Index(self._column(position))))


def _proposal(name: str, frame: pd.DataFrame, request: Request) -> Columns:
    """The index is column 0, as it is in a CSV file."""
    corner = _index_name(frame.index)
    names = ["" if corner is None else str(corner), *_as_text(frame.columns).tolist()]
    top = frame.iloc[:HEAD_LINES]
    table = _Head(lambda n: top.iloc[:, n - 1] if n else top.index, len(names))
    kinds = [WORDS, *_kinds(frame)]
    settled = named_annotations(names) | choose(names, *request.patterns).unwanted
    for position, kind in enumerate(kinds):
        if kind == WORDS and position and position not in settled:
            _refuse_numbers(name, frame.iloc[:, position - 1])
    if corner is not None or frame.index.dtype.kind != "i":
        columns = propose(name, names, kinds, table, request)
    else:
        # Row numbers are the ids only if no column is.
        inner = _Head(lambda n: top.iloc[:, n], len(names) - 1)
        columns = _after_index(propose(name, names[1:], kinds[1:], inner, request), frame)
    if not len(columns.numeric):
        raise InputError(f"{name} has no numeric column. Check its dtypes.")
    for position in columns.numeric:
        if kinds[position] == WORDS:
            raise InputError(
                f"--columns names {columns.names[position]!r}, which is not numeric in {name}. "
                "Convert it with pandas.to_numeric, or leave it out."
            )
    return columns


def _index_name(index: pd.Index) -> object:
    """Dask gives an unnamed index a name in the Parquet files that it writes."""
    return None if index.name == "__null_dask_index__" else index.name


def _after_index(columns: Columns, frame: pd.DataFrame) -> Columns:
    """The proposal with the index put first. Words that repeat are a group, and not ids."""
    ids, annotations = columns.ids, columns.annotations
    if ids is not None and not columns.applied & {"sample_labels", "feature_labels"}:
        name, cells = columns.names[ids], frame.iloc[:, ids]
        could_be_ids = cells.dtype.kind in "iuOU" and (ids == 0 or names_ids(name))
        may_repeat = columns.producer or FEATURE_ID.fullmatch(plain(name))
        if not (may_repeat or (could_be_ids and cells.is_unique)):
            annotations = sorted([ids, *annotations])
            ids = None
    return replace(
        columns,
        names=["", *columns.names],
        ids=0 if ids is None else ids + 1,
        annotations=[n + 1 for n in annotations],
        skipped=[0] * (ids is not None) + [n + 1 for n in columns.skipped],
    )


def _kinds(frame: pd.DataFrame) -> list[str]:
    by_code = dict.fromkeys(REAL_KINDS, NUMBERS) | {"b": BOOLEANS}
    types = frame.dtypes.tolist()
    kinds = [by_code.get(dtype.kind, WORDS) for dtype in types]
    for position in (n for n, kind in enumerate(kinds) if kind == WORDS):
        if types[position] == np.dtype(object):
            found = pd.api.types.infer_dtype(frame.iloc[:, position])
            kinds[position] = {"boolean": BOOLEANS, "empty": NUMBERS}.get(found, WORDS)
    return kinds


def _values(frame: pd.DataFrame, columns: Columns) -> np.ndarray:
    positions = columns.numeric - 1
    is_run = positions[-1] - positions[0] == len(positions) - 1
    numbers = frame.iloc[:, slice(positions[0], positions[-1] + 1) if is_run else positions]
    types = set(numbers.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS for dtype in types):
        return numbers.to_numpy(np.result_type(*types))
    plain_types = (getattr(dtype, "numpy_dtype", np.dtype(np.float64)) for dtype in types)
    dtype = np.result_type(*(t if t.kind in REAL_KINDS else np.float64 for t in plain_types))
    try:
        return numbers.astype(floating(dtype)).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A column of numbers has something else in later rows ({error}). Convert it with "
            "pandas.to_numeric, or leave it out with ignore_columns."
        ) from None


def _text(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """The columns of ids and annotations, with the index."""
    return frame.iloc[:, [n - 1 for n in columns.text if n]]


def _stored(
    name: str,
    format: str,
    columns: Columns,
    source: Source,
    text: pd.DataFrame,
    gaps: Gaps,
    head: pd.DataFrame,
    request: Request,
) -> Stored:
    index, inside = text.index, (column for _, column in text.reset_index(drop=True).items())
    cells = [next(inside) if n else index for n in columns.text]
    ids = pd.Index(cells.pop(0))
    # Each part of a Dask frame or a file may count its rows from 0.
    is_numbered = not columns.ids and _index_name(index) is None and index.dtype.kind == "i"
    counts_rows = is_numbered and (
        index.equals(pd.RangeIndex(len(index))) or (format != "pandas" and not index.is_unique)
    )
    names = distinct_names(columns.names[n] or "index" for n in columns.annotations)
    annotations = pd.DataFrame(dict(zip(names, cells, strict=True))) if names else None
    rows = Axis(None if counts_rows else _as_text(ids), annotations)
    stored = replace(columns.stored(name, format, source, rows, request), empty=gaps.empty())
    if head.columns.equals(pd.RangeIndex(source.shape[1])) and head.columns.name is None:
        return replace(stored, columns=Axis())
    return stored


def _as_text(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = pd.Index(["_".join(map(str, levels)) for levels in index])
    return index.astype(TEXT).fillna("").rename(None)


def _refuse_numbers(name: str, column: pd.Series) -> None:
    """One stray word turns a column of numbers into text, which must not vanish from the matrix."""
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} of {name} is complex. Give real numbers.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    cells = set(map(str, column.dropna().iloc[:1000])) - MISSING
    if not is_text(cells) and not all(map(str.isdecimal, cells)):  # Digits alone may be codes.
        words = stray_words(cells)
        stray = f" beside {listing(map(repr, words), 3)}" if words else ""
        raise InputError(
            f"Column {column.name!r} of {name} holds numbers{stray}, but its dtype is "
            f"{column.dtype}. Convert it with pandas.to_numeric, or name it in --ignore-columns "
            "if it is an annotation."
        )
