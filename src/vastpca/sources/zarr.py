"""Dense Zarr arrays, v2 and v3, in a folder, in a zip file or under a URL."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, ZipStore

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.chunked import Box, ChunkedSource, split_box, within
from vastpca.sources.remote import (
    HELD_BYTES,
    POOL,
    REQUEST_BYTES,
    Download,
    Prefetcher,
    Range,
    Ranges,
)
from vastpca.sources.zarr_stores import (
    check_codecs,
    check_present,
    checked_array,
    chunk_codecs,
    is_regular,
    is_sharded,
    is_whole_blosc,
    metadata_key,
    shard_indexes,
    stored_files,
)

DIRECT_COMPRESSORS = (["zstd"], ["blosc"], ["lz4"], ["gzip"], ["zlib"])
SENTINEL = np.frombuffer(b"\x9d\x3c\xe1\x57\x0b\xa6\x72\xc8", np.uint8)


class ZarrSource(ChunkedSource):
    """Reopens its store by location; a store given as an object travels with the source.

    Plainly compressed chunks in a folder or under a URL are decoded into the caller's buffer.
    All others, and any that this fails on, go through zarr-python.
    """

    def __init__(
        self,
        array: zarr.Array,
        location: str,
        absent_chunks: str = "error",
        axis: int = 0,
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
        self.shards = shard_indexes(array, name, self.fill)
        grid = array.chunks if self.regular else [max(n) for n in array.read_chunk_sizes]
        self.files_grid = (array.shards or array.chunks) if self.regular else None

        chain, stored = chunk_codecs(array), array.dtype
        if chain and chain[0]["id"] == "bytes":
            stored = stored.newbyteorder(chain.pop(0).get("endian", "little"))
        self.codecs = [codec["id"] for codec in chain]
        self.checksummed = array.metadata.zarr_format == 3 and self.codecs[-1:] == ["crc32c"]
        del self.codecs[len(self.codecs) - self.checksummed :]
        is_plain_url = self.remote and not (
            keep_store or location.endswith(".zip") or "?" in location
        )
        self.direct = (
            (isinstance(array.store, LocalStore) or is_plain_url)
            and (self.shards is not None or not is_sharded(array))
            and self.regular
            and self.codecs in ([], *DIRECT_COMPRESSORS)
        )
        self.prefetcher = Prefetcher() if self.direct and self.remote else None
        self.order: Any = getattr(array.metadata, "order", "C")
        self.column_major = array.ndim == 2 and (self.order == "F" or grid[1] == 1)
        super().__init__(name, array.shape, grid, stored, axis)

    @property
    def remote(self) -> bool:
        return locations.is_url(self.location)

    def _open(self) -> Store:
        return locations.zarr_store(self.location) if self.store is None else self.store

    def _fill(self, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        remaining = [box]
        with locations.reading(self.location):
            if self.direct:
                stored_chunks = self._fetch if self.remote else partial(self._read_files, out)
                chunks = stored_chunks(box, buffers["stored"])
                remaining = [
                    part
                    for part, stored in chunks
                    if stored is None
                    or not self._decode(part, stored, out[within(part, box)], buffers)
                ]
            if not remaining:
                return
            array = checked_array(self._open(), self.path, self.metadata, self.name, self.fill)
        self._fill_through(array.__getitem__, remaining, box, out)

    def _file(self, part: Box) -> str:
        return "/".join(filter(None, (self.location, self.path, self._chunk_name(part))))

    def _in_shard(self, part: Box) -> tuple[int, int]:
        """The offset and size of a chunk in its shard. An absent one has size 0."""
        assert self.shards is not None
        assert self.files_grid
        if (index := self.shards.get(self._chunk_name(part))) is None:
            return 0, 0
        sides = zip(part, self.files_grid, self.grid, strict=True)
        offset, size = index[tuple(side.start % shard // n for side, shard, n in sides)].tolist()
        return (0, 0) if offset < 0 else (offset, size)

    def _buffer(self, size: int, buffers: Buffers) -> np.ndarray:
        """At least a decoded chunk, so that it is not reallocated as stored sizes vary."""
        return buffers.array((max(size, self.chunk_bytes),), np.uint8)[:size]

    def _read_files(
        self, out: np.ndarray, box: Box, buffers: Buffers
    ) -> Iterator[tuple[Box, np.ndarray | None]]:
        """The stored bytes of each chunk of a box, or None where zarr-python has to try."""
        for part in split_box(box, self.grid):
            stored = None
            with suppress(OSError), open(self._file(part), "rb", buffering=0) as file:  # noqa: PTH123
                length = os.fstat(file.fileno()).st_size
                offset, size = (0, length) if self.shards is None else self._in_shard(part)
                if 0 < size <= length - offset:
                    file.seek(offset)
                    # Uncompressed values are read straight into their place.
                    is_bare = not (self.codecs or self.checksummed) and size == self.chunk_bytes
                    content = self._bytes_of(out[within(part, box)]) if is_bare else None
                    content = self._buffer(size, buffers) if content is None else content
                    stored = content if file.readinto(content.data) == size else None
            yield part, stored

    def _download(self, box: Box) -> Download:
        """The plan lists groups of chunks with their ranges; None is a whole small file."""
        plan: list[tuple[list[Box], Ranges | None]] = []
        if self.shards is not None:
            assert self.files_grid
            for shard in split_box(box, self.files_grid):
                parts = list(split_box(shard, self.grid))
                plan.append(
                    (parts, Ranges(self._file(shard), *np.transpose([*map(self._in_shard, parts)])))
                )
        elif self.chunk_bytes > 2 * REQUEST_BYTES:  # A large file is fetched in parts.
            parts = list(split_box(box, self.grid))
            urls = list(map(self._file, parts))
            sizes = POOL.map(_size, map(locations.filesystem, urls))
            plan = [([p], Ranges(u, [0], n)) for p, u, n in zip(parts, urls, sizes, strict=True)]
        else:
            plan = [([part], None) for part in split_box(box, self.grid)]
        requests = (
            ranges.requests if ranges else [Range(self._file(parts[0]), 0, self.chunk_bytes, True)]
            for parts, ranges in plan
        )
        return Download((wanted for group in requests for wanted in group), plan)

    def _fetch(self, box: Box, buffers: Buffers) -> Iterator[tuple[Box, np.ndarray | None]]:
        """Like `_read_files`, from a URL."""
        assert self.prefetcher
        download = self.prefetcher.claim(box, self._download)
        for parts, ranges in download.plan:
            if ranges is None:
                try:
                    yield parts[0], np.frombuffer(download.take(), np.uint8)
                except FileNotFoundError:
                    yield parts[0], None
                continue
            ranges.gather(download, stored := self._buffer(int(ranges.ends[-1]), buffers))
            for part, start, stop in zip(parts, ranges.ends, ranges.ends[1:], strict=False):
                yield part, stored[start:stop] if start < stop else None

    def _bytes_of(self, out: np.ndarray) -> np.ndarray | None:
        """The memory of `out`, if it is laid out as one whole chunk."""
        flat = out.T if self.order == "F" else out
        is_chunk = out.shape == self.grid and flat.flags.c_contiguous
        return flat.reshape(-1).view(np.uint8) if is_chunk else None

    def _decode(self, part: Box, stored: np.ndarray, out: np.ndarray, buffers: Buffers) -> bool:
        """Decode a part of one chunk into `out`, and say whether that worked."""
        in_place = self._bytes_of(out)
        flat = (
            buffers["chunk"].array((self.chunk_bytes,), np.uint8) if in_place is None else in_place
        )
        try:
            if not self._decompress(stored, flat):
                return False
        except MemoryError:
            raise
        except Exception:  # zarr-python reads the chunk again, and its error is reported.
            return False
        if in_place is None:
            chunk = flat.view(self.stored).reshape(self.grid, order=self.order)
            inside = zip(part, self.grid, strict=True)
            out[...] = chunk[tuple(slice(s.start % n, (s.stop - 1) % n + 1) for s, n in inside)]
        return True

    def _decompress(self, stored: np.ndarray, out: np.ndarray) -> bool:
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
        if stored.size == out.size:
            out[:] = stored  # NumPy skips this if they are the same memory.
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
        if self.prefetcher:
            whole = math.prod(self.shape) * self.stored.itemsize
            shard = math.prod(self.files_grid or ()) * self.stored.itemsize - self.chunk_bytes
            decoding += min(shard, height * width * self.stored.itemsize) + min(
                HELD_BYTES, 2 * whole
            )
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


def _size(file: tuple[Any, str]) -> int:
    """Of a path in an fsspec file system; 0 if it is absent or the server does not say."""
    try:
        return locations.with_retries(file[0].size, file[1]) or 0
    except FileNotFoundError:
        return 0
