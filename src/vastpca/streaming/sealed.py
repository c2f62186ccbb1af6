"""Functions that a worker unpickles one at a time.

Unpickling imports libraries. On a new worker several threads do that at once, and threads that
enter one package by different modules can leave it half loaded for good.
"""

import pickle
import threading
from collections.abc import Callable
from typing import Any

_LOCK = threading.RLock()


class Sealed:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        import cloudpickle

        return unsealed, (cloudpickle.dumps(self._function),)


def unsealed(payload: bytes) -> Sealed:
    with _LOCK:
        return Sealed(pickle.loads(payload))
