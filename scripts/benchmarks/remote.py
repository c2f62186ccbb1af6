"""The workloads over a slow link, beside one transfer and the same run from a local file."""

import argparse
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.measuring import files, header, line, run, warm
from benchmarks.workloads import WORKLOADS, prepared

LATENCY, BANDWIDTH, PACKET = 0.03, 200e6, 1 << 20
DEFAULT = ["tall", "wide", "square", "cells", "genome", "archive"]
STEPS = {"normalize": 10_000, "log": "log1p", "top_variable": 800, "scale": True}


class Link:
    """Packets of all connections queue for it."""

    def __init__(self) -> None:
        self.sent, self._busy_until, self._lock = 0, 0.0, threading.Lock()

    def carry(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            # A sender that woke a little late has not left the link idle.
            self._busy_until = max(self._busy_until, now - PACKET / BANDWIDTH) + size / BANDWIDTH
            self.sent, wait = self.sent + size, self._busy_until - now
        time.sleep(max(wait, 0))


class Objects(SimpleHTTPRequestHandler):
    """Files and byte ranges of them, and no listings."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, link: Link, *args: Any, **kwargs: Any) -> None:
        self.link = link
        with suppress(ConnectionError):
            super().__init__(*args, **kwargs)

    def do_HEAD(self) -> range:
        time.sleep(LATENCY)
        path, asked = Path(self.translate_path(self.path)), self.headers.get("Range")
        whole = wanted = range(path.stat().st_size if path.is_file() else 0)
        self.send_response(404 if not path.is_file() else 206 if asked else 200)
        if asked and whole:
            first, _, last = asked.partition("=")[2].partition("-")
            wanted = (
                whole[int(first) : int(last or len(whole)) + 1] if first else whole[-int(last) :]
            )
            self.send_header(
                "Content-Range", f"bytes {wanted.start}-{wanted.stop - 1}/{len(whole)}"
            )
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(wanted)))
        self.end_headers()
        return wanted

    def do_GET(self) -> None:
        if wanted := self.do_HEAD():
            with Path(self.translate_path(self.path)).open("rb") as file:
                for offset in wanted[::PACKET]:
                    self.link.carry(size := min(PACKET, wanted.stop - offset))
                    self.connection.sendfile(file, offset, size)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def served(folder: Path) -> Iterator[tuple[str, Link]]:
    link = Link()
    with Server(("127.0.0.1", 0), partial(Objects, link, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", link
        finally:
            server.shutdown()


def compare(name: str, path: Path, repeats: int, options: dict[str, Any]) -> None:
    size, here, there = sum(file.stat().st_size for file in files(path)), [], []
    warm(path)
    with served(path.parent) as (url, link):
        for _ in range(repeats):
            here.append(run("vastpca", path, **options))
            there.append(run("vastpca", path, url=f"{url}/{path.name}", **options))
    if failures := [done for done in here + there if isinstance(done, str)]:
        line(name, failures[0])
        return
    local, remote = (statistics.median(done["seconds"] for done in its) for its in (here, there))
    times = (f"{seconds:.1f}" for seconds in (size / BANDWIDTH, local, remote))
    fetched, peak = link.sent / repeats / size, max(done["peak"] for done in there) / 1e9
    line(
        name, *times, f"{remote / (size / BANDWIDTH + local):.2f}", f"{fetched:.2f}", f"{peak:.2f}"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=DEFAULT)
    parser.add_argument("--steps", action="store_true", help=f"also preprocess: {STEPS}")


def main(arguments: argparse.Namespace) -> None:
    seconds = ("One transfer", "Local run", "Over the link", "Over their sum")
    header("Workload", *seconds, "Bytes fetched, over the file's", "Peak GB")
    for workload in arguments.workloads:
        path, _ = prepared(workload, arguments.folder, arguments.seed)
        options = {"memory": "1GB"} | (STEPS if arguments.steps else {})
        compare(workload, path.resolve(), arguments.repeats, options)
