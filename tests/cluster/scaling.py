"""The measurements of scripts/scaling. It needs root, for the network namespaces."""

import argparse
import os
import signal
import socket
import tempfile
import time
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
from distributed import Client

import vastpca
from tests.cluster.hosts import Network
from vastpca.runtime.distributed.cluster import ClusterRuntime
from vastpca.runtime.progress import Progress

PORT = 8000
REPEATS = 5
OPERAND = (20_000, 32)  # a Krylov step of the workload `square`


def serve(folder, address):
    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            path = Path(self.translate_path(self.path))
            if not path.is_file():
                self.send_error(404)
                return
            size, asked = path.stat().st_size, self.headers.get("Range", "")
            first, _, last = asked.removeprefix("bytes=").partition("-")
            start = int(first) if first else max(size - int(last or size), 0)
            stop = min(int(last) + 1, size) if first and last else size
            self.send_response(206 if asked else 200)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
    ThreadingHTTPServer((address, PORT), partial(Handler, directory=folder)).serve_forever()


def traffic(pid, device=None):
    """The bytes that a process's host has received and sent, on one device or on all."""
    lines = [line.split() for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines()[2:]]
    chosen = [words for words in lines if device in (None, words[0].rstrip(":"))]
    return np.array([[int(words[1]), int(words[9])] for words in chosen]).sum(axis=0)


def timed_fits(address, workers, urls, output, storage):
    found = []
    with Client(address, timeout=300) as client:
        client.wait_for_workers(workers)
        client.run(exec, "import vastpca.api.jobs, aiohttp, numba, scipy.linalg, zarr")
        fit = vastpca.fit
        for url in urls:
            start, sent = time.perf_counter(), traffic(storage)[1]
            result = fit(url, 50, output=output, overwrite=True)
            found.append((time.perf_counter() - start, traffic(storage)[1] - sent, result.passes))
    return found


def links(network, folder, settings):
    """Fits of Zarr stores that each worker fetches over a slow link of its own."""
    storage, stores = network.host("storage"), [Path(store).resolve() for store in settings.stores]
    storage.begin(serve, stores[0].parent, storage.address)
    urls = [f"http://{storage.address}:{PORT}/{store.name}" for store in stores]
    for number in range(settings.workers):
        host = network.host(f"worker{number}", settings.megabits if settings.all_traffic else None)
        if not settings.all_traffic:
            network.link(storage, host, settings.megabits)
        network.worker(host, "--memory-limit", "6GB")
    arguments = network.address, settings.workers, urls, folder / "pca.zarr", storage.pid
    found = network.host("client").begin(timed_fits, *arguments)()
    print("| Store | Workers | Seconds | One transfer | Sent, over the store's size | Passes |")
    for store, (seconds, sent, passes) in zip(stores, found, strict=True):
        size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
        transfer = size * 8 / (settings.megabits * 1e6)
        cells = store.stem, settings.workers, f"{seconds:.1f}", f"{transfer:.1f}"
        print("|", " | ".join(map(str, [*cells, f"{sent / size:.2f}", passes])), "|")


def idle_passes(address, workers, hub):
    """Passes that only move an operand out and results back, in two partitions a worker."""

    def costs():
        used = scheduler.cpu_times()
        moved = [traffic("self", "eth0").sum(), traffic(hub, "bridge0").sum()]
        return np.array([*moved, time.perf_counter(), used.user + used.system])

    def medians(shape):
        task = partial(lambda operand, *_: operand.astype("f8"), np.ones(shape, "f4"))
        spent = []
        for _ in range(REPEATS + 1):
            before = costs()
            runtime.fold("idle", task, partitions, np.add, bytes_per_row=0, threads=1)
            spent.append(costs() - before)
        return np.median(spent[1:], axis=0)

    with Client(address, timeout=300) as client:
        client.wait_for_workers(workers)
        scheduler = psutil.Process(client.run_on_scheduler(os.getpid))
        partitions = [slice(at, at + 1) for at in range(2 * workers)]
        with closing(ClusterRuntime(client, Progress(quiet=True), timeout=300)) as runtime:
            return [*medians(OPERAND)[:3], *medians(1)[2:]]


def overhead(network, _, settings):
    nodes, client, started = network.host("nodes"), network.host("client"), 0
    print("| Workers | Client, MB | Scheduler, MB | Seconds | Empty pass, s | Its scheduler CPU |")
    for workers in settings.sizes:
        network.worker(nodes, "--nworkers", workers - started, "--memory-limit", 0, nanny=True)
        found = client.begin(idle_passes, network.address, started := workers, network.hub.pid)()
        cells = [f"{size / 1e6:.2f}" for size in found[:2]] + [f"{time:.3f}" for time in found[2:]]
        print(f"| {workers} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser("scripts/scaling")
    kinds = parser.add_subparsers(required=True)
    fits = kinds.add_parser("links", help=links.__doc__)
    fits.add_argument("stores", nargs="+", help="Zarr stores in one folder")
    fits.add_argument("--workers", type=int, default=8)
    fits.add_argument("--megabits", type=int, default=100)
    fits.add_argument("--all-traffic", action="store_true", help="slow the cluster's own too")
    fits.set_defaults(measure=links)
    idle = kinds.add_parser("overhead", help=idle_passes.__doc__)
    idle.add_argument("--sizes", type=int, nargs="+", default=[2, 4, 8, 16, 32])
    idle.set_defaults(measure=overhead)
    settings = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hosts are stopped too
    env = {"DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver"}
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder), env) as network:
        network.scheduler()
        settings.measure(network, Path(folder), settings)


if __name__ == "__main__":
    main()
