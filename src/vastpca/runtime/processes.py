"""Which process a staging or scratch folder belongs to, and what happens when that one dies."""

import socket
import subprocess
import sys
import time
from typing import Any

import psutil

Owner = dict[str, Any]

# Another machine's process cannot be looked up. No job queue lets a job run for this long.
_LONGEST_RUN = 30 * 24 * 3600
_REMOVER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


def remover(folder: str) -> subprocess.Popen:
    """A process that removes the folder when its input closes, as it does if this one is killed."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _REMOVER, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def this_process() -> Owner:
    process = psutil.Process()
    return {
        "host": socket.gethostname(),
        "pid": process.pid,
        "started": process.create_time(),
        "since": time.time(),
    }


def is_running(owner: Owner) -> bool | None:
    """None where it cannot be told from this machine."""
    if not owner:
        return False
    if owner["host"] != socket.gethostname():
        return False if time.time() - owner["since"] > _LONGEST_RUN else None
    try:
        process = psutil.Process(owner["pid"])
        # Process ids are used again. Start times wobble when the clock is adjusted.
        same = abs(process.create_time() - owner["started"]) < 5
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None
