import errno
import operator
import os
import time
import warnings
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from tests.cluster.rig import until
from vastpca.errors import BadValueError, ClusterError, InputError
from vastpca.runtime.base import ThreadRuntime
from vastpca.runtime.distributed.cluster import ClusterRuntime
from vastpca.runtime.progress import Progress
from vastpca.sources.locations import reading


def on(cluster, **settings):
    return ClusterRuntime(cluster.client, Progress(quiet=True), **settings)


def fold(runtime, task, count, merge=operator.add, threads=1, caches=()):
    partitions = [slice(at, at + 1) for at in range(count)]
    return runtime.fold(
        "", task, partitions, merge, bytes_per_row=1, threads=threads, caches=caches
    )


@pytest.fixture(params=["threads", "cluster"])
def runtime(request):
    if request.param == "threads":
        return ThreadRuntime(Progress(quiet=True), None, 2)
    return on(request.getfixturevalue("cluster"))


@pytest.mark.parametrize("count", [1, 2, 11])
def test_the_merge_tree_does_not_depend_on_who_finishes_first(cluster, count):
    def task(partition, _):
        time.sleep(0.01 * (partition.start * 7 % 5))
        return partition.start

    def pair(a, b):
        return f"({a} {b})"

    threads = ThreadRuntime(Progress(quiet=True), None, 3)
    assert fold(on(cluster), task, count, pair) == fold(threads, task, count, pair, threads=3)


def test_partitions_return_to_their_caches(cluster):
    def visit(partition, cache):
        cache.tiles[len(cache.tiles)] = partition
        return [(os.getpid(), len(cache.tiles))]

    runtime = on(cluster)
    caches = runtime.caches([10_000_000] * 6)
    pids, visits = zip(*[fold(runtime, visit, 6, caches=caches) for _ in range(3)][-1], strict=True)
    assert visits == (3,) * 6
    assert len(set(pids[:3])) == len(set(pids[3:])) == 1 < len(set(pids))


def test_a_large_operand_is_sent_once_without_a_warning(cluster):
    def task(operand, partition, _):
        return {(os.getpid(), operand.ctypes.data)}

    with warnings.catch_warnings(action="error"):
        copies = fold(on(cluster), partial(task, np.ones(1_800_000)), 8, operator.or_)
    assert len(copies) <= 2


def test_results_do_not_pile_up_behind_a_slow_partition(cluster):
    def task(partition, _):
        from distributed import get_worker

        time.sleep(0.5 * (partition.start == 0))
        return len(get_worker().data)

    assert fold(on(cluster), task, 64, max) <= 16


def test_an_error_in_a_task_arrives_as_itself(runtime):
    def task(partition, _):
        if partition.start == 2:
            raise BadValueError(3, 4, "is infinite")
        return 0

    with pytest.raises(BadValueError) as caught:
        fold(runtime, task, 8)
    assert (caught.value.sample, caught.value.feature) == (3, 4)


@pytest.mark.parametrize(
    ("code", "failures", "attempts"),
    [(errno.ESTALE, 1, 2), (errno.ECONNRESET, 2, 3), (errno.EIO, 99, 4), (errno.EACCES, 99, 1)],
)
def test_only_passing_read_errors_are_retried(runtime, tmp_path, code, failures, attempts):
    tally = tmp_path / "attempts"

    def task(partition, _):
        if partition.start == 1:
            with reading("x.h5"), tally.open("a") as file:
                if file.tell() + file.write(".") <= failures:
                    raise OSError(code, os.strerror(code))
        return 1

    if failures < attempts:
        assert fold(runtime, task, 3) == 3
    else:
        with pytest.raises(InputError, match=r"Cannot read x\.h5"):
            fold(runtime, task, 3)
    assert len(tally.read_text()) == attempts


def test_the_plan_stays_below_the_workers_own_limits(cluster):
    found = on(cluster).resources()
    assert (found.workers, found.threads) == (2, 1)
    assert 1e9 < found.memory < 0.7 * 2e9
    assert on(cluster, memory=10**12).resources().memory < 0.7 * 2e9
    assert on(cluster, memory=500_000_000).resources().memory == 500_000_000


def test_a_worker_that_joins_during_a_pass_is_used_within_the_thread_caps(cluster, tmp_path):
    def task(partition, _):
        if "LATE" not in os.environ:
            until((tmp_path / "helped").exists)
            return []
        start = time.time()
        time.sleep(0.1)
        if partition.start % 12 < 6:
            (tmp_path / "helped").touch()
        blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return [(start, time.time(), blas)]

    runtime = on(cluster)
    runtime.resources()
    env = {"LATE": "1", "OPENBLAS_NUM_THREADS": "2"}
    with cluster.dask("worker", "--nthreads", 4, "--no-nanny", "--memory-limit", "2GB", env=env):
        partitions = fold(runtime, task, 24, threads=2)
    assert max(sum(a <= start < b for a, b, _ in partitions) for start, _, _ in partitions) <= 2
    assert {blas for _, _, blas in partitions} == {1}


def test_a_late_worker_with_too_little_memory_is_left_out(cluster):
    runtime = on(cluster)
    runtime.resources()
    planned_for = set(cluster.client.run(os.getpid).values())
    with cluster.workers("--no-nanny", "--memory-limit", "500MB"):
        assert fold(runtime, lambda *_: {os.getpid()}, 6, operator.or_) <= planned_for


def test_a_task_that_kills_every_worker_brings_advice(cluster):
    with pytest.raises(ClusterError, match=r"4 workers died.*--memory"):
        fold(on(cluster), lambda partition, _: os._exit(1), 1)


def test_a_pass_that_somebody_cancels_is_an_error(cluster):
    def cancel(dask_scheduler):
        for name, client in dask_scheduler.clients.items():
            keys = [task.key for task in client.wants_what]
            dask_scheduler.stimulus_cancel(keys, name, True, "test", "by an administrator")

    def task(partition, _):
        from distributed import Client

        with Client(address, set_as_default=False) as other:
            other.run_on_scheduler(cancel)

    address = cluster.address
    with pytest.raises(ClusterError, match="cancelled"):
        fold(on(cluster), task, 1)
    until(lambda: not cluster.tasks())
