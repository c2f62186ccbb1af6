"""Second chances for tasks that fail because storage or the network faltered."""

import errno
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_PAUSES = (0.1, 0.5, 2.0)
_PASSING_CODES = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY}
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, because the HTTP and cloud libraries derive theirs from no common class.
_PASSING_KINDS = ("ConnectionError", "TimeoutError", "PayloadError", "HTTPClientError")


def with_retries(function: Callable[..., T], *args: Any) -> T:
    for pause in _PAUSES:
        try:
            return function(*args)
        except Exception as error:
            if not _may_pass(error):
                raise
        time.sleep(pause)
    return function(*args)


def _may_pass(error: BaseException | None) -> bool:
    """Sources reword what their libraries raise, so the errors behind this one count too."""
    while error is not None:
        if (
            getattr(error, "errno", None) in _PASSING_CODES
            or getattr(error, "status", None) in _PASSING_STATUSES
            or any(kind.__name__.endswith(_PASSING_KINDS) for kind in type(error).__mro__)
        ):
            return True
        error = error.__context__
    return False
