"""Checksummed Zarr arrays that tasks fill side by side, and in which no absent chunk is a zero."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vastpca.store.paths import ROOT, StorePath, read_errors, write_errors

# zarr-python spends as long on any chunk as on copying some 300 kB.
LEAST_CHUNK_BYTES = 1_000_000


@dataclass(frozen=True)
class StoredArray:
    """An array in a store. It slices as NumPy's arrays do, and can be sent to a worker."""

    path: StorePath
    metadata: dict[str, Any]
    output: StorePath  # The store as messages name it.

    @classmethod
    def create(
        cls,
        path: StorePath,
        output: StorePath,
        shape: Sequence[int],
        dtype: np.dtype,
        block: Sequence[int],
        dimensions: Sequence[str] | None = None,
        *,
        by_column: bool = False,
        compressor: Any = None,
        attributes: dict[str, Any] | None = None,
    ) -> "StoredArray":
        """An array with one file a `block`. If one with this layout is there, it keeps its values.

        `by_column` makes each file a shard whose chunks hold a few columns, to be read alone.
        """
        import zarr

        block = tuple(max(1, int(side)) for side in block)
        chunk = (block[0], _chunk_width(block, dtype)) if by_column else block
        is_text = dtype.kind not in "fiub"
        files: dict[str, Any] = {}  # A store in memory, to have zarr-python spell the metadata.
        zarr.create_array(
            files,
            shape=tuple(map(int, shape)),
            dtype=str if is_text else dtype.name,
            chunks=chunk,
            shards=None if chunk == block else block,
            compressors=[*filter(None, [compressor]), {"name": "crc32c"}],
            fill_value=np.nan if dtype.kind == "f" else None,
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=dimensions,
            attributes=attributes,
            zarr_format=3,
        )
        metadata = json.loads(files[ROOT].to_bytes())
        with write_errors(output):
            if (found := (path / ROOT).read_json()) != metadata:
                if found or not path.is_remote:
                    path.remove()
                path.make()
                (path / ROOT).write_json(metadata)
        return cls(path, metadata, output)

    def lengthened(self, path: StorePath, length: int) -> "StoredArray":
        """A matrix with more rows at `path`, which shares the files that this one has filled."""
        metadata = self.metadata | {"shape": [length, self.shape[1]]}
        counts = len(self) // self.block[0], -(-self.shape[1] // self.block[1])
        files = (f"c.{row}.{column}" for row, column in np.ndindex(counts))
        with write_errors(self.output):
            path.remove()
            path.make()
            (path / ROOT).write_json(metadata)
            self.path.copy_files(files, path)
        return StoredArray(path, metadata, self.output)

    @property
    def name(self) -> str:
        return self.path.location.removeprefix(self.output.location + "/").rpartition("/store/")[2]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metadata["shape"])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        name = self.metadata["data_type"]
        return np.dtype(object if name == "string" else name)

    @property
    def block(self) -> tuple[int, ...]:
        """The shape that one file holds."""
        return tuple(self.metadata["chunk_grid"]["configuration"]["chunk_shape"])

    @property
    def chunk_rows(self) -> int:
        return self.block[0]

    def __len__(self) -> int:
        return self.shape[0]

    def write(self, region: slice | tuple[slice, ...], values: np.ndarray) -> None:
        """Store whole blocks. Writing them again is harmless."""
        region = region if isinstance(region, tuple) else (region,)
        for positions, size, side in zip(region, self.shape, self.block, strict=False):
            start, stop, _ = positions.indices(size)
            # Two writers of one file would lose data, and nothing would tell.
            assert start % side == 0, "a write must start on a chunk"
            assert stop % side == 0 or stop == size, "a write must end on a chunk"
        with write_errors(self.output):
            self._open(read_only=False)[region] = values

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read the smallest rectangle that holds the selection, and select from that."""
        parts = index if isinstance(index, tuple) else () if index is ... else (index,)
        bounds = [_bounds(part, size) for part, size in zip(parts, self.shape, strict=False)]
        with read_errors(self.output, self.name):
            values = self._open(read_only=True)[tuple(outer for outer, _ in bounds)]
        return np.asarray(values, self.dtype)[tuple(inner for _, inner in bounds) or ...]

    def is_complete(self) -> bool:
        """Whether every block is there. A file appears only once it is whole."""
        found = [name for name, size in self.path.sizes().items() if name[0] == "c" and size]
        blocks = (-(-size // side) for size, side in zip(self.shape, self.block, strict=True))
        return sum(not name.endswith(".partial") for name in found) == math.prod(blocks)

    def _open(self, read_only: bool) -> Any:
        import zarr

        from vastpca.sources.zarr_adapters import ChunkFiles

        files = zarr.storage.StorePath(ChunkFiles(self.path, read_only))
        config = {"write_empty_chunks": True, "order": "C"}
        return zarr.Array(zarr.AsyncArray(self.metadata, files, config))  # type: ignore


def _chunk_width(block: tuple[int, ...], dtype: np.dtype) -> int:
    """The fewest columns that divide the block's and make a chunk of `LEAST_CHUNK_BYTES`."""
    rows, columns = block
    least = math.ceil(LEAST_CHUNK_BYTES / (rows * dtype.itemsize))
    return next((width for width in range(least, columns) if columns % width == 0), columns)


def _bounds(index: Any, size: int) -> tuple[slice, Any]:
    """The range of positions that an index touches, and the index relative to that range."""
    if isinstance(index, slice) and index.step in (None, 1):
        start, stop, _ = index.indices(size)
        return slice(start, max(start, stop)), slice(None)
    if isinstance(index, slice):
        return slice(0, size), index
    positions = np.arange(size)[index]
    if not positions.size:
        return slice(0, 0), positions
    return slice(int(positions.min()), int(positions.max()) + 1), positions - positions.min()
