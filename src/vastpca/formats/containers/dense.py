"""A matrix that `contents` found in a container, with its ids, annotations and coordinates."""

import html
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.errors import InputError
from vastpca.formats.containers.contents import AxisVectors, Contents, find_contents
from vastpca.formats.containers.fields import (
    Coordinate,
    coordinate_labels,
    decoded_times,
    grid_axis,
)
from vastpca.formats.containers.nodes import Node
from vastpca.formats.containers.vectors import as_index, read_annotations, read_column, read_labels
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.formats.text.cells import typed_arrow
from vastpca.options import AXES, flag
from vastpca.sources import locations

ENTITY = r"&(#\d+|#x[0-9a-fA-F]+|amp|lt|gt|quot|apos);"


def open_dense(root: Node, contents: Contents, request: Request) -> Stored:
    matrix = contents.matrix
    if matrix.is_array:
        check_matrix(str(matrix), matrix.shape, matrix.dtype, flattened=True)
    source = matrix.source(request, contents.axis)
    samples, features = (
        vectors._replace(ids=named_ids(root, option, request) or vectors.ids)
        for vectors, option in (
            (contents.samples, "sample_labels"),
            (contents.features, "feature_labels"),
        )
    )
    contents = replace(contents, samples=samples, features=features)
    if contents.orientation is None:
        contents = _oriented_by_length(contents, source.shape, request)
    axes = [samples, features][:: -1 if contents.orientation == "columns" else 1]
    (rows, row_notes), (columns, column_notes) = (
        _axis(vectors, fallback, size, contents, request)
        for vectors, fallback, size in zip(axes, contents.by_axis, source.shape, strict=True)
    )
    sizes = dict(zip(matrix.dimensions, matrix.shape, strict=True))
    is_field = len(matrix.shape) > 2 and len(sizes) == len(matrix.shape) and all(sizes)
    if is_field:
        del sizes[matrix.dimensions[contents.axis]]
        coordinates = [
            Coordinate(
                c.name, c.dimensions if len(c.shape) > 1 else (d,), _values(c, request), c.attrs
            )
            for d, c in contents.grid
        ]
        cells = grid_axis(str(matrix), sizes, coordinates, request.memory)
        columns = cells if columns.labels is None else replace(cells, labels=columns.labels)
    has_ids = any(vectors.ids for vectors in (*axes, *contents.by_axis))
    if contents.orientation is None and not has_ids and any(v.coordinate for v in contents.by_axis):
        contents = replace(contents, orientation="rows", evidence="no ids, so as in NumPy")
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
        grid=tuple(sizes) if is_field else (),
    )


def open_converted(root: Node, request: Request) -> Stored:
    """A matrix that vastpca wrote: an ordinary labelled Zarr group, with its sheets beside it."""
    from vastpca.formats.containers.frames_in_zarr import read_frame

    root.map(root.get, ["X", "sample", "feature", "sheet", "feature_sheet"])
    request = replace(request, dataset=request.dataset or "X")
    axes, asked = [], {}
    for name, option in (("sheet", "sample_labels"), ("feature_sheet", "feature_labels")):
        table = read_frame(root[name].raw) if name in root else None
        column = getattr(request, option)
        if table is not None and column in table:
            asked[option] = coordinate_labels(table[column].to_numpy())
        axes.append((table, asked.get(option)))
    cleared: dict[str, Any] = dict.fromkeys(asked)
    request = replace(request, **cleared)
    stored = open_dense(root, find_contents(root, request.dataset), request)
    rows, columns = (
        Axis(axis.labels if labels is None else labels, table)
        for axis, (table, labels) in zip((stored.rows, stored.columns), axes, strict=True)
    )
    attrs = root.attrs
    # Format 1 has no list of steps: its options and inputs say which logs were taken.
    steps = [attrs.get("options", {}), *attrs.get("inputs", ()), *attrs.get("preprocessing", ())]
    logs = {log for step in steps for log in (step.get("log"), *step.get("own", ()))}
    logged = ", ".join(sorted(logs - {None, "none"})) or None
    notes = [f"{stored.name} was logged when it was written ({logged})."] * bool(logged)
    grid = tuple(attrs.get("grid") or ())
    return replace(stored, rows=rows, columns=columns, notes=tuple(notes), logged=logged, grid=grid)


def named_ids(root: Node, option: str, request: Request) -> Node | None:
    """The vector that --sample-labels or --feature-labels names."""
    if (path := getattr(request, option)) is None:
        return None
    node = root.get(path)
    if node is None or not node.is_array:
        raise InputError(f"{root} has no array {path!r}. Check {flag(option)}.")
    return node


def _count(ids: Node) -> int:
    """A MATLAB character matrix has one id a column."""
    return ids.shape[-1] if ids.attrs.get("MATLAB_class") == "char" else math.prod(ids.shape)


def _oriented_by_length(contents: Contents, shape: tuple[int, int], request: Request) -> Contents:
    """Vectors of sample or feature ids tell the orientation, unless the matrix is square."""
    ids, sizes = contents.samples.ids, shape
    if ids is None:
        ids, sizes = contents.features.ids, shape[::-1]
    if ids is None:
        return contents
    if shape[0] != shape[1]:
        orientation = AXES[_count(ids) == sizes[1]]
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
        if (count := _count(ids)) != size:
            raise InputError(
                f"{ids} has {count:,} ids, but its axis of {matrix.path} {matrix.shape} has "
                f"{size:,}. Name the right vectors with --sample-labels and --feature-labels."
            )
        is_numbers = ids.is_numeric and ids.attrs.get("MATLAB_class") != "char"
        # Positions are what an axis without labels has.
        if not (
            is_numbers
            and np.array_equal(ids.values(request.absent_chunks).ravel(), np.arange(size))
        ):
            labels = as_index(
                _cleaned(pa.chunked_array(pa.array(read_labels(ids, request))), contents)
            )
    columns = [c for c in vectors.columns or fallback.columns if ids is None or c.path != ids.path]

    def read(column: Node, request: Request) -> Any:
        values = _values(column, request, contents)
        if contents.no_value and column.is_numeric and (values == float(contents.no_value)).any():
            return np.where(values == float(contents.no_value), np.nan, values)
        return values

    table, notes = read_annotations(columns, size, request, read)
    if (coordinate := fallback.coordinate) is not None:
        values = _values(coordinate, request)
        table = (pd.DataFrame() if table is None else table).assign(**{coordinate.name: values})
        # A time that stayed a number counts from an epoch, which another file may not share.
        is_relative = values.dtype.kind != "M" and " since " in str(coordinate.attrs.get("units"))
        if ids is None and not is_relative and pd.Index(values).is_unique:
            labels = coordinate_labels(values)
    return Axis(labels, table), notes


def _values(vector: Node, request: Request, contents: Contents | None = None) -> Any:
    def parse(cells: pa.ChunkedArray) -> Any:
        """Text that spells numbers becomes numbers. Each distinct cell is looked at once."""
        encoded = cells.combine_chunks().dictionary_encode()
        distinct = pa.chunked_array([encoded.dictionary])
        distinct = _cleaned(distinct, contents) if contents else distinct
        if contents and contents.no_value:
            distinct = pc.if_else(pc.equal(distinct, contents.no_value), "", distinct)
        return typed_arrow(distinct)[encoded.indices.to_numpy()]

    return decoded_times(read_column(vector, request, parse), vector.attrs)


def _cleaned(cells: pa.ChunkedArray, contents: Contents) -> pa.ChunkedArray:
    """cmapR pads the text of GCTX, and loom writes characters beyond ASCII as XML entities."""
    if contents.format == "GCTX":
        return pc.utf8_trim_whitespace(cells)
    if contents.format != "loom" or not pc.any(pc.match_substring_regex(cells, ENTITY)).as_py():
        return cells
    plain = [re.sub(ENTITY, lambda found: html.unescape(found[0]), c) for c in cells.to_pylist()]
    return pa.chunked_array([plain], pa.large_string())
