"""Reading from a URL with many requests in flight, ahead of the code that decodes them.

A request waits tens of milliseconds for its first byte, so the link is only full when requests
overlap. A `Download` keeps a bounded number of bytes on their way while its thread decodes.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from vastpca.errors import InputError
from vastpca.sources import locations

REQUEST_BYTES = 1 << 21  # Larger ranges are split, since one connection does not fill a link.
GAP_BYTES = 1 << 13  # Ranges this close are fetched as one. HDF5 puts index nodes between chunks.
WINDOW_BYTES = 1 << 25  # on their way to one thread for the rectangle in hand; as many for the next
HELD_BYTES = 2 * (WINDOW_BYTES + 2 * REQUEST_BYTES)  # the most that one thread's downloads hold

POOL = ThreadPoolExecutor(64, "vastpca-fetch")  # Its threads start on demand, and only wait.


class Range(NamedTuple):
    """Bytes of the file at a URL. With `whole`, the entire file, and `stop` is only a guess."""

    url: str
    start: int
    stop: int
    whole: bool = False


def request(wanted: Range, file: tuple[Any, str] | None = None) -> "Future[bytes]":
    """`file` is the URL's file system and path, from a caller that sends thousands of requests."""
    return POOL.submit(_fetch, *(file or locations.filesystem(wanted.url)), wanted)


def _fetch(files: Any, path: str, wanted: Range) -> bytes:
    if wanted.whole:
        return locations.with_retries(files.cat_file, path)
    content = locations.with_retries(files.cat_file, path, start=wanted.start, end=wanted.stop)
    name, size = locations.redacted(wanted.url), wanted.stop - wanted.start
    if len(content) < size:
        raise InputError(f"{name} is truncated. Copy or write it again.")
    if len(content) == size:
        return content
    if len(content) > 4 * REQUEST_BYTES:  # It sent the whole file, and would do so every time.
        raise InputError(f"The server of {name} ignores range requests. Download the file first.")
    return content[wanted.start : wanted.stop]


class Download:
    """The bytes of some ranges, handed over in order. `plan` is for whoever decodes them."""

    def __init__(self, ranges: Iterable[Range], plan: Any = None) -> None:
        self.plan = plan
        self._waiting = deque(ranges)
        self._started: deque[tuple[Future[bytes], int]] = deque()
        self._held = 0

    def start(self, limit: int) -> int:
        """Send requests until `limit` bytes are held or on their way, and return their count."""
        while self._waiting and self._held < limit:
            wanted = self._waiting.popleft()
            self._started.append((request(wanted), wanted.stop - wanted.start))
            self._held += wanted.stop - wanted.start
        return self._held

    def take(self) -> bytes:
        """Wait for the next range."""
        self.start(WINDOW_BYTES)
        future, size = self._started.popleft()
        self._held -= size
        return future.result()

    def __del__(self) -> None:
        for future, _ in self._started:
            future.cancel()


class Ranges:
    """Many ranges of one file, fetched in few requests and laid end to end in their given order."""

    def __init__(self, url: str, starts: ArrayLike, sizes: ArrayLike) -> None:
        starts, sizes = np.broadcast_arrays(
            np.asarray(starts, np.int64), np.asarray(sizes, np.int64)
        )
        self.ends = np.concatenate([[0], np.cumsum(sizes)])  # Range i fills ends[i] to ends[i + 1].
        # Ranges that follow one another in the file too are copied as one.
        firsts = np.flatnonzero(starts != np.append(-1, starts + sizes)[:-1])
        bounds = self.ends[np.append(firsts, len(starts))]
        starts, sizes = starts[firsts], np.diff(bounds)
        order = np.argsort(starts, kind="stable")
        order = order[sizes[order] > 0]
        self._starts, self._stops, self._targets = (
            starts[order],
            (starts + sizes)[order],
            bounds[order],
        )
        # The furthest byte so far, because Zarr lets the chunks of a shard overlap.
        self._reach = np.maximum.accumulate(self._stops)
        breaks = np.flatnonzero(self._starts[1:] > self._reach[:-1] + GAP_BYTES)
        lows = [*self._starts[:1].tolist(), *self._starts[breaks + 1].tolist()]
        highs = [*self._reach[breaks].tolist(), *self._reach[-1:].tolist()]
        self.requests = [
            Range(url, start, min(start + REQUEST_BYTES, high))
            for low, high in zip(lows, highs, strict=True)
            for start in range(low, high, REQUEST_BYTES)
        ]

    def gather(self, download: Download, out: np.ndarray) -> None:
        """Fill a vector of bytes from a download whose next ranges are `self.requests`."""
        target = out.data
        for _, low, high, _ in self.requests:
            content = memoryview(download.take())
            inside = slice(self._reach.searchsorted(low, "right"), self._starts.searchsorted(high))
            starts = np.maximum(self._starts[inside], low)
            sizes = np.maximum(np.minimum(self._stops[inside], high) - starts, 0)
            targets = self._targets[inside] + starts - self._starts[inside]
            for to, at, n in zip(
                *(v.tolist() for v in (targets, starts - low, sizes)), strict=True
            ):
                target[to : to + n] = content[at : at + n]

    def download(self) -> Download:
        return Download(self.requests, self)


class _Announced(threading.local):
    """The downloads that a thread has started early, from any source, in the order of need."""

    def __init__(self) -> None:
        self.downloads: WeakValueDictionary[int, Download] = WeakValueDictionary()

    def advance(self) -> None:
        left = WINDOW_BYTES
        for download in list(self.downloads.values()):
            if (left := left - download.start(left)) <= 0:
                return


_ANNOUNCED = _Announced()


class Prefetcher:
    """One source's early downloads, by thread and rectangle. It pickles as an empty one."""

    def __init__(self) -> None:
        self._downloads: dict[Hashable, Download] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Prefetcher, ()

    def announce(self, box: tuple[slice, ...], plan: Callable[[Any], Download]) -> None:
        if (key := self._key(box)) not in self._downloads:
            download = self._downloads[key] = plan(box)
            _ANNOUNCED.downloads[id(download)] = download
            _ANNOUNCED.advance()

    def claim(self, box: tuple[slice, ...], plan: Callable[[Any], Download]) -> Download:
        """The download that was announced for a box, or a new one."""
        download = self._downloads.pop(self._key(box), None) or plan(box)
        _ANNOUNCED.downloads.pop(id(download), None)
        download.start(WINDOW_BYTES)
        _ANNOUNCED.advance()
        return download

    def _key(self, box: tuple[slice, ...]) -> Hashable:
        return threading.get_ident(), *((side.start, side.stop) for side in box)
