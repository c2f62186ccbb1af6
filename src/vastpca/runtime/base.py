"""The interface of a runtime, a pass as a Dask graph, and the runtime on this process's threads."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from vastpca.errors import VastPCAError
from vastpca.runtime import machine
from vastpca.runtime.progress import Progress
from vastpca.sources.locations import carrying, with_retries

T = TypeVar("T")


@dataclass(frozen=True)
class Resources:
    """What a plan may use. On threads, the one worker is also the driver."""

    workers: int
    threads: int  # of each worker
    memory: int  # bytes that each worker may hold in all
    held: int  # bytes of those that it holds already
    driver_free: int | None = None  # bytes that a separate driver may add


class Runtime(ABC):
    """Where passes run, and where files are touched: the driver may not see them."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._factory: Callable[[], Any] | None = None

    @abstractmethod
    def resources(self) -> Resources:
        """What there is at this moment."""

    @abstractmethod
    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function once, where the data can be seen."""

    def everywhere(self, function: Callable[..., T], *args: Any) -> T:
        """Look at files from every worker. One that fails, or sees something else, is named."""
        return self.call(function, *args)

    def tidy(self, function: Callable[[], None]) -> None:
        """Clean up, here and on the workers that are left, without waiting long or failing."""
        with suppress(VastPCAError):
            function()

    def call_here(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function in this process. The runtime computes the Dask arrays that it opens."""
        return function(*args)

    def keep(self, factory: Callable[[], Any]) -> None:
        """From now on, give each task its worker's one `factory()`, as the second argument.

        A partition returns to the worker that ran it, but must cope with a fresh object. The
        object's `close()` is called when the runtime closes or its client dies.
        """
        self._factory = factory

    @abstractmethod
    def with_kept(self, function: Callable[[Any], T]) -> list[T]:
        """The function's value for the kept object of each worker that has one."""

    @abstractmethod
    def close(self) -> None:
        """Free what the workers keep."""

    def fold(
        self,
        title: str,
        task: Callable[[slice, Any], T],
        partitions: Sequence[slice],
        merge: Callable[[T, T], T],
        *,
        bytes_per_row: float,
        threads: int,
    ) -> T:
        """One pass: `task` on each partition, merged pairwise in a fixed order.

        A worker runs at most `threads` tasks at once, each on one BLAS thread. Neither function
        may change its arguments, but for the kept object, and both must be safe to run twice.
        """
        sizes = [(partition.stop - partition.start) * bytes_per_row for partition in partitions]
        with self.progress.of_pass(title, sum(sizes)) as advance:
            task = carrying(partial(with_retries, task))
            return self._fold(
                title, task, partitions, merge, lambda at: advance(sizes[at]), threads
            )

    @abstractmethod
    def _fold(
        self,
        title: str,
        task: Callable[[slice, Any], T],
        partitions: Sequence[slice],
        merge: Callable[[T, T], T],
        on_done: Callable[[int], None],
        threads: int,
    ) -> T:
        """`on_done` takes the index of each partition as it is finished."""


class ThreadRuntime(Runtime):
    """Dask's threaded scheduler: nothing to start. `ceiling` caps whatever `memory` asks for."""

    def __init__(
        self,
        progress: Progress,
        memory: int | None,
        threads: int | None,
        ceiling: int | None = None,
    ) -> None:
        super().__init__(progress)
        self._threads = threads or machine.cores()
        self._memory = min(machine.allowance(memory), ceiling or sys.maxsize)
        self._kept: Any = None

    def resources(self) -> Resources:
        machine.return_freed_memory()
        return Resources(1, self._threads, self._memory, machine.resident())

    def call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def keep(self, factory: Callable[[], Any]) -> None:
        self.close()
        self._kept = factory()

    def with_kept(self, function: Callable[[Any], T]) -> list[T]:
        return [] if self._kept is None else [function(self._kept)]

    def close(self) -> None:
        self.with_kept(lambda kept: kept.close())
        self._kept = None

    def _fold(
        self,
        title: str,
        task: Callable[[slice, Any], T],
        partitions: Sequence[slice],
        merge: Callable[[T, T], T],
        on_done: Callable[[int], None],
        threads: int,
    ) -> T:
        if len(partitions) == 1:  # Nothing to schedule: skip Dask, and let BLAS have the cores.
            only = task(partitions[0], self._kept)
            on_done(0)
            return only

        import dask.threaded

        def finished(key: Any, *_: Any) -> None:
            if key[0] == "partition":
                on_done(key[1])

        graph, result = _tree(task, partitions, merge, self._kept)
        # A pool of our own: leaving it waits for running tasks, so none writes after a failure.
        with machine.one_blas_thread(), ThreadPoolExecutor(threads) as pool:
            callbacks = [(None, None, None, finished, None)]
            return dask.threaded.get(graph, result, pool=pool, callbacks=callbacks)


def pairwise(items: list[T], combine: Callable[[T, T], T]) -> T:
    """The fixed tree of merges, which makes a result the same on any number of workers."""
    while len(items) > 1:
        odd_one = items[len(items) // 2 * 2 :]
        items = [combine(a, b) for a, b in zip(items[::2], items[1::2], strict=False)] + odd_one
    return items[0]


def _tree(
    task: Callable[..., Any],
    partitions: Sequence[slice],
    merge: Callable[..., Any],
    kept: Any,
) -> tuple[dict[Any, Any], Any]:
    """A pass as a graph for threads, and its result's key."""
    from dask.task_spec import Task, TaskRef

    graph: dict[Any, Any] = {}

    def add(name: str, function: Callable[..., Any], *inputs: Any) -> Any:
        key = (name, len(graph))
        graph[key] = Task(key, function, *map(TaskRef, inputs))
        return key

    leaves = [add("partition", partial(task, rows, kept)) for rows in partitions]
    return graph, pairwise(leaves, partial(add, "merge", merge))
