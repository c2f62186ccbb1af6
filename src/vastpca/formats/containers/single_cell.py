"""What the single-cell formats share: sparse matrices in containers, and the choice of ids."""

from collections.abc import Collection
from typing import Any

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node
from vastpca.options import flag
from vastpca.sources.base import Source


def sparse_source(group: Node, shape: Any, layout: str, absent_chunks: str) -> Source:
    """The matrix whose data, indices and indptr are members of a group."""
    from vastpca.sources.sparse import SparseSource, Vectors, damaged

    nodes = [group[name] for name in Vectors._fields]
    if not all(node.is_numeric and len(node.shape) == 1 for node in nodes):
        raise damaged(str(group), "its data, indices and indptr are not vectors of real numbers")
    if not isinstance(shape, list) or [type(size) for size in shape] != [int, int]:
        raise damaged(str(group), f"its shape is {shape}")
    vectors = Vectors(*(node.source(absent_chunks) for node in nodes))
    return SparseSource(str(group), vectors, (shape[0], shape[1]), layout)


def id_column(columns: Collection[str], path: str, option: str, place: str) -> str:
    """The column that a labels option names, by itself or by its path."""
    for name in (path, path.rpartition("/")[2]):
        if name in columns:
            return name
    raise InputError(
        f"{place} has no column {path!r}. Set {flag(option)} to one of: {listing(columns, 20)}."
    )


def check_length(place: str, length: int, what: str, size: int) -> None:
    if length != size:
        raise InputError(
            f"{place} lists {length:,} {what}, but the matrix has {size:,}. "
            "Check that they belong together, and are complete."
        )
