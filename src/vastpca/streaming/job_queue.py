"""The `[cluster]` table: workers from a job queue, through dask-jobqueue."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Security, Status

from vastpca.errors import ClusterError, OptionError
from vastpca.sources.locations import reason

_KINDS = {name.lower(): name for name in ("SLURM", "PBS", "SGE", "LSF", "OAR", "Moab", "HTCondor")}


@contextmanager
def job_queue(table: dict[str, Any]) -> Iterator[Any]:
    """A cluster with `jobs` jobs of this `kind`. The other keys are dask-jobqueue's own."""
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    kind, jobs = settings.pop("kind", None), settings.pop("jobs", 1)
    if str(kind).lower() not in _KINDS:
        raise OptionError(f"[cluster] kind is {kind!r}, but must be one of {', '.join(_KINDS)}.")
    if type(jobs) is not int or jobs < 1:
        raise OptionError(f"[cluster] jobs is {jobs!r}, but must be a whole number of at least 1.")
    try:
        import dask_jobqueue
    except ImportError:
        raise ClusterError("[cluster] needs dask-jobqueue: pip install dask-jobqueue.") from None
    factory = getattr(dask_jobqueue, _KINDS[kind.lower()] + "Cluster")
    command = settings.get("submit_command") or factory.job_cls.submit_command
    if not shutil.which(command.split()[0]):
        raise ClusterError(f"There is no {command} here. Run this where {kind} jobs are submitted.")
    try:
        cluster = factory(**_guarded(settings, factory.job_cls.config_name))
    except (ValueError, TypeError, RuntimeError, OSError) as error:
        cause = reason(error).partition(" Very likely")[0].rstrip(".")
        raise OptionError(f"The [cluster] table cannot be used: {cause}.") from None
    with cluster:
        try:
            cluster.sync(_submit, cluster, jobs)
        except RuntimeError as error:
            for job in cluster.workers.values():
                if not job.job_id:
                    job.status = Status.failed  # Or closing the cluster fails on it.
            cause = reason(error).rpartition("stderr: ")[2]
            raise ClusterError(f"{command} refused a job: {cause}. Check [cluster].") from None
        yield cluster


def _guarded(settings: dict[str, Any], config_name: str) -> dict[str, Any]:
    """Left alone, dask-jobqueue listens on every network and runs the code of whoever connects."""
    site = dask.config.get(f"jobqueue.{config_name}")
    scheduler = settings.get("scheduler_options") or site.get("scheduler-options") or {}
    network = settings.get("interface") or site.get("interface")
    if not (network or scheduler.keys() & {"host", "interface"}):
        raise ValueError('name the network that the nodes share, such as interface = "ib0"')
    security = settings.get("security", True)
    if security is True and dask.config.get("distributed.comm.tls.ca-file"):
        security = Security(require_encryption=True)
    folder = site.get("shared-temp-directory") or str(Path.cwd())
    return (
        {"shared_temp_directory": folder, "silence_logs": logging.CRITICAL}
        | settings
        | {
            "security": security or None,
            "scheduler_options": {"dashboard_address": "127.0.0.1:0"} | scheduler,
        }
    )


async def _submit(cluster: Any, jobs: int) -> None:
    """`scale` alone submits in the background, where a refusal would only be logged."""
    cluster.scale(jobs=jobs)
    await cluster
