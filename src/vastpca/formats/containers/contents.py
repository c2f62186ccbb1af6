"""Which arrays of a container are the matrix, its ids and its annotations.

GCTX, loom and ARCHS4 fix that. In any other file, NetCDF and MATLAB included, they are found by
their shapes, names and dimensions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from vastpca.errors import InputError, listing
from vastpca.formats.containers.fields import sample_axis
from vastpca.formats.containers.nodes import Node, UnreadableError
from vastpca.formats.containers.vectors import arrow_text
from vastpca.formats.stored import check_matrix, role
from vastpca.formats.text.producers import NO_ANNOTATION

MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
ID_NAMES = ("id", "ids", "name", "names", "index", "_index")


class AxisVectors(NamedTuple):
    """The vectors that describe one axis."""

    ids: Node | None = None
    columns: Sequence[Node] = ()
    coordinate: Node | None = None  # of times or measurements; it labels an axis without ids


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
    axis: int = 0  # of an array of more than two axes, the one that becomes the rows
    grid: Sequence[tuple[str, Node]] = ()  # the other axes' coordinates, each with a dimension


def find_contents(
    root: Node, dataset: str | None, frames: Mapping[str, Node] | None = None
) -> Contents:
    """`frames` are groups that count as one matrix each, whatever arrays they hold."""
    known = _gctx(root, dataset) or _loom(root, dataset) or _archs4(root, dataset)
    if known is None and dataset is None and (calls := root.get("call_genotype")):
        known = Contents("VCF Zarr", calls)
    return known or _discover(root, dataset, frames or {})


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


def _discover(root: Node, dataset: str | None, frames: Mapping[str, Node]) -> Contents:
    broken: list[UnreadableError] = []
    arrays = [node for node in root.arrays(broken) if not node.path.startswith("#")]  # MATLAB's own
    arrays = [
        node
        for node in arrays
        if frames.keys().isdisjoint(map(str, PurePosixPath(node.path).parents))
    ]
    matrices = [*frames.values(), *_matrices(arrays)]
    if broken and dataset is None:  # It may be the matrix that is meant.
        choices = listing((node.path for node in matrices), 20)
        raise InputError(
            f"{broken[0]}" + f" Or choose with --dataset from: {choices}." * bool(choices)
        )
    matrix = frames.get((dataset or "").strip("/")) or _chosen(root, dataset, matrices, arrays)
    if matrix.path in frames:
        return Contents("pandas HDFStore", matrix)
    is_matlab = "MATLAB_class" in matrix.attrs
    if not _holds_numbers(matrix):
        raise InputError(f"{matrix} is not numeric. Choose a matrix of numbers with --dataset.")
    if matrix.sparse and not matrix.shape:
        raise InputError(f"The sparse matrix {matrix} has no `shape` attribute. Write it with one.")
    dimensions, flattened = matrix.dimensions, is_matlab or any(matrix.dimensions)
    check_matrix(
        str(matrix), matrix.shape, matrix.dtype, flattened or matrix.name == "call_genotype"
    )
    is_netcdf = "_NCProperties" in root.attrs or "_Netcdf4Dimid" in matrix.attrs
    format = "MATLAB v7.3" if is_matlab else "NetCDF4" if is_netcdf else root.kind

    coordinates = [_coordinate(matrix, axis) for axis in range(len(dimensions))]
    found, evidence = sample_axis(
        dimensions, matrix.shape, [c.attrs if c else {} for c in coordinates]
    )
    is_matrix = len(dimensions) == 2
    axes = [0, 1] if is_matrix else [found or 0]
    where = None if found is None else "columns" if is_matrix and found else "rows"
    shape = [matrix.shape[axis] for axis in axes]
    vectors = [
        vector for vector in _vectors_near(matrix, arrays, matrices) if vector.shape[0] in shape
    ]
    rows, columns, *_ = (
        *(_axis_vectors(matrix, a, coordinates[a], vectors) for a in axes),
        AxisVectors(),
    )
    # Coordinates of a dimension come before vectors that only have a name such as `samples`.
    is_labelled = all((c := coordinates[axis]) and _can_be_ids(c) for axis in axes)
    free = [] if where and is_labelled else [vector for vector in vectors if _can_be_ids(vector)]
    sizes = [size for size in shape if where is None or size == shape[where == "columns"]]
    samples = next((v for v in free if _role(v) > 0 and v.shape[0] in sizes), None)
    sizes = list(shape)
    if where or samples:
        sizes.remove(samples.shape[0] if samples else shape[where == "columns"])
    features = next((v for v in free if _role(v) < 0 and v.shape[0] in sizes), None)
    ids = AxisVectors(samples), AxisVectors(features)
    grid = [] if is_matrix else _grid(matrix, axes[0], coordinates)
    return Contents(format, matrix, where, evidence, *ids, (rows, columns), axis=axes[0], grid=grid)


def _grid(matrix: Node, axis: int, coordinates: list[Node | None]) -> list[tuple[str, Node]]:
    """The coordinates of the other axes, and the arrays on them that the matrix names as such."""
    sizes = dict(zip(matrix.dimensions, matrix.shape, strict=True))
    sizes.pop(matrix.dimensions[axis])
    own = [(d, c) for d, c in zip(matrix.dimensions, coordinates, strict=True) if c and d in sizes]
    named = filter(None, map(matrix.sibling, str(matrix.attrs.get("coordinates", "")).split()))
    others = [
        (node.dimensions[0], node)
        for node in named
        if node.shape and node.shape == tuple(map(sizes.get, node.dimensions))
    ]
    return own + others


def _holds_numbers(node: Node) -> bool:
    """MATLAB stores text and objects as integers too."""
    return node.attrs.get("MATLAB_class", "double").startswith(MATLAB_NUMBERS)


def _matrices(arrays: list[Node]) -> list[Node]:
    """The arrays that could be the data: no cell bounds, coordinate grids or lone columns."""
    found = [n for n in arrays if len(n.shape) > 1 and n.is_numeric and _holds_numbers(n)]
    unshaped = [node for node in arrays if node.sparse and not node.shape]
    if len(found) > 1:
        keys = ("bounds", "climatology", "coordinates")
        auxiliary = {name for n in arrays for k in keys for name in str(n.attrs.get(k)).split()}
        found = [node for node in found if node.name not in auxiliary] or found
    return unshaped + ([n for n in found if sum(size > 1 for size in n.shape) > 1] or found)


def _chosen(root: Node, dataset: str | None, matrices: list[Node], arrays: list[Node]) -> Node:
    if (root.is_array or root.sparse) and dataset is None:
        return root
    node = None if dataset is None else root.get(dataset)
    if node is not None and (node.is_array or node.sparse):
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


def _coordinate(matrix: Node, axis: int) -> Node | None:
    node = matrix.coordinate(axis)
    fits = node and node.shape == (matrix.shape[axis],) and (node.is_numeric or node.is_text)
    return node if fits else None


def _axis_vectors(
    matrix: Node, axis: int, coordinate: Node | None, vectors: list[Node]
) -> AxisVectors:
    """The vectors on the axis's dimension, or else the text vector that fits no other axis."""
    vectors = [vector for vector in vectors if vector.shape[0] == matrix.shape[axis]]
    dimension = matrix.dimensions[axis]
    if not dimension and not coordinate:
        # R names the axes the other way round from h5py, so `rownames` is placed by length too.
        texts = [v for v in vectors if v.is_text and matrix.shape.count(v.shape[0]) == 1]
        return AxisVectors(next(filter(_starts_without_repeats, texts), None))
    tied = [
        v for v in vectors if dimension and v.dimensions == (dimension,) and v.name != dimension
    ]
    if coordinate is None or _can_be_ids(coordinate):
        return AxisVectors(coordinate, tied)
    return AxisVectors(None, tied, coordinate)


def _starts_without_repeats(vector: Node) -> bool:
    first = arrow_text(vector.reader("fill")(slice(0, 1 << 16)))
    return len(first.unique()) == len(first)
