"""Where data lies: an absolute path, or a URL that fsspec opens."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from vastpca.errors import InputError, VastPCAError

if TYPE_CHECKING:
    from zarr.abc.store import Store

Location: TypeAlias = "str | os.PathLike[str]"

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}
_REMOTE_VERSIONS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime")


def is_url(location: Location) -> bool:
    return bool(_URL.match(os.fspath(location)))


def absolute(location: Location) -> str:
    """An absolute path or a URL, so that a worker's working directory does not matter."""
    text = os.fspath(location).removeprefix("file://")
    if not is_url(text):
        return str(Path(text).expanduser().absolute())
    if urlsplit(text).password:
        raise InputError(
            f"The URL {redacted(text)} holds a password, which would be sent to workers and "
            "saved with the result. Give credentials through the environment."
        )
    return text.rstrip("/")


def redacted(location: Location) -> str:
    """The location for messages and records: without credentials or a query."""
    text = os.fspath(location)
    return _SECRETS.sub("", text) if is_url(text) else text


def reason(error: BaseException) -> str:
    """What a library's error says, on one line and without the secrets of any URL in it."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _SECRETS.sub("", " ".join(text.split())).rstrip(".")


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Turn the failures of storage and file libraries, which share no base, into InputError."""
    try:
        yield
    except (VastPCAError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{redacted(location)} does not exist. Check the path.") from None
    except Exception as error:
        remedy = "the URL and your credentials" if is_url(location) else "that it is complete"
        raise InputError(
            f"Cannot read {redacted(location)}: {reason(error)}. Check {remedy}."
        ) from (None if is_url(location) else error)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    try:
        return fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        package = _PACKAGES.get(url.partition(":")[0])
        remedy = f" Run `pip install {package}`." if package else ""
        raise InputError(f"Cannot open {redacted(url)}: {reason(error)}.{remedy}") from None


def open_binary(location: Location) -> IO[bytes]:
    """An open file, for the caller to close."""
    with reading(location):
        if not is_url(location):
            return Path(location).open("rb")
        files, path = filesystem(os.fspath(location))
        return files.open(path, "rb", block_size=1 << 22)


def fingerprint(location: Location) -> dict[str, Any]:
    """JSON that changes when one file does."""
    with reading(location):
        if not is_url(location):
            status = Path(location).stat()
            return {"size": status.st_size, "modified": status.st_mtime_ns}
        files, path = filesystem(os.fspath(location))
        files.invalidate_cache()
        return remote_fingerprint(files.info(path))


def remote_fingerprint(info: dict[str, Any]) -> dict[str, Any]:
    """The same from an entry of an fsspec listing."""
    version = next((str(info[key]) for key in _REMOTE_VERSIONS if info.get(key)), None)
    return {"size": info.get("size"), "modified": version}


def expand(pattern: Location) -> list[str]:
    """The absolute locations that a glob matches, sorted. A name that exists is no pattern."""
    location = absolute(pattern)
    if not is_url(location):
        if Path(location).exists():
            return [location]
        # Brackets in the working directory's own name are not part of the pattern.
        matches = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
        found = [absolute(match) for match in matches]
    elif glob.has_magic(location) and not location.startswith("http"):
        files, path = filesystem(location)
        with reading(location):
            found = [files.unstrip_protocol(match) for match in files.glob(path)]
    else:
        return [location]
    if not found:
        problem = "matches no file" if glob.has_magic(os.fspath(pattern)) else "does not exist"
        raise InputError(f"{redacted(pattern)} {problem}. Check the path.")
    return sorted(found)


def zarr_store(location: Location, read_only: bool = True) -> "Store":
    """The Zarr store in a folder, under a URL or, for reading, in a zip file."""
    from zarr.storage import FsspecStore, LocalStore

    location = absolute(location)
    if is_url(location):
        filesystem(location)
        zipped = read_only and redacted(location).endswith(".zip")
        return FsspecStore.from_url("zip://::" * zipped + location, read_only=read_only)
    if read_only and Path(location).is_file() and zipfile.is_zipfile(location):
        return _zip_store(location, *fingerprint(location).values())
    return LocalStore(location, read_only=read_only)


@lru_cache(maxsize=8)
def _zip_store(path: str, *version: Any) -> "Store":
    """Cached, because opening reads the list of all members. `version` is the cache key."""
    from zarr.core.sync import sync
    from zarr.storage import ZipStore

    return sync(ZipStore.open(path, mode="r"))
