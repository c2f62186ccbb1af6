import io
from collections import Counter

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.reading import DTYPES, assert_reads, numbers, opened, whole
from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.raw import RawSource

X = numbers((24, 10))


def read_on(client, source):
    rows, columns = (slice(0, size) for size in source.shape)
    return client.submit(lambda: source.read(rows, columns, Buffers()), pure=False).result(60)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
def test_numpy_arrays_are_read_and_left_alone(dtype, order):
    array = np.array(X, dtype, order=order)
    stored = opened(array)
    assert stored.samples == "rows"
    assert_reads(stored.source, X.astype(dtype))
    assert not (
        whole(stored.source).flags.writeable and np.shares_memory(whole(stored.source), array)
    )
    assert array.flags.writeable


@pytest.mark.parametrize(
    "item",
    [
        [[1, 2], [None, 4]],
        np.array([[1, 2.0], [pd.NA, 4]], object),
        np.ma.masked_equal([[1, 2], [3, 4]], 3),
        da.ma.masked_equal(da.from_array(np.array([[1, 2], [3, 4]]), 1), 3),
    ],
)
def test_missing_values_become_nan(item):
    assert_reads(opened(item).source, np.array([[1, 2], [np.nan, 4]]))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (X[0], "1-D"),
        (X[None], "3-D"),
        (X[:0], "empty"),
        (X * 1j, "complex"),
        (X.astype(str), "text"),
        (np.array([["1", 2]], object), "text"),
        ([[1, 2], [3]], "not a matrix"),
        ({"X": X}, "not a matrix"),
        (da.ones(4), "1-D"),
        (xr.Dataset(), "Pass one"),
    ],
)
def test_what_is_no_matrix_is_refused(item, message):
    with pytest.raises(InputError, match=message):
        opened(item)


@pytest.mark.parametrize("order", "CF")
def test_memory_maps(tmp_path, order):
    np.save(tmp_path / "x.npy", np.array(X, order=order))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert not opened(mapped).source.in_memory
    assert_reads(opened(mapped).source, X)
    assert_reads(opened(mapped[3:]).source, X[3:])
    assert_reads(opened(mapped.T).source, X.T)
    private = np.load(tmp_path / "x.npy", mmap_mode="c")
    private += 1
    assert_reads(opened(private).source, X + 1)


@pytest.mark.parametrize("chunks", [(7, 3), ((1, 0, 23), (10, 0)), -1])
def test_dask_arrays(chunks):
    assert_reads(opened(da.from_array(X, chunks) + 1).source, X + 1)


def test_dask_chunks_of_unknown_size():
    array = da.from_array(X, (4, 10))
    selected = array[array[:, 0] > 60]
    assert_reads(opened(selected).source, X[X[:, 0] > 60])
    assert np.isnan(selected.shape[0])


def test_a_dask_read_computes_only_its_own_chunks():
    computed = Counter()

    def block(block_id=None):
        computed[block_id[0]] += 1
        return X[2 * block_id[0] :][:2]

    array = da.map_blocks(block, chunks=((2,) * 12, (10,)), meta=X[:0])
    source = opened((array - array.mean(axis=0)) / array.std(axis=0)).source
    computed.clear()
    values = source.read(slice(4, 8), slice(0, 10), Buffers())
    assert computed == {2: 1, 3: 1}
    np.testing.assert_allclose(values, ((X - X.mean(0)) / X.std(0))[4:8], atol=1e-5)


def test_a_dask_array_persisted_on_a_cluster(client):
    source = opened(client.persist(da.from_array(X, (8, 5)) + 1) * 2).source
    np.testing.assert_array_equal(whole(source), (X + 1) * 2)
    np.testing.assert_array_equal(read_on(client, source), (X + 1) * 2)


def test_a_zarr_array_in_memory_may_lack_chunks():
    array = zarr.create_array({}, data=np.eye(6), chunks=(2, 2), dimension_names=["gene", "cell"])
    stored = opened(array)
    assert stored.samples == "columns"
    assert stored.source.fingerprints() == {}
    assert_reads(stored.source, np.eye(6))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("chunks", [None, (8, 5)])
def test_workers_read_a_dataset_that_the_caller_is_writing(tmp_path, client, chunks, libver):
    with h5py.File(tmp_path / "x.h5", "w", libver=libver) as file:
        source = opened(file.create_dataset("X", data=X, chunks=chunks), tmp_path).source
        before = source.fingerprints()
        np.testing.assert_array_equal(read_on(client, source), X)
        assert_reads(source, X)
        assert source.fingerprints() == before
        assert file["X"][0, 0] == X[0, 0]


def test_datasets_that_cannot_be_opened_again_are_copied(tmp_path):
    with (
        h5py.File(io.BytesIO(), "w") as streamed,
        h5py.File("core", "w", driver="core", backing_store=False) as core,
        h5py.File(tmp_path / "deleted.h5", "w") as deleted,
    ):
        (tmp_path / "deleted.h5").unlink()
        for file in (streamed, core, deleted):
            dataset = file.create_dataset("X", data=X)
            source = opened(dataset, tmp_path).source
            assert isinstance(source, RawSource)
            assert_reads(source, X)
    with pytest.raises(InputError, match="closed"):
        opened(dataset)


def test_xarray_labels_and_dimension_names():
    coordinates = {"gene": np.arange(24) + 100, "sample": list("abcdefghij")}
    array = xr.DataArray(X, coordinates, ("gene", "sample"))
    stored = opened(array.assign_coords(batch=("sample", [1, 2] * 5)))
    assert stored.samples == "columns"
    assert (stored.rows.labels[0], stored.columns.labels[0]) == ("100", "a")
    assert stored.columns.annotations["batch"].tolist() == [1, 2] * 5
    assert_reads(stored.source, X)


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_lazy_xarray_stays_lazy_and_is_flattened(tmp_path, chunks):
    cube, days = numbers((4, 3, 5)), pd.date_range("2020-01-01", periods=5)
    dataset = xr.Dataset({"t": (("y", "x", "time"), cube)}, {"time": days})
    dataset.to_zarr(tmp_path / "x", consolidated=False)
    array = xr.open_zarr(tmp_path / "x", chunks=chunks, consolidated=False)["t"]
    stored = opened(array)
    assert not stored.source.in_memory
    assert stored.rows.labels[0] == "2020-01-01"
    np.testing.assert_array_equal(whole(stored.source), cube.reshape(12, 5).T)


@pytest.mark.parametrize("through", ["from_zarr", "xarray", "lazy xarray", "h5py"])
def test_a_half_written_array_behind_dask_is_refused(tmp_path, through):
    storage = {"shape": X.shape, "chunks": (12, 10), "dtype": "f4"}
    group = zarr.open_group(tmp_path / "x", mode="w")
    group.create_array("X", **storage, dimension_names=["a", "b"])[:12] = X[:12]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", **storage)[:12] = X[:12]
        if through.endswith("xarray"):
            chunks = {} if through == "xarray" else None
            array = xr.open_zarr(tmp_path / "x", consolidated=False, chunks=chunks)["X"]
        else:
            array = 1 * (
                da.from_array(file["X"]) if through == "h5py" else da.from_zarr(group["X"])
            )
        with pytest.raises(InputError, match="1 of its 2 chunks"):
            opened(array)
        values = whole(opened(array, absent_chunks="fill").source)
    np.testing.assert_array_equal(values, np.vstack([X[:12], np.zeros((12, 10))]))
