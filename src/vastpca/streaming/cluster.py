"""The runtime of a `distributed` cluster."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from distributed import Client

from vastpca.streaming import machine, on_worker
from vastpca.streaming.crew import Crew
from vastpca.streaming.dispatch import Dispatch, PlacedShelf
from vastpca.streaming.progress import Progress
from vastpca.streaming.runtime import Graph, Resources, Runtime, Ticks
from vastpca.streaming.submissions import Submissions, submit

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
        self._shelves: WeakSet[PlacedShelf] = WeakSet()
        self._crew = Crew(client, progress, timeout)
        self._crew.assemble(expected)

    def resources(self) -> Resources:
        room = machine.allowance(None) - machine.resident()
        return replace(self._crew.resources(self._memory, self._threads), driver_room=room)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        key, worker = _new_key("call"), next(iter(self._crew.present()))
        with Submissions(self._crew, self._crew.present) as tasks:
            tasks.add(key, partial(function, *args), [], worker)
            return tasks.result(key)

    def everywhere(self, function: Callable[..., T], *args: Any) -> T:
        """Workers that join later must get through the same call before they are given a span."""
        return self._crew.everywhere(partial(function, *args))

    def tidy(self, function: Callable[[], None]) -> None:
        super().tidy(function)
        self._crew.tidy(function)

    def shelves(self, sizes: Sequence[int]) -> list[Any]:
        """Neighbours share a worker, so that their spans' results are merged where they arise."""
        workers, shelves = list(self._crew.ready()), []
        for index, size in enumerate(sizes):
            home = workers[index * len(workers) // len(sizes)]
            tag = on_worker.ShelfTag(_new_key("shelf"), size, home)
            future = submit(self.client, tag.key, partial(on_worker.new_shelf, tag), [], home)
            shelves.append(PlacedShelf(tag, future))
        self._shelves.update(shelves)
        return shelves

    def close(self) -> None:
        """Free the shelves, which a notebook's last traceback would otherwise keep for ever."""
        for shelf in list(self._shelves):
            shelf.future.release()

    def compute(self, graph: Graph, result: Any, ticks: Ticks, threads: int) -> Any:
        with Submissions(self._crew, self._crew.ready) as tasks:
            return Dispatch(tasks, graph, ticks, threads).run(result)


def _new_key(name: str) -> str:
    return f"vastpca-{name}-{uuid.uuid4().hex}"
