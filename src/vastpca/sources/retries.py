"""Repeats a call after a failure of storage or the network that may pass."""

import asyncio
import errno
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

PAUSES = (0.1, 0.5, 2.0)  # The seconds before each retry.
# s3fs reports a server's internal error as EREMOTEIO, which only Linux has.
_PASSING_CODES = ("EIO", "ESTALE", "EAGAIN", "EBUSY", "EREMOTEIO")
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, because the HTTP and cloud libraries derive theirs from no common class.
_PASSING_KINDS = ("ConnectionError", "TimeoutError", "PayloadError", "HTTPClientError")

T = TypeVar("T")


def with_retries(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call a function, and again after each pause if storage or the network failed briefly."""
    for pause in (*PAUSES, None):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not _may_retry(error, pause):
                raise
        time.sleep(pause or 0)
    raise AssertionError("the last attempt returns or raises")


async def with_async_retries(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    for pause in (*PAUSES, None):
        try:
            return await function(*args)
        except Exception as error:
            if not _may_retry(error, pause):
                raise
        await asyncio.sleep(pause or 0)
    raise AssertionError("the last attempt returns or raises")


def _may_retry(error: BaseException, pause: float | None) -> bool:
    """Whether the failure may pass. With no pause left, outer loops are told not to try either."""
    if pause is None:
        vars(error)["retried"] = True
    chain = causes(error)  # Sources reword what their libraries raise.
    return not any("retried" in vars(cause) for cause in chain) and any(
        errno.errorcode.get(getattr(cause, "errno", None) or 0) in _PASSING_CODES
        or getattr(cause, "status", None) in _PASSING_STATUSES
        or any(kind.__name__.endswith(_PASSING_KINDS) for kind in type(cause).__mro__)
        for cause in chain
    )


def causes(error: BaseException) -> list[BaseException]:
    """The error and those behind it, the earliest last."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
