"""Dense Zarr arrays, v2 and v3, with the checks that zarr-python leaves out.

Chunks must be present, whole and safe to decode.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.chunked import (
    Box,
    ChunkedSource,
    absent_chunks_error,
    absent_error,
    grid_positions,
    split_box,
    within,
)

DIRECT_COMPRESSORS = (["zstd"], ["blosc"], ["lz4"], ["gzip"], ["zlib"])
SENTINEL = np.frombuffer(b"\x9d\x3c\xe1\x57\x0b\xa6\x72\xc8", np.uint8)


class ZarrSource(ChunkedSource):
    """Reopens its store by location; a store given as an object travels with the source.

    Plainly compressed chunks in a local folder are decoded straight into the caller's buffer.
    All others, and any that this fails on, go through zarr-python.
    """

    def __init__(
        self,
        array: zarr.Array,
        location: str,
        absent_chunks: str = "error",
        keep_store: bool = False,
    ) -> None:
        self.location, self.path, self.metadata = location, array.path, array.metadata
        self.store = array.store if keep_store else None
        self.fill = absent_chunks == "fill"
        self.regular = is_regular(array)
        name = f"{array.path} in " * bool(array.path) + locations.redacted(location)
        check_codecs(array.metadata, name)
        if not self.fill:
            check_present(array, name)
        grid = array.chunks if self.regular else [max(n) for n in array.read_chunk_sizes]
        self.files_grid = (array.shards or array.chunks) if self.regular else None

        chain, stored = codec_chain(array.metadata), array.dtype
        if chain and chain[0]["id"] == "bytes":
            stored = stored.newbyteorder(chain.pop(0).get("endian", "little"))
        self.codecs = [codec["id"] for codec in chain]
        self.checksummed = array.metadata.zarr_format == 3 and self.codecs[-1:] == ["crc32c"]
        del self.codecs[len(self.codecs) - self.checksummed :]
        self.direct = (
            isinstance(array.store, LocalStore)
            and self.regular
            and self.codecs in ([], *DIRECT_COMPRESSORS)
        )
        self.order: Any = getattr(array.metadata, "order", "C")
        self.column_major = array.ndim == 2 and (self.order == "F" or grid[1] == 1)
        super().__init__(name, array.shape, grid, stored)

    def _open(self) -> Store:
        return locations.zarr_store(self.location) if self.store is None else self.store

    def _fill(self, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        remaining = [box]
        if self.direct:
            remaining = [
                part
                for part in split_box(box, self.grid)
                if not self._decode(part, out[within(part, box)], buffers)
            ]
        if remaining:
            with locations.reading(self.location):
                array = checked_array(self._open(), self.path, self.metadata, self.name, self.fill)
            self._fill_through(array.__getitem__, remaining, box, out)

    def _decode(self, part: Box, out: np.ndarray, buffers: Buffers) -> bool:
        """Decode a part of one chunk into `out`, and say whether that worked."""
        flat = out.T if self.order == "F" else out
        in_place = out.shape == self.grid and flat.flags.c_contiguous
        if not in_place:
            flat = buffers["chunk"].array((self.chunk_bytes,), np.uint8)
        path = f"{self.location}/{self.path}/{self._chunk_name(part)}"
        try:
            if not self._decompress(path, flat.reshape(-1).view(np.uint8), buffers["stored"]):
                return False
        except MemoryError:
            raise
        except Exception:  # zarr-python reads the chunk again, and its error is reported.
            return False
        if not in_place:
            chunk = flat.view(self.stored).reshape(self.grid, order=self.order)
            inside = zip(part, self.grid, strict=True)
            out[...] = chunk[tuple(slice(s.start % n, (s.stop - 1) % n + 1) for s, n in inside)]
        return True

    def _decompress(self, path: str, out: np.ndarray, buffers: Buffers) -> bool:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than this)
            size = os.fstat(file.fileno()).st_size
            bare = not self.codecs and not self.checksummed
            # Ask for a whole chunk's size, so that the buffer is not reallocated as files vary.
            stored = out if bare else buffers.array((max(size, out.size),), np.uint8)[:size]
            if file.readinto(stored.data) != size or size != stored.size:
                return False
        if self.checksummed:
            stored = np.frombuffer(numcodecs.get_codec({"id": "crc32c"}).decode(stored), np.uint8)
        if self.codecs in (["gzip"], ["zlib"]):
            import deflate

            inflate = getattr(deflate, f"{self.codecs[0]}_decompress")
            stored = np.frombuffer(inflate(stored, out.size), np.uint8)
        elif self.codecs:
            if self.codecs == ["blosc"] and not is_whole_blosc(stored):
                return False
            # numcodecs does not say how much it wrote. A short chunk leaves these bytes intact.
            sentinel = SENTINEL[: out.size]
            out[-sentinel.size :] = sentinel
            numcodecs.get_codec({"id": self.codecs[0]}).decode(stored, out)
            return out[-sentinel.size :].tobytes() != sentinel.tobytes()
        if stored is not out and stored.size == out.size:
            out[:] = stored
        return stored.size == out.size

    def _chunk_name(self, part: Box) -> str:
        if self.files_grid is None:
            return f"near {[side.start for side in part]}"
        position = (side.start // step for side, step in zip(part, self.files_grid, strict=True))
        return self.metadata.encode_chunk_key(tuple(position))

    def overhead(self, height: int, width: int) -> int:
        if self.direct:
            copies = 2 + (self.codecs in (["gzip"], ["zlib"])) + self.checksummed
            decoding = copies * self.chunk_bytes + (1 << 20)  # and the codec's own tables
        else:  # stored, decompressed, assembled in a shard, and assembled in the result
            decoding = 6 * self._piece_bytes(height, width)
        return super().overhead(height, width) + decoding

    def fingerprints(self) -> dict[str, Any]:
        with locations.reading(self.location):
            store = self._open()
            if isinstance(store, ZipStore):
                return {self.location: locations.fingerprint(str(store.path))}
            key = metadata_key(self.metadata, self.path)
            if (document := sync(store.get(key, default_buffer_prototype()))) is None:
                raise InputError(f"{self.name} does not exist here. Was it moved or deleted?")
            if self.store is not None and not locations.is_url(self.location):
                return {}
            files = stored_files(store, self.path) or {}
        digest = hashlib.sha256(document.to_bytes() + repr(sorted(files.items())).encode())
        name = f"{locations.redacted(self.location)}/{self.path}".rstrip("/")
        return {name: {"files": len(files), "digest": digest.hexdigest()[:32]}}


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
