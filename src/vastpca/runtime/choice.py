"""Chooses the runtime that the options ask for."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from vastpca.errors import OptionError
from vastpca.options import Options, flag
from vastpca.runtime import machine
from vastpca.runtime.base import Runtime, ThreadRuntime
from vastpca.runtime.progress import Progress

_CLUSTER_OPTIONS = ("scheduler", "scheduler_file", "workers", "cluster")


@contextmanager
def open_runtime(options: Options, client: Any = None) -> Iterator[Runtime]:
    """The given client, else the cluster in the options, else the active client, else threads.

    Inside a Dask task there is no active client: the job takes that task's share of the worker.
    """
    asked = [name for name in _CLUSTER_OPTIONS if getattr(options, name) is not None]
    if asked and client is not None:
        raise OptionError(f"A client and {flag(asked[0])} exclude each other. Give one of them.")
    worker = _from_distributed(lambda distributed: distributed.get_worker())
    if not asked and client is None and worker is None:
        client = _from_distributed(lambda distributed: distributed.Client.current())
    with ExitStack() as stack:
        progress = stack.enter_context(closing(Progress(options.quiet)))
        if asked or client is not None:
            if worker is not None:
                _leave_thread_pool(stack)
            runtime = _on_cluster(options, client, progress, stack)
        elif worker is not None:
            runtime = ThreadRuntime(progress, options.memory, options.threads or 1, _share(worker))
        else:
            runtime = ThreadRuntime(progress, options.memory, options.threads)
        with closing(runtime):
            yield runtime


def _on_cluster(options: Options, given: Any, progress: Progress, stack: ExitStack) -> Runtime:
    from vastpca.runtime.distributed.clients import connected, local_memory
    from vastpca.runtime.distributed.cluster import ClusterRuntime

    total = machine.allowance(options.memory)  # before local workers take some of it
    client = stack.enter_context(connected(options, given))
    memory, driver = local_memory(client, total) if options.workers else (options.memory, None)
    return ClusterRuntime(
        client,
        progress,
        memory=memory,
        driver_memory=driver,
        threads=options.threads,
        timeout=options.timeout,
        expected=len(client.cluster.plan) if options.cluster else None,
    )


def _from_distributed(find: Callable[[Any], Any]) -> Any:
    """There is neither a client nor a worker unless somebody has imported the library."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return find(distributed)
    return None


def _share(worker: Any) -> int:
    """The memory up to which one of the worker's threads may fill it."""
    from vastpca.runtime.distributed.remote import capacity

    found = capacity(worker)
    return found.held + ((found.memory or found.machine_memory) - found.held) // found.threads


def _leave_thread_pool(stack: ExitStack) -> None:
    """A task that waits for its own tasks must not hold a thread that they need."""
    from distributed import rejoin, secede

    with suppress(KeyError):  # It has left already, as in `worker_client`.
        secede()
        stack.callback(rejoin)
