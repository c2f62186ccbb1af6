"""AnnData objects: in memory, backed by a file, lazy, or views of those."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import abc
from anndata.experimental import read_elem_lazy

from vastpca.errors import InputError
from vastpca.formats.containers.anndata import EVIDENCE, choose_matrix, matrix_source, table_axis
from vastpca.formats.objects import is_instance, open_object
from vastpca.formats.stored import Request, Stored
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select

_NAME = "The AnnData"


def open_anndata_object(adata: Any, request: Request) -> Stored:
    # A view's own matrix is a copy, made when asked for. Its parent's is read in place.
    whole = adata._adata_ref if adata.is_view else adata
    layers = {f"layers/{name}": name for name in whole.layers if name is not None}
    has_x = "X" in whole.file if whole.isbacked and whole.file.is_open else whole.X is not None
    present = ["X"] * has_x + list(layers) + ["raw"] * (whole.raw is not None)
    dataset = choose_matrix(present, request.dataset, _NAME)
    holder = whole.raw if dataset == "raw" else whole
    source = _source(whole.layers[layers[dataset]] if dataset in layers else holder.X, request)
    if adata.is_view:
        rows = np.arange(whole.n_obs)[adata._oidx]
        columns = None if dataset == "raw" else np.arange(whole.n_vars)[adata._vidx]
        source = select(source, rows, columns)

    var = holder.var if dataset == "raw" else adata.var
    cells = table_axis(_frame(adata.obs), request.sample_labels, "sample_labels", "obs")
    genes = table_axis(_frame(var), request.feature_labels, "feature_labels", "var")
    place = "backed" if whole.isbacked else "in memory"
    return Stored("AnnData", place, source, cells, genes, "rows", EVIDENCE, dataset)


def _frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(table) if isinstance(table, pd.DataFrame) else table.to_memory()


def _source(matrix: Any, request: Request) -> Source:
    if not isinstance(matrix, abc.CSRDataset | abc.CSCDataset):
        return open_object(matrix, replace(request, dataset=None)).source
    group: Any = matrix.group
    if not is_instance(group, "h5py", "Group"):
        return open_object(read_elem_lazy(group), request).source
    from vastpca.formats.containers.hdf5_nodes import Hdf5Node

    if not group:
        raise InputError(f"{_NAME}'s file is closed. Keep it open, or pass its path.")
    group.file.flush()
    node = Hdf5Node(group, locations.absolute(group.file.filename), group.name.lstrip("/"))
    return matrix_source(node, request)
