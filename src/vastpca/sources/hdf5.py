"""Dense HDF5 datasets, checked for the unwritten parts that HDF5 would read as fill values."""

import errno
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.chunked import (
    Box,
    ChunkedSource,
    absent_chunks_error,
    absent_error,
    grid_positions,
    split_box,
    within,
)
from vastpca.sources.hdf5_chunks import SHUFFLE, can_decode, decode
from vastpca.sources.raw import SHORTEST_RUN, RawSource

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is Lustre's ENOTSUPP
BATCH = (1 << 21, 1024)  # the most bytes and chunks decoded at once; they stay in the cache
SMALL_CHUNK = 1 << 16  # bytes
# With fewer small chunks, or shuffled bytes, Numba takes longer to load than it saves.
MANY_CHUNKS, MANY_BYTES = 50_000, 1_000_000_000
BOOKKEEPING = 14 << 20  # HDF5's chunk cache, chunk index and selections for one open file
MOST_NESTED = 8  # virtual datasets can form a cycle


def hdf5_source(
    dataset: h5py.Dataset, location: str, absent_chunks: str = "error", open_in_caller: bool = False
) -> Source:
    """The quickest reader for a numeric dataset that was reached through the file at `location`."""
    if not locations.is_url(location):
        location = locations.absolute(dataset.file.filename)  # An external link leads elsewhere.
    name = f"{dataset.name.lstrip('/')} in {locations.redacted(location)}"
    files, grid = _check_sources(dataset, name, absent_chunks)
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
    return Hdf5Source(dataset, name, grid, [location, *files], open_in_caller)


def _check_sources(
    dataset: h5py.Dataset, name: str, absent_chunks: str, depth: int = 0
) -> tuple[list[str], tuple[int, ...] | None]:
    """Check a dataset and its virtual sources. Return their files, and the largest chunk shape."""
    check_readable(dataset, name, absent_chunks)
    if depth > MOST_NESTED:
        raise InputError(f"The virtual dataset {name} draws on itself. Write it again.")
    files = [path for path, _ in external_files(dataset, name)]
    grids = [dataset.chunks]
    for location, path in virtual_parts(dataset, name, absent_chunks) if dataset.is_virtual else ():
        with open_file(location) as file:
            more, grid = _check_sources(
                file[path], f"{path} in {location}", absent_chunks, depth + 1
            )
        files += [location, *more]
        grids.append(grid)
    return files, max(filter(None, grids), key=math.prod, default=None)


def _has_numpy_layout(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are NumPy's: HDF5 also has padded integers and custom floats."""
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


class Hdf5Source(ChunkedSource):
    """Reopens its file for every read. Plain and gzip chunks are decoded outside h5py's lock."""

    def __init__(
        self,
        dataset: h5py.Dataset,
        name: str,
        grid: tuple[int, ...],
        files: list[str],
        open_in_caller: bool,
    ) -> None:
        super().__init__(name, dataset.shape, grid, np.dtype(dataset.dtype.str))
        self.path, self.files, self.open_in_caller = dataset.name, files, open_in_caller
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
        with open_file(self.files[0], self.open_in_caller) as file:
            dataset = file[self.path]
            filters(dataset)
            if (dataset.shape, dataset.dtype) != (self.extent, self.stored):
                raise InputError(f"{self.name} changed while it was being read. Run again.")
            remaining = [box]
            if self.direct:
                decoded = partial(decode, dataset, self.pipeline, self.compiled)
                remaining = [
                    batch
                    for batch in split_box(box, self._piece(*BATCH))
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


@contextmanager
def open_file(location: str, open_in_caller: bool = False) -> Iterator[h5py.File]:
    """Open for reading. The lock is ignored if it is the user's own, `open_in_caller`."""
    with locations.reading(location), ExitStack() as stack:
        if locations.is_url(location):
            file = h5py.File(stack.enter_context(locations.open_binary(location)), "r")
        else:
            file = _open_local(location, open_in_caller)
        yield stack.enter_context(file)


def _open_local(path: str, open_in_caller: bool) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if open_in_caller or error.errno in NO_LOCKS or "locking flag" in str(error):
            return h5py.File(path, "r", locking=False)
        if error.errno == errno.EAGAIN or "already open for write" in str(error):
            raise InputError(
                f"{path} is locked: another program has it open for writing. Close it there first."
            ) from None
        if "truncated file" in str(error):
            raise InputError(f"{path} is a truncated HDF5 file. Copy or write it again.") from None
        raise


def filters(dataset: h5py.Dataset) -> list[int]:
    """The numbers of a dataset's filters, in the order of writing. Plugins are loaded for them."""
    settings = dataset.id.get_create_plist()
    found = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    if any(code >= h5py.h5z.FILTER_RESERVED and code != h5py.h5z.FILTER_LZF for code in found):
        import hdf5plugin  # noqa: F401
    return found


def check_readable(dataset: h5py.Dataset, name: str, absent_chunks: str) -> None:
    """Refuse a dataset with an unknown filter or, unless they are accepted, unwritten parts."""
    for code in filters(dataset):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with HDF5 filter {code}, which hdf5plugin lacks. "
                "Set HDF5_PLUGIN_PATH to a folder that has it, or rewrite the file with h5repack."
            )
    if absent_chunks == "fill" or not dataset.size:
        return
    if dataset.is_virtual:
        mapped = sum(part.vspace.get_select_npoints() for part in dataset.virtual_sources())
        if mapped < dataset.size:
            raise absent_error(name, f"a source for {dataset.size - mapped:,} of its values")
    elif dataset.chunks:
        _check_chunks(dataset, name)
    elif not dataset.external and not dataset.id.get_storage_size():
        raise absent_error(name, "all its values, which were never written")


def _check_chunks(dataset: h5py.Dataset, name: str) -> None:
    counts = [-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True)]
    total, stored = math.prod(counts), dataset.id.get_num_chunks()
    if stored >= total:
        return
    written: set[tuple[int, ...]] = set()
    dataset.id.chunk_iter(lambda chunk: written.add(chunk.chunk_offset))
    corners = (
        tuple(i * step for i, step in zip(position, dataset.chunks, strict=True))
        for position in grid_positions(counts)
    )
    absent = (f"at {list(corner)}" for corner in corners if corner not in written)
    raise absent_chunks_error(name, total - stored, total, absent)


def virtual_parts(dataset: h5py.Dataset, name: str, absent_chunks: str) -> list[tuple[str, str]]:
    """The file and the path of each dataset that a virtual one draws on."""
    own = Path(dataset.file.filename).absolute()
    parts = []
    for file, path in dict.fromkeys((p.file_name, p.dset_name) for p in dataset.virtual_sources()):
        candidates = [own] if file == "." else [own.parent / file, own.parent / Path(file).name]
        found = next((str(candidate) for candidate in candidates if candidate.is_file()), None)
        if found:
            with open_file(found) as source:
                found = found if path in source else None
        if found:
            parts.append((found, path))
        elif absent_chunks != "fill":
            raise absent_error(name, f"its virtual source, {path} in {file}")
    return parts


def external_files(dataset: h5py.Dataset, name: str) -> list[tuple[str, int]]:
    """The raw files that hold a dataset's values, and the offset in each."""
    files, remaining = [], dataset.nbytes
    for file, offset, size in dataset.external or ():
        # HDF5 looks in the working directory, but a lone file is read without HDF5.
        beside = Path(dataset.file.filename).parent / file
        path = locations.absolute(
            beside if len(dataset.external) == 1 and beside.exists() else file
        )
        if remaining > 0 and locations.fingerprint(path)["size"] < offset + min(size, remaining):
            raise InputError(f"{path}, which holds {name}, is truncated. Copy or write it again.")
        files += [(path, offset)] * (remaining > 0)
        remaining -= size
    return files
