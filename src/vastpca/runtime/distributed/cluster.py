"""The runtime of a `distributed` cluster."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from distributed import Client

from vastpca.runtime import machine
from vastpca.runtime.base import Callbacks, Graph, Resources, Runtime
from vastpca.runtime.distributed import remote
from vastpca.runtime.distributed.dispatch import Dispatch, PlacedCache, Submissions, submit
from vastpca.runtime.distributed.pool import WorkerPool
from vastpca.runtime.progress import Progress

T = TypeVar("T")


class ClusterRuntime(Runtime):
    """Runs on a client's workers. It changes nothing on the cluster, and never closes the client.

    `memory` and `threads` cap each worker, below its own limits. `expected` is the number of
    workers that a job queue was asked for.
    """

    def __init__(
        self,
        client: Client,
        progress: Progress,
        *,
        memory: int | None = None,
        threads: int | None = None,
        timeout: float = 60.0,
        expected: int | None = None,
    ) -> None:
        super().__init__(progress)
        self.client = client
        self._memory, self._threads = memory, threads
        self._caches: WeakSet[PlacedCache] = WeakSet()
        self._pool = WorkerPool(client, progress, timeout)
        self._pool.wait_for_workers(expected)

    def resources(self) -> Resources:
        free = machine.allowance(None) - machine.resident()
        return replace(self._pool.resources(self._memory, self._threads), driver_free=free)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        key, worker = _new_key("call"), next(iter(self._pool.present()))
        with Submissions(self._pool, self._pool.present) as tasks:
            tasks.add(key, partial(function, *args), [], worker)
            return tasks.result(key)

    def everywhere(self, function: Callable[..., T], *args: Any) -> T:
        """Workers that join later must pass the same call before they get a task."""
        return self._pool.everywhere(partial(function, *args))

    def tidy(self, function: Callable[[], None]) -> None:
        super().tidy(function)
        self._pool.tidy(function)

    def caches(self, sizes: Sequence[int]) -> list[Any]:
        """Neighbouring partitions share a worker, so that most merges move no data."""
        workers, caches = list(self._pool.ready()), []
        for index, size in enumerate(sizes):
            home = workers[index * len(workers) // len(sizes)]
            tag = remote.CacheTag(_new_key("cache"), size, home)
            future = submit(self.client, tag.key, partial(remote.new_cache, tag), [], home)
            caches.append(PlacedCache(tag, future))
        self._caches.update(caches)
        return caches

    def close(self) -> None:
        """Free the caches, which a notebook's last traceback would otherwise keep for ever."""
        for cache in list(self._caches):
            cache.future.release()

    def compute(self, graph: Graph, result: Any, on_done: Callbacks, threads: int) -> Any:
        with Submissions(self._pool, self._pool.ready) as tasks:
            return Dispatch(tasks, graph, on_done, threads).run(result)


def _new_key(name: str) -> str:
    return f"vastpca-{name}-{uuid.uuid4().hex}"
