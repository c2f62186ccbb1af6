"""Dense HDF5 datasets, in a local file or under a URL."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.chunked import Box, ChunkedSource, split_box, within
from vastpca.sources.hdf5_chunks import SHUFFLE, Chunks, can_decode, decode, read_chunks
from vastpca.sources.hdf5_files import (
    Dependencies,
    check_dataset,
    external_files,
    filters,
    open_file,
)
from vastpca.sources.hdf5_remote import CACHE_BYTES, ChunkIndex, Metadata, open_remote
from vastpca.sources.raw import SHORTEST_RUN, raw_array
from vastpca.sources.remote import HELD_BYTES, Download, Prefetcher

BATCH = (1 << 21, 1024)  # the most bytes and chunks decoded at once; they stay in the cache
SMALL_CHUNK = 1 << 16  # bytes
# With fewer small chunks, or shuffled bytes, Numba takes longer to load than it saves.
MANY_CHUNKS, MANY_BYTES = 50_000, 1_000_000_000
BOOKKEEPING = 14 << 20  # HDF5's chunk cache, chunk index and selections for one open file


def hdf5_source(
    dataset: h5py.Dataset,
    location: str,
    absent_chunks: str = "error",
    axis: int = 0,
    open_in_caller: bool = False,
) -> Source:
    """The quickest reader for a numeric dataset that was reached through the file at `location`."""
    if not (remote := locations.is_url(location)):
        location = locations.absolute(dataset.file.filename)  # An external link leads elsewhere.
    name = f"{dataset.name.lstrip('/')} in {locations.redacted(location)}"
    index = ChunkIndex(dataset, location) if remote and dataset.chunks else None
    # HDF5 counts chunks by reading the whole index again.
    is_complete = index is not None and index.sizes.all()
    found = check_dataset(dataset, name, "fill" if is_complete else absent_chunks, remote)
    if _has_numpy_layout(dataset):
        if len(external := external_files(dataset, name)) == 1:
            return raw_array(external[0][0], dataset.shape, dataset.dtype, external[0][1], axis)
        contiguous = dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        if contiguous and not external and dataset.id.get_storage_size():
            return raw_array(location, dataset.shape, dataset.dtype, dataset.id.get_offset(), axis)
    return Hdf5Source(dataset, name, location, found, index, axis, open_in_caller)


def _has_numpy_layout(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are NumPy's: HDF5 also has padded integers and custom floats."""
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


class Hdf5Source(ChunkedSource):
    """Plain and gzip chunks are decoded outside h5py's lock, and all others by h5py.

    A local file is reopened for every read. Under a URL, the chunks are fetched by their `index`.
    """

    def __init__(
        self,
        dataset: h5py.Dataset,
        name: str,
        location: str,
        found: Dependencies,
        index: ChunkIndex | None,
        axis: int,
        open_in_caller: bool,
    ) -> None:
        grid = max(found.grids, key=math.prod, default=())
        if len(grid) != dataset.ndim:
            whole = [max(1, size) for size in dataset.shape[1:]]
            grid = (max(1, SHORTEST_RUN // dataset.dtype.itemsize // math.prod(whole)), *whole)
        super().__init__(name, dataset.shape, grid, np.dtype(dataset.dtype.str), axis)
        self.location, self.path, self.open_in_caller = location, dataset.name, open_in_caller
        self.files = list(dict.fromkeys([location, *found.files]))
        self.virtual, self.source_folder = dataset.is_virtual, next(iter(found.folders), None)
        self.index, self.prefetcher = index, Prefetcher() if index else None
        self.metadata = Metadata(location, dataset.file.id.get_filesize()) if self.remote else None
        self.pipeline = filters(dataset)
        self.direct = (
            bool(dataset.chunks) and _has_numpy_layout(dataset) and can_decode(self.pipeline)
        )
        self.column_major = self.direct and dataset.ndim == 2 and grid[1] == 1
        many = self.chunk_bytes < SMALL_CHUNK and dataset.nbytes >= MANY_CHUNKS * self.chunk_bytes
        large = SHUFFLE in self.pipeline and dataset.nbytes >= MANY_BYTES
        self.compiled = self.direct and bool(self.pipeline) and (many or large)
        if self.compiled:
            # Load Numba now, so that the memory that it takes is seen before the job is planned.
            self.read(slice(0, 1), slice(0, 1), Buffers())

    @property
    def remote(self) -> bool:
        return locations.is_url(self.location)

    def _download(self, box: Box) -> Download:
        assert self.index
        return self.index.ranges(box).download()

    def _fill(self, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        if self.metadata:
            with locations.reading(self.location):
                self._fill_remote(self.metadata, box, out, buffers)
            return
        with open_file(self.location, self.open_in_caller) as file:
            dataset = self._dataset(file)
            find = partial(read_chunks, dataset, buffers["decode"]["stored"])
            remaining = self._decode(find, box, out, buffers)
            self._fill_through(dataset.__getitem__, remaining, box, out)

    def _fill_remote(self, metadata: Metadata, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        remaining, fetched = [box], {}
        if self.index and self.prefetcher:
            download = self.prefetcher.claim(box, self._download)
            ends = download.plan.ends
            # Rounded up, so that the buffer is not reallocated as the compressed sizes vary.
            stored = buffers["fetched"].array((max(int(ends[-1]), out.nbytes),), np.uint8)
            download.plan.gather(download, stored)
            remaining = self._decode(partial(self.index.find, stored, ends, box), box, out, buffers)
            fetched = self.index.by_position(stored, ends, box) if remaining else {}
        if remaining:
            with open_remote(metadata, fetched) as file:
                self._fill_through(self._dataset(file).__getitem__, remaining, box, out)

    def _dataset(self, file: h5py.File) -> h5py.Dataset:
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        if self.virtual:
            import hdf5plugin  # noqa: F401
        if self.source_folder:  # A worker has another working directory.
            access.set_virtual_prefix(os.fsencode(self.source_folder))
        dataset = h5py.Dataset(h5py.h5d.open(file.id, self.path.encode(), access))
        filters(dataset)
        if (dataset.shape, dataset.dtype) != (self.extent, self.stored):
            raise InputError(f"{self.name} changed while it was being read. Run again.")
        return dataset

    def _decode(
        self, find: Callable[[Box], Chunks | None], box: Box, out: np.ndarray, buffers: Buffers
    ) -> list[Box]:
        """Decode what does not need h5py, and return the other parts of the box."""
        if not self.direct:
            return [box]
        settings = self.grid, self.pipeline, self.compiled
        return [
            batch
            for batch in split_box(box, self._piece(*BATCH))
            if (found := find(batch)) is None
            or not decode(found, *settings, batch, out[within(batch, box)], buffers["decode"])
        ]

    def overhead(self, height: int, width: int) -> int:
        if self.direct:
            decoding = 3 * max(self.chunk_bytes, BATCH[0])
        else:  # A filter holds a chunk twice, and grows its output by doubling.
            decoding = 4 * self.chunk_bytes + self._piece_bytes(height, width)
        if self.remote:
            chunks = (-(-height // self.chunks[0]), -(-width // self.chunks[1]))
            fetched = math.prod((*chunks, *self.chunks, self.stored.itemsize))
            ahead = HELD_BYTES + CACHE_BYTES * (not self.direct)
            decoding += fetched + min(ahead, 2 * math.prod(self.shape) * self.stored.itemsize)
        return super().overhead(height, width) + decoding + BOOKKEEPING

    def fingerprints(self) -> dict[str, Any]:
        return {locations.redacted(file): locations.fingerprint(file) for file in self.files}
