"""Files and folders, on a disk or in object storage, behind one small interface."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from vastpca.errors import InputError, OutputError, VastPCAError
from vastpca.sources.locations import absolute, is_url, reason, redacted

ROOT = "zarr.json"
REMEDY = "Check that you may read it and that it is complete, or repeat the fit."


@dataclass(frozen=True)
class StorePath:
    """An absolute path or a URL. It prints without credentials."""

    location: str

    @classmethod
    def resolved(cls, location: str | os.PathLike) -> "StorePath":
        location = absolute(location)
        return cls(location if is_url(location) else os.path.realpath(location))

    def __str__(self) -> str:
        return redacted(self.location)

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(f"{self.location.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def parent(self) -> "StorePath":
        return StorePath(self.location.rpartition("/")[0] or "/")

    @property
    def is_remote(self) -> bool:
        return is_url(self.location)

    def holds(self, other: "StorePath") -> bool:
        """Whether the other path is this one, or lies inside it."""
        return (other / "").location.startswith((self / "").location)

    def exists(self) -> bool:
        system, path = self._open()
        return system.exists(path)

    def is_file(self) -> bool:
        system, path = self._open()
        return system.exists(path) and not system.isdir(path)

    def names(self) -> list[str]:
        """What lies directly inside; nothing if this is not a folder."""
        system, path = self._open()
        with suppress(FileNotFoundError, NotADirectoryError):
            inside = [found.rstrip("/") for found in system.ls(path, detail=False)]
            return sorted(found.rpartition("/")[2] for found in inside if found != path)
        return []

    def sizes(self) -> dict[str, int]:
        """The size of each file inside, at any depth, by its relative name."""
        system, path = self._open()
        found = system.find(path, detail=True).items()
        return {name[len(path) + 1 :]: facts["size"] for name, facts in found if name != path}

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        system, path = self._open()
        return system.cat_file(path, start=start, end=end)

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
            system, path = self._open()
            system.pipe_file(path, bytes(content))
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

    def remove_files(self, names: list[str]) -> None:
        system, path = self._open()
        if names:
            system.rm([f"{path}/{name}" for name in names])

    def copy_files(self, names: list[str], target: "StorePath") -> None:
        (system, path), (_, to) = self._open(), target._open()
        sources = [f"{path}/{name}" for name in names]
        system.copy(sources, [f"{to}/{name}" for name in names], on_error="raise")

    def rename(self, target: "StorePath") -> None:
        """On a disk only: object storage cannot move a folder."""
        Path(self.location).rename(target.location)

    def _open(self) -> tuple[Any, str]:
        if self.is_remote:
            # Other processes write here too, so a remembered listing would be wrong.
            return fsspec.url_to_fs(self.location, use_listings_cache=False)
        return fsspec.filesystem("file"), self.location


@contextmanager
def _translated(
    caught: type[Exception], kind: type[VastPCAError], before: str, remedy: str
) -> Iterator[None]:
    try:
        yield
    except (VastPCAError, MemoryError):
        raise
    except caught as error:
        # Not chained, because the original can quote a signed URL.
        raise kind(f"{before}{reason(error)}. {remedy}") from None


def write_errors(output: StorePath) -> AbstractContextManager[None]:
    """Turn storage failures into OutputError. Those of cloud libraries share no base class."""
    remedy = "Check the free space and your permissions there, or give another --output."
    caught = Exception if output.is_remote else OSError
    return _translated(caught, OutputError, f"Cannot write {output}: ", remedy)


def read_errors(store: StorePath, part: str = "") -> AbstractContextManager[None]:
    """Turn storage and decoding failures into InputError."""
    where = f"{part} of {store}" if part else store
    return _translated(Exception, InputError, f"Cannot read {where}: ", REMEDY)
