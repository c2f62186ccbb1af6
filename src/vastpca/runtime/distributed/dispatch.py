"""Hands the graph of a pass to a cluster, a few partitions at a time.

Given the whole graph, Dask would place partitions without regard to their caches, on workers that
have not been probed, and more of them at once than the plan has memory for. Here each worker gets
neighbouring partitions, so that most merges move no data and few results wait for a partner.
Recovery stays with Dask: it recomputes whatever a dead worker held.
"""

import asyncio
import operator
import pickle
import queue
import time
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker

from vastpca.errors import ClusterError
from vastpca.runtime.base import Callbacks, Graph, PickledFunction
from vastpca.runtime.distributed import remote
from vastpca.runtime.distributed.pool import WorkerPool, lost


class PlacedCache(TaskRef):
    """A cache in a graph. It keeps the cache alive on its worker."""

    def __init__(self, tag: remote.CacheTag, future: Future) -> None:
        super().__init__(tag.key)
        self.tag, self.future = tag, future


class Dispatch:
    def __init__(
        self, tasks: "Submissions", graph: Graph, on_done: Callbacks, threads: int
    ) -> None:
        self._tasks, self._graph, self._on_done, self._threads = tasks, graph, on_done, threads
        self._needs = {
            key: [need for need in node.dependencies if need in graph]
            for key, node in graph.items()
        }
        self._users = defaultdict(set)  # that are not finished
        for key, needs in self._needs.items():
            for need in needs:
                self._users[need].add(key)
        self._caches = {
            key: value for key in on_done for value in graph[key].args if type(value) is PlacedCache
        }
        self._waiting: dict[str, deque] = defaultdict(deque)
        for key, cache in self._caches.items():
            self._waiting[cache.tag.home].append(key)
        workers, others = list(tasks.workers), [key for key in on_done if key not in self._caches]
        for index, key in enumerate(others):
            self._waiting[workers[index * len(workers) // len(others)]].append(key)
        self._sent: set[Any] = set()
        self._finished: set[Any] = set()
        self._running: dict[Any, str] = {}

    def run(self, result: Any) -> Any:
        for key in (key for key, needs in self._needs.items() if not needs):
            self._send(key, next(iter(self._tasks.workers)))
        while result not in self._finished or self._running:
            self._feed_workers()
            if (key := self._tasks.next_finished()) is not None:
                self._finish(key)
        return self._tasks.result(result)

    def _feed_workers(self) -> None:
        busy = Counter(self._running.values())
        for worker, own_threads in self._tasks.workers.items():
            slots = min(self._threads, own_threads)
            # One more task, queued behind the worker's threads, hides the round trip to here.
            spare = int(slots == own_threads)
            while busy[worker] < slots + spare:
                key = self._next_partition(worker, idle=busy[worker] < slots)
                if key is None:
                    break
                self._running[key] = worker
                busy[worker] += 1
                self._send(key, worker)

    def _next_partition(self, worker: str, idle: bool) -> Any:
        """The worker's own next partition or, if it is idle, one from the busiest worker."""
        if own := self._waiting[worker]:
            # The last one is left for whoever is free first.
            return own.popleft() if idle or len(own) > 1 or own[0] in self._caches else None
        offers = [
            partitions
            for owner, partitions in self._waiting.items()
            if idle and partitions and self._may_take(owner, partitions)
        ]
        return max(offers, key=len).pop() if offers else None

    def _may_take(self, owner: str, partitions: deque) -> bool:
        """Away from its cache a partition is read again, which pays only after a long wait."""
        has_cache = partitions[-1] in self._caches and owner in self._tasks.workers
        return not has_cache or len(partitions) > self._threads

    def _send(self, key: Any, worker: str | None) -> None:
        """Submit a node, and then each merge that lacked only this."""
        inputs = [self._tasks.futures[need] for need in self._needs[key]]
        cache = self._caches.get(key)
        if cache and cache.tag.home == worker:
            inputs.append(cache.future)
        node, keys = self._graph[key], [future.key for future in inputs]
        if key in self._on_done:
            tag = cache.tag if cache else None
            function = partial(remote.run_partition, node, keys, tag, self._threads)
            self._tasks.add(key, function, inputs, worker)
        else:
            # Merges go first, because they free memory.
            self._tasks.add(key, partial(remote.run_node, node, keys), inputs, worker, 1)
        self._sent.add(key)
        for user in self._users[key].difference(self._on_done):
            if self._sent.issuperset(self._needs[user]):
                self._send(user, None)

    def _finish(self, key: Any) -> None:
        self._finished.add(key)
        if self._running.pop(key, None):
            self._on_done[key]()
        for need in self._needs[key]:
            self._users[need].discard(key)
            if not self._users[need]:
                self._tasks.release(need)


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
    payload = Task(None, pickle.loads, pickle.dumps(PickledFunction(function)))
    place: dict[str, Any] = {"workers": [worker], "allow_other_workers": True} if worker else {}
    with warnings.catch_warnings():
        # An operand is large, but it is sent once a pass, and only so can Dask restore it.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(operator.call, payload, *inputs, key=key, priority=priority, **place)


class Submissions:
    """The futures of one call or pass. However the block is left, Dask is told to drop them.

    While waiting, `look` is called now and then for the workers there are. It raises if the
    cluster has become unusable.
    """

    def __init__(self, pool: WorkerPool, look: Callable[[], dict[str, int]]) -> None:
        self.futures: dict[Any, Future] = {}
        self._pool, self._look = pool, look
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
            isinstance(error, Exception) and self._pool.client.status != "running"
        ):
            raise lost(self._pool.address) from None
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
        self.futures[key] = submit(self._pool.client, key, function, inputs, worker, priority)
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
        client: Any = self._pool.client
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
