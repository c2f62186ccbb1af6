import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.reading import DTYPES, assert_reads, numbers, opened, shapes_and_chunks, whole
from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import hdf5
from vastpca.sources.hdf5_chunks import DEFLATE, SHUFFLE, decode, read_chunks
from vastpca.sources.raw import RawSource

X = numbers((40, 30))
GZIP = {"chunks": (10, 10), "compression": "gzip", "shuffle": True}


def written(path, values=X, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=values, **storage)
    return path


def source_of(path, absent_chunks="error"):
    with h5py.File(path) as file:
        return hdf5.hdf5_source(file["X"], str(path), absent_chunks)


@settings(max_examples=80)
@given(shapes_and_chunks(), st.sampled_from(DTYPES), st.booleans(), st.booleans())
@example(((30, 5), (8, 1)), "<u4", True, False)
@example(((32, 5), (8, 1)), ">f8", True, True)
def test_any_grid_and_type(tmp_path, layout, dtype, gzip, shuffle):
    values = numbers(layout[0], dtype)
    storage = {"chunks": layout[1], "compression": "gzip" if gzip else None, "shuffle": shuffle}
    source = source_of(written(tmp_path / "x.h5", values, **storage))
    assert source.direct == (gzip or not shuffle)
    assert_reads(source, values)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "u1"])
@pytest.mark.parametrize("pipeline", [[], [SHUFFLE, DEFLATE]])
def test_chunks_are_decoded_without_h5py(tmp_path, compiled, dtype, pipeline):
    values, storage = numbers(X.shape, dtype), GZIP if pipeline else {"chunks": (16, 7)}
    with h5py.File(written(tmp_path / "x.h5", values, **storage)) as file:
        out = np.empty((30, 22), dtype)
        chunks = read_chunks(file["X"], Buffers(), np.s_[5:35, 3:25]), file["X"].chunks
        assert decode(*chunks, pipeline, compiled, np.s_[5:35, 3:25], out, Buffers())
    np.testing.assert_array_equal(out, values[5:35, 3:25])


def test_threads_read_many_small_chunks_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "MANY_CHUNKS", 1000)
    counts = numbers((110, 700), "u4")
    source = source_of(written(tmp_path / "x.h5", counts, chunks=(50, 1), compression="gzip"))
    assert source.compiled
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(whole, [source] * 8):
            np.testing.assert_array_equal(values, counts)


@pytest.mark.parametrize(
    "storage",
    [
        {"compression": "lzf"},
        {"compression": "gzip", "fletcher32": True},
        dict(hdf5plugin.Zstd()),
        dict(hdf5plugin.Blosc()),
        dict(hdf5plugin.Bitshuffle()),
    ],
)
def test_other_filters(tmp_path, storage):
    assert_reads(source_of(written(tmp_path / "x.h5", chunks=(16, 7), **storage)), X)


def test_workers_load_filter_plugins(tmp_path, client):
    source = source_of(written(tmp_path / "x.h5", chunks=(16, 7), **hdf5plugin.Zstd()))
    values = client.submit(source.read, slice(0, 40), slice(0, 30), Buffers()).result()
    np.testing.assert_array_equal(values, X)


def test_an_unknown_filter_is_named(tmp_path):
    path = written(tmp_path / "x.h5", compression=399, allow_unknown_filter=True)
    with pytest.raises(InputError, match="filter 399"):
        source_of(path)


def test_a_chunk_that_skipped_its_filters(tmp_path):
    with h5py.File(written(tmp_path / "x.h5", **GZIP), "r+") as file:
        file["X"].id.write_direct_chunk((10, 20), X[10:20, 20:].tobytes(), filter_mask=0b11)
    assert_reads(source_of(tmp_path / "x.h5"), X)


@pytest.mark.parametrize("user_block", [0, 512])
def test_contiguous_values_are_read_as_a_raw_file(tmp_path, user_block):
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=user_block) as file:
        file["X"] = X.astype(">f8")
    source = opened(tmp_path / "x.h5").source
    assert isinstance(source, RawSource)
    assert_reads(source, X)


def test_a_type_that_numpy_lacks_is_converted_by_hdf5(tmp_path):
    values, padded = numbers((6, 5), "i2"), h5py.h5t.STD_I16LE.copy()
    padded.set_precision(12)
    padded.set_offset(2)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", padded, h5py.h5s.create_simple((6, 5)))
        file["X"][...] = values
    assert_reads(source_of(tmp_path / "x.h5"), values)


@pytest.mark.parametrize("storage", [GZIP, {"chunks": (10, 10), "fill_time": "never"}])
def test_unwritten_chunks(tmp_path, storage):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", X.shape, "f4", **storage)[:30] = X[:30]
    with pytest.raises(InputError, match=r"3 of its 12 chunks.*\[30, 0\].*--absent-chunks fill"):
        source_of(tmp_path / "x.h5")
    assert_reads(source_of(tmp_path / "x.h5", "fill"), np.vstack([X[:30], np.zeros((10, 30))]))


def test_unwritten_contiguous_values(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", (4, 3), "f4", fillvalue=7)
    with pytest.raises(InputError, match="never written"):
        source_of(tmp_path / "x.h5")
    assert_reads(source_of(tmp_path / "x.h5", "fill"), np.full((4, 3), 7))


@pytest.mark.parametrize("storage", [GZIP, {"chunks": (10, 10), "fletcher32": True}])
def test_a_corrupt_chunk_is_named(tmp_path, storage):
    path = written(tmp_path / "x.h5", **storage)
    with h5py.File(path) as file:
        offset = file["X"].id.get_chunk_info_by_coord((20, 10)).byte_offset
    content = bytearray(path.read_bytes())
    content[offset + 50] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"chunk at \[20, 10\] of X in .*x.h5"):
        whole(source_of(path))


@pytest.mark.parametrize("storage", [GZIP, {}])
def test_a_file_that_changes_after_opening(tmp_path, storage):
    path = written(tmp_path / "x.h5", **storage)
    source = source_of(path)
    before = source.fingerprints()
    path.write_bytes(path.read_bytes()[:-200])
    assert source.fingerprints() != before
    with pytest.raises(InputError, match="truncated"):
        whole(source)
    path.unlink()
    with pytest.raises(InputError, match="does not exist"):
        source.fingerprints()


def test_virtual_datasets_need_all_their_sources(tmp_path):
    layout = h5py.VirtualLayout(X.shape, "f4")
    for name, rows in (("a.h5", np.s_[:20]), ("b.h5", np.s_[20:])):
        written(tmp_path / name, X[rows], **GZIP)
        layout[rows] = h5py.VirtualSource(name, "X", (20, 30))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    source = source_of(tmp_path / "x.h5")
    assert_reads(source, X)
    assert len(source.fingerprints()) == 3
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=r"b\.h5"):
        source.fingerprints()
    with pytest.raises(InputError, match=r"virtual source, X in b\.h5"):
        source_of(tmp_path / "x.h5")


def test_a_virtual_dataset_with_unmapped_values(tmp_path):
    layout = h5py.VirtualLayout((50, 30), "f4")
    layout[:40] = h5py.VirtualSource(written(tmp_path / "a.h5"), "X", X.shape)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with pytest.raises(InputError, match="300 of its values"):
        source_of(tmp_path / "x.h5")


@pytest.mark.parametrize("count", [1, 2])
def test_external_raw_files(tmp_path, count):
    files = [(str(tmp_path / f"{n}.bin"), 8, X.nbytes // count) for n in range(count)]
    path = written(tmp_path / "x.h5", external=files)
    assert_reads(source_of(path), X)
    (tmp_path / "0.bin").write_bytes(b"short")
    with pytest.raises(InputError, match=r"0\.bin.*truncated"):
        source_of(path)


def test_an_external_link_is_read_from_its_own_file(tmp_path):
    written(tmp_path / "a.h5")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("a.h5", "X")
    source = opened(tmp_path / "x.h5").source
    assert_reads(source, X)
    assert list(source.fingerprints()) == [str(tmp_path / "a.h5")]


def test_a_file_that_another_program_writes_is_refused(tmp_path):
    path = written(tmp_path / "x.h5")
    script = "import h5py, sys; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing"):
            opened(path)
        writer.communicate(b"\n")


def test_a_file_that_this_process_opened_without_locks(tmp_path):
    with h5py.File(written(tmp_path / "x.h5", **GZIP), locking=False):
        assert_reads(opened(tmp_path / "x.h5").source, X)


def virtual(path, sources, **grows):
    """Stacks the first 20 rows of each source, or all rows of one that `grows`."""
    layout = h5py.VirtualLayout(X.shape, "f4", **grows)
    for number, name in enumerate(sources):
        source = h5py.VirtualSource(name, "X", (40 if grows else 20, 30), **grows)
        rows = np.s_[: h5py.h5s.UNLIMITED] if grows else np.s_[20 * number : 20 * number + 20]
        layout[rows] = source[rows] if grows else source[:20]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)
    return path


def test_virtual_sources_are_found_where_hdf5_finds_them(tmp_path, monkeypatch):
    for folder in ("parts", "joined"):
        (tmp_path / folder).mkdir()
    written(tmp_path / "parts/a.h5", X[:20])
    written(tmp_path / "parts/b.h5", X[20:])
    path = virtual(tmp_path / "joined/x.h5", ["parts/a.h5", "parts/b.h5"])
    monkeypatch.chdir(tmp_path)
    source = source_of(path)
    monkeypatch.chdir(tmp_path.parent)  # as on a worker
    assert_reads(source, X)
    (tmp_path / "parts/a.h5").rename(tmp_path / "joined/a.h5")
    with pytest.raises(InputError, match=r"parts/a\.h5"):
        source_of(path)


def test_a_virtual_source_that_is_too_short_or_half_written(tmp_path):
    path = virtual(tmp_path / "x.h5", ["a.h5", "b.h5"])
    written(tmp_path / "a.h5", X[:20])
    written(tmp_path / "b.h5", X[20:35])
    with pytest.raises(InputError, match=r"150 values of its source, X in b\.h5"):
        source_of(path)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("X", (20, 30), "f4", chunks=(10, 30))[:10] = 1
    with pytest.raises(InputError, match=r"b\.h5 lacks 1 of its 2 chunks"):
        source_of(path)


def test_overlapping_virtual_sources_do_not_hide_unmapped_values(tmp_path):
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:20] = layout[10:30] = h5py.VirtualSource(
        written(tmp_path / "a.h5", X[:20]), "X", (20, 30)
    )
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with pytest.raises(InputError, match="300 of its values"):
        source_of(tmp_path / "x.h5")


def test_a_virtual_dataset_that_grows_with_its_source(tmp_path):
    written(tmp_path / "a.h5", maxshape=(None, 30))
    assert_reads(source_of(virtual(tmp_path / "x.h5", ["a.h5"], maxshape=(None, 30))), X)
