"""Hands the graph of a pass to a cluster, a few spans at a time.

Given the whole graph, Dask would place spans without regard to their shelves, on workers that
have not been probed, and more of them at once than the plan has memory for. Here each worker gets
a run of neighbouring spans, so that most merges move no data and few results wait for a partner.
Recovery stays with Dask: it recomputes whatever a dead worker held.
"""

from collections import Counter, defaultdict, deque
from functools import partial
from typing import Any

from dask.task_spec import TaskRef
from distributed import Future

from vastpca.streaming import on_worker
from vastpca.streaming.runtime import Graph, Ticks
from vastpca.streaming.submissions import Submissions


class PlacedShelf(TaskRef):
    """A shelf in a graph. It keeps the shelf alive on its worker."""

    def __init__(self, tag: on_worker.ShelfTag, future: Future) -> None:
        super().__init__(tag.key)
        self.tag, self.future = tag, future


class Dispatch:
    def __init__(self, tasks: Submissions, graph: Graph, ticks: Ticks, threads: int) -> None:
        self._tasks, self._graph, self._ticks, self._threads = tasks, graph, ticks, threads
        self._needs = {
            key: [need for need in node.dependencies if need in graph]
            for key, node in graph.items()
        }
        self._users = defaultdict(set)  # that are not finished
        for key, needs in self._needs.items():
            for need in needs:
                self._users[need].add(key)
        self._shelves = {
            key: value for key in ticks for value in graph[key].args if type(value) is PlacedShelf
        }
        self._waiting: dict[str, deque] = defaultdict(deque)
        for key, shelf in self._shelves.items():
            self._waiting[shelf.tag.home].append(key)
        workers, others = list(tasks.workers), [key for key in ticks if key not in self._shelves]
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
            # One more span, queued behind the worker's threads, hides the round trip to here.
            spare = int(slots == own_threads)
            while busy[worker] < slots + spare:
                key = self._next_span(worker, idle=busy[worker] < slots)
                if key is None:
                    break
                self._running[key] = worker
                busy[worker] += 1
                self._send(key, worker)

    def _next_span(self, worker: str, idle: bool) -> Any:
        """The worker's own next span or, for an idle one, the last of the most burdened."""
        if own := self._waiting[worker]:
            # The last one is left for whoever is free first.
            return own.popleft() if idle or len(own) > 1 or own[0] in self._shelves else None
        offers = [
            spans
            for owner, spans in self._waiting.items()
            if idle and spans and self._may_take(owner, spans)
        ]
        return max(offers, key=len).pop() if offers else None

    def _may_take(self, owner: str, spans: deque) -> bool:
        """Away from its shelf a span is read again, which pays only if it would wait long."""
        has_shelf = spans[-1] in self._shelves and owner in self._tasks.workers
        return not has_shelf or len(spans) > self._threads

    def _send(self, key: Any, worker: str | None) -> None:
        """Submit a node, and then each merge that lacked only this."""
        inputs = [self._tasks.futures[need] for need in self._needs[key]]
        shelf = self._shelves.get(key)
        if shelf and shelf.tag.home == worker:
            inputs.append(shelf.future)
        node, keys = self._graph[key], [future.key for future in inputs]
        if key in self._ticks:
            tag = shelf.tag if shelf else None
            function = partial(on_worker.run_span, node, keys, tag, self._threads)
            self._tasks.add(key, function, inputs, worker)
        else:
            # Merges go first, because they free memory.
            self._tasks.add(key, partial(on_worker.run_node, node, keys), inputs, worker, 1)
        self._sent.add(key)
        for user in self._users[key].difference(self._ticks):
            if self._sent.issuperset(self._needs[user]):
                self._send(user, None)

    def _finish(self, key: Any) -> None:
        self._finished.add(key)
        if self._running.pop(key, None):
            self._ticks[key]()
        for need in self._needs[key]:
            self._users[need].discard(key)
            if not self._users[need]:
                self._tasks.release(need)
