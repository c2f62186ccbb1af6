"""A dense matrix in an HDF5 file or a Zarr store, with its labels and annotations.

Sample and feature annotations that a container keeps as one vector a column.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.discovery import discover
from vastpca.formats.containers.known_layouts import Layout, Side, archs4, gctx, loom
from vastpca.formats.containers.nodes import Node, text
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.formats.text.cells import typed
from vastpca.options import AXES, flag
from vastpca.sources import locations
from vastpca.sources.arrays import native
from vastpca.sources.views.packed import unpacked


def open_layout(root: Node, request: Request) -> Stored:
    layout = (
        gctx(root, request.dataset)
        or loom(root, request.dataset)
        or archs4(root, request.dataset)
        or discover(root, request.dataset)
    )
    matrix = layout.matrix
    check_matrix(str(matrix), matrix.shape, matrix.dtype, flattened=True)
    source = unpacked(matrix.source(request.absent_chunks), matrix.attrs, matrix.implied_mark)
    layout = replace(
        layout,
        samples=_named(root, layout.samples, "sample_labels", request.sample_labels),
        features=_named(root, layout.features, "feature_labels", request.feature_labels),
    )
    if layout.orientation is None:
        layout = _oriented_by_length(layout, source.shape, request)
    sides = [layout.samples, layout.features][:: -1 if layout.orientation == "columns" else 1]
    (rows, row_notes), (columns, column_notes) = (
        _axis(side, fallback, size, layout, request)
        for side, fallback, size in zip(sides, layout.by_axis, source.shape, strict=True)
    )
    return Stored(
        name=locations.redacted(root.location),
        format=layout.format,
        source=source,
        rows=rows,
        columns=columns,
        samples=layout.orientation,
        evidence=layout.evidence,
        dataset=matrix.path or None,
        notes=(*row_notes, *column_notes),
    )


def _named(root: Node, side: Side, option: str, path: str | None) -> Side:
    if path is None:
        return side
    node = root.get(path)
    if node is None or not node.is_array:
        raise InputError(f"{root} has no array {path!r}. Check {flag(option)}.")
    return side._replace(ids=node)


def _oriented_by_length(layout: Layout, shape: tuple[int, int], request: Request) -> Layout:
    """Vectors of sample or feature ids tell the orientation, unless the matrix is square."""
    ids, sizes = layout.samples.ids, shape
    if ids is None:
        ids, sizes = layout.features.ids, shape[::-1]
    if ids is None:
        return layout
    if shape[0] != shape[1]:
        orientation = AXES[math.prod(ids.shape) == sizes[1]]
        return replace(layout, orientation=orientation, evidence=f"the length of {ids.path}")
    if request.samples is None:
        raise InputError(
            f"{layout.matrix} is square, so {ids.path} could label either axis. "
            "Pass --samples rows or --samples columns."
        )
    return replace(layout, orientation=request.samples, evidence="--samples")


def _axis(
    side: Side, fallback: Side, size: int, layout: Layout, request: Request
) -> tuple[Axis, list[str]]:
    ids, matrix = side.ids or fallback.ids, layout.matrix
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
    columns = [c for c in side.columns or fallback.columns if ids is None or c.path != ids.path]
    annotations, notes = read_annotations(columns, size, request.memory, layout.no_value)
    return Axis(labels, annotations), notes


MEMORY_SHARE = 0.25
BYTES_PER_TEXT = 120  # Python's objects, while a column is read


def read_annotations(
    columns: Sequence[Node], size: int, memory: int, no_value: str | None
) -> tuple[pd.DataFrame | None, list[str]]:
    """The columns of this length, and a note if those with the longest text would not fit.

    Whole protocols are repeated for every sample of some files, at gigabytes a column.
    """
    usable = [c for c in columns if c.shape == (size,) and (c.is_numeric or c.is_text)]
    costs = {column: size * _bytes_per_cell(column) for column in usable}
    room, left_out = memory * MEMORY_SHARE, []
    for column in sorted(usable, key=costs.__getitem__):
        if (room := room - costs[column]) < 0:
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
