"""The functions that run on a cluster's workers and scheduler."""

import asyncio
import socket
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import cloudpickle
import dask
from distributed import get_worker

from vastpca.runtime import machine
from vastpca.runtime.base import unpickled
from vastpca.runtime.block_cache import BlockCache

# The share of the way to Dask's first intervention that a plan may go.
_MARGIN = 0.95


@dataclass(frozen=True)
class Capacity:
    host: str
    threads: int
    held: int
    memory: int | None  # what the process may hold before Dask spills, pauses or kills it
    machine_memory: int  # what it might hold if it had the machine to itself


def capacity(dask_worker: Any) -> Capacity:
    held, manager = machine.resident(), dask_worker.memory_manager
    memory = None
    if limit := manager.memory_limit:
        terminate = dask.config.get("distributed.worker.memory.terminate")
        shares = [manager.memory_spill_fraction, manager.memory_pause_fraction, terminate, 1]
        if manager.memory_target_fraction:  # This one counts task results only.
            shares.append(manager.memory_target_fraction + held / limit)
        memory = int(_MARGIN * limit * min(share for share in shares if share))
    threads = dask_worker.state.nthreads
    return Capacity(socket.gethostname(), threads, held, memory, machine.allowance(None))


async def outcome(payload: bytes) -> bytes:
    """What a pickled function returns or raises, found without stalling the worker's heartbeat."""

    def attempt() -> bytes:
        try:
            return cloudpickle.dumps((unpickled(payload)(), None))
        except Exception as error:
            return cloudpickle.dumps((None, error))

    return await asyncio.to_thread(attempt)


class CacheTag(NamedTuple):
    key: str
    size: int
    home: str  # the worker that has room for it


def new_cache(tag: CacheTag) -> BlockCache | None:
    """If its worker dies, Dask makes the cache again on another, which has no room for it."""
    return BlockCache(tag.size) if get_worker().address == tag.home else None


def run_node(node: Any, keys: list[Any], *values: Any) -> Any:
    """A graph's node, given the values of its dependencies."""
    with machine.one_blas_thread():
        return node(dict(zip(keys, values, strict=True)))


def run_partition(
    node: Any, keys: list[Any], cache: CacheTag | None, threads: int, *values: Any
) -> Any:
    """The same for a partition, which Dask may move to another worker, or repeat."""
    here, inputs = get_worker().address, dict(zip(keys, values, strict=True))
    if cache and (here != cache.home or inputs.get(cache.key) is None):
        # Cached tiles round differently, so the task needs a cache even if it keeps nothing.
        inputs[cache.key] = BlockCache(cache.size)
        inputs[cache.key].tiles = _KeepsNothing()
    with _slots(here, node.key[0], threads):
        return run_node(node, list(inputs), *inputs.values())


class _KeepsNothing(dict):
    def __setitem__(self, key: Any, value: Any) -> None:
        pass


@lru_cache(maxsize=64)
def _slots(worker: str, of_pass: str, threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)


def forget_dead_workers(dask_scheduler: Any) -> None:
    """Let our tasks that prefer a dead worker run on any other.

    Dask does so itself while some worker is running. If for a moment none is, it parks such a
    task until the dead address returns, whatever `allow_other_workers` says.
    """
    scheduler, parked = dask_scheduler, {}
    for task in scheduler.tasks.values():
        preferred = task.worker_restrictions if task.prefix.name.startswith("vastpca") else None
        if preferred and scheduler.workers.keys().isdisjoint(preferred):
            task.worker_restrictions = None
            if task.state == "no-worker" and scheduler.running:
                parked[task.key] = "processing"
    scheduler.transitions(parked, stimulus_id="vastpca-forget-dead-workers")
