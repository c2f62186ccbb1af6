"""Results of passes, saved so that a resumed run can skip them."""

import hashlib
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from vastpca.runtime.base import Runtime

Arrays = list[np.ndarray]


class CheckpointStore(Protocol):
    def save_checkpoint(self, key: str, arrays: Arrays) -> None: ...
    def load_checkpoint(self, key: str) -> Arrays | None: ...


class Checkpoints:
    """The driver is deterministic, so a resumed run asks for the same passes in the same order.

    A key covers all that a pass was given, so one whose plan has changed is computed again.
    """

    def __init__(
        self, runtime: Runtime, store: CheckpointStore | None = None, resume: bool = False
    ) -> None:
        self._runtime, self._store, self._resume = runtime, store, resume
        self._asked = 0

    def once(
        self, title: str, facts: Any, operand: np.ndarray | None, compute: Callable[[], Arrays]
    ) -> Arrays:
        if self._store is None:
            return compute()
        self._asked += 1
        digest = hashlib.sha256(repr((title, facts)).encode())
        if operand is not None:
            digest.update(np.ascontiguousarray(operand).data)
        key = f"{self._asked}-{digest.hexdigest()[:16]}"
        saved = self._runtime.call(self._store.load_checkpoint, key) if self._resume else None
        if saved is not None:
            progress = self._runtime.progress
            progress.passes += 1
            progress.say(f"pass {progress.passes}: {title}: restored from its checkpoint")
            return saved
        arrays = compute()
        self._runtime.call(self._store.save_checkpoint, key, arrays)
        return arrays
