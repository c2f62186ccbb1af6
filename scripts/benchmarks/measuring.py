"""What the suites share: runs in a fresh process, the page cache, and Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def run(name: str, path: Path, timeout: float | None = None, **options: Any) -> Any:
    """What one contestant's run measured, or in words why it measured nothing."""
    command = [sys.executable, "-m", "benchmarks.contestants", name, path, json.dumps(options)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"did not finish in {timeout:g} s"
    if done.returncode:
        return "failed: " + (done.stderr.strip().splitlines() or ["killed"])[-1][:200]
    return json.loads(done.stdout.splitlines()[-1])


def in_turns(jobs: list[Callable[[], object]], repeats: int) -> list[float]:
    """The median seconds of each job, when they take turns."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, its_times in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            its_times.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def files(path: Path) -> Iterator[Path]:
    return (file for file in (path, *path.rglob("*")) if file.is_file())


def warm(path: Path) -> None:
    """Read every byte, which brings it into the page cache."""
    buffer = bytearray(1 << 24)
    for file in files(path):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def evict(path: Path) -> None:
    """Take it out of the page cache."""
    os.sync()
    for file in files(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    line(*names)
    print("|---" * len(names) + "|")
