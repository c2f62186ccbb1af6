"""Dense Zarr arrays, v2 and v3."""

import hashlib
import os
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
from vastpca.sources.chunked import Box, ChunkedSource, cut, within
from vastpca.sources.zarr_stores import (
    check_codecs,
    check_present,
    checked_array,
    codec_chain,
    is_regular,
    is_whole_blosc,
    metadata_key,
    stored_files,
)

DIRECT_COMPRESSORS = (["zstd"], ["blosc"], ["lz4"], ["gzip"], ["zlib"])
UNTOUCHED = np.frombuffer(b"\x9d\x3c\xe1\x57\x0b\xa6\x72\xc8", np.uint8)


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
                for part in cut(box, self.grid)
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
        except Exception:  # zarr-python fails too, and that failure is reported.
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
            # One size for all chunks, because a buffer that grows leaves its old memory behind.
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
            # numcodecs does not say how much it wrote, so a mark at the end tells a short chunk.
            mark = UNTOUCHED[: out.size]
            out[-mark.size :] = mark
            numcodecs.get_codec({"id": self.codecs[0]}).decode(stored, out)
            return out[-mark.size :].tobytes() != mark.tobytes()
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
        place = f"{locations.redacted(self.location)}/{self.path}".rstrip("/")
        return {place: {"files": len(files), "digest": digest.hexdigest()[:32]}}
