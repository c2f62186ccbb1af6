"""One interface to the groups and arrays of HDF5, Zarr and NetCDF3, so each reader serves all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from vastpca.errors import BudgetError, InputError
from vastpca.formats.stored import Request
from vastpca.sources import locations
from vastpca.sources.arrays import REAL_KINDS
from vastpca.sources.base import Source
from vastpca.sources.views.packed import unpacked

T = TypeVar("T")
U = TypeVar("U")
Reader: TypeAlias = Callable[[Any], np.ndarray]  # of a slice of the first axis, or `...`

DEEPEST = 16  # HDF5 links can form a cycle
BYTES_PER_LINE = 16  # the least that a job keeps for each sample and feature


class UnreadableError(InputError):
    """A member of a group cannot be opened, and may be the matrix that the user means."""


class Sparse(NamedTuple):
    """A group that is a sparse matrix. The file may not say its shape or format."""

    members: tuple[str, str, str]  # the data, the indices and the pointers
    shape: Any
    format: str


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """A group or an array. It is valid while its container is open; its sources outlive it."""

    raw: Any  # the library's object
    location: str
    path: str = ""  # from the root, with no slash in front
    parent: "Node | None" = None
    _members: dict[str, Any] = field(default_factory=dict)  # those looked up already

    @property
    @abstractmethod
    def kind(self) -> str:
        """HDF5, Zarr or NetCDF3."""

    @abstractmethod
    def names(self) -> list[str]:
        """Of a group's members, sorted."""

    @abstractmethod
    def _member(self, name: str) -> Any:
        """The library's object for a member of this group, or None."""

    @abstractmethod
    def _reader(self, absent_chunks: str) -> Reader:
        """It, or the function that it returns, raises AbsentError for parts never written."""

    @abstractmethod
    def stored_source(self, absent_chunks: str, axis: int = 0) -> Source:
        """A numeric array as stored, with a row for each position along `axis`."""

    @abstractmethod
    def _dimensions(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _missing_values(self) -> list[Any]:
        """The numbers that mean "missing" by the conventions of the array's writer."""

    def coordinate(self, axis: int) -> "Node | None":
        """The vector that belongs to an axis of an array."""
        name = self.dimensions[axis]
        return self.sibling(name) if name else None

    def matlab_strings(self) -> list[str] | None:
        """The texts of a MATLAB cell array or character matrix."""
        return None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_array(self) -> bool:
        return hasattr(self.raw, "shape")

    @property
    def _is_characters(self) -> bool:
        """NetCDF stores a vector of strings as a matrix of characters."""
        return self.is_array and self.raw.dtype == "S1" and len(self.raw.shape or ()) == 2

    @property
    def shape(self) -> tuple[int, ...]:
        if self.sparse:
            return tuple(self.sparse.shape) if _is_shape(self.sparse.shape) else ()
        return tuple(getattr(self.raw, "shape", None) or ())[: 1 if self._is_characters else None]

    @property
    def chunk_length(self) -> int:
        """Along the first axis."""
        return (getattr(self.raw, "chunks", None) or (1,))[0]

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The name of each axis of an array, or an empty string."""
        return self._dimensions()[: len(self.shape)] if self.is_array else ("",) * len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self[self.sparse.members[0]].dtype if self.sparse else self.raw.dtype

    @property
    def is_numeric(self) -> bool:
        return (self.is_array or bool(self.sparse)) and self.dtype.kind in REAL_KINDS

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
        found = {}
        for key in self.raw.attrs:
            try:
                found[key] = plain(self.raw.attrs[key])
            except (OSError, TypeError):  # h5py cannot convert every type.
                found[key] = None
        return found

    def __str__(self) -> str:
        file = locations.redacted(self.location)
        return f"{self.path} in {file}" if self.path else file

    def get(self, path: str) -> Self | None:
        name, _, rest = path.strip("/").partition("/")
        if not name:
            return self
        if name not in self._members:
            raw = None if self.is_array else self._member(name)
            inside = f"{self.path}/{name}".lstrip("/")
            self._members[name] = (
                None if raw is None else type(self)(raw, self.location, inside, self)
            )
        return self._members[name] and self._members[name].get(rest)

    def sibling(self, path: str) -> "Node | None":
        """From the group that holds this node, or from the root if the path starts with a slash."""
        group = self.parent
        while path.startswith("/") and group and group.parent:
            group = group.parent
        return group.get(path) if group else None

    def __contains__(self, path: str) -> bool:
        return self.get(path) is not None

    def __getitem__(self, path: str) -> Self:
        if (node := self.get(path)) is None:
            raise InputError(f"{self} has no {path!r}. Check the name, and that it is complete.")
        return node

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """On many threads for a remote Zarr store, where each call waits for requests."""
        if self.kind != "Zarr" or not locations.is_url(self.location) or len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(locations.carrying(function), items))

    def children(self, broken: list[UnreadableError] | None = None) -> list[Self]:
        """A group's members that can be opened. `broken` collects the errors of matrices."""

        def child(name: str) -> Any:
            try:
                return self.get(name)
            except InputError as error:
                if broken is not None and isinstance(error, UnreadableError):
                    broken.append(error)
                return None

        found = self.map(child, [] if self.is_array else self.names())
        return [node for node in found if node is not None]

    def arrays(self, broken: list[UnreadableError] | None = None) -> Iterator[Self]:
        """Every array and sparse matrix at or below this node."""
        if self.is_array or self.sparse:
            yield self
        elif self.path.count("/") < DEEPEST:
            for child in self.children(broken):
                yield from child.arrays(broken)

    def reader(self, absent_chunks: str) -> Reader:
        """Reads the array, or a slice of it, as stored. Text may be bytes."""
        read = self._reader(absent_chunks)
        if not self._is_characters:
            return read
        return lambda rows: np.ascontiguousarray(read(rows)).view(f"S{self.raw.shape[1]}").ravel()

    def values(self, absent_chunks: str = "error") -> np.ndarray:
        return self.reader(absent_chunks)(...)

    @cached_property
    def sparse(self) -> Sparse | None:
        if self.is_array:
            return None
        attrs, names = self.attrs, ("data", "indices", "indptr")
        # MATLAB and R store columns. Like their dense matrices, these are shown transposed.
        if "MATLAB_sparse" in attrs and "jc" in self:
            shape: Any = [self["jc"].shape[0] - 1, attrs["MATLAB_sparse"]]
            return Sparse(("data", "ir", "jc"), shape, "csr")
        encoding = str(
            attrs.get("encoding-type") or attrs.get("h5sparse_format") or attrs.get("format")
        )
        if not encoding.endswith("_matrix") and not all(name in self for name in names[::-1]):
            return None
        if isinstance(attrs.get("dims"), list):
            return Sparse(names, attrs["dims"][::-1], "csr")
        shape = attrs.get("shape") or attrs.get("h5sparse_shape")
        if shape is None and (array := self.get("shape")) and array.shape == (2,):
            shape = array.values().tolist()
        if encoding == "None" and _is_shape(shape):  # 10x's own is "csc".
            lines = self["indptr"].shape[0] - 1
            is_rows = lines == shape[0] and lines != shape[1]
            is_clear = "barcodes" in self or shape[0] != shape[1]
            encoding = "csr" if is_rows else "csc" if is_clear else "square, of unknown format"
        return Sparse(names, shape, encoding.removesuffix("_matrix"))

    def decoded(self, stored: Source) -> Source:
        """This array's stored numbers, unpacked and with NaN for those that mean "missing"."""
        return unpacked(stored, self.attrs, self._missing_values())

    def source(self, request: Request, axis: int = 0) -> Source:
        """The values that a numeric array or a sparse matrix stands for."""
        check_size(str(self), self.shape or (0,), request.memory, axis)
        absent_chunks = request.absent_chunks
        if not self.sparse:
            return self.decoded(self.stored_source(absent_chunks, axis))
        from vastpca.sources.sparse import SparseSource, Vectors, damaged

        members, shape, format = self.sparse
        if format not in ("csr", "csc"):
            raise InputError(
                f"The sparse matrix {self} is {format}. Store it as CSR, CSC or dense."
            )
        data, *others = nodes = self.map(self.__getitem__, members)
        if not all(node.is_numeric and len(node.shape) == 1 for node in nodes):
            raise damaged(str(self), "its data, indices and indptr are not vectors of real numbers")
        if not _is_shape(shape):
            raise damaged(str(self), f"its shape is {shape}")
        indices, indptr = (node.stored_source(absent_chunks) for node in others)
        vectors = Vectors(data.decoded(data.stored_source(absent_chunks)), indices, indptr)
        return SparseSource(str(self), vectors, (shape[0], shape[1]), format)


def check_size(name: str, shape: Sequence[int], memory: int, axis: int = 0) -> None:
    """Refuse a shape that cannot fit, before any vector as long as an axis is read."""
    height, width = shape[axis], math.prod(shape) // max(shape[axis], 1)
    if (least := BYTES_PER_LINE * (height + width)) > memory:
        raise BudgetError(
            f"{name} is {height:,} x {width:,}. A few numbers for each row and column take "
            f"{least / 1e6:,.0f} MB, and {memory / 1e6:,.0f} MB are free. Check its shape, or "
            "raise --memory."
        )


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list) and [type(size) for size in shape] == [int, int]


def plain(value: Any) -> Any:
    """NumPy's values as Python's, with bytes as text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    return [plain(item) for item in value] if isinstance(value, list) else value
