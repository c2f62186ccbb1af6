"""Stores for zarr-python. They are apart from their users, because Zarr is slow to import."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore

from vastpca.sources.retries import with_async_retries


class RetryingStore(FsspecStore):
    """A store under a URL, which repeats a failed request and not its whole task."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return await with_async_retries(super().get, key, prototype, byte_range)

    async def exists(self, key: str) -> bool:
        return await with_async_retries(super().exists, key)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        list_dir = super().list_dir

        async def listed() -> list[str]:
            return [name async for name in list_dir(prefix)]

        for name in await with_async_retries(listed):
            yield name


class ChunkFiles(Store):
    """The chunks of an array that vastpca writes, in a `store.paths.StorePath`.

    Zarr's own stores would read an absent file as the fill value, and would let a task that
    outlives its run create the deleted folder again.
    """

    supports_writes, supports_deletes, supports_listing = True, False, False

    def __init__(self, folder: Any, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self.folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChunkFiles) and other.folder == self.folder

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if not self.read_only:
            return None  # Writers replace whole files, so there is nothing to merge with.
        start, end = None, None
        if isinstance(byte_range, RangeByteRequest):
            start, end = byte_range.start, byte_range.end
        elif isinstance(byte_range, SuffixByteRequest):
            start = -byte_range.suffix
        elif byte_range is not None:
            start = byte_range.offset
        content = await asyncio.to_thread((self.folder / key).read, start, end)
        if not content or (end and len(content) < end - (start or 0)):
            raise OSError(f"the file {key} is too short")
        return prototype.buffer.from_bytes(content)

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread((self.folder / key).write, value.as_numpy_array().data)

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Reading and writing chunks needs only `get` and `set`.")

    get_partial_values = exists = delete = list = list_prefix = list_dir = _unused
