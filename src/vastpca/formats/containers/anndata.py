"""AnnData and MuData, in HDF5 or Zarr, in the encodings of AnnData 0.5 and later."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node
from vastpca.formats.containers.vectors import (
    check_length,
    id_column,
    read_annotations,
    read_labels,
    text,
)
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source

EVIDENCE = "AnnData stores cells in rows"
GENE_MODALITIES = ("rna", "gex", "gene expression")


def is_anndata(root: Node) -> bool:
    return all(_is_table(root.get(name)) for name in ("obs", "var"))


def _is_table(node: Node | None) -> bool:
    return node is not None and bool(node.dtype.names if node.is_array else "_index" in node.attrs)


def open_anndata(root: Node, request: Request) -> Stored:
    root.map(root.get, ["X", "layers", "raw", "raw.X", "uns"])
    raw = "raw." if "raw.X" in root else "raw/"
    layers = root["layers"].names() if "layers" in root else []
    wanted = (request.dataset or "X").strip("/").removeprefix("layers/")
    layers += [wanted] * (wanted not in layers)  # A web server may list nothing.
    paths = {"X": "X", **{f"layers/{name}": f"layers/{name}" for name in layers}, "raw": raw + "X"}
    nodes = dict(zip(paths, root.map(root.get, list(paths.values())), strict=True))
    # An absent X or raw may be written as a scalar.
    present = {name: n for name, n in nodes.items() if n and (n.shape or not n.is_array)}
    dataset = choose_matrix(present, request.dataset, str(root))
    source = matrix_source(present[dataset], request)

    obs, var = root["obs"], root[raw + "var" if dataset == "raw" else "var"]
    cells, cell_notes = _axis(root, obs, "sample_labels", request)
    genes, gene_notes = _axis(root, var, "feature_labels", request)
    for table, axis, size in zip((obs, var), (cells, genes), source.shape, strict=True):
        check_length(str(table), 0 if axis.labels is None else len(axis.labels), "ids", size)
    name, notes = locations.redacted(root.location), (*cell_notes, *gene_notes)
    stored = Stored(name, "AnnData", source, cells, genes, "rows", EVIDENCE, dataset, notes)
    return with_log(stored, "uns/log1p" in root)


def with_log(stored: Stored, has_log1p: bool) -> Stored:
    """scanpy leaves `uns["log1p"]` behind when `X` is set back to counts, so the values decide."""
    if not has_log1p or stored.dataset not in ("X", "raw"):
        return stored
    height, width = stored.source.shape
    is_by_columns = stored.source.chunks[0] == height > 32 and stored.source.chunks[1] < width
    rows, columns = (height, min(width, 32)) if is_by_columns else (min(height, 32), width)
    values: Any = stored.source.read(slice(0, rows), slice(0, columns), Buffers())
    values = values if isinstance(values, np.ndarray) else values.data
    return replace(stored, logged="log1p") if (values[np.isfinite(values)] % 1).any() else stored


def choose_matrix(present: Collection[str], dataset: str | None, name: str) -> str:
    """Which of `X`, `layers/NAME` and `raw` the user means."""
    wanted = (dataset or "X").strip("/")
    for matrix in ("raw" if wanted in ("raw/X", "raw.X") else wanted, f"layers/{wanted}"):
        if matrix in present:
            return matrix
    remedy = f"Set --dataset to one of: {listing(present, 20)}." if present else "It has no other."
    raise InputError(f"{name} has no matrix {wanted!r}. {remedy}")


def matrix_source(node: Node, request: Request) -> Source:
    if node.is_array:
        check_matrix(str(node), node.shape, node.dtype)
    elif not node.sparse:
        encoding = node.attrs.get("encoding-type")
        raise InputError(f"{node} is encoded as {encoding!r}. Store it as CSR, CSC or dense.")
    return node.source(request)


def table_axis(table: pd.DataFrame, labels: str | None, option: str, name: str) -> Axis:
    """An obs or var table, with its index as the ids unless `labels` names a column."""
    ids = table.index
    if labels is not None and labels.rpartition("/")[2] not in ("_index", ids.name):
        ids = table[id_column(table.columns, labels, option, name)]
    return Axis(text(ids.to_numpy()), table.reset_index(drop=True) if table.shape[1] else None)


def table_vectors(
    index: Node, columns: Sequence[Node], option: str, request: Request
) -> tuple[Axis, list[str]]:
    """Like `table_axis`, for a table in a file, with notes on the columns that are left out."""
    named, wanted = {column.name: column for column in columns}, getattr(request, option)
    if wanted is not None and wanted.rpartition("/")[2] not in ("_index", index.name):
        index = named[id_column(named, wanted, option, str(index.parent))]
    labels = read_labels(index, request)
    table, notes = read_annotations(columns, len(labels), request)
    return Axis(labels, table), notes


def _axis(root: Node, table: Node, option: str, request: Request) -> tuple[Axis, list[str]]:
    if table.is_array:
        frame = _old_table(root, table, request)
        return table_axis(frame, getattr(request, option), option, str(table)), []
    order = np.ravel(table.attrs.get("column-order", ())).tolist()
    index, *columns = table.map(table.__getitem__, [table.attrs["_index"], *order])
    return table_vectors(index, columns, option, request)


def _old_table(root: Node, table: Node, request: Request) -> pd.DataFrame:
    """Before 0.7, a table was one array of records, with its categories in `uns`."""
    records, columns = table.values(request.absent_chunks), {}
    for name in table.dtype.names or ():
        column, categories = records[name], root.get(f"uns/{name}_categories")
        if column.dtype.kind in "OSU":
            columns[name] = text(column)
        elif categories and column.dtype.kind in "iu" and column.max() < categories.values().size:
            columns[name] = pd.Categorical.from_codes(column, text(categories.values().ravel()))
        elif column.ndim == 1:
            columns[name] = column
    return pd.DataFrame(columns).set_index(next(iter(columns)))


def is_mudata(root: Node) -> bool:
    return (group := root.get("mod")) is not None and not group.is_array


def open_mudata(root: Node, request: Request) -> Stored:
    """One modality, with the cells' annotations that all modalities share."""
    group = root["mod"]
    names = group.names() or group.attrs.get("mod-order", [])
    modality, dataset, notes = choose_modality(names, request.dataset, str(root))
    stored = open_anndata(group[modality], replace(request, dataset=dataset))
    rows, own = stored.rows, group[modality]["obs"]
    if (obs := root.get("obs")) and not own.is_array and obs.attrs.get("column-order"):
        shared, left_out = _axis(root, obs, "sample_labels", replace(request, sample_labels=None))
        ids = read_labels(own[own.attrs["_index"]], request)
        rows, notes = with_shared(rows, ids, shared, names), [*notes, *left_out]
    dataset = f"{modality}/{stored.dataset}"
    notes = [*stored.notes, *notes]
    return replace(stored, format="MuData", rows=rows, dataset=dataset, notes=tuple(notes))


def choose_modality(
    names: Collection[str], dataset: str | None, name: str
) -> tuple[str, str | None, list[str]]:
    """The modality and its matrix that `--dataset` means, and a note on what is left out."""
    first, _, rest = (dataset or "").strip("/").removeprefix("mod/").partition("/")
    if first in names:
        return first, rest or None, []
    usual = [n for n in names if len(names) == 1 or n.lower() in GENE_MODALITIES]
    if len(usual) != 1:
        raise InputError(
            f"{name} is MuData with the modalities {listing(names, 20)}. Name one with --dataset."
        )
    others = listing(n for n in names if n != usual[0])
    note = f"Only the modality {usual[0]} of {name} is read. For {others}, pass --dataset."
    return usual[0], dataset, [note] * bool(others)


def with_shared(own: Axis, ids: pd.Index, shared: Axis, modalities: Collection[str]) -> Axis:
    """A modality's cells with MuData's own columns, less its copies named `MODALITY:COLUMN`."""
    if shared.annotations is None or shared.labels is None or not shared.labels.is_unique:
        return own
    table = shared.annotations.set_axis(shared.labels).reindex(ids).reset_index(drop=True)
    known = [] if own.annotations is None else own.annotations.columns
    new = [c for c in table if c not in known and str(c).partition(":")[0] not in modalities]
    return Axis(own.labels, pd.concat([own.annotations, table[new]], axis=1))
