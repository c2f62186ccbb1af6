"""Where data lies: an absolute path, or a URL that fsspec opens.

All access to URLs goes through here, so that it gets the job's storage options, retries after a
passing failure, sees no cached listing, and keeps secrets out of messages.
"""

import glob
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

from vastpca.errors import InputError, VastPCAError
from vastpca.sources.retries import with_retries

if TYPE_CHECKING:
    from zarr.abc.store import Store

Location: TypeAlias = "str | os.PathLike[str]"

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "http": "aiohttp", "https": "aiohttp"}
_REMOTE_VERSIONS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime")
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|credential|connection|headers", re.I)
_READ_AHEAD = 1 << 22

T = TypeVar("T")
_storage_options: ContextVar[Mapping[str, Any]] = ContextVar("storage_options")


def storage_options() -> Mapping[str, Any]:
    """Those of the innermost `using` block."""
    return _storage_options.get({})


@contextmanager
def using(options: Mapping[str, Any] | None) -> Iterator[None]:
    """Open URLs with these fsspec options inside the block. None keeps the present ones.

    They belong to this thread, so jobs that share a process keep their credentials apart. A
    function for another thread or process takes them along through `carrying`.
    """
    token = _storage_options.set(storage_options() if options is None else options)
    try:
        yield
    finally:
        _storage_options.reset(token)


def carrying(function: Callable[..., T]) -> Callable[..., T]:
    """The function, to be run anywhere with the storage options that are in use here."""
    return _Carrying(function, storage_options())


class _Carrying:
    """A plain class and not a `partial`, whose repr would put the options into Dask's logs."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._function, self._options = function, options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with using(self._options):
            return self._function(*args, **kwargs)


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
            "saved with the result. Give credentials with --storage-option."
        )
    return text.rstrip("/")


def redacted(location: Location) -> str:
    """The location for messages and records: without credentials or a query."""
    text = os.fspath(location)
    return _SECRETS.sub("", text) if is_url(text) else text


def reason(error: BaseException) -> str:
    """What a library's error says, on one line and without secrets of URLs or storage options."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for secret in _secrets_in(storage_options()):
        text = text.replace(secret, "***")
    return _SECRETS.sub("", " ".join(text.split())).rstrip(".")


def _secrets_in(options: Mapping[str, Any], all_secret: bool = False) -> Iterator[str]:
    for key, value in options.items():
        is_secret = all_secret or bool(_SECRET_OPTION.search(key))
        if isinstance(value, Mapping):
            yield from _secrets_in(value, is_secret)
        elif is_secret and isinstance(value, str) and value:
            yield value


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
        return fsspec.url_to_fs(url, **_options_for(url))
    except (ImportError, ValueError, TypeError) as error:
        package = _PACKAGES.get(url.partition(":")[0])
        missing = package and isinstance(error, ImportError)
        remedy = f"Run `pip install {package}`" if missing else "Check it and --storage-option"
        raise InputError(f"Cannot open {redacted(url)}: {reason(error)}. {remedy}.") from None


def _options_for(url: str) -> dict[str, Any]:
    """A job may read from a bucket and from a web server, which must not get the bucket's keys.

    Options under a protocol's name are for it alone. Of the others, web servers get `headers`.
    """
    from fsspec import available_protocols

    given, protocol = storage_options(), url.partition(":")[0]
    is_web, protocols = protocol in ("http", "https"), available_protocols()
    common = {
        key: value
        for key, value in given.items()
        if key not in protocols and (key == "headers") == is_web
    }
    # Other processes write too, so a remembered listing could be wrong.
    options = common | given.get(protocol, {}) | {"use_listings_cache": False}
    if protocol in ("s3", "s3a"):  # botocore's pool of 10 would limit concurrent range reads.
        options["config_kwargs"] = {"max_pool_connections": 64} | options.get("config_kwargs", {})
    return options


def is_folder(location: str) -> bool:
    """A web server lists nothing, so there it is a folder if it holds Zarr metadata."""
    if not is_url(location):
        return Path(location).is_dir()
    if not location.startswith("http"):
        return _info(location).get("type") == "directory"
    return "?" not in location and any(_info(f"{location}/{key}") for key in _ZARR_METADATA)


def _info(url: str) -> dict[str, Any]:
    """Empty if nothing is there. fsspec's `exists` would say that of a busy server too."""
    files, path = filesystem(url)
    try:
        return with_retries(files.info, path)
    except FileNotFoundError as error:
        if "retried" in vars(error):
            raise OSError(reason(error.__cause__ or error)) from error
        return {}


def open_binary(location: Location) -> IO[bytes]:
    """An open file, for the caller to close."""
    with reading(location):
        if not is_url(location):
            return Path(location).open("rb")
        from fsspec.spec import AbstractBufferedFile

        files, path = filesystem(os.fspath(location))
        file = with_retries(files.open, path, "rb", cache_type="none")
        ranged = isinstance(file, AbstractBufferedFile) and file.size is not None
        return io.BufferedReader(_RemoteFile(file)) if ranged else file


class _RemoteFile(io.RawIOBase):
    """Reads ahead only as far as it has just read in sequence, so that seeking wastes no bytes."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0
        self._start, self._fetched = 0, b""
        self._in_sequence = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, offset = memoryview(buffer).cast("B"), self._position - self._start
        if not 0 <= offset < len(self._fetched):
            follows = offset == len(self._fetched)
            self._in_sequence = self._in_sequence + offset if follows else 0
            length = max(len(target), min(4 * self._in_sequence, _READ_AHEAD))
            self._fetched = with_retries(self._fetch, length)
            self._start, offset = self._position, 0
        found = memoryview(self._fetched)[offset : offset + len(target)]
        target[: len(found)] = found
        self._position += len(found)
        return len(found)

    def readall(self) -> bytes:
        content = with_retries(self._fetch, -1)
        self._position += len(content)
        return content

    def _fetch(self, length: int) -> bytes:
        self._file.seek(self._position)
        return self._file.read(length) if self._position < self._file.size else b""


def fingerprint(location: Location) -> dict[str, Any]:
    """JSON that changes when one file does."""
    with reading(location):
        if not is_url(location):
            status = Path(location).stat()
            return {"size": status.st_size, "modified": status.st_mtime_ns}
        files, path = filesystem(os.fspath(location))
        return remote_fingerprint(with_retries(files.info, path))


def remote_fingerprint(info: dict[str, Any]) -> dict[str, Any]:
    """The same from an entry of an fsspec listing."""
    version = next((str(info[key]) for key in _REMOTE_VERSIONS if info.get(key)), None)
    return {"size": info.get("size"), "modified": version}


def expand(pattern: Location) -> list[str]:
    """The absolute locations that a glob matches, sorted.

    A name that exists is no pattern, and neither is a folder that exists: `run[1]/*.txt`.
    """
    location = absolute(pattern)
    if is_url(location) and (location.startswith("http") or not glob.has_magic(location)):
        return [location]
    with reading(location):
        literal, rest = _split_at_pattern(location)
        if not rest:
            found = [location] if is_url(location) or Path(location).exists() else []
        elif is_url(location):
            files, path = filesystem(literal)
            matches = with_retries(files.glob, f"{glob.escape(path.rstrip('/'))}/{rest}")
            found = [files.unstrip_protocol(match) for match in matches]
        else:
            matches = glob.glob(glob.escape(literal) + rest, recursive=True)  # noqa: PTH207
            found = [absolute(match) for match in matches]
    if not found:
        problem = "matches no file" if rest else "does not exist"
        raise InputError(f"{redacted(pattern)} {problem}. Check the path.")
    return sorted(found)


def _split_at_pattern(location: str) -> tuple[str, str]:
    """Split before the first part that looks like a pattern and names nothing that exists."""
    for part in re.finditer(r"[^/]+", location):
        name = location[: part.end()]
        if glob.has_magic(part[0]) and not (_info(name) if is_url(name) else Path(name).exists()):
            return location[: part.start()], location[part.start() :]
    return location, ""


def zarr_store(location: Location, read_only: bool = True) -> "Store":
    """The Zarr store in a folder, under a URL or, for reading, in a zip file."""
    from zarr.storage import LocalStore

    location = absolute(location)
    if is_url(location):
        filesystem(location)
        options = _options_for(location)
        if read_only and redacted(location).endswith(".zip"):
            location, options = f"zip://::{location}", {location.partition(":")[0]: options}
        from vastpca.sources.zarr_adapters import RetryingStore

        # Some fsspec releases let zipfile's KeyError through for a member that is absent.
        absent = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
        allowed = (*absent, KeyError) if location.startswith("zip://") else absent
        return RetryingStore.from_url(location, options, read_only, allowed)
    if read_only and Path(location).is_file() and zipfile.is_zipfile(location):
        return _zip_store(location, *fingerprint(location).values())
    return LocalStore(location, read_only=read_only)


@lru_cache(maxsize=8)
def _zip_store(path: str, *version: Any) -> "Store":
    """Cached, because opening reads the list of all members. `version` is the cache key."""
    from zarr.core.sync import sync
    from zarr.storage import ZipStore

    return sync(ZipStore.open(path, mode="r"))
