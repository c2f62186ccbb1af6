"""Files and folders, on a disk or in object storage, behind one small interface."""

import ctypes
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from vastpca.errors import InputError, OutputError, VastPCAError
from vastpca.sources import locations
from vastpca.sources.locations import absolute, is_url, reason, redacted

T = TypeVar("T")
_REQUESTS_AT_ONCE = 16
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # From Linux's headers.
ROOT = "zarr.json"
REMEDY = "Check that you may read it and that it is complete, or repeat the fit."


@dataclass(frozen=True)
class StorePath:
    """An absolute path, or a URL with the storage options that were in use when it was given.

    It prints without credentials. Its name is never taken for a pattern: fsspec's `rm` and `copy`
    would do that, and delete run1.zarr for run[1].zarr, so files are removed and copied singly.
    """

    location: str
    options: Mapping[str, Any] = field(
        default_factory=locations.storage_options, repr=False, compare=False
    )

    @classmethod
    def resolved(cls, location: str | os.PathLike) -> "StorePath":
        location = absolute(location)
        return cls(location if is_url(location) else os.path.realpath(location))

    def __str__(self) -> str:
        return redacted(self.location)

    def __truediv__(self, name: str) -> "StorePath":
        return replace(self, location=f"{self.location.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def parent(self) -> "StorePath":
        return replace(self, location=self.location.rpartition("/")[0] or "/")

    @property
    def is_remote(self) -> bool:
        return is_url(self.location)

    def holds(self, other: "StorePath") -> bool:
        """Whether the other path is this one, or lies inside it."""
        return (other / "").location.startswith((self / "").location)

    def exists(self) -> bool:
        return bool(self._kind())

    def is_file(self) -> bool:
        return self._kind() not in (None, "directory")

    def names(self) -> list[str]:
        """What lies directly inside; nothing if this is not a folder."""
        with suppress(FileNotFoundError, NotADirectoryError):
            inside = [found.rstrip("/") for found in self._call("ls", detail=False)]
            return sorted(found.rpartition("/")[2] for found in inside if found != self._path)
        return []

    def sizes(self) -> dict[str, int]:
        """The size of each file inside, at any depth, by its relative name."""
        path, found = self._path, self._call("find", detail=True).items()
        return {name[len(path) + 1 :]: facts["size"] for name, facts in found if name != path}

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return self._call("cat_file", start=start, end=end)

    def read_json(self) -> dict[str, Any]:
        """The object in this file; an empty one if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            if isinstance(found := json.loads(self.read()), dict):
                return found
        return {}

    def write(self, content: Any) -> None:
        """Replace the file with these bytes, all or nothing.

        The folder must exist, so a task that outlives its run cannot bring the folder back.
        """
        if self.is_remote:
            self._call("pipe_file", bytes(content))
            return
        draft = Path(self.location).with_name(f"{uuid.uuid4().hex}.partial")
        try:
            draft.write_bytes(content)
            draft.replace(self.location)
        finally:
            draft.unlink(missing_ok=True)

    def write_json(self, value: dict[str, Any]) -> None:
        self.write(json.dumps(value, allow_nan=False).encode())

    def make(self) -> None:
        if not self.is_remote:
            Path(self.location).mkdir(parents=True, exist_ok=True)

    def remove(self) -> None:
        """Delete the folder and all in it, as far as is allowed."""
        if self.is_remote:
            self.remove_files(list(self.sizes()))
        else:
            shutil.rmtree(self.location, ignore_errors=True)

    def remove_files(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                (self / name)._call("rm_file")

        self.map(remove, names)

    def copy_files(self, names: Iterable[str], target: "StorePath") -> None:
        """Without reading them where the storage allows: as hard links, or on the server."""

        def copy(name: str) -> None:
            source, to = self / name, target / name
            if self.is_remote:
                source._call("cp_file", to._path)
                return
            try:
                os.link(source.location, to.location)
            except OSError:
                shutil.copyfile(source.location, to.location)

        self.map(copy, names)

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Call a function on each item, many at once if each waits for object storage."""
        if not self.is_remote:
            return [function(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    def rename(self, target: "StorePath") -> None:
        """On a disk only: object storage cannot move a folder."""
        Path(self.location).rename(target.location)

    def exchange(self, other: "StorePath") -> bool:
        """Swap two folders in one step. False if the system cannot, as on NFS or macOS."""
        swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
        one, two = os.fsencode(self.location), os.fsencode(other.location)
        return bool(swap and swap(_AT_FDCWD, one, _AT_FDCWD, two, _RENAME_EXCHANGE) == 0)

    def sync(self) -> None:
        """Wait until this local folder, with all in it, would survive a power cut."""
        for folder, _, names in os.walk(self.location):
            for name in (*names, ""):
                sync_file(Path(folder, name))

    def _kind(self) -> str | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._call("info")["type"]
        return None

    @property
    def _path(self) -> str:
        return self._open()[1]

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        system, path = self._open()
        return locations.with_retries(getattr(system, method), path, *args, **kwargs)

    def _open(self) -> tuple[Any, str]:
        if not self.is_remote:
            return fsspec.filesystem("file"), self.location
        with locations.using(self.options):
            return locations.filesystem(self.location)


def sync_file(path: Path) -> None:
    """Flush one file or folder to the disk."""
    # Windows opens no folder, and some file systems flush none.
    with suppress(*([OSError] if path.is_dir() else [])):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _translated(
    path: StorePath, caught: type[Exception], kind: type[VastPCAError], before: str, remedy: str
) -> Iterator[None]:
    try:
        yield
    except (VastPCAError, MemoryError):
        raise
    except caught as error:
        # Not chained, because the original can quote a signed URL.
        with locations.using(path.options):
            raise kind(f"{before}{reason(error)}. {remedy}") from None


def write_errors(output: StorePath) -> AbstractContextManager[None]:
    """Turn storage failures into OutputError. Those of cloud libraries share no base class."""
    remedy = "Check the free space and your permissions there, or give another --output."
    caught = Exception if output.is_remote else OSError
    return _translated(output, caught, OutputError, f"Cannot write {output}: ", remedy)


def read_errors(store: StorePath, part: str = "") -> AbstractContextManager[None]:
    """Turn storage and decoding failures into InputError."""
    where = f"{part} of {store}" if part else store
    return _translated(store, Exception, InputError, f"Cannot read {where}: ", REMEDY)
