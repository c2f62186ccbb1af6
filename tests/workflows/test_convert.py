import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vastpca
from tests.sources.strict import StrictSource
from vastpca.cli.main import main
from vastpca.errors import InputError, OptionError, OutputError
from vastpca.options import Options
from vastpca.workflows import writing
from vastpca.workflows.job import Job, open_job


def values(shape, dtype="float32"):
    return np.random.default_rng(0).uniform(1, 200, shape).astype(dtype)


def stored_bytes(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def test_a_collection_comes_back_with_its_labels_and_sheet(data, expected, tmp_path, capsys):
    collection, store = expected["collections"]["GPL6244"], tmp_path / "all.zarr"
    main(["convert", *(str(data / f) for f in collection["files"]), "-o", str(store), "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert [summary["n_samples"], summary["n_features"]] == collection["shape"]

    matrix = xr.open_zarr(store)["X"]
    assert matrix.dims == ("sample", "feature")
    assert matrix["sample"].values[-1] == collection["last_sample"]
    assert matrix["feature"].values[0] == collection["first_feature"]
    result = vastpca.fit(store, 10, quiet=True)
    assert_allclose(result.explained_variance, collection["pca"]["centred"]["explained_variance"])
    only = vastpca.inspect(store, where=f"file == '{collection['files'][0].removeprefix('geo/')}'")
    assert only.summary()["n_samples"] == 6


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", ">f8"])
@pytest.mark.parametrize("shape", [(1, 7), (1100, 600)])
def test_values_and_their_type_are_kept(tmp_path, shape, dtype):
    array = values(shape, dtype)
    array[: shape[0] // 2] = 0
    written = vastpca.convert(array, tmp_path / "x.zarr", quiet=True)
    stored = xr.open_zarr(written.output, chunks=None)["X"]
    assert stored.dtype.name == array.dtype.name
    assert_array_equal(stored, array)


@pytest.mark.parametrize("layout", ["F", "csr", "csc"])
@pytest.mark.parametrize("chunks", [(1, 900), (700, 1), (37, 53)])
def test_any_chunks_are_written_in_little_room_and_decoded_few_times(
    tmp_path, monkeypatch, layout, chunks
):
    monkeypatch.setattr(writing, "CHUNK_SIDE", 128)
    array = values((700, 900)) * (values((700, 900)) < 60)
    source = StrictSource(array, layout, chunks)

    class Cramped(Job):
        free_memory = 2_000_000 if layout == "F" else 100_000_000

    options = Options.of(output=tmp_path / "x.zarr", quiet=True, threads=2)
    with open_job(array, options) as job:
        job = Cramped(**vars(job))
        writing.write_matrix(source, job.dataset.samples, job.dataset.features, None, {}, job)
    assert_array_equal(zarr.open_array(tmp_path / "x.zarr/X", mode="r")[:], array)
    assert source.chunks_read().mean() <= writing.MOST_REREADS
    largest = max((r.stop - r.start) * (c.stop - c.start) for r, c in source.reads)
    assert largest * source.bytes_per_cell < Cramped.free_memory / 2


def test_sparse_input_stays_small_on_disk(tmp_path):
    counts = sparse.random_array((3000, 2000), density=0.02, format="csr", rng=0, dtype="float32")
    counts.data = np.ceil(5 * counts.data)
    vastpca.convert(counts, tmp_path / "x.zarr", quiet=True)
    assert stored_bytes(tmp_path / "x.zarr") < counts.data.nbytes + counts.indices.nbytes


def test_steps_are_applied_and_a_log_is_remembered(tmp_path):
    frame = pd.DataFrame(values((5, 4), "float64"), list("abcde"), list("wxyz"))
    steps = {"normalize": 100, "log": "log2", "features": ["x", "z"], "where": "sample != 'b'"}
    written = vastpca.convert(frame, tmp_path / "x.zarr", quiet=True, **steps)
    wanted = np.log2(100 * frame.div(frame.sum(axis=1), axis=0)).drop("b")[["x", "z"]]
    assert_allclose(xr.open_zarr(written.output, chunks=None)["X"], wanted)
    assert "was logged when it was written (log2)" in str(vastpca.inspect(written))


def test_a_failure_names_the_cell_and_leaves_the_old_store(tmp_path):
    frame = pd.DataFrame([[1.0, 2], [3, 0]], ["a", "b"], ["x", "y"])
    vastpca.convert(frame, tmp_path / "x.zarr", quiet=True)
    with pytest.raises(OutputError, match="--overwrite"):
        vastpca.convert(frame, tmp_path / "x.zarr", quiet=True)
    with pytest.raises(InputError, match="sample b, feature y"):
        vastpca.convert(frame, tmp_path / "x.zarr", quiet=True, overwrite=True, log="log2")
    assert [path.name for path in tmp_path.iterdir()] == ["x.zarr"]
    assert_array_equal(zarr.open_array(tmp_path / "x.zarr/X", mode="r")[:], frame)


def test_a_flipped_bit_is_detected(tmp_path):
    vastpca.convert(values((50, 20)), tmp_path / "x.zarr", quiet=True)
    chunk = tmp_path / "x.zarr/X/c.0.0"
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        vastpca.fit(tmp_path / "x.zarr", quiet=True)


def test_options_that_would_be_ignored_are_refused(tmp_path):
    with pytest.raises(OptionError, match="does not take --scale"):
        vastpca.convert(np.eye(3), tmp_path / "x.zarr", scale=True)
    with pytest.raises(OptionError, match="nowhere to write"):
        vastpca.convert(np.eye(3))


def test_workers_convert_a_collection(tmp_path, client):
    frame = pd.DataFrame(values((8, 30), "float64")).add_prefix("g").add_prefix("s", axis=0)
    frame[:4].T.to_csv(tmp_path / "a.csv")
    frame[4:].T[::-1].to_csv(tmp_path / "b.csv")
    pattern = str(tmp_path / "*.csv")
    written = vastpca.convert(pattern, tmp_path / "x.zarr", samples="columns", client=client)
    assert_allclose(xr.open_zarr(written.output, chunks=None)["X"], frame)
