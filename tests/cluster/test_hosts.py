"""Several hosts with slow links and TLS. The client's host sees neither data nor results."""

import os
import signal
import subprocess
import threading

import nbformat
import numpy as np
import pytest
import zarr
from distributed import Client

import vastpca
from tests.cluster import hosts
from tests.cluster.rig import ROOT, Watcher, assert_correct, tls_settings, until, variables
from vastpca.options import Options
from vastpca.runtime.choice import open_runtime

pytestmark = pytest.mark.slow


@pytest.fixture
def network(tmp_path, tall):
    if not hosts.possible():
        pytest.skip("network namespaces cannot be made")
    # Dask's defaults would wait for a lost host for five minutes.
    settings = tls_settings(tmp_path) | {"distributed.scheduler.worker-ttl": "30s"}
    with hosts.Network(tmp_path, variables(settings)) as network:
        network.shared = tmp_path / "shared"
        network.data = network.shared / "x.zarr"
        zarr.create_array(network.data, data=tall.values, chunks=(1000, 100))
        network.scheduler("tls")
        network.workers = {
            name: network.worker(network.host(name, megabits=100)) for name in ("one", "two")
        }
        network.laptop = network.host("laptop", megabits=20)
        network.laptop.hide(network.shared)
        yield network


class Unplugger(Watcher):
    """Runs on the hub. In one pass, it cuts the link of the first worker to finish a partition."""

    def __init__(self, in_pass, seconds):
        self.in_pass, self.seconds = in_pass, seconds

    def start(self, scheduler):
        super().start(scheduler)
        self.scheduler = scheduler

    def act(self, of_pass, partition, worker):
        if (of_pass, partition) == (self.in_pass, 1):
            state = self.scheduler.workers[worker]
            link = ["ip", "link", "set", state.name]
            subprocess.run([*link, "down"], check=True)
            if self.seconds:
                threading.Timer(self.seconds, subprocess.run, [[*link, "up"]]).start()
            else:
                os.kill(state.pid, signal.SIGKILL)


def fit_twice(address, data, plugin):
    """Undisturbed and then with the plugin. Also the workers that are left."""
    assert not data.exists()
    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        options = {"solver": "randomized", "output": data.parent / "pca.zarr", "overwrite": True}
        calm = vastpca.fit(data, 3, **options)
        client.register_plugin(plugin)
        disturbed = vastpca.fit(data, 3, **options)
        return calm.scores, disturbed.scores, len(client.nthreads())


@pytest.mark.parametrize(("seconds", "left"), [(None, 1), (5, 2)], ids=["lost", "stalled"])
def test_a_host_that_goes_silent_in_a_pass_changes_nothing(network, tall, seconds, left):
    fits = network.laptop.begin(fit_twice, network.address, network.data, Unplugger(2, seconds))
    calm, disturbed, workers = fits()
    assert workers == left
    np.testing.assert_array_equal(disturbed, calm)
    assert_correct(vastpca.open_result(network.shared / "pca.zarr"), tall.values)


def sum_with_help(address, values, marks):
    """The workers stay in their first partitions until the late host has taken one."""

    def task(rows, _):
        (marks / os.uname().nodename).touch()
        if os.uname().nodename != "late":
            until((marks / "late").exists, seconds=240)
        return values[rows].sum(axis=0)

    with Client(address, timeout=120) as client, open_runtime(Options(timeout=120)) as runtime:
        client.wait_for_workers(2, timeout=120)
        rows = [slice(at, at + 10) for at in range(0, len(values), 10)]
        return runtime.fold("sums", task, rows, np.add, bytes_per_row=1, threads=1)


def test_a_host_that_joins_late_takes_a_share_of_the_pass(network, tmp_path):
    values, marks = np.arange(600).reshape(200, 3), tmp_path / "marks"
    marks.mkdir()
    total = network.laptop.begin(sum_with_help, network.address, values, marks)
    until(lambda: any(marks.iterdir()), seconds=240)
    network.worker(network.host("late", megabits=100))
    np.testing.assert_array_equal(total(), values.sum(axis=0))
    assert (marks / "late").exists()


def test_the_example_notebook_runs_on_another_host(network, tall, tmp_path):
    notebook = tmp_path / "notebook.ipynb"
    notebook.write_bytes((ROOT / "examples/remote_notebook.ipynb").read_bytes())
    env = {
        "PCA_SCHEDULER": network.address,
        "PCA_DATA": str(network.data),
        "PCA_OUTPUT": str(network.shared / "pca.zarr"),
        "IPYTHONDIR": str(tmp_path),
    }
    assert network.laptop.start("jupyter-execute", "--inplace", notebook, env=env).wait() == 0
    result = vastpca.open_result(network.shared / "pca.zarr")
    assert_correct(result, tall.values)
    shown = nbformat.read(notebook, 4).cells[-1].outputs[0].data["text/plain"]
    assert shown == repr(result.explained_variance_ratio)
