"""A pass as a Dask graph, and the runtime that computes it on this process's threads."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from vastpca.errors import VastPCAError
from vastpca.streaming import machine
from vastpca.streaming.progress import Progress
from vastpca.streaming.retries import with_retries
from vastpca.streaming.sealed import Sealed
from vastpca.streaming.shelf import Shelf

T = TypeVar("T")
Graph = dict[Any, Any]
Ticks = Mapping[Any, Callable[[], None]]


@dataclass(frozen=True)
class Resources:
    """What a plan may use. On threads, the one worker is also the driver."""

    workers: int
    threads: int  # of each worker
    memory: int  # bytes that each worker may hold in all
    held: int  # bytes of those that it holds already
    driver_room: int | None = None  # bytes that a separate driver may add


class Runtime(ABC):
    """Where passes run, and where files are touched: the driver may not see them."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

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

    @abstractmethod
    def shelves(self, sizes: Sequence[int]) -> list[Any]:
        """An empty `Shelf` of each size, as graph values that live while the caller holds them."""

    @abstractmethod
    def compute(self, graph: Graph, result: Any, ticks: Ticks, threads: int) -> Any:
        """The value of `result`. `ticks` has a function for each span's key, to call when done.

        A worker runs at most `threads` of the graph's spans at once, each on one BLAS thread.
        """

    def fold(
        self,
        title: str,
        task: Callable[[slice, Shelf | None], T],
        spans: Sequence[slice],
        merge: Callable[[T, T], T],
        *,
        bytes_per_row: float,
        threads: int,
        shelves: Sequence[Any] = (),
    ) -> T:
        """One pass: `task` on each span, merged pairwise in a fixed order.

        The first spans get the shelves. Neither function may change its other arguments, and
        both must be safe to run twice.
        """
        sizes = [(span.stop - span.start) * bytes_per_row for span in spans]
        with self.progress.of_pass(title, sum(sizes)) as advance:
            if len(spans) == 1 and isinstance(self, ThreadRuntime):
                # Nothing to schedule: skip Dask, and let BLAS have the cores.
                only = with_retries(task, spans[0], shelves[0] if shelves else None)
                advance(sizes[0])
                return only
            graph, result, leaves = _tree(task, spans, merge, shelves)
            ticks = {key: partial(advance, n) for key, n in zip(leaves, sizes, strict=True)}
            return self.compute(graph, result, ticks, threads)


class ThreadRuntime(Runtime):
    """Dask's threaded scheduler: nothing to start."""

    def __init__(self, progress: Progress, memory: int | None, threads: int | None) -> None:
        super().__init__(progress)
        self._threads = threads or machine.cores()
        self._memory = machine.allowance(memory)

    def resources(self) -> Resources:
        machine.return_freed_memory()
        return Resources(1, self._threads, self._memory, machine.resident())

    def call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def shelves(self, sizes: Sequence[int]) -> list[Any]:
        return [Shelf(size) for size in sizes]

    def compute(self, graph: Graph, result: Any, ticks: Ticks, threads: int) -> Any:
        import dask.threaded

        def finished(key: Any, *_: Any) -> None:
            if key in ticks:
                ticks[key]()

        # A pool of our own: leaving it waits for running tasks, so none writes after a failure.
        with machine.one_blas_thread(), ThreadPoolExecutor(threads) as pool:
            callbacks = [(None, None, None, finished, None)]
            return dask.threaded.get(graph, result, pool=pool, callbacks=callbacks)


def _tree(
    task: Callable[..., Any],
    spans: Sequence[slice],
    merge: Callable[..., Any],
    shelves: Sequence[Any],
) -> tuple[Graph, Any, list[Any]]:
    """The graph, its result's key, and the key of each span."""
    from dask.task_spec import DataNode, Task, TaskRef

    # Fresh keys, or a cluster would answer from an earlier run over the same path.
    token = uuid.uuid4().hex
    graph: Graph = {}

    def add(name: str, function: Callable[..., Any], *args: Any) -> Any:
        key = (f"vastpca-{name}-{token}", len(graph))
        graph[key] = Task(key, function, *args)
        return key

    # The task holds the pass's operand, so it enters the graph once, not once a span.
    shared = TaskRef(add("operand", Sealed, DataNode(None, task)))
    level = leaves = [
        add("span", with_retries, shared, span, shelves[index] if index < len(shelves) else None)
        for index, span in enumerate(spans)
    ]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        odd_one = level[len(level) // 2 * 2 :]
        level = [add("merge", merge, TaskRef(a), TaskRef(b)) for a, b in pairs] + odd_one
    return graph, level[0], leaves
