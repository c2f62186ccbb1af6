import errno
import operator
import os
import time
import warnings
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, get_worker
from threadpoolctl import threadpool_info

from tests.cluster.rig import until
from vastpca.errors import BadValueError, ClusterError, InputError
from vastpca.runtime.base import ThreadRuntime
from vastpca.runtime.distributed.cluster import ClusterRuntime
from vastpca.runtime.progress import Progress
from vastpca.sources.locations import reading


@pytest.fixture
def on(cluster):
    """Makes runtimes on the cluster, and closes them."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            closing(ClusterRuntime(cluster.client, Progress(quiet=True), **settings))
        )


def fold(runtime, task, count, merge=operator.add, threads=1):
    partitions = [slice(at, at + 1) for at in range(count)]
    return runtime.fold("", task, partitions, merge, bytes_per_row=1, threads=threads)


@pytest.fixture(params=["threads", "cluster"])
def runtime(request):
    if request.param == "threads":
        return ThreadRuntime(Progress(quiet=True), None, 2)
    return request.getfixturevalue("on")()


@pytest.mark.parametrize("count", [1, 2, 11])
def test_the_merge_tree_does_not_depend_on_who_finishes_first(on, count):
    def task(partition, _):
        time.sleep(0.01 * (partition.start * 7 % 5))
        return partition.start

    def pair(a, b):
        return f"({a} {b})"

    threads = ThreadRuntime(Progress(quiet=True), None, 3)
    assert fold(on(), task, count, pair) == fold(threads, task, count, pair, threads=3)


class Visits(Counter):
    """What a worker keeps. It leaves a file when it is closed."""

    def __init__(self, folder):
        self.folder = folder

    def close(self):
        (self.folder / str(os.getpid())).touch()

    def visit(self, partition):
        self[partition.start] += 1
        return [(os.getpid(), self[partition.start])]


def test_partitions_return_to_what_their_workers_keep(on, tmp_path):
    def task(partition, kept):
        # The other worker is idle meanwhile, and would steal if it could.
        time.sleep(1.2 * (partition.start == 0 and kept[0] == 1))
        return kept.visit(partition)

    runtime = on()
    runtime.keep(partial(Visits, tmp_path))
    pids, visits = zip(*[fold(runtime, task, 6) for _ in range(3)][-1], strict=True)
    assert visits == (3,) * 6
    assert sum(runtime.with_kept(Counter.total)) == 18
    assert not list(tmp_path.iterdir())
    runtime.close()
    until(lambda: {int(path.name) for path in tmp_path.iterdir()} == set(pids))


def test_what_workers_keep_is_closed_when_the_client_dies(cluster, tmp_path):
    with Client(cluster.address, set_as_default=False) as client:
        runtime = ClusterRuntime(client, Progress(quiet=True))
        runtime.keep(partial(Visits, tmp_path))
        pids = {pid for pid, _ in fold(runtime, lambda rows, kept: kept.visit(rows), 4)}
    until(lambda: {int(path.name) for path in tmp_path.iterdir()} == pids)


def test_a_lost_worker_costs_only_its_own_partitions(cluster, on, tmp_path):
    def task(victim, partition, kept):
        if os.getpid() == victim:
            os._exit(1)
        return kept.visit(partition)

    runtime = on()
    runtime.keep(partial(Visits, tmp_path))
    before = [pid for pid, _ in fold(runtime, partial(task, None), 8)]
    after = fold(runtime, partial(task, before[0]), 8)
    assert [visits for _, visits in after] == [1 + (pid != before[0]) for pid in before]


def test_the_dashboard_names_tasks_and_spans_after_the_pass(cluster, on):
    def spans(dask_scheduler):
        return list(dask_scheduler.extensions["spans"].spans_search_by_name)

    halves = [slice(0, 1), slice(1, 2)]
    name = lambda *_: {key_split(get_worker().get_current_task())}  # noqa: E731
    names = on().fold("Krylov step", name, halves, operator.or_, bytes_per_row=1, threads=1)
    assert names == {"vastpca-Krylov-step"}
    assert ("vastpca", "Krylov step") in cluster.client.run_on_scheduler(spans)


def test_a_large_operand_is_sent_once_without_a_warning(on):
    def task(operand, partition, _):
        return {(os.getpid(), operand.ctypes.data)}

    with warnings.catch_warnings(action="error"):
        copies = fold(on(), partial(task, np.ones(1_800_000)), 8, operator.or_)
    assert len(copies) <= 2


def test_merges_go_before_waiting_partitions(on):
    """Otherwise a worker would hold the results of all its partitions at once."""

    def priority():
        return get_worker().state.tasks[get_worker().get_current_task()].priority

    def task(partition, _):
        return [(partition.start, priority())]

    def merge(first, second):
        return [*first, *second, (None, priority())]

    order = [start for start, _ in sorted(fold(on(), task, 32, merge), key=lambda pair: pair[1])]
    assert max(np.cumsum([-1 if start is None else 1 for start in order])) <= 6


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


def test_the_plan_stays_below_the_workers_own_limits(on):
    found = on().resources()
    assert (found.workers, found.threads) == (2, 1)
    assert 1e9 < found.memory < 0.7 * 2e9
    assert on(memory=10**12).resources().memory < 0.7 * 2e9
    assert on(memory=500_000_000).resources().memory == 500_000_000


def test_a_worker_that_joins_during_a_pass_is_used_within_the_thread_caps(cluster, on, tmp_path):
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

    runtime = on()
    runtime.resources()
    env = {"LATE": "1", "OPENBLAS_NUM_THREADS": "2"}
    with cluster.dask("worker", "--nthreads", 4, "--no-nanny", "--memory-limit", "2GB", env=env):
        partitions = fold(runtime, task, 24, threads=2)
    assert max(sum(a <= start < b for a, b, _ in partitions) for start, _, _ in partitions) <= 2
    assert {blas for _, _, blas in partitions} == {1}


def test_a_late_worker_with_too_little_memory_is_left_out(cluster, on):
    runtime = on()
    runtime.resources()
    planned_for = set(cluster.client.run(os.getpid).values())
    with cluster.workers("--no-nanny", "--memory-limit", "500MB"):
        assert fold(runtime, lambda *_: {os.getpid()}, 6, operator.or_) <= planned_for


def test_a_task_that_kills_every_worker_brings_advice(on):
    with pytest.raises(ClusterError, match=r"4 workers died.*--memory"):
        fold(on(), lambda partition, _: os._exit(1), 1)


def test_a_pass_that_somebody_cancels_is_an_error(cluster, on):
    def cancel(dask_scheduler):
        for name, client in dask_scheduler.clients.items():
            keys = [task.key for task in client.wants_what]
            dask_scheduler.stimulus_cancel(keys, name, True, "test", "by an administrator")

    def task(partition, _):
        with Client(address, set_as_default=False) as other:
            other.run_on_scheduler(cancel)

    address = cluster.address
    with pytest.raises(ClusterError, match="cancelled"):
        fold(on(), task, 1)
    until(lambda: not cluster.tasks())
