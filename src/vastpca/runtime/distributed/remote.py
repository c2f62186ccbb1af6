"""The functions that run on a cluster's workers."""

import asyncio
import io
import pickle
import socket
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import dask
import numpy as np
from distributed import Reschedule, get_client, get_worker, secede

from vastpca.runtime import machine

# The share of the way to Dask's first intervention that a plan may go.
_MARGIN = 0.95
_UNPICKLING = threading.RLock()


@dataclass(frozen=True)
class Capacity:
    host: str
    threads: int
    held: int
    memory: int | None  # what the process may hold before Dask spills, pauses or kills it
    machine_memory: int  # what it might hold if it had the machine to itself


def capacity(dask_worker: Any) -> Capacity:
    held, memory = machine.resident(), None
    if limit := dask_worker.memory_manager.memory_limit:
        settings = dask.config.get("distributed.worker.memory")
        shares = [settings["spill"], settings["pause"], settings["terminate"], 1]
        if settings["target"]:  # This one counts task results only.
            shares.append(settings["target"] + held / limit)
        memory = int(_MARGIN * limit * min(share for share in shares if share))
    threads = dask_worker.state.nthreads
    return Capacity(socket.gethostname(), threads, held, memory, machine.allowance(None))


class Pickled:
    """A value that travels as bytes, and is unpickled inside the task that uses it, under a lock.

    Unpickling imports libraries. On a new worker several threads do that at once, and threads that
    enter one package by different modules can leave it half loaded for good.
    """

    def __init__(self, header: bytes, buffers: list[np.ndarray], submits_tasks: bool) -> None:
        self._header, self._buffers, self.submits_tasks = header, buffers, submits_tasks

    @classmethod
    def of(cls, value: Any) -> "Pickled":
        """Arrays stay apart from the header, so that Dask can send them without copies."""
        buffers: list[pickle.PickleBuffer] = []
        pickler = _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=buffers.append)
        pickler.dump(value)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        return cls(file.getvalue(), arrays, pickler.submits_tasks)

    def __reduce__(self) -> tuple[type, tuple[bytes, list[np.ndarray], bool]]:
        return Pickled, (self._header, self._buffers, self.submits_tasks)

    def load(self) -> Any:
        with _UNPICKLING:
            if not hasattr(self, "_value"):
                # As received, they lie at any offset in one message. Kernels need them aligned.
                self._buffers = [buffer.copy() for buffer in self._buffers]
                self._value = pickle.loads(self._header, buffers=self._buffers)
        return self._value


class _Pickler(cloudpickle.Pickler):
    """Notices a source that computes its values on the cluster, however deep it lies in views."""

    submits_tasks = False

    def reducer_override(self, value: Any) -> Any:
        self.submits_tasks |= getattr(type(value), "submits_tasks", False)
        return super().reducer_override(value)


async def outcome(function: Pickled) -> bytes:
    """What a function returns or raises, found without stalling the worker's heartbeat."""

    def attempt() -> bytes:
        try:
            return cloudpickle.dumps((function.load()(), None))
        except Exception as error:
            return cloudpickle.dumps((None, error))

    return await asyncio.to_thread(attempt)


def call(function: Pickled) -> Any:
    _free_thread_for(function)
    return function.load()()


def _free_thread_for(function: Pickled) -> None:
    """A task that waits for other tasks must leave the worker's thread pool to them."""
    if function.submits_tasks:
        get_client()
        secede()


@dataclass
class _RunState:
    """What one worker holds for one run, for as long as a lease or a task uses it."""

    users: int = 0
    leases: int = 0
    kept: Any = None
    slots: dict[int, threading.Semaphore] = field(default_factory=dict)


_STATES: dict[tuple[str, str], _RunState] = {}  # by run and worker, as workers may share a process
_STATES_LOCK = threading.RLock()


@contextmanager
def _state_of(run: str, worker: str) -> Iterator[_RunState]:
    with _STATES_LOCK:
        state = _STATES.setdefault((run, worker), _RunState())
        state.users += 1
    try:
        yield state
    finally:
        with _STATES_LOCK:
            state.users -= 1
            if not state.users and _STATES.pop((run, worker)).kept is not None:
                state.kept.close()


class Lease:
    """A task's result that keeps the run's state on this worker. A copy of it keeps nothing.

    Dask frees a result when its client releases it or dies, and when memory runs short.
    """

    def __init__(self, run: str) -> None:
        held = ExitStack()
        state = held.enter_context(_state_of(run, get_worker().address))
        state.leases += 1
        held.callback(lambda: setattr(state, "leases", state.leases - 1))
        weakref.finalize(self, held.close)


def with_kept(run: str, function: Callable[[Any], Any]) -> dict[str, Any]:
    """The function's value for the kept object of each worker in this process."""
    values = {}
    for worker in [worker for other, worker in list(_STATES) if other == run]:
        with _state_of(run, worker) as state:
            if state.kept is not None:
                values[worker] = function(state.kept)
    return values


class Pass(NamedTuple):
    """What all the tasks of a pass share."""

    run: str
    task: Callable[[slice, Any], Any]
    merge: Callable[[Any, Any], Any]
    factory: Callable[[], Any] | None
    threads: int


class Visit(NamedTuple):
    partition: slice
    worker: str
    leased: bool


Partial = tuple[Any, list[Visit]]


def run_partition(partition: slice, planned_for: str, shared: Pickled) -> Partial:
    run, task, _, factory, threads = shared.load()
    here = get_worker().address
    with _state_of(run, here) as state:
        if not (leased := state.leases > 0) and here != planned_for:
            raise Reschedule  # Dask moved the task to a worker that has not passed the checks.
        _free_thread_for(shared)
        with _STATES_LOCK:
            slots = state.slots.setdefault(threads, threading.Semaphore(threads))
            if factory and state.kept is None:
                state.kept = factory()
        with slots, machine.one_blas_thread():
            if leased and not state.leases:
                raise Reschedule  # The run may have ended while this task waited for its turn.
            value = task(partition, state.kept)
        return value, [Visit(partition, here, state.leases > 0)]


def run_merge(shared: Pickled, first: Partial, second: Partial) -> Partial:
    with machine.one_blas_thread():
        return shared.load().merge(first[0], second[0]), first[1] + second[1]
