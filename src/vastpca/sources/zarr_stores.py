"""What zarr-python does not check: that chunks are present, whole and safe to decode."""

import asyncio
import itertools
import json
import math
import os
import re
from collections.abc import Awaitable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from vastpca.errors import InputError
from vastpca.sources import locations
from vastpca.sources.chunked import (
    absent_chunks_error,
    absent_error,
    grid_counts,
    grid_positions,
    unreadable_chunk_error,
)

T = TypeVar("T")
INDEX_CODECS = (["bytes"], ["bytes", "crc32c"])  # of a shard's index
MOST_INDEXED = 1 << 21  # chunks whose places in their shards are kept, at 16 bytes each


def codec_chain(metadata: Any) -> list[dict[str, Any]]:
    """The codecs in the order of writing, as numcodecs spells them: an id and settings."""
    if metadata.zarr_format == 2:
        return [c.get_config() for c in (*(metadata.filters or ()), metadata.compressor) if c]
    return _spelled(codec.to_dict() for codec in metadata.codecs)


def _spelled(codecs: Iterable[Any]) -> list[dict[str, Any]]:
    return [
        {"id": codec["name"].removeprefix("numcodecs."), **codec.get("configuration", {})}
        for codec in codecs
    ]


def chunk_codecs(array: zarr.Array) -> list[dict[str, Any]]:
    """The codecs of one chunk, be it a file or a part of a shard."""
    chain = codec_chain(array.metadata)
    return _spelled(chain[0]["codecs"]) if is_sharded(array) else chain


def is_sharded(array: zarr.Array) -> bool:
    return is_regular(array) and array.shards is not None


def check_codecs(metadata: Any, name: str) -> None:
    if re.search(r'"(numcodecs\.)?pickle"', json.dumps(codec_chain(metadata), default=str)):
        raise InputError(
            f"{name} is encoded with pickle, so reading it could run any code. "
            "Write it again with a plain type."
        )


def is_whole_blosc(stored: Any) -> bool:
    """Blosc reads as far as its header says, even past the end of a truncated chunk."""
    return len(stored) >= 16 and int.from_bytes(stored[12:16], "little") <= len(stored)


def is_listable(store: Store) -> bool:
    return store.supports_listing and not (
        isinstance(store, FsspecStore) and "http" in store.fs.protocol
    )


def stored_files(store: Store, path: str) -> dict[str, Any] | None:
    """The size and age of each file of an array, by its key. None if the store cannot list."""
    if not is_listable(store):
        return None
    if isinstance(store, LocalStore):
        return dict(_walk(str(store.root / path), ""))
    if isinstance(store, FsspecStore):
        root = f"{store.path}/{path}".rstrip("/")
        found = locations.with_retries(lambda: sync(store.fs._find(root, detail=True)))
        return {
            name.lstrip("/").removeprefix(root.lstrip("/")).lstrip("/"): (
                locations.remote_fingerprint(info)
            )
            for name, info in found.items()
        }
    prefix = f"{path}/".lstrip("/")
    return {key.removeprefix(prefix): None for key in collect_aiterator(store.list_prefix(prefix))}


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, tuple[int, int]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                status = entry.stat()
                yield prefix + entry.name, (status.st_size, status.st_mtime_ns)


def check_present(array: zarr.Array, name: str) -> None:
    """Refuse an array that lacks a file, if its store can list them."""
    if (files := stored_files(array.store, array.path)) is None:
        return
    if is_regular(array):
        counts = grid_counts(array.shape, array.shards or array.chunks)
    else:
        counts = [len(sizes) for sizes in array.write_chunk_sizes]
    key = array.metadata.encode_chunk_key

    def is_chunk(file: str) -> bool:
        position = tuple(map(int, re.findall(r"\d+", file)))
        inside = len(position) == len(counts) and all(map(int.__lt__, position, counts))
        return inside and key(position) == file

    total = math.prod(counts)
    if count := total - sum(map(is_chunk, files)):
        absent = (file for file in map(key, grid_positions(counts)) if file not in files)
        raise absent_chunks_error(name, count, total, absent)


def shard_indexes(array: zarr.Array, name: str, fill: bool) -> dict[str, np.ndarray] | None:
    """The offset and size of each chunk, by the key of its shard; None if they are too many.

    Unless `fill`, a shard that omits a chunk is refused: an interrupted writer leaves such shards.
    """
    chain = codec_chain(array.metadata)
    layers = json.dumps(chain, default=str).count("sharding_indexed")
    index_codecs = _spelled(chain[0]["index_codecs"]) if is_sharded(array) else []
    is_plain = layers == 1 and [codec["id"] for codec in index_codecs] in INDEX_CODECS
    if layers and not is_plain and not fill:
        raise InputError(
            f"The shards of {name} are nested or encoded in a way that hides absent chunks. "
            "If it is complete, pass --absent-chunks fill."
        )
    keep = is_plain and math.prod(grid_counts(array.shape, array.chunks)) <= MOST_INDEXED
    if not is_plain or (fill and not keep):
        return None
    shards = array.shards or ()
    per_shard, checksummed = grid_counts(shards, array.chunks), len(index_codecs) == 2
    size = 16 * math.prod(per_shard) + 4 * checksummed
    where = (
        RangeByteRequest(0, size)
        if chain[0]["index_location"] == "start"
        else SuffixByteRequest(size)
    )
    dtype = np.dtype(np.uint64).newbyteorder(index_codecs[0].get("endian", "little"))

    async def read(position: tuple[int, ...]) -> tuple[str, np.ndarray | None]:
        key = array.metadata.encode_chunk_key(position)
        try:
            found = await (array.store_path / key).get(default_buffer_prototype(), where)
            if found is None and fill:
                return key, None
            if found is None:
                raise absent_error(name, f"its shard {key} (absent)")
            content: Any = found.as_numpy_array()
            if checksummed:
                content = numcodecs.get_codec({"id": "crc32c"}).decode(content)
            index = np.frombuffer(content, dtype).reshape(*per_shard, 2).astype(np.int64)
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            raise unreadable_chunk_error(name, key, error) from None
        left = np.subtract(array.shape, np.multiply(position, shards)).tolist()
        inside = index[tuple(map(slice, grid_counts(left, array.chunks)))][..., 0]
        if (omitted := np.count_nonzero(inside < 0)) and not fill:  # 2**64 - 1 means absent.
            raise absent_error(
                name, f"{omitted:,} of the {inside.size:,} chunks of its shard {key}"
            )
        return key, index

    indexes = {}
    positions = grid_positions(grid_counts(array.shape, shards))
    while batch := list(itertools.islice(positions, 64)):
        found = concurrently(map(read, batch))
        indexes.update({key: index for key, index in found if keep and index is not None})
    return indexes if keep else None


def concurrently(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run calls of a store's asynchronous interface at once, and raise the first failure."""

    async def gathered() -> list[Any]:
        return await asyncio.gather(*calls, return_exceptions=True)

    results = sync(gathered())
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def is_regular(array: zarr.Array) -> bool:
    return array.metadata.zarr_format == 2 or hasattr(array.metadata.chunk_grid, "chunk_shape")


def metadata_key(metadata: Any, path: str) -> str:
    return Path(path, ".zarray" if metadata.zarr_format == 2 else "zarr.json").as_posix()


def checked_array(store: Store, path: str, metadata: Any, name: str, fill: bool) -> zarr.Array:
    """An array that raises where zarr-python would invent values."""
    check_codecs(metadata, name)
    checked = _CheckedStore(store)
    checked.name, checked.fill, checked.metadata_key = name, fill, metadata_key(metadata, path)
    checked.blosc = [codec["id"] for codec in codec_chain(metadata)][-1:] == ["blosc"]
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(checked, path)))


class _CheckedStore(WrapperStore[Store]):
    name: str
    fill: bool
    metadata_key: str
    blosc: bool
    _supports_sync_io = False  # Every read has to pass through `get`.

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None:
            if not await self._store.exists(self.metadata_key):
                raise InputError(f"{self.name} is gone: it was moved or deleted during the run.")
            if not self.fill:
                raise absent_error(self.name, f"its chunk {key} (absent)")
            return None
        wanted = getattr(byte_range, "end", 1) - getattr(byte_range, "start", 0)
        if len(value) < wanted or (self.blosc and not is_whole_blosc(value.as_numpy_array())):
            raise OSError(f"the file {key} is truncated")
        return value

    def get_ranges(self, *args: Any, **kwargs: Any) -> Any:
        return Store.get_ranges(self, *args, **kwargs)
