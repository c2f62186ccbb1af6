"""Clusters that grow and shrink, fits inside tasks, and the user's own Dask arrays."""

import os
from collections import Counter

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, get_task_stream, worker_client
from sklearn.model_selection import cross_val_score

import vastpca
from tests.cluster.rig import Watcher, assert_correct, until
from vastpca.errors import InputError


def test_an_adaptive_cluster_grows_from_zero_and_shrinks_afterwards(tall, tmp_path):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(0, 1, processes=False, memory_limit="1TB", **loopback) as adaptive,
        Client(adaptive, set_as_default=False) as client,
    ):
        adaptive.adapt(minimum=0, maximum=2, interval="50ms")
        assert_correct(vastpca.fit(tall.path, 3, client=client), tall.values)
        until(lambda: not client.nthreads())


def test_fits_inside_tasks_stay_in_their_threads(cluster, tall):
    def variances(path):
        with worker_client():  # It leaves a default client behind, as joblib's back end does.
            pass
        return vastpca.fit(path, 3).explained_variance

    with cluster.watching(Watcher()) as passes:
        found = cluster.client.gather(cluster.client.map(variances, [tall.path] * 3, pure=False))
        assert not passes()
    np.testing.assert_allclose(found, [vastpca.fit(tall.path, 3).explained_variance] * 3, 1e-6)


def test_fits_inside_tasks_can_use_the_cluster_that_they_fill(cluster, tall):
    fits = [
        cluster.client.submit(vastpca.fit, tall.path, k, scheduler=cluster.address, timeout=20)
        for k in (2, 3, 4)
    ]
    for fit in fits:
        assert_correct(fit.result(timeout=120), tall.values)


def test_the_estimator_runs_under_joblib(cluster, tall):
    def scores():
        return cross_val_score(vastpca.PCA(3), tall.values[:400], cv=4, error_score="raise")

    with Client(cluster.address), joblib.parallel_config("dask", n_jobs=-1):
        on_workers = scores()
    np.testing.assert_allclose(on_workers, scores(), 1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_cluster_computes_a_dask_array_as_tasks_of_its_own(cluster, tall, sparse):
    array = da.from_array(tall.values, (4000, 50))
    array = (array - array.mean(axis=0)).map_blocks(np.negative, token="users-own-step")
    if sparse:
        array = array.map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0)))
    with get_task_stream(cluster.client) as stream:
        result = vastpca.fit(array, 3, client=cluster.client)
    assert_correct(result, -tall.values)
    steps = Counter(dask.utils.key_split(task["key"]) for task in stream.data)
    assert steps["users-own-step"] >= array.npartitions
    assert steps["mean_chunk"] == array.npartitions


def test_a_dask_array_keeps_its_annotations(cluster, tall, tmp_path):
    def noted(block):
        (tmp_path / str(os.getpid())).touch()
        return block

    worker, pid = cluster.client.run(os.getpid).popitem()
    with dask.annotate(workers=[worker]):
        array = da.from_zarr(tall.path).map_blocks(noted, meta=tall.values[:0])
    assert_correct(vastpca.fit(array, 3, client=cluster.client), tall.values)
    assert [path.name for path in tmp_path.iterdir()] == [str(pid)]


def test_a_persisted_array_is_fitted_inside_a_task(cluster, tall):
    array = cluster.client.persist(da.from_zarr(tall.path))
    assert_correct(cluster.client.submit(vastpca.fit, array, 3).result(120), tall.values)
    assert_correct(vastpca.fit(array, 3, client=cluster.client), tall.values)


def test_a_chunk_of_the_wrong_shape_is_named(cluster, tall):
    array = da.from_zarr(tall.path).map_blocks(lambda block: block[1:], meta=tall.values[:0])
    with pytest.raises(InputError, match=r"has shape \(1999, 100\), not \(2000, 100\)"):
        vastpca.fit(array, 3, client=cluster.client)
