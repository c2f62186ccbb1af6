"""Arrays of NumPy (.npy files too), SciPy, Dask, Zarr, h5py, xarray and AnnData."""

import math
import mmap
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError
from vastpca.formats.containers import anndata, genotypes
from vastpca.formats.containers.detect import open_container
from vastpca.formats.containers.fields import Coordinate, coordinate_labels, grid_axis, sample_axis
from vastpca.formats.containers.nodes import Node, check_size
from vastpca.formats.stored import Axis, Request, Stored, check_matrix
from vastpca.sources import locations
from vastpca.sources.arrays import ArraySource
from vastpca.sources.base import Source
from vastpca.sources.raw import RawSource
from vastpca.sources.views.packed import Dosages, exact_integers, unpacked
from vastpca.sources.views.selected import select, transpose

COPY_BYTES = 1 << 25
PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def is_instance(item: Any, module: str, name: str) -> bool:
    """Without importing: no object of a module's types exists before the module is loaded."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))


def open_object(item: Any, request: Request) -> Stored:
    stored = _open(item, request)
    check_size(f"The {stored.name}", stored.source.shape, request.memory)
    return replace(stored, source=exact_integers(stored.source, f"The {stored.name}"))


def _open(item: Any, request: Request) -> Stored:
    if is_instance(item, "mudata", "MuData"):
        raise InputError("A MuData holds several modalities. Pass one, such as mdata['rna'].")
    if is_instance(item, "anndata", "AnnData"):
        return _open_anndata(item, request)
    if is_instance(item, "xarray", "DataArray"):
        return _open_xarray(item, request)
    if is_instance(item, "zarr", "Array"):
        return _open_zarr(item, request)
    if is_instance(item, "h5py", "Dataset"):
        return _open_h5py(item, request)
    if is_instance(item, "dask.array", "Array"):
        return _stored("Dask array", _dask_source(item, "The Dask array", request))
    if any(is_instance(item, "scipy.sparse", name) for name in ("sparray", "spmatrix")):
        from vastpca.sources.sparse import SparseArraySource

        return _stored("SciPy sparse matrix", SparseArraySource(item))
    containers = (("xarray", "Dataset"), ("zarr", "Group"), ("h5py", "Group"))
    if any(is_instance(item, *kind) for kind in containers):
        raise InputError(f"A {type(item).__name__} holds many arrays. Pass one, such as data['X'].")
    return _stored("NumPy array", _numpy_source(item, f"The {type(item).__name__}"))


def _stored(kind: str, source: Source, side: str = "rows", evidence: str = "") -> Stored:
    return Stored(kind, "in memory", source, samples=side, evidence=evidence or "as in NumPy")


def _numpy_source(item: Any, name: str) -> Source:
    try:
        array = np.asanyarray(item)
        if array.dtype == object and not any(isinstance(v, str | bytes) for v in array.flat):
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a matrix of numbers ({locations.reason(error)}). "
            "Give a 2-D array, a table or a path."
        ) from None
    check_matrix(name, array.shape, array.dtype)
    # A whole, shared mapping has the file's content, and reading the file keeps it out of memory.
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
        path, column_major = array.filename, not array.flags.c_contiguous
        if path and Path(path).is_file():
            return _raw(path, array.shape, array.dtype, array.offset, column_major)
    return ArraySource(array)


def open_npy(location: str) -> Stored:
    name = locations.redacted(location)
    with locations.reading(location), locations.open_binary(location) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, column_major, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, column_major, dtype = np.lib.format.read_array_header_2_0(file)
        offset = file.tell()
    check_matrix(name, shape, dtype)
    if locations.fingerprint(location)["size"] < offset + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{name} is truncated. Copy or write it again.")
    source = _raw(location, shape, dtype, offset, column_major)
    return Stored(name, "NumPy", exact_integers(source, name))


def _raw(path: str, shape: Any, dtype: np.dtype, offset: int, column_major: bool) -> Source:
    source = RawSource(path, shape[::-1] if column_major else shape, dtype, offset)
    return transpose(source) if column_major else source


def _dask_source(array: Any, name: str, request: Request) -> Source:
    from vastpca.sources.dask_arrays import DaskSource, SparseDaskSource

    if any(map(math.isnan, array.shape)):
        array = array.copy().compute_chunk_sizes()
    check_matrix(name, array.shape, array.dtype)
    if request.absent_chunks != "fill":
        _check_arrays_behind(array)
    kind = SparseDaskSource if hasattr(array._meta, "nnz") else DaskSource
    return kind(array, request.memory // 4)


def _check_arrays_behind(array: Any) -> None:
    """Dask reads what a Zarr or HDF5 array lacks as its fill value, so they are checked first."""
    for layer in array.__dask_graph__().layers.values():
        for item in layer.values() if len(layer) == 1 else ():
            stored = getattr(item, "value", item)
            # xarray wraps an array in several layers of lazy indexing.
            while type(stored).__module__.startswith("xarray") and hasattr(stored, "array"):
                stored = stored.array
            if type(stored).__name__ == "ZarrArrayWrapper":
                stored = stored.get_array()
            if is_instance(stored, "h5py", "Dataset"):
                from vastpca.sources.hdf5_files import check_dataset

                check_dataset(stored, f"{stored.name} in {stored.file.filename}", "error")
            elif is_instance(stored, "zarr", "Array"):
                from zarr.storage import MemoryStore

                from vastpca.sources.zarr_stores import check_present, shard_indexes

                # A fill value of NaN makes the absent values missing, which they are.
                if not isinstance(stored.store, MemoryStore) and not pd.isna(
                    stored.metadata.fill_value or 0
                ):
                    name = locations.redacted(str(stored.store_path).removeprefix("file://"))
                    check_present(stored, name)
                    shard_indexes(stored, name, fill=False)


def _open_xarray(array: Any, request: Request) -> Stored:
    check_matrix("The DataArray", array.shape, array.dtype, flattened=True)
    names = [str(name) for name in array.dims]
    if is_calls := genotypes.holds_calls(str(array.name), names):
        array = array.transpose(..., "ploidy") if "ploidy" in names else array
        side, evidence = genotypes.sample_side([str(name) for name in array.dims])
    else:
        attrs = [_coordinate(array[name]).attrs for name in array.dims]
        axis, evidence = sample_axis(names, array.shape, attrs)
        side = "columns" if array.ndim == 2 and axis else "rows"
        array = array.transpose(array.dims[axis], ...) if array.ndim > 2 else array
    source, rows, grid = _xarray_source(array, request), _xarray_axis(array, 0), {}
    if is_calls:
        source, columns = Dosages(source, array.shape[2]), _xarray_axis(array, 1)
    elif array.ndim == 2:
        columns = _xarray_axis(array, 1)
    else:
        grid = {str(name): array.sizes[name] for name in array.dims[1:]}
        coordinates = [_coordinate(c) for c in array.coords.values() if array.dims[0] not in c.dims]
        columns = grid_axis("the DataArray", grid, coordinates, request.memory)
    # Decoding takes the packing out of the attributes, and leaves a range that is in packed units.
    if not is_calls and array.attrs.keys() & PACKING:
        source = unpacked(source, array.attrs)
    stored = _stored("xarray DataArray", source, side, evidence)
    return replace(stored, rows=rows, columns=columns, grid=tuple(grid))


def _xarray_source(array: Any, request: Request) -> Source:
    """With the axes after the first flattened."""
    # A variable that xarray reads on demand would be loaded whole by `.data`.
    if array.chunks is None and not array.variable._in_memory:
        from dask.array.core import normalize_chunks

        stored = array.encoding.get("preferred_chunks", {})
        grid = tuple(stored.get(name, 1) for name in array.dims) if stored else None
        chunks = normalize_chunks("auto", array.shape, COPY_BYTES, array.dtype, grid)
        array = array.chunk(dict(zip(array.dims, chunks, strict=True)))
    values = array.data if array.ndim == 2 else array.data.reshape(array.shape[0], -1)
    if array.chunks is None:
        return _numpy_source(values, "The DataArray")
    return _dask_source(values, "The DataArray", request)


def _coordinate(array: Any) -> Coordinate:
    attrs = array.encoding | array.attrs | ({"axis": "T"} if array.dtype.kind == "M" else {})
    return Coordinate(str(array.name), tuple(map(str, array.dims)), array.values, attrs)


def _xarray_axis(array: Any, axis: int) -> Axis:
    """Its index gives the labels. Times and measurements are annotations too, like the rest."""
    dimension = array.dims[axis]
    columns = {str(name): c.values for name, c in array.coords.items() if c.dims == (dimension,)}
    ids = columns.get(dimension, columns.get("sample_id"))
    if dimension in columns and columns[dimension].dtype.kind not in "fMm":
        del columns[dimension]
    labels = None if ids is None else coordinate_labels(ids)
    return Axis(labels, pd.DataFrame(columns) if columns else None)


def _open_node(kind: str, node: Node, read: Callable[[int], Source]) -> Stored:
    """A lone array of Zarr or HDF5. `read` gives its stored values with one axis as the rows."""
    names = node.dimensions
    check_matrix(f"The {kind}", node.shape, node.dtype, any(names))
    if genotypes.holds_calls(node.name, names) and names[2] == "ploidy":
        return _stored(kind, Dosages(read(0), node.shape[2]), *genotypes.sample_side(names))
    attrs = [c.attrs if (c := node.coordinate(axis)) else {} for axis in range(len(names))]
    axis, evidence = sample_axis(names, node.shape, attrs)
    is_matrix = len(names) == 2
    source = node.decoded(read(0 if is_matrix else axis or 0))
    return _stored(kind, source, "columns" if is_matrix and axis else "rows", evidence)


def _with_coordinates(node: Node, request: Request) -> Stored:
    """An array that is opened again through its file, which has its coordinates."""
    request = replace(request, dataset=node.path, sample_labels=None, feature_labels=None)
    stored = open_container(node.location, node.kind, request)
    side, evidence = (
        (stored.samples, stored.evidence) if stored.samples else ("rows", "as in NumPy")
    )
    return replace(stored, samples=side, evidence=evidence, dataset=None)


def _open_zarr(array: Any, request: Request) -> Stored:
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

    from vastpca.formats.containers.zarr_nodes import ZarrNode
    from vastpca.sources.zarr import ZarrSource

    store, location, keep_store = array.store, "memory", True
    if isinstance(store, LocalStore):
        location, keep_store = locations.absolute(store.root), False
    elif isinstance(store, ZipStore) and store.read_only:
        location, keep_store = locations.absolute(str(store.path)), False
    elif isinstance(store, FsspecStore):
        location = store.fs.unstrip_protocol(store.path)
    # A store in memory cannot be half-copied, so what it lacks are chunks of fill values.
    absent = "fill" if isinstance(store, MemoryStore) else request.absent_chunks
    node = ZarrNode(array, location, array.path)
    beside = (f"{array.path}/../{name}" for name in node.dimensions if name)
    if (
        array.path
        and isinstance(store, LocalStore)
        and any(Path(f"{location}/{path}").is_dir() for path in beside)
    ):
        return _with_coordinates(node, request)
    return _open_node(
        "Zarr array", node, lambda axis: ZarrSource(array, location, absent, axis, keep_store)
    )


def _open_h5py(dataset: Any, request: Request) -> Stored:
    from vastpca.formats.containers.hdf5_nodes import Hdf5Node
    from vastpca.sources.hdf5 import hdf5_source
    from vastpca.sources.hdf5_files import check_dataset

    if not dataset:
        raise InputError("The h5py dataset's file is closed. Keep it open, or pass its path.")
    file = dataset.file
    location, absent = locations.absolute(file.filename), request.absent_chunks
    node = Hdf5Node(dataset, location, (dataset.name or "").lstrip("/"))
    has_coordinates = any(map(node.coordinate, range(dataset.ndim)))
    if has_coordinates and file.mode == "r" and _can_reopen(file, location):
        return _with_coordinates(node, request)

    def read(axis: int) -> Source:
        if dataset.name and _can_reopen(file, location):
            file.flush()
            return hdf5_source(dataset, location, absent, axis, open_in_caller=file.mode != "r")
        check_dataset(dataset, "The h5py dataset", absent)
        return _copied(dataset, request.scratch(), axis)

    return _open_node("h5py dataset", node, read)


def _can_reopen(file: Any, path: str) -> bool:
    """Whether other processes would find the open file at this path, and may read it."""
    # From superblock version 3, HDF5 refuses to open a file that is open for writing.
    is_barred = file.mode != "r" and file.id.get_create_plist().get_version()[0] >= 3
    if is_barred or file.driver != "sec2" or not Path(path).is_file():
        return False
    return os.path.samestat(os.fstat(file.id.get_vfd_handle()), Path(path).stat())


def _copied(dataset: Any, path: str, axis: int) -> Source:
    """A dataset that cannot be opened again, such as one in memory, in a file that can."""
    height, width = dataset.shape[axis], dataset.size // dataset.shape[axis]
    step = max(1, COPY_BYTES // (width * dataset.dtype.itemsize))
    with Path(path).open("wb") as file:
        for row in range(0, height, step):
            part = dataset[(slice(None),) * axis + (slice(row, row + step),)]
            np.moveaxis(part, axis, 0).tofile(file)
    return RawSource(path, (height, width), dataset.dtype.str, temporary=True)


def _open_anndata(adata: Any, request: Request) -> Stored:
    """In memory, backed by a file, lazy, or a view of one of those."""
    # A view's own matrix is a copy, made when asked for. Its parent's is read in place.
    whole = adata._adata_ref if adata.is_view else adata
    layers = {f"layers/{name}": name for name in whole.layers if name is not None}
    has_x = "X" in whole.file if whole.isbacked and whole.file.is_open else whole.X is not None
    present = ["X"] * has_x + list(layers) + ["raw"] * (whole.raw is not None)
    dataset = anndata.choose_matrix(present, request.dataset, "The AnnData")
    holder = whole.raw if dataset == "raw" else whole
    source = _anndata_source(
        whole.layers[layers[dataset]] if dataset in layers else holder.X, request
    )
    if adata.is_view:
        rows = np.arange(whole.n_obs)[adata._oidx]
        columns = None if dataset == "raw" else np.arange(whole.n_vars)[adata._vidx]
        source = select(source, rows, columns)

    var = holder.var if dataset == "raw" else adata.var
    cells = anndata.table_axis(_frame(adata.obs), request.sample_labels, "sample_labels", "obs")
    genes = anndata.table_axis(_frame(var), request.feature_labels, "feature_labels", "var")
    format = "backed" if whole.isbacked else "in memory"
    stored = Stored("AnnData", format, source, cells, genes, "rows", anndata.EVIDENCE, dataset)
    return anndata.with_log(stored, "log1p" in adata.uns)


def _frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(table) if isinstance(table, pd.DataFrame) else table.to_memory()


def _anndata_source(matrix: Any, request: Request) -> Source:
    from anndata import abc
    from anndata.experimental import read_elem_lazy

    if not isinstance(matrix, abc.CSRDataset | abc.CSCDataset):
        return _open(matrix, replace(request, dataset=None)).source
    group: Any = matrix.group
    if not is_instance(group, "h5py", "Group"):
        return _open(read_elem_lazy(group), request).source
    from vastpca.formats.containers.hdf5_nodes import Hdf5Node

    if not group:
        raise InputError("The AnnData's file is closed. Keep it open, or pass its path.")
    group.file.flush()
    node = Hdf5Node(group, locations.absolute(group.file.filename), group.name.lstrip("/"))
    return anndata.matrix_source(node, request)
