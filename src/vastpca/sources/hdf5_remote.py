"""HDF5 under a URL. The library reads the metadata, and vastpca fetches the chunks.

HDF5 asks for a few hundred bytes at a time and waits for each answer. So its metadata is cached
and fetched ahead, and the chunk index is read once, into two arrays.
"""

import gc
import io
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np

from vastpca.sources import locations
from vastpca.sources.chunked import Box, grid_counts, within
from vastpca.sources.hdf5_chunks import Chunks
from vastpca.sources.remote import REQUEST_BYTES, Range, Ranges, request

PAGE_BYTES = 1 << 16  # the least that is fetched for metadata
REGION_PAGES = 16  # A region in which a third page is wanted is fetched whole.
REGIONS_AHEAD = 4  # after two such regions in a row
CACHE_BYTES = 1 << 25
# A node of a chunk index ("version 1 B-tree" in the HDF5 format specification): this signature,
# its level, its count of children, two sibling addresses, then 65 keys around 64 addresses.
NODE_SIGNATURE, NODE_HEADER, NODE_CHILDREN = b"TREE\x01", 24, 64


class Metadata:
    """The cached pages and index nodes of one remote file. The cache is not pickled."""

    def __init__(self, url: str, size: int | None = None) -> None:
        self.url, self.size = url, size or locations.fingerprint(url)["size"]
        self.user_block = 0  # Addresses in the file count from its end.
        self._cache: dict[Any, tuple[Future[bytes], int, int]] = {}  # with its start and stop
        self._held, self._lock = 0, threading.RLock()
        self._misses: Counter[int] = Counter()  # by region

    def __reduce__(self) -> tuple[Any, ...]:
        return Metadata, (self.url, self.size)

    def read(self, start: int, stop: int) -> bytes:
        if node := self._cache.get((start, stop)):
            content = node[0].result()
        elif stop - start > REQUEST_BYTES:
            ranges = Ranges(self.url, [start], [stop - start])
            ranges.gather(ranges.download(), values := np.empty(stop - start, np.uint8))
            return values.tobytes()
        else:
            pages = [self._page(n) for n in range(start // PAGE_BYTES, -(-stop // PAGE_BYTES))]
            content = b"".join(
                future.result()[max(start, page) - first : min(stop, page + PAGE_BYTES) - first]
                for future, first, page in pages
            )
        self._fetch_children(content)
        return content

    def _page(self, number: int) -> tuple["Future[bytes]", int, int]:
        """The request that holds a page, its start, and the page's start.

        Strings lie in heaps of many pages, which are read in no simple order.
        """
        region = number // REGION_PAGES
        with self._lock:
            self._misses[region] += number not in self._cache
            if self._misses[region] > 2:
                self._request(region * REGION_PAGES, REGION_PAGES)
                is_long = self._misses[region - 1] > 2
                for ahead in range(region + 1, region + 1 + REGIONS_AHEAD * is_long):
                    self._request(ahead * REGION_PAGES, REGION_PAGES)
                    self._misses[ahead] = 3
            self._request(number, 1)
            return *self._cache[number][:2], number * PAGE_BYTES

    def _request(self, first: int, count: int) -> None:
        """Fetch a run of pages, unless all are cached or they lie past the end."""
        pages, start = range(first, first + count), first * PAGE_BYTES
        if start < self.size and not all(page in self._cache for page in pages):
            future = request(Range(self.url, start, min(pages.stop * PAGE_BYTES, self.size)))
            for page in pages:
                self._keep(page, future, start, PAGE_BYTES)

    def _keep(self, key: Any, future: "Future[bytes]", start: int, size: int) -> None:
        if key not in self._cache:
            self._cache[key], self._held = (future, start, size), self._held + size
        while self._held > CACHE_BYTES:
            self._held -= self._cache.pop(next(iter(self._cache)))[2]

    def _fetch_children(self, node: bytes) -> None:
        """Request all children of an index node at once. A wrong guess only wastes requests."""
        key_size, rest = divmod(len(node) - NODE_HEADER - 8 * NODE_CHILDREN, NODE_CHILDREN + 1)
        if not node.startswith(NODE_SIGNATURE) or rest or key_size <= 0 or not (level := node[5]):
            return
        file = locations.filesystem(self.url)
        for child in range(min(int.from_bytes(node[6:8], "little"), NODE_CHILDREN)):
            at = NODE_HEADER + child * (key_size + 8) + key_size
            start = self.user_block + int.from_bytes(node[at : at + 8], "little")
            key = start, start + len(node)
            with self._lock:
                if key in self._cache or key[1] > self.size:
                    continue
                self._keep(key, future := request(Range(self.url, *key), file), start, len(node))
            if level == 2:  # The leaves below it, 4,096 at most, fit in the cache.
                future.add_done_callback(locations.carrying(self._fetch_leaves))

    def _fetch_leaves(self, parent: "Future[bytes]") -> None:
        with suppress(Exception):  # HDF5 meets the same error when it reads that node.
            self._fetch_children(parent.result())


class _File(io.RawIOBase):
    """What h5py reads. `chunks` are stored chunks that were fetched already, by position."""

    def __init__(self, metadata: Metadata, chunks: dict[int, np.ndarray]) -> None:
        self._metadata, self._chunks, self._position = metadata, chunks, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._metadata.size)[whence]
        return self._position

    def readinto(self, out: Any) -> int:
        start, stop = self._position, min(self._position + len(out), self._metadata.size)
        content: Any = self._chunks.get(start, ())
        if len(content) != stop - start:
            content = self._metadata.read(start, max(start, stop))
        memoryview(out).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)


class _CollectorPause:
    """Stops the cycle collector while any thread is inside.

    h5py holds its lock while it waits for the network. A collection on the network's thread that
    frees an h5py object would wait for that lock, and neither would go on.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._was_on = self._was_on if self._inside else gc.isenabled()
            self._inside += 1
            gc.disable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._was_on and not self._inside:
                gc.enable()


_COLLECTOR_PAUSE = _CollectorPause()


@contextmanager
def open_remote(
    metadata: Metadata, chunks: dict[int, np.ndarray] | None = None
) -> Iterator[h5py.File]:
    with _COLLECTOR_PAUSE, h5py.File(_File(metadata, chunks or {}), "r") as file:
        metadata.user_block = file.userblock_size
        yield file


class ChunkIndex:
    """Where each chunk of a dataset lies in its file. An unwritten chunk has size 0."""

    def __init__(self, dataset: h5py.Dataset, url: str) -> None:
        self.url, self.grid = url, dataset.chunks
        counts = grid_counts(dataset.shape, self.grid)
        self.starts, self.sizes = np.zeros(counts, np.int64), np.zeros(counts, np.uint32)
        self.skips_filters = np.zeros(counts, bool)
        batch: list[tuple[int, ...]] = []

        def visit(chunk: Any) -> None:
            batch.append((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))
            if len(batch) == 1 << 16:
                self._enter(batch)

        dataset.id.chunk_iter(visit)
        self._enter(batch)

    def _enter(self, batch: list[tuple[int, ...]]) -> None:
        table = np.array(batch, np.int64).reshape(len(batch), 3 + len(self.grid))
        at = tuple((table[:, 3:] // self.grid).T)
        self.starts[at], self.sizes[at], self.skips_filters[at] = table[:, :3].T
        batch.clear()

    def region(self, box: Box) -> Box:
        """The positions in the index of the chunks that a box touches."""
        sides = zip(box, self.grid, strict=True)
        return tuple(slice(side.start // n, -(-side.stop // n)) for side, n in sides)

    def ranges(self, box: Box) -> Ranges:
        region = self.region(box)
        return Ranges(self.url, self.starts[region].ravel(), self.sizes[region].ravel())

    def find(self, stored: np.ndarray, ends: np.ndarray, box: Box, part: Box) -> Chunks | None:
        """The chunks of a part of a box, among the box's, which lie end to end in `stored`."""
        whole, region = self.region(box), self.region(part)
        if not self.sizes[region].all() or self.skips_filters[region].any():
            return None
        starts = ends[:-1].reshape(self.sizes[whole].shape)[within(region, whole)]
        return Chunks(stored, starts.ravel(), self.sizes[region].ravel().astype(np.int64))

    def by_position(self, stored: np.ndarray, ends: np.ndarray, box: Box) -> dict[int, np.ndarray]:
        """The same chunks by their positions in the file, as HDF5 asks for them."""
        chunks = np.split(stored[: ends[-1]], ends[1:-1])
        return dict(zip(self.starts[self.region(box)].ravel().tolist(), chunks, strict=True))
