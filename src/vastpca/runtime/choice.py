"""Chooses the runtime that the options ask for."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from vastpca.errors import OptionError
from vastpca.options import Options, flag
from vastpca.runtime.base import Runtime, ThreadRuntime
from vastpca.runtime.progress import Progress

_CLUSTER_OPTIONS = ("scheduler", "scheduler_file", "workers", "cluster")


@contextmanager
def open_runtime(options: Options, client: Any = None) -> Iterator[Runtime]:
    """The given client, else the cluster in the options, else the active client, else threads."""
    progress = Progress(options.quiet)
    asked = [name for name in _CLUSTER_OPTIONS if getattr(options, name) is not None]
    if asked and client is not None:
        raise OptionError(f"A client and {flag(asked[0])} exclude each other. Give one of them.")
    if not asked and client is None:
        client = _active_client()
    if not asked and client is None:
        yield ThreadRuntime(progress, options.memory, options.threads)
        return

    from vastpca.runtime.distributed.clients import connected, memory_per_worker
    from vastpca.runtime.distributed.cluster import ClusterRuntime

    with connected(options, client) as client:
        runtime = ClusterRuntime(
            client,
            progress,
            memory=memory_per_worker(options),
            threads=options.threads,
            timeout=options.timeout,
            expected=len(client.cluster.plan) if options.cluster else None,
        )
        with closing(runtime):
            yield runtime


def _active_client() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.Client.current()
    return None
