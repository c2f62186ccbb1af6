"""The source is read once, and answers do not depend on where the copy lies."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from tests.sources.strict import LAYOUTS, StrictSource
from vastpca.kernels.buffers import Buffers
from vastpca.sources import working_copy
from vastpca.sources.pieces import cut
from vastpca.sources.views import copied
from vastpca.sources.working_copy import WorkingCopy

PLACES = ["memory", "disk", "both", "partial", "absent", "full disk"]


def put_copy(place, monkeypatch):
    """Leave plans as they are, and take from the copy the space that they expect it to have."""
    memory = {"memory": 10**9, "both": 400_000, "partial": 400_000}.get(place, 0)
    limit, write = WorkingCopy.limit, os.pwritev

    def within_quota(file, arrays, offset):
        if offset > 200_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, arrays, offset)

    monkeypatch.setattr("vastpca.streaming.copying._USUAL_SHARE", memory / 1e11)
    monkeypatch.setattr(WorkingCopy, "limit", lambda self, *_, **__: limit(self, memory))
    if place in ("partial", "absent"):
        monkeypatch.setattr(working_copy, "usable_disk", lambda _: 0)
    if place == "full disk":
        monkeypatch.setattr(os, "pwritev", within_quota)


def saved(x, folder):
    zarr.create_array(
        folder / "x.zarr", data=x, chunks=(128, 64), config={"write_empty_chunks": True}
    )
    return folder / "x.zarr"


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    first=st.tuples(st.sampled_from([7, 40, 90]), st.sampled_from([11, 50])),
    second=st.tuples(st.sampled_from([13, 40, 90]), st.sampled_from([9, 50])),
    memory=st.sampled_from([0, 5_000, 10**6]),
    dtype=st.sampled_from(["f4", "i8"]),
)
def test_any_rectangles_come_back_exactly(layout, first, second, memory, dtype, monkeypatch):
    monkeypatch.setattr(copied, "_PIECE_CELLS", 300)
    monkeypatch.setattr(copied, "_PIECE_WIDTH", 16)
    rng = np.random.default_rng(0)
    x = (300 * rng.standard_normal((90, 50)) * (rng.random((90, 50)) < 0.3)).astype(dtype)
    parent, copy, buffers = StrictSource(x, layout), WorkingCopy("name", memory, None), Buffers()
    source = copied.Copied(parent, "name", counted=True)
    for height, width in (first, second, first):
        for rows in cut(slice(0, 90), height):
            for columns in cut(slice(0, 50), width):
                values = source.read(rows, columns, buffers)
                cells = values if isinstance(values, np.ndarray) else values.data
                np.testing.assert_array_equal(sparse.csr_array(values).toarray(), x[rows, columns])
                if cells.flags.writeable:
                    cells[...] = -1
    if parent.density is None or first[0] == 90 or first[1] == 50:
        assert copy.usage().cells_read == x.size
    assert copy.usage().memory <= memory
    copy.close()


def test_lowering_the_limit_moves_entries_to_disk():
    copy, values = WorkingCopy("name", 10**6, None), np.arange(10_000.0).reshape(10, -1)
    for key, row in enumerate(values):
        assert copy.put("rows", key, {"row": row})
    copy.limit(20_000)
    assert copy.usage()[:2] == (80_000, 64_000)
    for key, row in enumerate(values):
        np.testing.assert_array_equal(copy.get("rows", key, Buffers())["row"], row)
    copy.close()


@pytest.mark.usefixtures("small_blocks", "float32_first")
@pytest.mark.parametrize("shape", [(1100, 260), (260, 1100)])
@pytest.mark.parametrize(
    ("solver", "narrow"),
    [("gram", True), ("randomized", True), ("randomized", False), ("tsqr", False)],
)
def test_the_same_bits_wherever_the_copy_lies(solver, shape, narrow, tmp_path, request):
    if narrow:
        request.getfixturevalue("compiled_loops")
    x = expression(*shape)
    x[5, 7] = np.nan
    path, results = saved(x, tmp_path), {}
    for place in PLACES:
        with pytest.MonkeyPatch.context() as patch:
            put_copy(place, patch)
            results[place] = vastpca.fit(path, 5, solver=solver, scale=True)
    assert_is_pca_of(results["memory"], preprocessed(x, scale=True))
    assert all(results["memory"].scores.equals(other.scores) for other in results.values())
    usages = {place: result.attrs["working_copy"] for place, result in results.items()}
    reads = {place: usage["source_reads"] for place, usage in usages.items()}
    assert reads["memory"] == reads["disk"] == reads["both"] < reads["partial"] < reads["absent"]
    assert (usages["memory"]["disk"], usages["disk"]["memory"]) == (0, 0)
    assert reads["disk"] < reads["full disk"]


def hard(kind, n=6000, p=200):
    rng = np.random.default_rng(0)
    if kind == "indicator":
        shares = np.arange(1, p + 1) ** -1.5
        return 0.3 * np.eye(p, dtype="f4")[rng.choice(p, n, p=shares / shares.sum())]
    x = expression(n, p)
    if kind == "heavy tails":
        x += rng.standard_t(1.5, x.shape).astype("f4") / 100
    elif kind == "a lone huge value":
        x[1234, 56] = 3e4
    return np.rint(100 * x).astype("i4") if kind == "counts" else x


@pytest.mark.usefixtures("float32_first", "compiled_loops")
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("solver", ["gram", "randomized"])
@pytest.mark.parametrize(
    "kind", ["ordinary", "counts", "indicator", "heavy tails", "a lone huge value"]
)
def test_a_rounded_copy_keeps_the_promise(kind, solver, wide, tmp_path):
    x = hard(kind).T.copy() if wide else hard(kind)
    path = saved(x, tmp_path)
    assert vastpca.inspect(path, 4, solver=solver).plan.method.narrow
    result = vastpca.fit(path, 4, solver=solver)
    matrix, scores, loadings = preprocessed(x), result.scores.to_numpy(), result.loadings.to_numpy()
    exact = np.sqrt(np.linalg.eigvalsh(matrix @ matrix.T if wide else matrix.T @ matrix)[:-5:-1])
    np.testing.assert_allclose(result.singular_values**2, exact**2, rtol=1e-5)
    forward = np.linalg.norm(matrix @ loadings - scores, axis=0) / exact
    backward = np.linalg.norm(matrix.T @ scores / exact - exact * loadings, axis=0) / exact
    assert (np.maximum(forward, backward) <= 1.5 * result.residual + 1e-6).all()
    assert result.residual.max() <= 1e-3
    if kind == "counts":
        assert result.attrs["working_copy"]["source_reads"] < 1.1


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
@pytest.mark.parametrize("shape", [(900, 150), (150, 900)])
def test_the_steps_and_the_solver_share_one_read(shape, scheduler, tmp_path, request):
    x = np.rint(np.exp2(expression(*shape))).astype("u4")
    client = request.getfixturevalue("client") if scheduler == "cluster" else None
    steps = {"normalize": 1e4, "log": "log1p", "top_variable": 100, "scale": True}
    result = vastpca.fit(saved(x, tmp_path), 5, solver="randomized", client=client, **steps)
    assert result.passes > 4
    # Where the solver streams the other axis than the steps, a worker needs what another has.
    assert 1 <= result.attrs["working_copy"]["source_reads"] < (2.1 if client else 1.1)
    in_memory = vastpca.fit(x, 5, **steps)
    np.testing.assert_allclose(result.explained_variance, in_memory.explained_variance, rtol=1e-5)


def test_inspect_says_where_the_copy_will_lie(tmp_path):
    shape, options = (400_000, 2_000), {"memory": "1GB", "absent_chunks": "fill"}
    array = zarr.create_array(tmp_path / "x.zarr", shape=shape, chunks=(2000, 2000), dtype="f4")
    array[:2000] = expression(2000, 2000)
    rows = dict(vastpca.inspect(tmp_path / "x.zarr", scratch=tmp_path, **options).rows())
    assert rows["working copy"].startswith("1.71 GB of 16-bit values: ")
    assert rows["working copy"].endswith(f" on disk in {tmp_path}")
    assert rows["source reads"] == "1"
    rows = dict(vastpca.inspect(tmp_path / "x.zarr", scratch="none", **options).rows())
    assert "disk" not in rows["working copy"]
    assert float(rows["source reads"]) > 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_file_is_private_and_vanishes_with_a_killed_process(tmp_path):
    program = f"""
import numpy as np
from vastpca.sources.working_copy import WorkingCopy
copy = WorkingCopy("name", 0, {str(tmp_path)!r})
print(copy.put("group", 0, np.ones(1000)), flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        assert child.stdout.readline() == b"True\n"
        links = list(Path(f"/proc/{child.pid}/fd").iterdir())
        (file,) = [link.stat() for link in links if link.readlink().is_relative_to(tmp_path)]
        child.send_signal(signal.SIGKILL)
    assert (file.st_size, file.st_mode & 0o077, file.st_nlink) == (8000, 0, 0)
    assert not list(tmp_path.iterdir())
