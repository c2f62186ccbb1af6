"""A dense matrix in an HDF5 file or a Zarr store, with its labels and annotations."""

import math
from dataclasses import replace

import pandas as pd

from vastpca.errors import InputError
from vastpca.formats.annotations import read_annotations
from vastpca.formats.containers import Node
from vastpca.formats.known_layouts import Layout, Side, archs4, gctx, loom
from vastpca.formats.matrices import check_matrix
from vastpca.formats.model import Axis, Stored
from vastpca.formats.other_layouts import discover
from vastpca.formats.request import Request
from vastpca.options import AXES, flag
from vastpca.sources import locations
from vastpca.sources.packed import unpacked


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
