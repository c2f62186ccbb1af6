"""Connects to a scheduler, or starts a cluster: local processes, or jobs in a queue."""

import json
import logging
import os
import pkgutil
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, Status

from vastpca.errors import BudgetError, ClusterError, OptionError
from vastpca.options import Options
from vastpca.runtime import machine
from vastpca.runtime.progress import size_text
from vastpca.sources.locations import reason, redacted

# Of the free memory that local workers share with the driver, which also runs their scheduler.
_DRIVER_SHARE = 0.25
_RESOURCE_TRACKER = 15_000_000  # a process that multiprocessing starts beside the workers


def local_memory(client: Client, total: int) -> tuple[int, int]:
    """How much of `total` each local worker may hold, and how much this process may."""
    client.run(pkgutil.resolve_name, "vastpca.workflows.job:__name__")  # Libraries count too.
    held = client.run(machine.resident)
    own, each = machine.resident(), max(held.values())
    free = total - own - _RESOURCE_TRACKER - each * len(held)
    if free <= 0:
        raise BudgetError(
            f"{len(held)} workers and their driver take {size_text(total - free)} before they read "
            f"any data, and {size_text(total)} is allowed. Raise --memory, or use fewer --workers."
        )
    return each + int((1 - _DRIVER_SHARE) * free / len(held)), own + int(_DRIVER_SHARE * free)


@contextmanager
def connected(options: Options, given: Any) -> Iterator[Client]:
    """A running client. Whatever is started here is closed here, and nothing else."""
    if given is not None:
        yield _usable(given)
        return
    target: Any
    with ExitStack() as stack:
        if options.workers:
            target = stack.enter_context(_local_cluster(options.workers, options.threads))
        elif options.cluster is not None:
            target = stack.enter_context(job_queue(options.cluster))
        elif options.scheduler_file is not None:
            target = _address_in(Path(options.scheduler_file).expanduser(), options.timeout)
        else:
            target = options.scheduler
        client = _connect(target, options)
        stack.callback(_close, client)
        yield client


def _usable(client: Any) -> Client:
    if not isinstance(client, Client) or client.asynchronous:
        raise OptionError(
            "client must be a distributed.Client that is not asynchronous. Give an address as "
            "scheduler=."
        )
    if client.status != "running":
        raise ClusterError(f"The client is {client.status}. Connect a new one.")
    return client


def _connect(target: Any, options: Options) -> Client:
    outcome: Future[Client] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(Client(target, timeout=options.timeout, set_as_default=False))
        except Exception as error:
            outcome.set_exception(error)

    # Dask's timeout does not cover a port that accepts and then says nothing, as a dead tunnel's.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(options.timeout + 1)
    except Exception as error:
        cause = reason(error) if outcome.done() else f"no answer in {options.timeout:g} s"
        address = redacted(getattr(target, "scheduler_address", target))
        stale = f", and that {options.scheduler_file} is not left from an earlier one"
        raise ClusterError(
            f"Cannot connect to the scheduler {address}: {cause}. Check that it runs, "
            f"that Dask's TLS settings match it{stale if options.scheduler_file else ''}."
        ) from None


def _close(client: Client) -> None:
    """If the scheduler is gone, that error is on its way out. Dask would add a traceback to it."""
    with ExitStack() as stack, suppress(OSError):
        for name in ("client", "core", "utils") if client.status != "running" else ():
            logger = logging.getLogger(f"distributed.{name}")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        client.close(timeout=5)


def _address_in(file: Path, timeout: float) -> str:
    """Dask's own wait for this file has no end."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads(file.read_bytes())["address"]
        time.sleep(0.05)
    problem = "holds no scheduler address" if file.exists() else "does not exist"
    raise ClusterError(
        f"After {timeout:g} s, {file} still {problem}. Start `dask scheduler --scheduler-file` "
        "with that path, or wait longer with --timeout."
    )


@contextmanager
def _local_cluster(workers: int, threads: int | None) -> Iterator[LocalCluster]:
    # Nannies set these in our own environment, and leave them set.
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    before = {name: os.environ.get(name) for name in [*names, "__DASK_PARENT_PID"]}
    try:
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, machine.cores() // workers),
                memory_limit=0,  # The plan bounds it, so Dask need not keep a third in reserve.
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
                # A terminal's Ctrl-C reaches the workers too, but stopping them is our job.
                preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
            )
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start {workers} local workers: {reason(error)}. A script that starts "
                'workers must do so under `if __name__ == "__main__":`.'
            ) from error
        with cluster:
            yield cluster
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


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
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        import dask_jobqueue
    except ImportError:
        raise ClusterError("[cluster] needs dask-jobqueue: pip install dask-jobqueue.") from None
    if on_interrupt and signal.getsignal(signal.SIGINT) is not on_interrupt:
        signal.signal(signal.SIGINT, on_interrupt)  # The import makes Ctrl-C exit with success.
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
