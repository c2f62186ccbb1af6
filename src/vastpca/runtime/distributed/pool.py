"""Finds a cluster's workers, checks their version and their files, and measures their memory."""

import math
import pickle
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Client, Future

from vastpca import __version__
from vastpca.errors import ClusterError, InputError, VastPCAError, listing
from vastpca.runtime.base import Resources
from vastpca.runtime.distributed import remote
from vastpca.runtime.distributed.remote import Pickled
from vastpca.runtime.progress import Progress

# A task that names a module which a worker lacks kills that worker. This probe names only the
# standard library, and has no bytecode that another Python version could misread.
_VERSION_PROBE = (pkgutil.resolve_name, "vastpca:__version__")
_WAITING_INTERVAL = 0.05
_TIDY_TIMEOUT = 3
# Seconds to wait for one more worker: of jobs in a queue, and of any cluster that is starting.
_QUEUE_WAIT, _START_WAIT = 30, 2
_SLACK = 0.9  # Equal workers report slightly different capacities.
T = TypeVar("T")


class WorkerPool:
    """Only workers that passed the probes are given tasks, however late they join."""

    def __init__(self, client: Client, progress: Progress, timeout: float) -> None:
        self.client, self.progress, self.timeout = client, progress, timeout
        self.address = client.scheduler.address
        self._threads: dict[str, int] = {}
        self._checks: list[tuple[Pickled, str, Any]] = []  # each with one worker and its answer
        self._admitted: dict[str, bool] = {}
        self._planned = 0
        self._demand: Future | None = None
        with self._asking():
            try:
                version = client.run_on_scheduler(*_VERSION_PROBE, callback_timeout=timeout)
            except (ImportError, AttributeError) as error:
                version = error
        _check_version(f"The scheduler {self.address}", version)

    def wait_for_workers(self, expected: int | None) -> None:
        """Wait while workers keep arriving, because the plan is made for those who are there."""
        if expected is None and self._refresh():
            return
        longest_wait = min(_QUEUE_WAIT if expected else _START_WAIT, self.timeout)
        most, deadline = 0, math.inf
        while (count := len(self.present())) < (expected or math.inf):
            if count > most:
                most, deadline = count, time.monotonic() + longest_wait
            elif time.monotonic() > deadline:
                if expected:
                    self.progress.say(f"starting with {count} of {expected} workers")
                return
            time.sleep(_WAITING_INTERVAL)

    def present(self) -> dict[str, int]:
        """The threads of each worker. If there is no worker, wait for one."""
        return self._eventually(self._refresh)

    def ready(self) -> dict[str, int]:
        """The same, for the workers that have the memory planned and pass every check so far."""
        return self._eventually(self._admit)

    def everywhere(self, check: Callable[[], T]) -> T:
        payload = Pickled.of(check)
        values = self._eventually(lambda: self._outcomes(payload, list(self._admit())))
        first = next(iter(values.items()))
        _check_agreement(values, *first)
        self._checks.append((payload, *first))
        return first[1]

    def each(self, function: Callable[[], T]) -> dict[str, T]:
        """The function's value on each worker that was admitted, and is still there."""
        return self._outcomes(Pickled.of(function), list(self._usable(self._refresh())))

    def close(self) -> None:
        if self._demand is not None:
            self._demand.release()

    def tidy(self, function: Callable[[], None]) -> None:
        payload, workers = Pickled.of(function), list(self._threads)
        with suppress(ClusterError):
            self._run(workers, remote.outcome, payload, callback_timeout=_TIDY_TIMEOUT)

    def resources(self, memory: int | None, threads: int | None) -> Resources:
        """What the smallest worker has, within these caps."""
        found = self._eventually(lambda: self._capacities(list(self._admit()))).values()
        neighbours = Counter(worker.host for worker in found)
        limits = [
            w.memory or memory or w.held + (w.machine_memory - w.held) // neighbours[w.host]
            for w in found
        ]
        self._planned = min(*limits, memory or limits[0])
        fewest = min(worker.threads for worker in found)
        held = max(worker.held for worker in found)
        return Resources(len(found), min(fewest, threads or fewest), self._planned, held)

    def _eventually(self, attempt: Callable[[], T]) -> T:
        """The first answer that is not empty for want of workers."""
        deadline, announced = time.monotonic() + self.timeout, False
        while not (answer := attempt()):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The scheduler {self.address} had no usable workers for {self.timeout:g} s. "
                    "Start some, or wait longer with --timeout."
                )
            if not announced:
                self.progress.say(f"waiting for workers to join {self.address}")
                announced = True
            time.sleep(_WAITING_INTERVAL)
        return answer

    def _admit(self) -> dict[str, int]:
        newcomers = sorted(self._refresh().keys() - self._admitted.keys())
        for payload, reference, seen in self._checks:
            _check_agreement(self._outcomes(payload, newcomers), reference, seen)
        for worker, capacity in self._capacities(newcomers).items():
            self._admitted[worker] = (capacity.memory or math.inf) >= _SLACK * self._planned
            if not self._admitted[worker]:
                self.progress.say(f"not using {worker}: it has less memory than the plan needs")
        return self._usable(self._threads)

    def _usable(self, workers: dict[str, int]) -> dict[str, int]:
        return {worker: n for worker, n in workers.items() if self._admitted.get(worker)}

    def _capacities(self, workers: list[str]) -> dict[str, remote.Capacity]:
        answers = self._run(workers, remote.capacity, callback_timeout=self.timeout)
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                raise ClusterError(
                    f"The worker {worker} cannot run vastpca: {answer}. Install it there again."
                )
        return answers

    def _refresh(self) -> dict[str, int]:
        with self._asking():
            threads = self.client.nthreads(callback_timeout=self.timeout)
            if not threads and (self._demand is None or self._demand.done()):
                # An adaptive cluster starts a worker only for a task, and keeps one for its result.
                self.close()
                key = f"vastpca-waiting-for-workers-{uuid.uuid4().hex}"
                self._demand = self.client.submit(abs, 0, key=key)
        newcomers = sorted(threads.keys() - self._threads.keys())
        versions = self._run(newcomers, *_VERSION_PROBE, callback_timeout=self.timeout)
        for address, version in versions.items():
            _check_version(f"The worker {address}", version)
        known = versions.keys() | self._threads.keys()
        self._threads = {worker: threads[worker] for worker in sorted(threads) if worker in known}
        return self._threads

    def _outcomes(self, payload: Pickled, workers: list[str]) -> dict[str, Any]:
        values, errors = {}, {}
        for worker, answer in self._run(workers, remote.outcome, payload).items():
            value, error = (None, answer) if isinstance(answer, Exception) else pickle.loads(answer)
            if error is None:
                values[worker] = value
            else:
                errors[worker] = error
        if not errors:
            return values
        error = next(iter(errors.values()))
        ours = isinstance(error, VastPCAError)
        kind = type(error) if ours and len(error.args) == 1 else ClusterError
        # Those that passed are named too, as they may be the odd ones.
        others = f", but not on {listing(values, 3)}" if values else ""
        where = f"On the worker{'s' * (len(errors) > 1)} {listing(errors, 3)}{others}"
        raise kind(f"{where}: {error}") from (None if ours else error)

    def _run(self, workers: list[str], *call: Any, **options: Any) -> dict[str, Any]:
        """Each worker's answer or error, without the workers that died on the way."""
        if not workers:
            return {}
        with self._asking():
            answers = self.client.run(*call, workers=workers, on_error="return", **options)
        return {worker: got for worker, got in answers.items() if not isinstance(got, OSError)}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        if self.client.status != "running":
            raise lost(self.address)
        try:
            yield
        except TimeoutError:
            raise ClusterError(
                f"The scheduler {self.address} or one of its workers did not answer in "
                f"{self.timeout:g} s. Check the cluster, or wait longer with --timeout."
            ) from None
        except (OSError, RuntimeError) as error:
            raise lost(self.address) from error


def lost(address: str) -> ClusterError:
    return ClusterError(
        f"The connection to the scheduler {address} was lost, or the run's tasks were cancelled "
        "there. Check the cluster, then run again with --resume."
    )


def _check_agreement(values: dict[str, Any], reference: str, seen: Any) -> None:
    for worker, value in values.items():
        if value != seen:
            differing = ["the inputs"]
            if isinstance(seen, dict):
                differing = [name for name in seen | value if value.get(name) != seen.get(name)]
            raise InputError(
                f"The worker {worker} sees another version of {listing(differing)} than "
                f"{reference} saw. Keep the input unchanged, on storage that all workers share."
            )


def _check_version(who: str, version: Any) -> None:
    if version != __version__:
        has = "cannot import vastpca" if isinstance(version, Exception) else f"has {version}"
        raise ClusterError(
            f"{who} {has}, and this run needs vastpca {__version__} on the scheduler and on every "
            "worker. Install it there and restart that process."
        )
