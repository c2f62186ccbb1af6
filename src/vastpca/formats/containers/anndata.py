"""AnnData in an .h5ad file or a Zarr store, in the encodings of release 0.5 and later."""

import warnings
from collections.abc import Collection

import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node, check_length, id_column, sparse_source, text
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.sources import locations
from vastpca.sources.base import Source

EVIDENCE = "AnnData stores cells in rows"


def is_anndata(root: Node) -> bool:
    return all(_is_table(root.get(name)) for name in ("obs", "var"))


def _is_table(node: Node | None) -> bool:
    return node is not None and bool(node.dtype.names if node.is_array else "_index" in node.attrs)


def open_anndata(root: Node, request: Request) -> Stored:
    raw = "raw." if "raw.X" in root else "raw/"
    layers = root["layers"].names() if "layers" in root else []
    paths = {"X": "X", **{f"layers/{name}": f"layers/{name}" for name in layers}, "raw": raw + "X"}
    present = [name for name, path in paths.items() if _is_matrix(root.get(path))]
    dataset = choose_matrix(present, request.dataset, str(root))
    source = matrix_source(root[paths[dataset]], request)

    obs, var = root["obs"], root[raw + "var" if dataset == "raw" else "var"]
    cells = _axis(root, obs, request.sample_labels, "sample_labels", request)
    genes = _axis(root, var, request.feature_labels, "feature_labels", request)
    for table, axis, size in zip((obs, var), (cells, genes), source.shape, strict=True):
        check_length(str(table), 0 if axis.labels is None else len(axis.labels), "ids", size)
    name = locations.redacted(root.location)
    return Stored(name, "AnnData", source, cells, genes, "rows", EVIDENCE, dataset)


def choose_matrix(present: Collection[str], dataset: str | None, name: str) -> str:
    """Which of `X`, `layers/NAME` and `raw` the user means."""
    wanted = (dataset or "X").strip("/")
    for matrix in ("raw" if wanted in ("raw/X", "raw.X") else wanted, f"layers/{wanted}"):
        if matrix in present:
            return matrix
    remedy = f"Set --dataset to one of: {listing(present, 20)}." if present else "It has no other."
    raise InputError(f"{name} has no matrix {wanted!r}. {remedy}")


def _is_matrix(node: Node | None) -> bool:
    """An absent X or raw may be written as a scalar."""
    return node is not None and (bool(node.shape) or not node.is_array)


def matrix_source(node: Node, request: Request) -> Source:
    if node.is_array:
        check_matrix(str(node), node.shape, node.dtype)
        return node.source(request.absent_chunks)
    encoding = node.attrs.get("encoding-type") or node.attrs.get("h5sparse_format")
    format = str(encoding).removesuffix("_matrix")
    if format not in ("csr", "csc"):
        raise InputError(f"{node} is encoded as {encoding!r}. Store it as CSR, CSC or dense.")
    shape = node.attrs.get("shape") or node.attrs.get("h5sparse_shape")
    return sparse_source(node, shape, format, request.absent_chunks)


def table_axis(table: pd.DataFrame, labels: str | None, option: str, name: str) -> Axis:
    """An obs or var table, with its index as the ids unless `labels` names a column."""
    ids = table.index
    if labels is not None and labels.rpartition("/")[2] not in ("_index", ids.name):
        ids = table[id_column(table.columns, labels, option, name)]
    return Axis(text(ids.to_numpy()), table.reset_index(drop=True) if table.shape[1] else None)


def _axis(root: Node, table: Node, labels: str | None, option: str, request: Request) -> Axis:
    if table.is_array:
        return table_axis(_old_table(root, table), labels, option, str(table))
    # Importing anndata takes longer than many a fit, so ids alone are read without it.
    index = table[table.attrs["_index"]]
    if index.attrs.get("encoding-type") == "nullable-string-array":
        index = index["values"]
    annotated = table.name == "obs" and table.attrs.get("column-order")
    if index.is_array and labels is None and not annotated:
        return Axis(index.labels(request.absent_chunks))
    return table_axis(_table(table), labels, option, str(table))


def _table(table: Node) -> pd.DataFrame:
    from anndata.io import read_elem

    for array in table.arrays():
        array.values(slice(0, 0))  # This refuses unsafe codecs, and loads HDF5 plugins.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return read_elem(table.raw)


def _old_table(root: Node, table: Node) -> pd.DataFrame:
    """Before 0.7, a table was one array of records, with its categories in `uns`."""
    records, columns = table.values(), {}
    for name in table.dtype.names or ():
        column, categories = records[name], root.get(f"uns/{name}_categories")
        if column.dtype.kind in "OSU":
            columns[name] = text(column)
        elif categories and column.dtype.kind in "iu" and column.max() < categories.values().size:
            columns[name] = pd.Categorical.from_codes(column, categories.labels())
        elif column.ndim == 1:
            columns[name] = column
    return pd.DataFrame(columns).set_index(next(iter(columns)))
