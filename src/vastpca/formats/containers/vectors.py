"""Ids and annotations, which containers keep as one vector a column, read within a budget."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.errors import BudgetError, InputError, listing
from vastpca.formats.containers.nodes import Node, plain
from vastpca.formats.stored import Request
from vastpca.formats.text.cells import TEXT, texts
from vastpca.kernels.buffers import Buffers
from vastpca.options import flag
from vastpca.sources.arrays import ArraySource, converted, native
from vastpca.sources.chunked import AbsentError
from vastpca.sources.views.packed import R_INTEGER_NA, unpacked

MEMORY_SHARE = 0.25  # of the memory for opening a file, the most that annotations may take
SLICE_BYTES = 1 << 22  # of text that is held as Python objects at once
# The members of a group that is one column: AnnData's categories and masks, and Seurat's factors.
ENCODINGS = (("codes", "categories"), ("values", "levels"), ("values", "mask"))


def arrow_text(values: np.ndarray) -> pa.Array:
    """Bytes, strings or numbers as text. Whole numbers get no decimal point."""
    kind = values.dtype.kind
    if kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
        values, kind = values.astype(np.int64), "i"
    try:
        if kind in "fb":
            raise TypeError("Arrow spells these otherwise than Python")
        cells = values.astype(native(values.dtype) if kind in "iu" else object)
        text = pa.array(cells, None if kind in "iu" else pa.large_string(), from_pandas=False)
        text = text.cast(pa.large_string()).fill_null("")
    except (TypeError, pa.ArrowException):
        text = pa.array([str(plain(item)) for item in values.tolist()], pa.large_string())
    # Fortran, R and MATLAB pad text of a fixed width with blanks.
    return pc.utf8_trim_whitespace(text) if kind in "SU" else text


def text(values: np.ndarray) -> pd.Index:
    return as_index(arrow_text(values))


def as_index(cells: pa.Array | pa.ChunkedArray) -> pd.Index:
    return pd.Index(texts(cells), dtype=TEXT, copy=False)


def read_text(node: Node, request: Request) -> pa.ChunkedArray:
    """All cells of an array, in slices, so that they are never all Python strings."""
    read, pieces, held = node.reader(request.absent_chunks), [], 0
    step = SLICE_BYTES // (64 + _bytes_per_cell(node))
    step = max(1, step // node.chunk_length) * node.chunk_length
    for start in range(0, node.shape[0], step):
        pieces.append(arrow_text(read(slice(start, start + step)).ravel()))
        held += pieces[-1].nbytes
        if (expected := held * max(1, node.shape[0] / (start + step))) > request.memory:
            raise BudgetError(
                f"The {node.shape[0]:,} ids of {node} take about {expected / 1e6:,.0f} MB, and "
                f"{request.memory / 1e6:,.0f} MB are free for opening it. Raise --memory."
            )
    return pa.chunked_array(pieces, pa.large_string())


def read_labels(node: Node, request: Request) -> pd.Index:
    """A vector of ids, as text."""
    if (strings := node.matlab_strings()) is not None:
        return text(np.array(strings, str))
    if node.is_array and "categories" not in node.attrs:
        return as_index(read_text(node, request))
    values = pd.Series(read_column(node, request))
    return pd.Index(values.fillna("")) if values.dtype == TEXT else text(values.to_numpy())


def read_column(node: Node, request: Request, parse: Callable[[Any], Any] = texts) -> Any:
    """One vector as a column of a frame. `parse` makes a column of Arrow text."""
    if node.is_array and "categories" not in node.attrs:
        if node.is_text:
            return parse(read_text(node, request))
        return _numbers(node, node.values(request.absent_chunks))
    stored, other = _parts(node) or (node, node)
    if other.name == "mask":
        values = read_column(stored, request)
        # Zarr does not write a mask that hides nothing.
        values = pd.array(values, copy=False)
        if (mask := other.values("fill")).any():
            values[mask] = None
        return values
    categories = read_column(other, request)
    # Codes that are all 0 are not written either, and with one category no other is possible.
    codes = stored.values("fill" if len(categories) == 1 else request.absent_chunks)
    if other.name == "levels":  # R counts from 1.
        codes = np.maximum(codes.astype(np.int64) - 1, -1)
    ordered = bool(node.attrs.get("ordered") or other.attrs.get("ordered"))
    return pd.Categorical.from_codes(codes, pd.Index(np.asarray(categories)), ordered)


def _parts(node: Node) -> tuple[Node, Node] | None:
    """The array as long as the table, and the categories or the mask that go with it."""
    if node.is_array:  # AnnData 0.7 keeps the categories of all columns in one group.
        categories = (
            node.sibling(f"__categories/{node.name}") if "categories" in node.attrs else None
        )
        return (node, categories) if categories else None
    return next(((node[a], node[b]) for a, b in ENCODINGS if a in node and b in node), None)


def _numbers(node: Node, stored: np.ndarray) -> np.ndarray:
    """Unpacked, with NaN for what is marked as missing. Whole numbers stay so if none is."""
    if stored.dtype.kind == "b":
        return stored
    column = converted(stored.reshape(-1, 1), native(stored.dtype), Buffers())
    source = unpacked(ArraySource(column), node.attrs, [R_INTEGER_NA] * (column.dtype == np.int32))
    values = np.asarray(source.read(slice(0, len(column)), slice(0, 1), Buffers()))
    return (column if np.array_equal(values, column) else values).reshape(stored.shape)


def read_annotations(
    columns: Sequence[Node], size: int, request: Request, read: Callable[..., Any] = read_column
) -> tuple[pd.DataFrame | None, list[str]]:
    """The columns of this length, and notes that name those which are incomplete or too large.

    Some files repeat a whole laboratory protocol for every sample, which takes gigabytes.
    """
    costs = {}
    for column in columns:
        array = (_parts(column) or (column,))[0]
        if array.shape == (size,) and (array.is_numeric or array.is_text):
            costs[column] = size * _bytes_per_cell(array)
    spare, too_large = request.memory * MEMORY_SHARE, []
    for column in sorted(costs, key=costs.__getitem__):
        if (spare := spare - costs[column]) < 0:
            too_large.append(column)

    def complete(column: Node) -> Any:
        try:
            return read(column, request)
        except AbsentError:
            return None

    fitting = [column for column in costs if column not in too_large]
    found = dict(zip(fitting, fitting[0].map(complete, fitting) if fitting else (), strict=True))
    table = {column.name: values for column, values in found.items() if values is not None}
    notes = []
    if names := listing(column.path for column in too_large):
        notes.append(f"These annotations need more --memory and were left out: {names}.")
    if names := listing(column.path for column, values in found.items() if values is None):
        notes.append(
            f"These annotations lack chunks and were left out: {names}. If the absent chunks "
            "stand for the fill value, pass --absent-chunks fill."
        )
    return (pd.DataFrame(table, copy=False) if table else None), notes


def _bytes_per_cell(array: Node) -> int:
    if not array.is_text:
        return array.dtype.itemsize
    first = arrow_text(array.reader("fill")(slice(0, 256)).ravel())
    return -(-first.nbytes // max(len(first), 1))


def id_column(columns: Collection[str], path: str, option: str, table: str) -> str:
    """The column that a labels option names, by itself or by its path."""
    for name in (path, path.rpartition("/")[2]):
        if name in columns:
            return name
    raise InputError(
        f"{table} has no column {path!r}. Set {flag(option)} to one of: {listing(columns, 20)}."
    )


def check_length(table: str, length: int, what: str, size: int) -> None:
    if length != size:
        raise InputError(
            f"{table} lists {length:,} {what}, but the matrix has {size:,}. "
            "Check that they belong together, and are complete."
        )
