"""Dense HDF5 datasets."""

import math
from functools import partial
from typing import Any

import h5py
import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.chunked import Box, ChunkedSource, cut, within
from vastpca.sources.hdf5_chunks import SHUFFLE, can_decode, decode
from vastpca.sources.hdf5_files import (
    check_readable,
    external_files,
    filters,
    open_file,
    virtual_parts,
)
from vastpca.sources.raw import SHORTEST_RUN, RawSource

BATCH = (1 << 21, 1024)  # the most bytes and chunks decoded at once; they stay in the cache
SMALL_CHUNK = 1 << 16  # bytes
# With fewer small chunks, or shuffled bytes, Numba takes longer to load than it saves.
MANY_CHUNKS, MANY_BYTES = 50_000, 1_000_000_000
BOOKKEEPING = 14 << 20  # HDF5's chunk cache, chunk index and selections for one open file
MOST_NESTED = 8  # virtual datasets can form a cycle


def hdf5_source(
    dataset: h5py.Dataset, location: str, absent_chunks: str = "error", held: bool = False
) -> Source:
    """The quickest reader for a numeric dataset that was reached through the file at `location`."""
    if not locations.is_url(location):
        location = locations.absolute(dataset.file.filename)  # An external link leads elsewhere.
    name = f"{dataset.name.lstrip('/')} in {locations.redacted(location)}"
    files, grid = _survey(dataset, name, absent_chunks)
    if _has_numpy_layout(dataset) and not locations.is_url(location):
        shape = (dataset.shape[0], math.prod(dataset.shape[1:]))
        if len(external := external_files(dataset, name)) == 1:
            return RawSource(external[0][0], shape, dataset.dtype, external[0][1])
        contiguous = dataset.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
        if contiguous and not external and dataset.id.get_storage_size():
            return RawSource(location, shape, dataset.dtype, dataset.id.get_offset())
    if grid is None or len(grid) != dataset.ndim:
        run = SHORTEST_RUN // dataset.dtype.itemsize
        whole = [max(1, size) for size in dataset.shape[1:]]
        grid = (max(1, run // math.prod(whole)), *whole)
    return Hdf5Source(dataset, name, grid, [location, *files], held)


def _survey(
    dataset: h5py.Dataset, name: str, absent_chunks: str, depth: int = 0
) -> tuple[list[str], tuple[int, ...] | None]:
    """Check all that a dataset draws on. Return those other files, and the largest chunk shape."""
    check_readable(dataset, name, absent_chunks)
    if depth > MOST_NESTED:
        raise InputError(f"The virtual dataset {name} draws on itself. Write it again.")
    files = [path for path, _ in external_files(dataset, name)]
    grids = [dataset.chunks]
    for location, path in virtual_parts(dataset, name, absent_chunks) if dataset.is_virtual else ():
        with open_file(location) as file:
            more, grid = _survey(file[path], f"{path} in {location}", absent_chunks, depth + 1)
        files += [location, *more]
        grids.append(grid)
    return files, max(filter(None, grids), key=math.prod, default=None)


def _has_numpy_layout(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are NumPy's: HDF5 also has padded integers and custom floats."""
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


class Hdf5Source(ChunkedSource):
    """Reopens its file for every read. Plain and gzip chunks are decoded outside h5py's lock."""

    def __init__(
        self, dataset: h5py.Dataset, name: str, grid: tuple[int, ...], files: list[str], held: bool
    ) -> None:
        super().__init__(name, dataset.shape, grid, np.dtype(dataset.dtype.str))
        self.path, self.files, self.held = dataset.name, files, held
        self.virtual = dataset.is_virtual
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

    def _fill(self, box: Box, out: np.ndarray, buffers: Buffers) -> None:
        if self.virtual:
            import hdf5plugin  # noqa: F401
        with open_file(self.files[0], self.held) as file:
            dataset = file[self.path]
            filters(dataset)
            if (dataset.shape, dataset.dtype) != (self.extent, self.stored):
                raise InputError(f"{self.name} changed while it was being read. Run again.")
            remaining = [box]
            if self.direct:
                decoded = partial(decode, dataset, self.pipeline, self.compiled)
                remaining = [
                    batch
                    for batch in cut(box, self._piece(*BATCH))
                    if not decoded(batch, out[within(batch, box)], buffers["decode"])
                ]
            self._fill_through(dataset.__getitem__, remaining, box, out)

    def overhead(self, height: int, width: int) -> int:
        if self.direct:
            decoding = 3 * max(self.chunk_bytes, BATCH[0])
        else:  # A filter holds a chunk twice, and grows its output by doubling.
            decoding = 4 * self.chunk_bytes + self._piece_bytes(height, width)
        return super().overhead(height, width) + decoding + BOOKKEEPING

    def fingerprints(self) -> dict[str, Any]:
        return {locations.redacted(file): locations.fingerprint(file) for file in self.files}
