"""A dense matrix in an HDF5 file or a Zarr store, with its ids and annotations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.contents import AxisVectors, Contents, find_contents
from vastpca.formats.containers.nodes import Node, text
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.formats.text.cells import typed
from vastpca.options import AXES, flag
from vastpca.sources import locations
from vastpca.sources.arrays import native
from vastpca.sources.views.packed import unpacked

MEMORY_SHARE = 0.25  # of the memory for opening a file, the most that annotations may take
BYTES_PER_TEXT = 120  # Python's objects, while a column is read


def open_dense(root: Node, request: Request) -> Stored:
    contents = find_contents(root, request.dataset)
    matrix = contents.matrix
    check_matrix(str(matrix), matrix.shape, matrix.dtype, flattened=True)
    source = unpacked(matrix.source(request.absent_chunks), matrix.attrs, matrix.missing_fill_value)
    contents = replace(
        contents,
        samples=_named(root, contents.samples, "sample_labels", request.sample_labels),
        features=_named(root, contents.features, "feature_labels", request.feature_labels),
    )
    if contents.orientation is None:
        contents = _oriented_by_length(contents, source.shape, request)
    axes = [contents.samples, contents.features][:: -1 if contents.orientation == "columns" else 1]
    (rows, row_notes), (columns, column_notes) = (
        _axis(vectors, fallback, size, contents, request)
        for vectors, fallback, size in zip(axes, contents.by_axis, source.shape, strict=True)
    )
    return Stored(
        name=locations.redacted(root.location),
        format=contents.format,
        source=source,
        rows=rows,
        columns=columns,
        samples=contents.orientation,
        evidence=contents.evidence,
        dataset=matrix.path or None,
        notes=(*row_notes, *column_notes),
    )


def open_converted(root: Node, request: Request) -> Stored:
    """A matrix that vastpca wrote: an ordinary labelled Zarr group, with its sheet beside it."""
    from vastpca.formats.containers.frames_in_zarr import read_frame

    stored = open_dense(root, replace(request, dataset=request.dataset or "X"))
    sheet = read_frame(root["sheet"].raw) if "sheet" in root else None
    log = root.attrs.get("options", {}).get("log")
    logs = {part.get("log") or log for part in root.attrs.get("inputs", ())} - {None, "none"}
    note = f"{stored.name} was logged when it was written ({', '.join(sorted(logs))})."
    return replace(stored, rows=Axis(stored.rows.labels, sheet), notes=(note,) if logs else ())


def _named(root: Node, vectors: AxisVectors, option: str, path: str | None) -> AxisVectors:
    if path is None:
        return vectors
    node = root.get(path)
    if node is None or not node.is_array:
        raise InputError(f"{root} has no array {path!r}. Check {flag(option)}.")
    return vectors._replace(ids=node)


def _oriented_by_length(contents: Contents, shape: tuple[int, int], request: Request) -> Contents:
    """Vectors of sample or feature ids tell the orientation, unless the matrix is square."""
    ids, sizes = contents.samples.ids, shape
    if ids is None:
        ids, sizes = contents.features.ids, shape[::-1]
    if ids is None:
        return contents
    if shape[0] != shape[1]:
        orientation = AXES[math.prod(ids.shape) == sizes[1]]
        return replace(contents, orientation=orientation, evidence=f"the length of {ids.path}")
    if request.samples is None:
        raise InputError(
            f"{contents.matrix} is square, so {ids.path} could label either axis. "
            "Pass --samples rows or --samples columns."
        )
    return replace(contents, orientation=request.samples, evidence="--samples")


def _axis(
    vectors: AxisVectors, fallback: AxisVectors, size: int, contents: Contents, request: Request
) -> tuple[Axis, list[str]]:
    ids, matrix = vectors.ids or fallback.ids, contents.matrix
    labels = None
    if ids is not None:
        if (count := math.prod(ids.shape)) != size:
            raise InputError(
                f"{ids} has {count:,} ids, but its axis of {matrix.path} {matrix.shape} has "
                f"{size:,}. Name the right vectors with --sample-labels and --feature-labels."
            )
        labels = ids.labels(request.absent_chunks)
        if ids.is_numeric and labels.equals(pd.RangeIndex(size).astype(str)):
            labels = None  # Positions are what an axis without labels has.
    columns = [c for c in vectors.columns or fallback.columns if ids is None or c.path != ids.path]
    annotations, notes = read_annotations(columns, size, request.memory, contents.no_value)
    return Axis(labels, annotations), notes


def read_annotations(
    columns: Sequence[Node], size: int, memory: int, no_value: str | None
) -> tuple[pd.DataFrame | None, list[str]]:
    """The columns of this length, and a note if those with the longest text would not fit.

    Some files repeat a whole laboratory protocol for every sample, which takes gigabytes.
    """
    usable = [c for c in columns if c.shape == (size,) and (c.is_numeric or c.is_text)]
    costs = {column: size * _bytes_per_cell(column) for column in usable}
    spare, left_out = memory * MEMORY_SHARE, []
    for column in sorted(usable, key=costs.__getitem__):
        if (spare := spare - costs[column]) < 0:
            left_out.append(column)
    table = {c.name: _values(c, no_value) for c in usable if c not in left_out}
    names = listing(column.path for column in left_out)
    notes = [f"These annotations need more --memory and were left out: {names}."] * bool(left_out)
    return (pd.DataFrame(table) if table else None), notes


def _bytes_per_cell(column: Node) -> float:
    if column.is_numeric:
        return 8
    first = text(column.values(slice(0, 256)))
    return BYTES_PER_TEXT + column.dtype.itemsize + sum(map(len, first)) / len(first)


def _values(column: Node, no_value: str | None) -> Any:
    values = column.values()
    if column.is_text:
        codes, distinct = pd.factorize(values)
        return typed(["" if cell == no_value else cell for cell in text(distinct)])[codes]
    if no_value and (missing := values == float(no_value)).any():
        return np.where(missing, np.nan, values)
    return values if values.dtype.kind == "b" else values.astype(native(values.dtype))
