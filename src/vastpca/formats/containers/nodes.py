"""One interface to the groups and arrays of HDF5 and Zarr, so that each reader serves both."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.options import flag
from vastpca.sources import locations
from vastpca.sources.arrays import REAL_KINDS
from vastpca.sources.base import Source

DEEPEST = 16  # HDF5 links can form a cycle


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """A group or an array. It is valid while its container is open; its sources outlive it."""

    raw: Any  # the h5py or zarr object
    location: str
    path: str = ""  # from the root, with no slash in front

    @property
    @abstractmethod
    def kind(self) -> str:
        """HDF5 or Zarr."""

    @abstractmethod
    def names(self) -> list[str]:
        """Of a group's members, sorted."""

    @abstractmethod
    def _member(self, path: str) -> Any:
        """The h5py or zarr object under this group, or None."""

    @abstractmethod
    def values(self, where: Any = ...) -> np.ndarray:
        """An array, or a slice of it, in memory and as stored. Text may be bytes: see `text`."""

    @abstractmethod
    def source(self, absent_chunks: str = "error") -> Source:
        """A numeric array as stored. A vector is n x 1; axes after the second are flattened."""

    @property
    @abstractmethod
    def dimensions(self) -> tuple[str, ...]:
        """The name of each axis of an array, or an empty string."""

    @abstractmethod
    def coordinates(self, axis: int) -> str | None:
        """Where, from the root, the vector that belongs to an axis of an array would lie."""

    @property
    @abstractmethod
    def missing_fill_value(self) -> Any:
        """The array's fill value, if it means "missing" by the conventions of its writer."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_array(self) -> bool:
        return hasattr(self.raw, "shape")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.raw, "shape", None) or ())

    @property
    def dtype(self) -> np.dtype:
        return self.raw.dtype

    @property
    def is_numeric(self) -> bool:
        return self.is_array and self.dtype.kind in REAL_KINDS

    @property
    def is_text(self) -> bool:
        """HDF5's references and ragged arrays are objects too."""
        if not self.is_array or self.dtype.kind not in "OSTU":
            return False
        about: Any = self.dtype.metadata or {}
        return self.dtype.kind != "O" or about.get("vlen") in (str, bytes)

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """With bytes as text, and arrays as lists."""
        return {key: _plain(value) for key, value in self.raw.attrs.items()}

    def __str__(self) -> str:
        file = locations.redacted(self.location)
        return f"{self.path} in {file}" if self.path else file

    def get(self, path: str) -> Self | None:
        path = path.strip("/")
        if not path:
            return self
        member = None if self.is_array else self._member(path)
        if member is None:
            return None
        return type(self)(member, self.location, f"{self.path}/{path}".lstrip("/"))

    def __contains__(self, path: str) -> bool:
        return self.get(path) is not None

    def __getitem__(self, path: str) -> Self:
        if (node := self.get(path)) is None:
            raise InputError(f"{self} has no {path!r}. Check the name, and that it is complete.")
        return node

    def children(self) -> Iterator[Self]:
        """A group's members, less broken links and arrays of types that cannot be read."""
        for name in [] if self.is_array else self.names():
            try:
                child = self.get(name)
            except InputError:
                continue
            if child is not None:
                yield child

    def arrays(self) -> Iterator[Self]:
        """Every array at or below this node."""
        if self.is_array:
            yield self
        elif self.path.count("/") < DEEPEST:
            for child in self.children():
                yield from child.arrays()

    def labels(self, absent_chunks: str = "error") -> pd.Index:
        """A vector of ids, as text."""
        return text(self.values().ravel())


def text(values: np.ndarray) -> pd.Index:
    """Bytes, strings or numbers as an index of text. Whole numbers get no decimal point."""
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
        values = values.astype(np.int64)
    return pd.Index([str(_plain(item)) for item in values.tolist()], dtype=str)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, (np.ndarray, np.generic)):
        return _plain(value.tolist())
    return [_plain(item) for item in value] if isinstance(value, list) else value


def sparse_source(group: Node, shape: Any, format: str, absent_chunks: str) -> Source:
    """The matrix whose data, indices and indptr are members of a group."""
    from vastpca.sources.sparse import SparseSource, Vectors, damaged

    nodes = [group[name] for name in Vectors._fields]
    if not all(node.is_numeric and len(node.shape) == 1 for node in nodes):
        raise damaged(str(group), "its data, indices and indptr are not vectors of real numbers")
    if not isinstance(shape, list) or [type(size) for size in shape] != [int, int]:
        raise damaged(str(group), f"its shape is {shape}")
    vectors = Vectors(*(node.source(absent_chunks) for node in nodes))
    return SparseSource(str(group), vectors, (shape[0], shape[1]), format)


def id_column(columns: Collection[str], path: str, option: str, table: str) -> str:
    """The column that a labels option names, by itself or by its path."""
    for name in (path, path.rpartition("/")[2]):
        if name in columns:
            return name
    raise InputError(
        f"{table} has no column {path!r}. Set {flag(option)} to one of: {listing(columns, 20)}."
    )


def check_length(table: str, length: int, what: str, size: int) -> None:
    if length != size:
        raise InputError(
            f"{table} lists {length:,} {what}, but the matrix has {size:,}. "
            "Check that they belong together, and are complete."
        )
