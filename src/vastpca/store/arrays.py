"""Numeric Zarr arrays that tasks write side by side, one file for each run of rows.

A matrix is sharded, with one inner chunk a column, so a component is one byte range of each file.
zarr-python spends far longer on each such small chunk than its bytes take, so the two codecs
involved, `bytes` and `crc32c`, are applied here.

Text labels as a Zarr array of one chunk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8

from vastpca.store.completion import ROOT
from vastpca.store.paths import StorePath, read_errors, write_errors

_CHECKSUM = 4
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
_TRANSPOSED_ROWS = 1024  # A strip this high stays in the cache while it is transposed.


@dataclass(frozen=True)
class StoredArray:
    """A vector or a matrix in a store. It slices as NumPy's arrays do."""

    place: StorePath
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    output: StorePath  # what the user calls the store

    @classmethod
    def described(
        cls, place: StorePath, metadata: dict[str, Any], output: StorePath
    ) -> "StoredArray":
        chunk_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        dtype = np.dtype(metadata["data_type"])
        return cls(place, tuple(metadata["shape"]), dtype, chunk_rows, output)

    def create(self, dimensions: tuple[str, ...] | None) -> None:
        """Write the metadata. An array that is there with the same layout keeps its values."""
        inner = {"chunk_shape": [self.chunk_rows, 1], "codecs": _CODECS, "index_codecs": _CODECS}
        sharded = [{"name": "sharding_indexed", "configuration": inner}]
        metadata = array_metadata(
            self.shape,
            (self.chunk_rows, *self.shape[1:]),
            self.dtype.name,
            "NaN" if self.dtype.kind == "f" else self.dtype.type(0).item(),
            sharded if self.ndim == 2 else _CODECS,
            dimensions or [None] * self.ndim,
        )
        with write_errors(self.output):
            if (self.place / ROOT).read_json() != metadata:
                self.place.remove()
                self.place.make()
                (self.place / ROOT).write_json(metadata)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def write(self, rows: slice, values: np.ndarray) -> None:
        """Store whole chunks of rows. Writing them again is harmless."""
        start, stop, _ = rows.indices(len(self))
        # Two writers of one file would lose data, and nothing would tell.
        assert start % self.chunk_rows == 0, "rows must start on a chunk"
        assert stop % self.chunk_rows == 0 or stop == len(self), "rows must end on a chunk"
        assert values.shape == (stop - start, *self.shape[1:])
        matrix = values.reshape(stop - start, self._width)
        with write_errors(self.output):
            for at in range(0, stop - start, self.chunk_rows):
                content = self._encoded(matrix[at : at + self.chunk_rows])
                self._file((start + at) // self.chunk_rows).write(content.data)

    def read(self, rows: slice, columns: slice = slice(None)) -> np.ndarray:
        """A rectangle, given by slices without a step. A matrix comes back in column order."""
        start, stop, _ = rows.indices(len(self))
        first, last, _ = columns.indices(self._width)
        found = np.empty((last - first, max(stop - start, 0)), self.dtype)
        for top in range(start - start % self.chunk_rows, stop, self.chunk_rows):
            low, high = max(start, top), min(stop, top + self.chunk_rows)
            chunks = self._decoded(top // self.chunk_rows, first, last)
            found[:, low - start : high - start] = chunks[:, low - top : high - top]
        return found.T if self.ndim == 2 else found[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        parts = (*index, slice(None)) if isinstance(index, tuple) else (index, slice(None))
        rows, within_rows = _bounds(parts[0], len(self))
        if self.ndim == 1:
            return self.read(rows)[within_rows]
        columns, within_columns = _bounds(parts[1], self._width)
        return self.read(rows, columns)[within_rows, within_columns]

    def is_complete(self) -> bool:
        sizes = self.place.sizes()
        files = (self._file(index).name for index in range(-(-len(self) // self.chunk_rows)))
        return all(sizes.get(name) == self._file_size for name in files)

    @property
    def _width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def _chunk_size(self) -> int:
        return self.chunk_rows * self.dtype.itemsize + _CHECKSUM

    @property
    def _file_size(self) -> int:
        index_size = 16 * self._width + _CHECKSUM if self.ndim == 2 else 0
        return self._width * self._chunk_size + index_size

    def _file(self, index: int) -> StorePath:
        return self.place / (f"c.{index}.0" if self.ndim == 2 else f"c.{index}")

    def _values(self, chunks: np.ndarray) -> np.ndarray:
        return chunks[:, :-_CHECKSUM].view(self.dtype.newbyteorder("<"))

    def _encoded(self, matrix: np.ndarray) -> np.ndarray:
        content = np.zeros(self._file_size, np.uint8)
        body, index = np.split(content, [self._width * self._chunk_size])
        chunks = body.reshape(self._width, self._chunk_size)
        values = self._values(chunks)[:, : len(matrix)]
        for at in range(0, len(matrix), _TRANSPOSED_ROWS):
            values[:, at : at + _TRANSPOSED_ROWS] = matrix[at : at + _TRANSPOSED_ROWS].T
        for chunk in chunks:
            chunk[-_CHECKSUM:] = checksum(chunk[:-_CHECKSUM])
        if self.ndim == 2:
            entries = index[:-_CHECKSUM].view("<u8").reshape(-1, 2)
            entries[:, 0] = np.arange(self._width) * self._chunk_size
            entries[:, 1] = self._chunk_size
            index[-_CHECKSUM:] = checksum(index[:-_CHECKSUM])
        return content

    def _decoded(self, index: int, first: int, last: int) -> np.ndarray:
        """Columns `first` to `last` of one file, one a row."""
        file = self._file(index)
        with read_errors(self.output, f"{self.place.name}/{file.name}"):
            content = file.read(first * self._chunk_size, last * self._chunk_size)
            if len(content) != (last - first) * self._chunk_size:
                raise OSError("the file is too short")
            chunks = np.frombuffer(content, np.uint8).reshape(-1, self._chunk_size)
            for chunk in chunks:
                verified(chunk)
        return self._values(chunks)


def array_metadata(
    shape: Sequence[int],
    chunks: Sequence[int],
    data_type: str,
    fill: Any,
    codecs: Sequence[Any],
    dimensions: Sequence[str | None],
) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill,
        "codecs": list(codecs),
        "attributes": {},
        "dimension_names": list(dimensions),
    }


def checksum(content: np.ndarray) -> np.ndarray:
    return np.array([google_crc32c.value(content)], "<u4").view(np.uint8)


def verified(chunk: np.ndarray) -> np.ndarray:
    """The bytes before the checksum."""
    content = chunk[:-_CHECKSUM]
    if not np.array_equal(chunk[-_CHECKSUM:], checksum(content)):
        raise OSError("the checksum is wrong")
    return content


def _bounds(index: Any, size: int) -> tuple[slice, Any]:
    """The run of positions that an index touches, and the index relative to that run."""
    if isinstance(index, slice) and index.step in (None, 1):
        start, stop, _ = index.indices(size)
        return slice(start, max(start, stop)), slice(None)
    if isinstance(index, slice):
        return slice(0, size), index
    positions = np.arange(size)[index]
    if not positions.size:
        return slice(0, 0), positions
    return slice(int(positions.min()), int(positions.max()) + 1), positions - positions.min()


@dataclass(frozen=True)
class StoredLabels:
    place: StorePath
    shape: tuple[int, ...]
    output: StorePath  # what the user calls the store
    dtype = np.dtype(object)

    @classmethod
    def described(
        cls, place: StorePath, metadata: dict[str, Any], output: StorePath
    ) -> "StoredLabels":
        return cls(place, tuple(metadata["shape"]), output)

    def write(self, labels: np.ndarray) -> None:
        content = VLenUTF8().encode(labels.astype(object))
        codecs = [{"name": "vlen-utf8", "configuration": {}}, {"name": "crc32c"}]
        metadata = array_metadata(self.shape, self.shape, "string", "", codecs, [self.place.name])
        self.place.make()
        (self.place / ROOT).write_json(metadata)
        (self.place / "c.0").write(content + checksum(np.frombuffer(content, np.uint8)).tobytes())

    def __getitem__(self, index: Any) -> np.ndarray:
        with read_errors(self.output, self.place.name):
            content = verified(np.frombuffer((self.place / "c.0").read(), np.uint8))
        return VLenUTF8().decode(content)[index]
