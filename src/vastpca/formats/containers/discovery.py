"""Finding the matrix and its labels in any HDF5 file or Zarr store, NetCDF4 and MATLAB included."""

from pathlib import PurePosixPath

from vastpca.errors import InputError, listing
from vastpca.formats.containers.known_layouts import Layout, Side
from vastpca.formats.containers.nodes import Node
from vastpca.formats.stored import check_matrix, orientation, role

MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
ID_NAMES = ("id", "ids", "name", "names", "index", "_index")


def discover(root: Node, dataset: str | None) -> Layout:
    arrays = [node for node in root.arrays() if not node.path.startswith("#")]  # MATLAB's own
    matrices = _matrices(arrays)
    matrix = _chosen(root, dataset, matrices, arrays)
    is_matlab = "MATLAB_class" in matrix.attrs
    if not _holds_numbers(matrix):
        raise InputError(f"{matrix} is not numeric. Choose a matrix of numbers with --dataset.")
    check_matrix(str(matrix), matrix.shape, matrix.dtype, is_matlab or any(matrix.dimensions))
    is_netcdf = "_NCProperties" in root.attrs or "_Netcdf4Dimid" in matrix.attrs
    format = "MATLAB v7.3" if is_matlab else "NetCDF4" if is_netcdf else root.kind

    shape = matrix.shape if len(matrix.shape) == 2 else matrix.shape[:1]
    vectors = [v for v in _vectors_near(matrix, arrays, matrices) if v.shape[0] in shape]
    rows, columns = (_side(root, matrix, axis, vectors) for axis in (0, 1))
    where, evidence = orientation(str(matrix), matrix.dimensions)
    # Vectors that the file ties to an axis come before those that only have a telling name.
    tied = (_coordinates(root, matrix, axis) for axis in range(len(shape)))
    free = [] if where and all(tied) else [v for v in vectors if _can_be_ids(v)]
    sizes = [size for size in shape if where is None or size == shape[where == "columns"]]
    samples = next((v for v in free if _role(v) > 0 and v.shape[0] in sizes), None)
    sizes = list(shape)
    if where or samples:
        sizes.remove(samples.shape[0] if samples else shape[where == "columns"])
    features = next((v for v in free if _role(v) < 0 and v.shape[0] in sizes), None)
    return Layout(format, matrix, where, evidence, Side(samples), Side(features), (rows, columns))


def _holds_numbers(node: Node) -> bool:
    """MATLAB stores text and objects as integers too."""
    return node.attrs.get("MATLAB_class", "double").startswith(MATLAB_NUMBERS)


def _matrices(arrays: list[Node]) -> list[Node]:
    """The arrays that could be the data: no cell bounds, coordinate grids or lone columns."""
    found = [n for n in arrays if len(n.shape) > 1 and n.is_numeric and _holds_numbers(n)]
    if len(found) > 1:
        keys = ("bounds", "climatology", "coordinates")
        auxiliary = {name for n in arrays for k in keys for name in str(n.attrs.get(k)).split()}
        found = [node for node in found if node.name not in auxiliary] or found
    return [node for node in found if sum(size > 1 for size in node.shape) > 1] or found


def _chosen(root: Node, dataset: str | None, matrices: list[Node], arrays: list[Node]) -> Node:
    if root.is_array and dataset is None:
        return root
    node = None if dataset is None else root.get(dataset)
    if node is not None and node.is_array:
        return node
    if dataset is None and len(matrices) == 1:
        return matrices[0]
    if not matrices:
        found = listing(f"{node.path} {node.shape} {node.dtype}" for node in arrays) or "nothing"
        raise InputError(
            f"{root} has no numeric 2-D matrix; it holds {found}. Give a file that has one."
        )
    problem = "several matrices" if dataset is None else f"no matrix {dataset!r}"
    choices = listing((f"{node.path or '/'} {node.shape}" for node in matrices), 20)
    raise InputError(f"{root} has {problem}. Choose with --dataset from: {choices}.")


def _group(node: Node) -> PurePosixPath:
    return PurePosixPath(node.path).parent


def _vectors_near(matrix: Node, arrays: list[Node], matrices: list[Node]) -> list[Node]:
    """The vectors outside other matrices' groups, the nearest first."""
    home = _group(matrix)
    shared = {home, *home.parents}
    foreign = {_group(other) for other in matrices} - shared
    vectors = [
        node
        for node in arrays
        if len(node.shape) == 1 and foreign.isdisjoint(PurePosixPath(node.path).parents)
    ]
    return sorted(vectors, key=lambda v: -len(shared.intersection(PurePosixPath(v.path).parents)))


def _role(vector: Node) -> int:
    """From a name such as `sample_ids`, or `samples/id`."""
    name = _group(vector).name if vector.name.lower() in ID_NAMES else vector.name
    return 0 if name == "time" else role(name)


def _can_be_ids(vector: Node) -> bool:
    """Measured coordinates, such as times and depths, are no ids."""
    is_placeholder = "not a netCDF variable" in str(vector.attrs.get("NAME"))
    whole = vector.dtype.kind in "iu" and "units" not in vector.attrs
    return (vector.is_text or whole) and not is_placeholder


def _coordinates(root: Node, matrix: Node, axis: int) -> Node | None:
    path = matrix.coordinates(axis)
    node = root.get(path) if path else None
    fits = node is not None and node.shape == (matrix.shape[axis],) and _can_be_ids(node)
    return node if fits else None


def _side(root: Node, matrix: Node, axis: int, vectors: list[Node]) -> Side:
    """What is tied to an axis, or else the text that fits no other axis."""
    if axis == 1 and len(matrix.shape) > 2:
        return Side()
    vectors = [vector for vector in vectors if vector.shape[0] == matrix.shape[axis]]
    ids, dimension = _coordinates(root, matrix, axis), matrix.dimensions[axis]
    if not dimension:
        # R names the axes the other way round from h5py, so `rownames` is placed by length too.
        texts = [v for v in vectors if v.is_text and matrix.shape[0] != matrix.shape[1]]
        return Side(next((v for v in texts if v.labels("fill").is_unique), None))
    tied = [v for v in vectors if v.dimensions == (dimension,) and v.name != dimension]
    return Side(ids, tied)
