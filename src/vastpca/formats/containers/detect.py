"""Opens an HDF5 file or a Zarr store, and picks its reader by what it holds."""

from vastpca.formats.containers import anndata, dense, tenx
from vastpca.formats.containers.nodes import Node
from vastpca.formats.stored import Request, Stored
from vastpca.sources import locations


def open_container(location: str, kind: str, request: Request) -> Stored:
    """`kind` is "HDF5" or "Zarr". Only that library is imported."""
    with locations.reading(location):
        if kind == "Zarr":
            from vastpca.formats.containers.zarr_nodes import open_root

            return _read(open_root(location), request)
        from vastpca.formats.containers.hdf5_nodes import Hdf5Node
        from vastpca.sources.hdf5_files import open_file

        with open_file(location) as file:
            return _read(Hdf5Node(file, location), request)


def _read(root: Node, request: Request) -> Stored:
    if "vastpca" in root.attrs and "X" in root:
        return dense.open_converted(root, request)
    if anndata.is_anndata(root):
        return anndata.open_anndata(root, request)
    if tenx.tenx_groups(root):
        return tenx.open_tenx(root, request)
    return dense.open_dense(root, request)
