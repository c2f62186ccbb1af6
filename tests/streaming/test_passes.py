"""What passes cost and promise, seen from the source that they read."""

import itertools
import random
import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
import zarr

import vastpca
from tests.lapack import SOLVERS, expression, preprocessed
from vastpca.runtime.base import ThreadRuntime
from vastpca.runtime.progress import Progress
from vastpca.sources.arrays import ArraySource
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.streaming.copying import start_copy
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.partitioning import CopyPlan, Partitioning
from vastpca.streaming.profile import Standardizer
from vastpca.streaming.reader import Reader


class Watched(ArraySource):
    """Counts its reads and the buffers that they come in, and takes its time at random."""

    def __init__(self, array):
        super().__init__(array)
        self.reads, self.live, self.most_live = 0, set(), 0

    def read(self, rows, columns, buffers):
        self.reads += 1
        self.live.add(id(buffers))
        self.most_live = max(self.most_live, len(self.live))
        time.sleep(random.random() / 2000)
        self.live.discard(id(buffers))
        return super().read(rows, columns, buffers)


def streamed(source, partitioning, **standardizer):
    runtime = ThreadRuntime(Progress(quiet=True), None, partitioning.threads)
    reader = Reader(
        source,
        partitioning,
        np.dtype("f4"),
        Standardizer(source.shape[0], **standardizer),
        group="tiles",
    )
    start_copy(runtime, "none")
    return StreamedMatrix(reader, runtime, Checkpoints(runtime))


LAYOUT = Partitioning(
    samples_long=True, long=640, short=30, block_rows=10, partition_blocks=8, threads=2
)


@pytest.mark.parametrize("memory", [0, 10**6])
def test_means_share_the_first_read_and_kept_blocks_are_not_read_again(memory):
    x = expression(640, 30)
    source = Watched(x)
    matrix = streamed(source, replace(LAYOUT, copy=CopyPlan(memory)), scale=True)
    exact = preprocessed(x, scale=True)
    np.testing.assert_allclose(np.tril(matrix.gram()), np.tril(exact.T @ exact), atol=1e-3)
    assert source.reads == 64
    matrix.project(np.eye(30, 2))
    assert source.reads == (64 if memory else 128)
    assert source.most_live <= LAYOUT.threads


def test_bits_depend_neither_on_threads_nor_on_timing_nor_on_lost_blocks():
    x, operand, products = expression(640, 30), expression(30, 4), []
    for threads, lose in itertools.product([1, 2, 3], [False, True]):
        matrix = streamed(Watched(x), replace(LAYOUT, threads=threads, copy=CopyPlan(10**6)))
        first = matrix.gram_product(operand)
        if lose:
            assert matrix.runtime.with_kept(lambda copy: copy.discard("tiles", 30)) == [True]
        products.append(np.hstack([first, matrix.gram_product(operand)]))
    assert all(np.array_equal(products[0], other) for other in products[1:])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_seed_gives_the_same_bits_again(solver, client, small_blocks, float32_first):
    x = np.random.default_rng(0).standard_normal((600, 80), "f4")
    first, second = (vastpca.fit(x, 5, solver=solver, client=client, seed=3) for _ in range(2))
    assert first.scores.equals(second.scores)


def test_each_output_chunk_has_one_writer(tmp_path, small_blocks):
    x = expression(1000, 8, dtype="f8")
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(70, 8))
    for _ in range(20):
        result = vastpca.fit(tmp_path / "x.zarr", threads=4, output=tmp_path / "o", overwrite=True)
        stored = zarr.open_array(tmp_path / "o" / "scores", mode="r")[:]
        np.testing.assert_allclose(stored, preprocessed(x) @ result.loadings, atol=1e-10)


def test_a_large_operand_gives_no_warning(client, tmp_path):
    x = np.random.default_rng(0).standard_normal((200, 60_000), "f4")
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(10, 60_000), compressors=None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = vastpca.fit(tmp_path / "x.zarr", 30, client=client)
    centred = preprocessed(x)
    exact = np.linalg.eigvalsh(centred @ centred.T)[::-1][:30] / 199
    np.testing.assert_allclose(result.explained_variance, exact, rtol=1e-5)
