import logging
import uuid
from collections import namedtuple

import numpy as np
import pytest
import zarr
from zarr.core.sync import sync

from tests.cluster.rig import Cluster, planted, until

Matrix = namedtuple("Matrix", "path values")


def _matrix(folder, values, chunks):
    zarr.create_array(folder / "x.zarr", data=values, chunks=chunks, compressors=None)
    return Matrix(str(folder / "x.zarr"), values)


@pytest.fixture(scope="package")
def tall(tmp_path_factory):
    """Just large enough to be cut into several tasks."""
    return _matrix(tmp_path_factory.mktemp("tall"), planted(24_000, 100), (2000, 100))


@pytest.fixture(scope="package")
def wide(tmp_path_factory, tall):
    values = np.ascontiguousarray(tall.values.T)
    return _matrix(tmp_path_factory.mktemp("wide"), values, (100, 2000))


@pytest.fixture(scope="package")
def s3_settings():
    """The environment that points S3 clients at a server on loopback, and nowhere else."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server.stop()


@pytest.fixture
def bucket(s3_settings, monkeypatch):
    import s3fs

    for name, value in s3_settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    name = uuid.uuid4().hex
    s3fs.S3FileSystem().mkdir(name)
    yield f"s3://{name}"
    # s3fs does not close the sessions of the asynchronous file systems that Zarr asks for.
    for files in s3fs.S3FileSystem._cache.values():
        if files.asynchronous and files._s3:
            sync(files._s3.close())
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="package")
def _shared_cluster(tmp_path_factory, s3_settings):
    with (
        Cluster(tmp_path_factory.mktemp("cluster"), env=s3_settings) as cluster,
        cluster.workers("--memory-limit", "2GB", count=2),
    ):
        yield cluster


@pytest.fixture
def cluster(_shared_cluster):
    """Two single-threaded workers. Whatever a test does, it must leave no task behind."""
    yield _shared_cluster
    until(lambda: len(_shared_cluster.client.nthreads()) == 2)
    until(lambda: not _shared_cluster.tasks(), seconds=60)
