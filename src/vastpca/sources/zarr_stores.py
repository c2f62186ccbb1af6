"""What zarr-python does not check: that chunks are present, whole and safe to decode."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from vastpca.errors import InputError
from vastpca.sources import locations
from vastpca.sources.chunked import absent_chunks_error, absent_error, grid_positions


def codec_chain(metadata: Any) -> list[dict[str, Any]]:
    """The codecs in the order of writing, as numcodecs spells them: an id and settings."""
    if metadata.zarr_format == 2:
        return [c.get_config() for c in (*(metadata.filters or ()), metadata.compressor) if c]
    return [
        {"id": codec["name"].removeprefix("numcodecs."), **codec.get("configuration", {})}
        for codec in (codec.to_dict() for codec in metadata.codecs)
    ]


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
        store.fs.invalidate_cache()
        found = sync(store.fs._find(root, detail=True))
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
    """Refuse an array that lacks a chunk or a shard. What a shard omits, it omits on purpose."""
    if (files := stored_files(array.store, array.path)) is None:
        return
    if is_regular(array):
        steps = array.shards or array.chunks
        counts = [-(-size // step) for size, step in zip(array.shape, steps, strict=True)]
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


def is_regular(array: zarr.Array) -> bool:
    return array.metadata.zarr_format == 2 or hasattr(array.metadata.chunk_grid, "chunk_shape")


def metadata_key(metadata: Any, path: str) -> str:
    return Path(path, ".zarray" if metadata.zarr_format == 2 else "zarr.json").as_posix()


def checked_array(store: Store, path: str, metadata: Any, name: str, fill: bool) -> zarr.Array:
    """An array that raises where zarr-python would invent values."""
    check_codecs(metadata, name)
    checked = _CheckedStore(store)
    checked.name, checked.fill, checked.marker = name, fill, metadata_key(metadata, path)
    checked.blosc = [codec["id"] for codec in codec_chain(metadata)][-1:] == ["blosc"]
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(checked, path)))


class _CheckedStore(WrapperStore[Store]):
    name: str
    fill: bool
    marker: str
    blosc: bool
    _supports_sync_io = False  # Every read has to pass through `get`.

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None:
            if not await self._store.exists(self.marker):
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
