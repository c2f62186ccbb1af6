import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import zarr

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import InputError
from vastpca.sources import locations

X = numbers((20, 12))


class RangeHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        path = Path(self.translate_path(self.path))
        if "Range" not in self.headers or not path.is_file():
            return super().send_head()
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        span = (
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        )
        content = path.read_bytes()[span]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return BytesIO(content)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    zarr.open_group(folder / "x.zarr", zarr_format=2).create_array("X", data=X, chunks=(10, 6))
    zarr.consolidate_metadata(folder / "x.zarr")
    zarr.create_array(folder / "sharded.zarr", data=X, chunks=(5, 6), shards=(10, 12))
    shutil.make_archive(folder / "x.zarr", "zip", folder / "x.zarr")
    zarr.create_array(folder / "gap.zarr", shape=(4, 4), chunks=(2, 4), dtype="f4")[:2] = 1
    np.save(folder / "x.npy", X)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=X, compression="gzip")
    return folder


@pytest.fixture(scope="module", params=["http", "memory"])
def url(request, files):
    if request.param == "memory":
        fsspec.filesystem("memory").put(str(files), "/served", recursive=True)
        yield "memory://served"
        fsspec.filesystem("memory").rm("/served", recursive=True)
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(RangeHandler, directory=files)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["x.zarr", "sharded.zarr", "x.zarr.zip", "x.h5", "x.npy"])
def test_reading_from_a_url(url, name):
    source = opened(f"{url}/{name}").source
    assert_reads(source, X)
    assert source.fingerprints() == source.fingerprints() != {}


def test_an_absent_chunk_under_a_url(url):
    with pytest.raises(InputError, match="c/1/0"):
        whole(opened(f"{url}/gap.zarr").source)


@pytest.mark.parametrize("url", ["http"], indirect=True)
def test_secrets_stay_out_of_names_and_messages(url):
    stored = opened(f"{url}/x.h5?token=secret")
    assert "secret" not in stored.name + stored.source.name + str(stored.source.fingerprints())
    for location in (f"{url}/nothing.h5?token=secret", url.replace("//", "//me:secret@")):
        with pytest.raises(InputError) as refusal:
            opened(location)
        assert "secret" not in str(refusal.value)


def test_patterns(tmp_path, monkeypatch):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in ("b.txt", "a.txt", "[ab].txt"):
        (folder / name).touch()
    assert locations.expand("?.txt") == [str(folder / "a.txt"), str(folder / "b.txt")]
    assert locations.expand("[ab].txt") == [str(folder / "[ab].txt")]
    with pytest.raises(InputError, match="matches no file"):
        locations.expand("*.csv")
    with pytest.raises(InputError, match="does not exist"):
        locations.expand("c.txt")


@pytest.mark.parametrize("url", ["memory"], indirect=True)
def test_a_pattern_under_a_url(url):
    (found,) = locations.expand(f"{url}/*.npy")
    assert_reads(opened(found).source, X)


def test_a_url_names_the_package_that_it_needs():
    code = (
        "import sys; sys.modules['aiohttp'] = None\n"
        "from vastpca.sources.locations import filesystem\n"
        "filesystem('http://127.0.0.1/matrix.csv')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "Run `pip install aiohttp`" in run.stderr
