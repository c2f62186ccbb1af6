"""The working copy: what one process has read, kept for later passes in memory, then on disk.

It holds two kinds of entry. A `Copied` source keeps exact values, for the passes that measure the
data. A solver's `Reader` keeps its tiles, in the layout that the kernels multiply.
"""

import os
import pickle
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import psutil

from vastpca.kernels.buffers import Buffers

_ALIGNMENT = 64  # of each array in an entry: a cache line
_LEAVE_FREE, _LEAVE_SHARE = 10_000_000_000, 0.05  # of a disk: the smaller of the two
# By name, which is how a source that was unpickled in this process finds its run's copy.
COPIES: WeakValueDictionary[str, "WorkingCopy"] = WeakValueDictionary()


@cache
def _is_in_memory(folder: str) -> bool:
    path = Path(folder).resolve()
    mounts = [disk for disk in psutil.disk_partitions(True) if path.is_relative_to(disk.mountpoint)]
    nearest = max(reversed(mounts), key=lambda disk: len(disk.mountpoint), default=None)
    return nearest is not None and nearest.fstype in ("tmpfs", "ramfs")


def disk_folder(scratch: str | None) -> str | None:
    """Where the copy's file goes. By default never on tmpfs, whose files count as memory."""
    if scratch:
        return None if scratch == "none" else scratch
    usual = (tempfile.gettempdir(), "/var/tmp")
    return next((folder for folder in usual if not _is_in_memory(folder)), None)


def usable_disk(folder: str | None) -> int:
    """The bytes that may still be written there."""
    if folder is None:
        return 0
    existing = next(path for path in (Path(folder), *Path(folder).parents) if os.access(path, 0))
    total, _, free = shutil.disk_usage(existing)
    return max(free - int(min(_LEAVE_FREE, _LEAVE_SHARE * total)), 0)


class _Entry(NamedTuple):
    """A pickle, with its arrays out of band: end to end in memory, or at an offset of the file."""

    header: bytes
    sizes: list[int]
    memory: np.ndarray | None = None
    offset: int = 0

    @property
    def starts(self) -> list[int]:
        """Of each array, and last the size of the whole."""
        return [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in self.sizes)]


class Usage(NamedTuple):
    """The most bytes that a copy has held, and how much of the job's source it has seen read."""

    memory: int
    disk: int
    folder: str | None
    cells_read: int


class WorkingCopy:
    """Any picklable value under a group and a key. It is shared by a process's threads.

    It is only a shortcut: `put` may decline, and then the caller reads the source again. The file
    is private and has no name, so it vanishes with the process, however that ends.
    """

    def __init__(self, name: str, memory: int, scratch: str | None) -> None:
        self._usual_memory = self._memory = memory
        self._folder = disk_folder(scratch)
        self._entries: dict[tuple[str, Hashable], _Entry] = {}
        # What each `Copied` source has kept, as rows of (top, left, bottom, right).
        self.rectangles: dict[str, np.ndarray] = defaultdict(lambda: np.empty((0, 4), np.int64))
        self._file: IO[bytes] | None = None
        self._vacant: dict[int, list[int]] = defaultdict(list)  # offsets in the file, by size
        self._held = self._most_held = self._end = self._most_written = 0
        self.cells_read = 0  # of the job's source
        self.lock, self._thread = threading.RLock(), threading.local()
        COPIES[name] = self

    def put(self, group: str, key: Hashable, value: Any) -> bool:
        """Keep a copy of the value, if there is space for it."""
        out_of_band: list[pickle.PickleBuffer] = []
        header = pickle.dumps(value, protocol=5, buffer_callback=out_of_band.append)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in out_of_band]
        entry = _Entry(header, [len(array) for array in arrays])
        size = entry.starts[-1]
        with self.lock:
            if fits := self._held + size <= self._memory:
                self._held += size
                self._most_held = max(self._most_held, self._held)
        if fits:
            memory = Buffers().aligned((size,), np.uint8)
            for start, array in zip(entry.starts, arrays, strict=False):
                memory[start : start + len(array)] = array
            entry = entry._replace(memory=memory)
        elif (offset := self._write(entry.starts, arrays)) is not None:
            entry = entry._replace(offset=offset)
        else:
            return False
        with self.lock:
            self.discard(group, key)
            self._entries[group, key] = entry
        return True

    def get(self, group: str, key: Hashable, buffers: Buffers) -> Any:
        """The value, or None. Its arrays lie in the copy's own memory, or else in `buffers`."""
        if (entry := self._entries.get((group, key))) is None:
            return None
        memory, starts = entry.memory, entry.starts
        if memory is None:
            memory = buffers.aligned((starts[-1],), np.uint8)
            wanted = starts[-2] + entry.sizes[-1]
            # Once discarded by another thread, its part of the file may hold another entry.
            intact = self._transfer(os.preadv, memory[:wanted], entry.offset)
            if not intact or self._entries.get((group, key)) is not entry:
                return None
        arrays = [memory[at : at + size] for at, size in zip(starts, entry.sizes, strict=False)]
        return pickle.loads(entry.header, buffers=arrays)

    def __contains__(self, name: tuple[str, Hashable]) -> bool:
        return name in self._entries

    def discard(self, group: str, key: Hashable) -> bool:
        """Whether the entry was there."""
        with self.lock:
            if (entry := self._entries.pop((group, key), None)) is None:
                return False
            if entry.memory is None:
                self._vacant[entry.starts[-1]].append(entry.offset)
            else:
                self._held -= len(entry.memory)
            return True

    def drop(self, group: str) -> None:
        """Free a solver's tiles, and go back to the memory that suits any pass."""
        with self.lock:
            for key in [key for its_group, key in self._entries if its_group == group]:
                self.discard(group, key)
            self.limit(self._usual_memory)
            if self._file and all(entry.memory is not None for entry in self._entries.values()):
                self._vacant.clear()
                self._most_written = max(self._most_written, self._end)
                self._end = self._file.truncate(0)

    def limit(self, memory: int, may_grow: bool = True) -> None:
        """Hold no more than this, by moving the oldest entries to disk."""
        with self.lock:
            self._memory = memory if may_grow else min(memory, self._memory)
            for name, entry in list(self._entries.items()) if self._held > self._memory else ():
                if entry.memory is not None and self._held > self._memory:
                    self.discard(*name)
                    if (offset := self._write([0, len(entry.memory)], [entry.memory])) is not None:
                        self._entries[name] = entry._replace(memory=None, offset=offset)

    def usage(self) -> Usage:
        written = max(self._most_written, self._end)
        return Usage(self._most_held, written, self._folder if written else None, self.cells_read)

    def close(self) -> None:
        with self.lock:
            self._entries.clear()
            self._memory, self._folder = 0, None
            if self._file:
                self._file.close()

    @property
    def is_bypassed(self) -> bool:
        return getattr(self._thread, "bypassed", False)

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        """Meanwhile, this thread's reads of `Copied` sources add nothing to the copy."""
        self._thread.bypassed = True
        try:
            yield
        finally:
            self._thread.bypassed = False

    def _write(self, starts: list[int], arrays: list[np.ndarray]) -> int | None:
        """Where the arrays now lie in the file. None if the disk is full, absent or failing."""
        size = starts[-1]
        with self.lock:
            if self._folder is None or not size:
                return None
            if self._vacant[size]:
                offset = self._vacant[size].pop()
            elif self._open() and size <= usable_disk(self._folder):
                offset, self._end = self._end, self._end + size
            else:
                return None
        parts = zip(starts, arrays, strict=False)
        if all(self._transfer(os.pwritev, array, offset + start) for start, array in parts):
            return offset
        with self.lock:
            self._vacant[size].append(offset)
        return None

    def _open(self) -> bool:
        if self._file is None and self._folder:
            try:
                Path(self._folder).mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            except OSError:
                self._folder = None
        return self._file is not None

    def _transfer(self, call: Any, array: np.ndarray, offset: int) -> bool:
        """One call may move only a part."""
        assert self._file, "entries lie on disk only once the file is open"
        with suppress(OSError):
            while len(array) and (count := call(self._file.fileno(), [array], offset)):
                array, offset = array[count:], offset + count
        return not len(array)
