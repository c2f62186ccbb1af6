"""The runtime of a `distributed` cluster. A pass is one graph, with a worker for each partition.

Neighbouring partitions prefer the same worker, so that most merges move no data. Dask places the
merges, lets idle workers steal, and recomputes lost results. Once a worker keeps a partition's
data, the partition is restricted to it, because Dask cannot see what fetching it again costs.
"""

import operator
import pickle
import queue
import re
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker, span

from vastpca.errors import ClusterError
from vastpca.runtime import machine
from vastpca.runtime.base import Resources, Runtime, pairwise
from vastpca.runtime.distributed import remote
from vastpca.runtime.distributed.pool import WorkerPool, lost
from vastpca.runtime.distributed.remote import Pickled
from vastpca.runtime.progress import Progress
from vastpca.sources.locations import carrying

T = TypeVar("T")
_WATCH_INTERVAL = 0.25
_MOST_LOSSES = 3  # of workers on one task, as Dask allows by default
_WARNING_FILTERS = threading.Lock()  # They belong to the process, so runs in threads take turns.


class ClusterRuntime(Runtime):
    """Runs on a client's workers. It changes nothing on the cluster, and never closes the client.

    `memory` and `threads` cap each worker, below its own limits, and `driver_memory` this process.
    `expected` is the number of workers that a job queue was asked for.
    """

    def __init__(
        self,
        client: Client,
        progress: Progress,
        *,
        memory: int | None = None,
        driver_memory: int | None = None,
        threads: int | None = None,
        timeout: float = 60.0,
        expected: int | None = None,
    ) -> None:
        super().__init__(progress)
        self.client, self._run = client, uuid.uuid4().hex
        self._memory, self._driver_memory, self._threads = memory, driver_memory, threads
        self._leases: dict[str, Future] = {}
        self._homes: dict[tuple[int, int], str] = {}  # the worker that last ran each partition
        self._pool = WorkerPool(client, progress, timeout)
        try:
            self._pool.wait_for_workers(expected)
        except BaseException:
            self.close()
            raise

    def resources(self) -> Resources:
        free = (self._driver_memory or machine.allowance(None)) - machine.resident()
        return replace(self._pool.resources(self._memory, self._threads), driver_free=free)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        task = _sealed(remote.call, Pickled.of(carrying(partial(function, *args))))
        name = getattr(function, "__name__", "call")
        for _ in range(_MOST_LOSSES + 1):
            workers, key = self._pool.present(), _new_key(name)
            with self._reported():
                (future,) = self._submit({key: task(key)}, [key], {key: next(iter(workers))})
                try:
                    if (found := self._wait(future, self._pool.present, [workers])) is not None:
                        return found[0]
                finally:
                    future.release()
        raise _killed(next(iter(workers)))

    def call_here(self, function: Callable[..., T], *args: Any) -> T:
        with self.client.as_current():
            return function(*args)

    def everywhere(self, function: Callable[..., T], *args: Any) -> T:
        """Workers that join later must pass the same call before they get a task."""
        return self._pool.everywhere(carrying(partial(function, *args)))

    def tidy(self, function: Callable[[], None]) -> None:
        super().tidy(function)
        self._pool.tidy(carrying(function))

    def with_kept(self, function: Callable[[Any], T]) -> list[T]:
        answers = self._pool.each(partial(remote.with_kept, self._run, function))
        return [values[worker] for worker, values in answers.items() if worker in values]

    def close(self) -> None:
        while self._leases:
            self._leases.popitem()[1].release()
        self._pool.close()

    def _fold(
        self,
        title: str,
        task: Callable[[slice, Any], T],
        partitions: Sequence[slice],
        merge: Callable[[T, T], T],
        on_done: Callable[[int], None],
        threads: int,
    ) -> T:
        shared = Pickled.of(remote.Pass(self._run, task, merge, self._factory, threads))
        graph = _PassGraph(title, shared, partitions)
        homes = [self._homes.get((rows.start, rows.stop)) for rows in partitions]
        workers = self._workers()
        # While a worker has no partition, it may steal some.
        pinned = [home in workers for home in homes] if workers.keys() <= set(homes) else []
        places = _placed(partitions, homes, list(workers))
        losses = [0] * len(partitions)
        waiting: dict[int, Any] = dict.fromkeys(range(len(partitions)))  # unfinished, with futures
        futures: list[Future] = []

        def finished(index: int) -> None:
            future = waiting.pop(index)
            on_done(index)
            if future is not futures[-1]:
                future.release()

        try:
            with self._reported(), span("vastpca", title):
                while True:
                    tasks, leaves, root = graph.on(places)
                    keys = [*(leaves[index] for index in waiting), root]
                    strict = {key for key, pin in zip(leaves, pinned, strict=False) if pin}
                    # Submitted before the earlier ones are released, so that Dask keeps their work.
                    earlier, futures = (
                        futures,
                        self._submit(tasks, keys, dict(zip(leaves, places, strict=True)), strict),
                    )
                    for future in earlier:
                        future.release()
                    waiting = dict(zip(waiting, futures, strict=False))
                    callbacks: dict[Any, Any] = {
                        f: partial(finished, i) for i, f in waiting.items()
                    }
                    needed = [{worker} for worker in set(places)]
                    if found := self._wait(futures[-1], self._workers, needed, callbacks):
                        break
                    for index in waiting:
                        losses[index] += places[index] not in self._leases
                        if losses[index] > _MOST_LOSSES:
                            raise _killed(places[index])
                    places = _placed(partitions, places, list(self._workers()))
        finally:
            for future in futures:
                future.release()
        for index in waiting:
            on_done(index)
        value, visits = found[0]
        for rows, worker, leased in visits:
            if self._factory:
                self._homes[rows.start, rows.stop] = worker
            if not leased and worker in self._leases:
                self._leases.pop(worker).release()
        return value

    def _workers(self) -> dict[str, int]:
        """Those that may be given a partition, each with a lease on the run's state."""
        workers = self._pool.ready()
        for worker in self._leases.keys() - workers.keys():
            self._leases.pop(worker).release()
        new = {_new_key("lease"): worker for worker in workers.keys() - self._leases.keys()}
        if new:
            tasks = {key: _sealed(remote.Lease, self._run)(key) for key in new}
            futures = self._submit(tasks, list(new), new, new, priority=1)
            self._leases.update(zip(new.values(), futures, strict=True))
        return workers

    def _submit(
        self,
        tasks: dict[Any, Task],
        keys: list[Any],
        places: dict[Any, str],
        strict: Collection[Any] = (),
        priority: int = 0,
    ) -> list[Future]:
        """Futures for the keys. A task prefers its place, or if `strict` is restricted to it."""
        # The scheduler calls these with each key, so they name nothing but the standard library.
        workers = {key: [places[key]] if key in places else [] for key in tasks}
        loose = {key: key not in strict for key in tasks}
        annotations = dask.annotate(workers=workers.get, allow_other_workers=loose.get)
        with annotations, _WARNING_FILTERS, warnings.catch_warnings():
            # An operand is large, but it is sent once a pass, and only so can Dask restore it.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.get(tasks, keys, sync=False, priority=priority)

    def _wait(
        self,
        future: Future,
        look: Callable[[], dict[str, int]],
        needed: Sequence[Collection[str]],
        callbacks: dict[Future, Callable[[], None]] | None = None,
    ) -> tuple[Any] | None:
        """The future's value in a tuple, or None once all workers of one `needed` group are gone.

        Dask would let tasks wait for such workers for ever, even some that only prefer them.
        `look` gives the workers there are, and raises if the cluster has become unusable.
        """
        events: queue.SimpleQueue = queue.SimpleQueue()
        for other, callback in (callbacks or {}).items():
            other.add_done_callback(lambda _, callback=callback: events.put(callback))

        def fetch() -> None:
            try:
                events.put((future.result(),))
            except BaseException as error:
                events.put(error)

        threading.Thread(target=fetch, daemon=True).start()
        while True:
            next_look = time.monotonic() + _WATCH_INTERVAL
            for event in _until(events, next_look):
                if isinstance(event, BaseException):
                    raise event
                if isinstance(event, tuple):
                    return event
                event()
            workers = look().keys()
            if any(workers.isdisjoint(group) for group in needed):
                return None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """Reword the failures of the cluster itself."""
        try:
            yield
        except KilledWorker as error:
            raise _killed(error.last_worker.address) from None
        except CancelledError:
            raise lost(self._pool.address) from None
        except Exception as error:
            if self.client.status != "running":
                raise lost(self._pool.address) from None
            if isinstance(error, ImportError):
                self._pool.present()  # A worker may have joined since the last look. Name it.
            raise


class _PassGraph:
    """When a partition moves, only its key and those above it change. The rest is not redone."""

    def __init__(self, title: str, shared: Pickled, partitions: Sequence[slice]) -> None:
        self._shared, self._partitions = shared, partitions
        self._operand, self._leaf, self._merge = map(_new_key, ("operand", title, "merge"))
        self._moves, self._places = [0] * len(partitions), [""] * len(partitions)

    def on(self, places: list[str]) -> tuple[dict[Any, Task], list[Any], Any]:
        """The tasks, the key of each partition, and the key of the result."""
        # The task holds the pass's operand, so it enters the graph once, not once a partition.
        tasks: dict[Any, Task] = {}
        tasks[self._operand] = _sealed(operator.getitem, [self._shared], 0)(self._operand)
        operand, merge, leaves = TaskRef(self._operand), _sealed(remote.run_merge), []
        for index, (rows, place) in enumerate(zip(self._partitions, places, strict=True)):
            self._moves[index] += place != self._places[index]
            leaves.append(key := (self._leaf, index, self._moves[index]))
            tasks[key] = _sealed(remote.run_partition, rows, place)(key, operand)
        self._places = places

        def merged(first: Any, second: Any) -> Any:
            key = (self._merge, len(tasks), first[2] + second[2])
            tasks[key] = merge(key, operand, TaskRef(first), TaskRef(second))
            return key

        return tasks, leaves, pairwise(leaves, merged)


def _placed(
    partitions: Sequence[slice], homes: Sequence[str | None], workers: list[str]
) -> list[str]:
    """Each partition's home, if it lives. New partitions go by position, orphans to the idlest."""
    length, places = 2 * partitions[-1].stop, []
    load = Counter(dict.fromkeys(workers, 0))
    load.update(home for home in homes if home and home in load)
    for rows, home in zip(partitions, homes, strict=True):
        if home is None:
            home = workers[(rows.start + rows.stop) * len(workers) // length]
        elif home not in load:
            load[home := min(load, key=load.__getitem__)] += 1
        places.append(home)
    return places


def _sealed(function: Callable[..., Any], *args: Any) -> Callable[..., Task]:
    """Makes tasks that unpickle the function themselves. They take a key and more arguments.

    A module that is missing is then the task's error. Otherwise it would kill the worker.
    """
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(partial(function, *args), 5, buffer_callback=buffers.append)
    load = Task(None, partial(pickle.loads, header, buffers=list(map(np.asarray, buffers))))
    return lambda key, *more: Task(key, operator.call, load, *more)


def _new_key(name: str) -> str:
    """The dashboard shows the words. Without a fresh token, Dask would reuse earlier results."""
    return "-".join(["vastpca", *re.findall("[A-Za-z]+", name), uuid.uuid4().hex])


def _until(events: queue.SimpleQueue, deadline: float) -> Iterator[Any]:
    while (left := deadline - time.monotonic()) > 0:
        try:
            yield events.get(timeout=left)
        except queue.Empty:
            return


def _killed(worker: str) -> ClusterError:
    return ClusterError(
        f"{_MOST_LOSSES + 1} workers died on the same task, the last at {worker}. They probably "
        "ran out of memory: give a smaller --memory or fewer --threads, or use larger workers."
    )
