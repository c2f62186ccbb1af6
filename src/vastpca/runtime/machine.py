"""The cores and memory that this process may use."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

# Python with our libraries loaded stays below this; anything more is the caller's own data.
_OWN_FOOTPRINT = 250_000_000
_DEFAULT_SHARE = 0.7


def resident() -> int:
    return psutil.Process().memory_info().rss


def return_freed_memory() -> None:
    """glibc keeps what finished threads freed, and the next plan would count it as in use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@cache
def has_wide_registers() -> bool:
    """Whether the processor has AVX-512."""
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    names = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    return any(name.startswith(("AVX512", "X86_V4")) for name in names)


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [-(-int(text[0]) // int(text[1])) for text in _cgroup("cpu.max") if text[0] != "max"]
    return min(usable or 1, _slurm("CPUS_ON_NODE") or sys.maxsize, *quotas)


def allowance(asked: int | None) -> int:
    """The peak resident size to stay under.

    A process that already holds most of what was asked, as a busy notebook does, cannot be kept
    under it. There, the request bounds what the job adds.
    """
    held = resident()
    texts = _cgroup("memory.max") + _cgroup("memory.limit_in_bytes", "memory")
    limits = [int(text[0]) for text in texts if text[0] != "max"]
    # Not every site enforces its allocations with control groups. Some kill the job afterwards.
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        limits.append(megabytes << 20)
    left = [limit - held for limit in limits] + _left_under_rlimits()
    free = max(min([psutil.virtual_memory().available, *left]), 0)
    if asked is None:
        return held + int(_DEFAULT_SHARE * free)
    return min(asked + held if held > max(asked / 2, _OWN_FOOTPRINT) else asked, held + free)


def _slurm(name: str) -> int:
    """A number that SLURM sets in a job's environment, or else 0."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _left_under_rlimits() -> list[int]:
    """`ulimit -v` and `-d`, which queues such as SGE set, count reserved addresses, used or not."""
    if sys.platform != "linux":
        return []
    process = psutil.Process()
    memory = process.memory_info()
    used = {psutil.RLIMIT_AS: memory.vms, psutil.RLIMIT_DATA: memory.data}
    limits = {kind: process.rlimit(kind)[0] for kind in used}
    return [limit - used[kind] for kind, limit in limits.items() if limit != psutil.RLIM_INFINITY]


@cache
def _cgroup(name: str, controller: str = "") -> list[list[str]]:
    """The words of a limit file, in this process's control group and in each one above it.

    Job queues set their limits on a parent group, which Dask's own look-up does not read.
    """
    found = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                for level in (Path(group), *Path(group).parents):
                    file = Path("/sys/fs/cgroup", controller, level.relative_to("/"), name)
                    with suppress(OSError):
                        found.append(file.read_text().split())
    return found


@cache
def _blas_libraries() -> ThreadpoolController:
    # SciPy ships a BLAS of its own, and a limit reaches only what is loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


def _in_fresh_thread(change: Callable[[], Any]) -> Any:
    """threadpoolctl obeys only the first thread that set a limit, for as long as that one lives.

    Any of a worker's threads may set or lift the limit, so they do it in a short-lived thread.
    """
    if threading.current_thread() is threading.main_thread():
        return change()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(change).result()


class _BlasLimit:
    """The limit is process-wide, so it holds from the first user's entry to the last one's exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = _in_fresh_thread(lambda: _blas_libraries().limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _in_fresh_thread(self._limit.restore_original_limits)


one_blas_thread = _BlasLimit()
