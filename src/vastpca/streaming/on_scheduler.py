"""The one function that a cluster's scheduler runs for us."""

from typing import Any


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
