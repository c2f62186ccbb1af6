"""Opens an HDF5 file, a Zarr store or a NetCDF3 file, and picks its reader by what it holds."""

from contextlib import ExitStack
from dataclasses import replace

from vastpca.formats.containers import anndata, dense, genotypes, pandas_store, seurat, tenx
from vastpca.formats.containers.contents import find_contents
from vastpca.formats.containers.nodes import Node
from vastpca.formats.stored import Request, Stored
from vastpca.sources import locations
from vastpca.sources.views.packed import exact_integers


def open_container(location: str, kind: str, request: Request) -> Stored:
    """`kind` is "HDF5", "Zarr" or "NetCDF3". Only that library is imported."""
    with locations.reading(location), ExitStack() as stack:
        root: Node
        if kind == "Zarr":
            from vastpca.formats.containers import zarr_nodes

            root = zarr_nodes.open_root(location)
        elif kind == "NetCDF3":
            from vastpca.formats.containers import netcdf3

            root = netcdf3.open_root(location)
        else:
            from vastpca.formats.containers.hdf5_nodes import Hdf5Node
            from vastpca.sources.hdf5_files import open_file

            root = Hdf5Node(stack.enter_context(open_file(location)), location)
        stored = _read(root, request)
    return replace(stored, source=exact_integers(stored.source, stored.name))


def _read(root: Node, request: Request) -> Stored:
    if "vastpca" in root.attrs and "X" in root:
        return dense.open_converted(root, request)
    root.map(root.get, ["mod", "obs", "var", "call_genotype", "0", "col_attrs", "data"])
    if anndata.is_mudata(root) and ("obs" in root or "encoding-type" in root.attrs):
        return anndata.open_mudata(root, request)
    if anndata.is_anndata(root):
        return anndata.open_anndata(root, request)
    if seurat.is_seurat(root):
        return seurat.open_seurat(root, request)
    if tenx.tenx_groups(root):
        return tenx.open_tenx(root, request)
    contents = find_contents(root, request.dataset, pandas_store.frames_in(root))
    matrix = contents.matrix
    if "pandas_type" in matrix.attrs:
        return pandas_store.open_pandas_frame(root, matrix, request)
    if genotypes.holds_calls(matrix.name, matrix.dimensions):
        return genotypes.open_genotypes(root, matrix, request)
    if (group := matrix.parent) and matrix.name == "X" and anndata.is_anndata(group):
        stored = anndata.open_anndata(group, replace(request, dataset=None))
        return replace(stored, dataset=matrix.path)
    return dense.open_dense(root, contents, request)
