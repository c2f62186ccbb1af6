"""The interface of a runtime, a pass as a Dask graph, and the runtime on this process's threads."""

import errno
import pickle
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from vastpca.errors import VastPCAError
from vastpca.runtime import machine
from vastpca.runtime.block_cache import BlockCache
from vastpca.runtime.progress import Progress

T = TypeVar("T")
Graph = dict[Any, Any]
Callbacks = Mapping[Any, Callable[[], None]]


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
    def caches(self, sizes: Sequence[int]) -> list[Any]:
        """Empty caches of these sizes, as graph values that live while the caller holds them."""

    @abstractmethod
    def compute(self, graph: Graph, result: Any, on_done: Callbacks, threads: int) -> Any:
        """The value of `result`. `on_done` maps each partition's key to its callback.

        A worker runs at most `threads` of the graph's partitions at once, each on one BLAS thread.
        """

    def fold(
        self,
        title: str,
        task: Callable[[slice, BlockCache | None], T],
        partitions: Sequence[slice],
        merge: Callable[[T, T], T],
        *,
        bytes_per_row: float,
        threads: int,
        caches: Sequence[Any] = (),
    ) -> T:
        """One pass: `task` on each partition, merged pairwise in a fixed order.

        The first partitions get the caches. Neither function may change its other arguments,
        and both must be safe to run twice.
        """
        sizes = [(partition.stop - partition.start) * bytes_per_row for partition in partitions]
        with self.progress.of_pass(title, sum(sizes)) as advance:
            if len(partitions) == 1 and isinstance(self, ThreadRuntime):
                # Nothing to schedule: skip Dask, and let BLAS have the cores.
                only = with_retries(task, partitions[0], caches[0] if caches else None)
                advance(sizes[0])
                return only
            graph, result, leaves = _tree(task, partitions, merge, caches)
            on_done = {key: partial(advance, n) for key, n in zip(leaves, sizes, strict=True)}
            return self.compute(graph, result, on_done, threads)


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

    def caches(self, sizes: Sequence[int]) -> list[Any]:
        return [BlockCache(size) for size in sizes]

    def compute(self, graph: Graph, result: Any, on_done: Callbacks, threads: int) -> Any:
        import dask.threaded

        def finished(key: Any, *_: Any) -> None:
            if key in on_done:
                on_done[key]()

        # A pool of our own: leaving it waits for running tasks, so none writes after a failure.
        with machine.one_blas_thread(), ThreadPoolExecutor(threads) as pool:
            callbacks = [(None, None, None, finished, None)]
            return dask.threaded.get(graph, result, pool=pool, callbacks=callbacks)


def _tree(
    task: Callable[..., Any],
    partitions: Sequence[slice],
    merge: Callable[..., Any],
    caches: Sequence[Any],
) -> tuple[Graph, Any, list[Any]]:
    """The graph, its result's key, and the key of each partition."""
    from dask.task_spec import DataNode, Task, TaskRef

    # Fresh keys, or a cluster would answer from an earlier run over the same path.
    token = uuid.uuid4().hex
    graph: Graph = {}

    def add(name: str, function: Callable[..., Any], *args: Any) -> Any:
        key = (f"vastpca-{name}-{token}", len(graph))
        graph[key] = Task(key, function, *args)
        return key

    # The task holds the pass's operand, so it enters the graph once, not once a task.
    shared = TaskRef(add("operand", PickledFunction, DataNode(None, task)))
    level = leaves = [
        add("partition", with_retries, shared, rows, caches[index] if index < len(caches) else None)
        for index, rows in enumerate(partitions)
    ]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        odd_one = level[len(level) // 2 * 2 :]
        level = [add("merge", merge, TaskRef(a), TaskRef(b)) for a, b in pairs] + odd_one
    return graph, level[0], leaves


_PAUSES = (0.1, 0.5, 2.0)
_TRANSIENT_CODES = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY}
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, because the HTTP and cloud libraries derive theirs from no common class.
_TRANSIENT_KINDS = ("ConnectionError", "TimeoutError", "PayloadError", "HTTPClientError")


def with_retries(function: Callable[..., T], *args: Any) -> T:
    """Call a function, and again after each pause if storage or the network failed briefly."""
    for pause in _PAUSES:
        try:
            return function(*args)
        except Exception as error:
            if not _is_transient(error):
                raise
        time.sleep(pause)
    return function(*args)


def _is_transient(error: BaseException | None) -> bool:
    """Sources reword what their libraries raise, so the errors behind this one count too."""
    while error is not None:
        if (
            getattr(error, "errno", None) in _TRANSIENT_CODES
            or getattr(error, "status", None) in _TRANSIENT_STATUSES
            or any(kind.__name__.endswith(_TRANSIENT_KINDS) for kind in type(error).__mro__)
        ):
            return True
        error = error.__context__
    return False


_LOCK = threading.RLock()


class PickledFunction:
    """A function that is unpickled under a lock.

    Unpickling imports libraries. On a new worker several threads do that at once, and threads that
    enter one package by different modules can leave it half loaded for good.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        import cloudpickle

        return unpickled, (cloudpickle.dumps(self._function),)


def unpickled(payload: bytes) -> PickledFunction:
    with _LOCK:
        return PickledFunction(pickle.loads(payload))
