"""Reads from a URL: the right values, each byte once, and requests that overlap."""

import pickle
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anndata as ad
import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import remote
from vastpca.sources.pieces import cut
from vastpca.sources.views.selected import select, transpose
from vastpca.sources.views.stacked import stack

X = numbers((600, 800))


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_HEAD(self):
        self.do_GET(body=False)

    def do_GET(self, body=True):
        server, path = self.server, self.server.folder / self.path.lstrip("/")
        with server.lock:
            server.counts.update(requests=1, open=1)
            server.counts["at once"] = max(server.counts["at once"], server.counts["open"])
        server.gate.wait(30)
        content = path.read_bytes() if path.is_file() else b""
        if wanted := server.ranges and self.headers.get("Range"):
            first, last = wanted.removeprefix("bytes=").split("-")
            content = content[int(first) : int(last) + 1] if first else content[-int(last) :]
        with server.lock:
            server.counts.update(bytes=len(content) * body, open=-1)
        self.send_response((206 if wanted else 200) if path.is_file() else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content * body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture(scope="module")
def serving():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.lock, server.gate = threading.Lock(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(serving, tmp_path):
    serving.folder, serving.counts, serving.ranges = tmp_path, Counter(), True
    serving.gate.set()
    return serving


def hdf5(libver="earliest", **storage):
    def write(path):
        with h5py.File(path, "w", libver=libver, userblock_size=512) as file:
            file.create_dataset("X", data=X, **storage)

    return write


def npy(path):
    with path.open("wb") as file:
        np.save(file, X)


WRITERS = {
    "npy": npy,
    "contiguous": hdf5(),
    "gzip": hdf5(chunks=(100, 200), compression="gzip", shuffle=True),
    "small chunks": hdf5(chunks=(100, 8), compression="gzip"),
    "latest": hdf5("latest", chunks=(100, 50)),
    "lzf": hdf5(chunks=(100, 200), compression="lzf", fletcher32=True),
    "zarr": lambda path: zarr.create_array(path, data=X, chunks=(100, 200)),
    "shards": lambda path: zarr.create_array(path, data=X, chunks=(50, 200), shards=(400, 600)),
    "h5ad": lambda path: ad.AnnData(sparse.csr_matrix(X)).write_h5ad(path),
}


def one_pass(source, height):
    """As a task reads: it announces the next block, and then reads the present one."""
    blocks = [(rows, slice(0, source.shape[1])) for rows in cut(slice(0, source.shape[0]), height)]
    found, buffers = [], Buffers()
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if following:
            source.prefetch(*following)
        values = source.read(*block, buffers)
        found.append(values.toarray() if sparse.issparse(values) else values.copy())
    return np.vstack(found)


@pytest.mark.parametrize("storage", WRITERS)
def test_a_pass_fetches_each_byte_once_in_few_requests(server, tmp_path, storage):
    WRITERS[storage](path := tmp_path / "x")
    source = opened(f"{server.url}/x").source
    assert source.remote
    server.counts.clear()
    np.testing.assert_array_equal(one_pass(source, 200), X)
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    assert server.counts["bytes"] <= 1.1 * size
    assert server.counts["requests"] <= 24
    if source.density is None:
        assert_reads(source, X)


@pytest.mark.parametrize("storage", ["contiguous", "gzip", "zarr", "shards", "h5ad"])
def test_a_prefetch_sends_many_requests_and_waits_for_none(server, tmp_path, monkeypatch, storage):
    WRITERS[storage](tmp_path / "x")
    source = opened(f"{server.url}/x").source
    monkeypatch.setattr(remote, "REQUEST_BYTES", 100_000)
    server.gate.clear()
    source.prefetch(slice(0, 600), slice(0, 800))
    deadline = time.monotonic() + 20
    while server.counts["open"] < 8 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert server.counts["open"] >= 8
    server.gate.set()
    values = whole(source)
    np.testing.assert_array_equal(values.toarray() if sparse.issparse(values) else values, X)


def test_views_announce_the_rectangles_that_they_read(server, tmp_path):
    WRITERS["zarr"](tmp_path / "a")
    WRITERS["gzip"](tmp_path / "b")
    parts = [opened(f"{server.url}/{name}").source for name in "ab"]
    rows = np.flatnonzero(np.arange(1200) % 400 < 90)
    view = transpose(select(stack(parts, 0), rows, None))
    box = slice(0, 800), slice(0, len(rows))
    counts = []
    for announce in (lambda *_: None, view.prefetch):
        server.counts.clear()
        announce(*box)
        np.testing.assert_array_equal(view.read(*box, Buffers()), np.vstack([X, X])[rows].T)
        counts.append(server.counts["bytes"])
    assert counts[0] == counts[1] < 0.3 * 2 * X.nbytes
    assert not any(part.prefetcher._downloads for part in parts)


def test_no_more_than_a_window_is_fetched_ahead(server, tmp_path, monkeypatch):
    npy(tmp_path / "x")
    source = opened(f"{server.url}/x").source
    monkeypatch.setattr(remote, "REQUEST_BYTES", 50_000)
    monkeypatch.setattr(remote, "WINDOW_BYTES", 200_000)
    sent, send = [], remote.request
    monkeypatch.setattr(remote, "request", lambda wanted: sent.append(wanted) or send(wanted))
    for rows in cut(slice(0, 600), 100):
        source.prefetch(rows, slice(0, 800))
    assert len(sent) == 4
    np.testing.assert_array_equal(one_pass(source, 100), X)
    assert sum(wanted.stop - wanted.start for wanted in sent) == X.nbytes


def test_large_zarr_chunks_are_fetched_in_parts(server, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x", data=X, chunks=(300, 800))
    for module in ("remote", "zarr"):
        monkeypatch.setattr(f"vastpca.sources.{module}.REQUEST_BYTES", 200_000)
    source = opened(f"{server.url}/x").source
    server.counts.clear()
    np.testing.assert_array_equal(whole(source), X)
    assert server.counts["requests"] >= 10
    (tmp_path / "x/c/1/0").unlink()
    with pytest.raises(InputError, match="c/1/0"):
        whole(source)


def test_the_nodes_of_a_chunk_index_are_requested_together(server, tmp_path, monkeypatch):
    hdf5(chunks=(100, 2))(tmp_path / "x")
    waits = []
    monkeypatch.setattr(
        "vastpca.sources.hdf5_remote.request", lambda w, *_: waits.append(w) or remote.request(w)
    )
    source = opened(f"{server.url}/x").source
    pages = [wanted for wanted in waits if wanted.stop - wanted.start > 10_000]
    assert len(pages) <= 3 < 30 < len(waits) == len(set(waits))
    np.testing.assert_array_equal(whole(pickle.loads(pickle.dumps(source))), X)


@given(st.lists(st.tuples(st.integers(0, 50_000), st.integers(0, 9000)), max_size=12))
def test_any_ranges_arrive_in_their_order(server, tmp_path, monkeypatch, wanted):
    monkeypatch.setattr(remote, "REQUEST_BYTES", 7000)
    (tmp_path / "x").write_bytes(content := X[:20].tobytes())
    ranges = remote.Ranges(f"{server.url}/x", [w[0] for w in wanted], [w[1] for w in wanted])
    ranges.gather(ranges.download(), out := np.empty(int(ranges.ends[-1]), np.uint8))
    assert out.tobytes() == b"".join(content[start : start + size] for start, size in wanted)


def test_unwritten_unfiltered_and_damaged_hdf5_chunks(server, tmp_path):
    with h5py.File(path := tmp_path / "x", "w") as file:
        dataset = file.create_dataset(
            "X", (30, 8), "f4", chunks=(10, 8), compression="gzip", fillvalue=7
        )
        dataset[:10] = X[:10, :8]
        dataset.id.write_direct_chunk((10, 0), X[10:20, :8].tobytes(), filter_mask=1)
        offset = dataset.id.get_chunk_info(0).byte_offset
    with pytest.raises(InputError, match="1 of its 3 chunks"):
        opened(f"{server.url}/x")
    source = opened(f"{server.url}/x", absent_chunks="fill").source
    assert_reads(source, np.vstack([X[:20, :8], np.full((10, 8), 7)]))
    content = bytearray(path.read_bytes())
    content[offset + 20] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"chunk at \[0, 0\]"):
        whole(source)


@pytest.mark.parametrize("storage", ["npy", "gzip"])
def test_a_file_cut_short_after_opening(server, tmp_path, storage):
    WRITERS[storage](path := tmp_path / "x")
    source = opened(f"{server.url}/x").source
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="truncated"):
        whole(source)


def test_a_server_that_ignores_ranges(server, tmp_path, monkeypatch):
    npy(tmp_path / "x")
    source, server.ranges = opened(f"{server.url}/x").source, False
    np.testing.assert_array_equal(whole(source), X)
    monkeypatch.setattr(remote, "REQUEST_BYTES", 400_000)
    with pytest.raises(InputError, match="ignores range requests"):
        whole(source)


@pytest.mark.parametrize("member", ["linked", "soft", "virtual"])
def test_other_files_are_never_mistaken_for_this_one(server, tmp_path, member):
    hdf5()(tmp_path / "other.h5")
    with h5py.File(tmp_path / "x", "w") as file:
        file["X"] = -X
        file["linked"], file["soft"] = h5py.ExternalLink("other.h5", "X"), h5py.SoftLink("/linked")
        layout = h5py.VirtualLayout(X.shape, "f4")
        layout[:] = h5py.VirtualSource("other.h5", "X", X.shape)
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(InputError, match=r"other\.h5"):
        opened(f"{server.url}/x", dataset=member)


@pytest.mark.filterwarnings("ignore")
def test_anndata_in_zarr_on_a_server_that_lists_nothing(server, tmp_path):
    adata = ad.AnnData(sparse.csr_matrix(X[:20, :6]), layers={"twice": 2 * X[:20, :6]})
    adata.obs["depth"], adata.uns["log1p"] = np.arange(20) + 1.0, {"base": 2}
    adata.write_zarr(tmp_path / "x")
    stored = opened(f"{server.url}/x")
    assert (stored.logged, list(stored.rows.annotations["depth"])) == ("log1p", list(range(1, 21)))
    assert_reads(opened(f"{server.url}/x", dataset="twice").source, 2 * X[:20, :6])
