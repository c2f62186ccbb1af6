"""A Zarr store under a URL. It is apart from `locations`, which must not import Zarr."""

import asyncio
from typing import Any

from zarr.storage import FsspecStore

from vastpca.sources.locations import PAUSES, may_retry


class RetryingStore(FsspecStore):
    """Repeats only the request that failed, and not the whole partition that it belongs to."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        for pause in (*PAUSES, None):
            try:
                return await super().get(key, prototype, byte_range)
            except Exception as error:
                if not may_retry(error, pause):
                    raise
            await asyncio.sleep(pause or 0)
        raise AssertionError("the last attempt returns or raises")
