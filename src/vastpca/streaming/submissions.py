"""Tasks on a cluster: sending them, waiting for them with deadlines, and always releasing them."""

import asyncio
import operator
import pickle
import queue
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from dask.task_spec import Task
from distributed import Client, Future, KilledWorker

from vastpca.errors import ClusterError
from vastpca.streaming.crew import Crew, lost
from vastpca.streaming.sealed import Sealed

_WATCH_INTERVAL = 0.25


def submit(
    client: Client,
    key: Any,
    function: Callable[..., Any],
    inputs: Sequence[Future],
    worker: str | None,
    priority: int = 0,
) -> Future:
    """Call a function on the inputs' values, on that worker for as long as it lives."""
    # Unpickled inside the task, where a missing module is an error and not the worker's death.
    sealed = Task(None, pickle.loads, pickle.dumps(Sealed(function)))
    place: dict[str, Any] = {"workers": [worker], "allow_other_workers": True} if worker else {}
    with warnings.catch_warnings():
        # An operand is large, but it is sent once a pass, and only so can Dask restore it.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(operator.call, sealed, *inputs, key=key, priority=priority, **place)


class Submissions:
    """The futures of one call or pass. However the block is left, Dask is told to drop them.

    While waiting, `look` is called now and then for the workers there are. It raises if the
    cluster has become unusable.
    """

    def __init__(self, crew: Crew, look: Callable[[], dict[str, int]]) -> None:
        self.futures: dict[Any, Future] = {}
        self._crew, self._look = crew, look
        self._events: queue.SimpleQueue = queue.SimpleQueue()
        self._watch()

    def __enter__(self) -> "Submissions":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        for future in self.futures.values():
            future.release()
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died on the same task, the last at "
                f"{error.last_worker.address}. They probably ran out of memory: give a smaller "
                "--memory or fewer --threads, or use larger workers."
            ) from None
        if isinstance(error, CancelledError) or (
            isinstance(error, Exception) and self._crew.client.status != "running"
        ):
            raise lost(self._crew.address) from None
        if isinstance(error, ImportError):
            self._look()  # A worker may have joined since the last look. If so, name it.

    def add(
        self,
        key: Any,
        function: Callable[..., Any],
        inputs: Sequence[Future],
        worker: str | None,
        priority: int = 0,
    ) -> None:
        self.futures[key] = submit(self._crew.client, key, function, inputs, worker, priority)
        self.futures[key].add_done_callback(lambda future: self._events.put(future.key))

    def release(self, key: Any) -> None:
        self.futures.pop(key).release()

    def next_finished(self) -> Any:
        """The key of a task that finished, or None if it is time to mind the workers instead."""
        try:
            key = self._events.get(timeout=max(self._next_look - time.monotonic(), 0))
        except queue.Empty:
            key = None
        if time.monotonic() >= self._next_look:
            self._watch()
        if key in self.futures and self.futures[key].status in ("error", "cancelled"):
            self.futures[key].result()
        return key

    def result(self, key: Any) -> Any:
        # Not `Future.result`, which waits for ever if the last worker dies at this moment.
        client: Any = self._crew.client
        gathering = client.gather(self.futures[key], asynchronous=True)
        fetch = asyncio.run_coroutine_threadsafe(gathering, client.loop.asyncio_loop)
        try:
            while not fetch.done():
                with suppress(TimeoutError):
                    fetch.exception(_WATCH_INTERVAL)
                    break
                self._watch()
            return fetch.result()
        finally:
            fetch.cancel()

    def _watch(self) -> None:
        self.workers = self._look()
        self._next_look = time.monotonic() + _WATCH_INTERVAL
