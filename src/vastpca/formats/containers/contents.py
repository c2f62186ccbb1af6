"""Which arrays of a container are the dense matrix, its ids and its annotations.

GCTX, loom and ARCHS4 fix that. In any other file, NetCDF4 and MATLAB included, they are found by
their shapes, names and dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node
from vastpca.formats.stored import check_matrix, orientation, role
from vastpca.formats.text.producers import NO_ANNOTATION

MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
ID_NAMES = ("id", "ids", "name", "names", "index", "_index")


class AxisVectors(NamedTuple):
    """The vectors that describe one axis."""

    ids: Node | None = None
    columns: Sequence[Node] = ()


@dataclass(frozen=True)
class Contents:
    """`by_axis`, for rows and columns, serves where `samples` or `features` name no vector."""

    format: str
    matrix: Node
    orientation: str | None = None  # where the samples lie, if known
    evidence: str = ""
    samples: AxisVectors = AxisVectors()
    features: AxisVectors = AxisVectors()
    by_axis: tuple[AxisVectors, AxisVectors] = (AxisVectors(), AxisVectors())
    no_value: str | None = None  # the text of a missing annotation


def find_contents(root: Node, dataset: str | None) -> Contents:
    known = _gctx(root, dataset) or _loom(root, dataset) or _archs4(root, dataset)
    return known or _discover(root, dataset)


def _gctx(root: Node, dataset: str | None) -> Contents | None:
    matrix = _matrix_at(root, dataset, "0/DATA/0/matrix")
    if matrix is None or "0/META" not in root:
        return None
    # COL and ROW refer to the GCT table, of which the stored matrix is the transpose.
    samples, features = (
        _table_vectors(root.get("0/META/COL"), "id"),
        _table_vectors(root.get("0/META/ROW"), "id"),
    )
    evidence = "GCTX stores samples in rows"
    return Contents("GCTX", matrix, "rows", evidence, samples, features, no_value=NO_ANNOTATION)


def _loom(root: Node, dataset: str | None) -> Contents | None:
    if "col_attrs" not in root or "row_attrs" not in root:
        return None
    layer = dataset and f"layers/{dataset.strip('/').removeprefix('layers/')}"
    matrix = _matrix_at(root, dataset, "matrix") or (root.get(layer) if layer else None)
    if matrix is None:
        return None
    samples = _table_vectors(root["col_attrs"], "CellID", "obs_names", "cell_names", "colnames")
    features = _table_vectors(
        root["row_attrs"], "Gene", "var_names", "gene_names", "Accession", "rownames"
    )
    return Contents("loom", matrix, "columns", "loom stores cells in columns", samples, features)


def _archs4(root: Node, dataset: str | None) -> Contents | None:
    if (matrix := _matrix_at(root, dataset, "data/expression")) is None:
        return None
    if "meta/samples/geo_accession" in root:
        samples, orientation = _table_vectors(root["meta/samples"], "geo_accession"), "columns"
        table = root.get("meta/genes") or root.get("meta/transcripts")
        features = _table_vectors(
            table, "symbol", "gene_symbol", "genes", "transcripts", "ensembl_id"
        )
    elif "meta/Sample_geo_accession" in root:  # before release 9
        columns = [node for node in root["meta"].children() if node.name.startswith("Sample_")]
        samples, orientation = AxisVectors(root["meta/Sample_geo_accession"], columns), "rows"
        features = AxisVectors(root.get("meta/genes") or root.get("meta/transcripts"))
    else:
        return None
    # Subsets are saved either way round, so the release decides only for a square matrix.
    square = matrix.shape[0] == matrix.shape[1]
    evidence = f"this release of ARCHS4 stores samples in {orientation}"
    return Contents("ARCHS4", matrix, orientation if square else None, evidence, samples, features)


def _matrix_at(root: Node, dataset: str | None, path: str) -> Node | None:
    """The format's own matrix, unless the user asked for another."""
    node = root.get(path) if dataset is None or dataset.strip("/") == path else None
    return node if node is not None and len(node.shape) == 2 else None


def _table_vectors(table: Node | None, *id_names: str) -> AxisVectors:
    if table is None or table.is_array:
        return AxisVectors(table)
    columns = {node.name: node for node in table.children()}
    ids = next((columns[name] for name in id_names if name in columns), None)
    return AxisVectors(ids, list(columns.values()))


def _discover(root: Node, dataset: str | None) -> Contents:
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
    rows, columns = (_axis_vectors(root, matrix, axis, vectors) for axis in (0, 1))
    where, evidence = orientation(str(matrix), matrix.dimensions)
    # Coordinates of a dimension come before vectors that only have a name such as `samples`.
    tied = (_coordinates(root, matrix, axis) for axis in range(len(shape)))
    free = [] if where and all(tied) else [v for v in vectors if _can_be_ids(v)]
    sizes = [size for size in shape if where is None or size == shape[where == "columns"]]
    samples = next((v for v in free if _role(v) > 0 and v.shape[0] in sizes), None)
    sizes = list(shape)
    if where or samples:
        sizes.remove(samples.shape[0] if samples else shape[where == "columns"])
    features = next((v for v in free if _role(v) < 0 and v.shape[0] in sizes), None)
    return Contents(
        format,
        matrix,
        where,
        evidence,
        AxisVectors(samples),
        AxisVectors(features),
        (rows, columns),
    )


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


def _axis_vectors(root: Node, matrix: Node, axis: int, vectors: list[Node]) -> AxisVectors:
    """The vectors on the axis's dimension, or else the text vector that fits no other axis."""
    if axis == 1 and len(matrix.shape) > 2:
        return AxisVectors()
    vectors = [vector for vector in vectors if vector.shape[0] == matrix.shape[axis]]
    ids, dimension = _coordinates(root, matrix, axis), matrix.dimensions[axis]
    if not dimension:
        # R names the axes the other way round from h5py, so `rownames` is placed by length too.
        texts = [v for v in vectors if v.is_text and matrix.shape[0] != matrix.shape[1]]
        return AxisVectors(next((v for v in texts if v.labels("fill").is_unique), None))
    tied = [v for v in vectors if v.dimensions == (dimension,) and v.name != dimension]
    return AxisVectors(ids, tied)
