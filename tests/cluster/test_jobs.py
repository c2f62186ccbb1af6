import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

import vastpca
from tests.cluster.rig import ROOT, assert_correct, command_line, until
from vastpca.cli.main import main
from vastpca.errors import ClusterError, OptionError
from vastpca.runtime.distributed.cluster import ClusterRuntime
from vastpca.runtime.progress import Progress

# Stand-ins for the queue's two commands. The job script that they run is the real one.
SBATCH = """#!/bin/sh
here=$(dirname "$0")
cp "$1" "$here/job.sh"
bash "$here/job.sh" >"$here/job.log" 2>&1 &
echo $! >"$here/job.pid"
echo "Submitted batch job $!"
"""
SCANCEL = """#!/bin/sh
echo "$1" >"$(dirname "$0")/cancelled"
"""


def example(name, folder, **replaced):
    text = (ROOT / "configs" / name).read_text().replace("/shared", str(folder))
    for old, new in replaced.items():
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return str(folder / name)


@pytest.fixture
def folder(tmp_path, tall, monkeypatch):
    (tmp_path / "expression.zarr").symlink_to(tall.path)
    for name, script in (("sbatch", SBATCH), ("scancel", SCANCEL)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_laptop_example(folder, tall):
    (folder / "data").symlink_to(folder)
    assert main(["fit", "--config", example("laptop.toml", folder), "--variance", "0.9"]) == 0
    assert_correct(vastpca.open_result(folder / "pca.zarr"), tall.values, scale=True)


def test_the_scheduler_example(cluster, folder, tall):
    (folder / "scheduler.json").symlink_to(cluster.file)
    assert_correct(vastpca.fit(config=example("scheduler.toml", folder)), tall.values)


def test_the_job_script(cluster, folder, tall):
    script = ROOT / "examples/cluster_job.sh"
    with command_line(script, cluster.file, "expression.zarr", "pca.zarr", "-k", 2) as process:
        summary, message = process.communicate()
    assert process.returncode == 0, message
    assert json.loads(summary)["n_components"] == 2
    assert_correct(vastpca.open_result(folder / "pca.zarr"), tall.values)


LOOPBACK = next(
    name
    for name, addresses in psutil.net_if_addrs().items()
    if any(address.address == "127.0.0.1" for address in addresses)
)


def test_the_slurm_example_starts_encrypted_workers_and_stops_them(folder, tall):
    small = {"ib0": LOOPBACK, "jobs = 4": "jobs = 1", "= 3600": "= 60", "32GB": "2GB"}
    small["cores = 8"] = 'cores = 2\nworker-extra-args = ["--dashboard-address", "127.0.0.1:0"]'
    assert_correct(vastpca.fit(config=example("slurm.toml", folder, **small)), tall.values)
    script, job = (folder / "job.sh").read_text(), (folder / "job.pid").read_text()
    assert "#SBATCH -p normal" in script
    assert f"{sys.executable} -m distributed.cli.dask_worker tls://127.0.0.1" in script
    assert (folder / "cancelled").read_text() == job
    until(lambda: not psutil.pid_exists(int(job)) or psutil.Process(int(job)).status() == "zombie")


def test_the_plan_waits_for_workers_that_are_still_arriving(cluster):
    def planned(expected, timeout):
        runtime = ClusterRuntime(cluster.client, Progress(True), expected=expected, timeout=timeout)
        with closing(runtime):
            return runtime.resources().workers

    assert planned(expected=3, timeout=2) == 2
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(planned, expected=3, timeout=60)
        with cluster.workers("--memory-limit", "2GB"):
            assert waiting.result() == 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kind": "condor"}, OptionError, "one of slurm, pbs"),
        ({"jobs": 0}, OptionError, "jobs is 0"),
        ({"interface": None}, OptionError, "name the network"),
        ({"wall_time": "1:00"}, OptionError, "wall_time"),
        ({"cores": None}, OptionError, "cores"),
        ({"kind": "oar"}, ClusterError, "There is no oarsub"),
        ({}, ClusterError, "sbatch refused.*no such partition"),
    ],
)
def test_a_queue_that_cannot_be_used(folder, tall, change, error, message):
    (folder / "sbatch").write_text("#!/bin/sh\necho no such partition >&2\nexit 1\n")
    table = {"kind": "slurm", "interface": LOOPBACK, "cores": 1, "memory": "1GB", "security": False}
    with pytest.raises(error, match=message):
        vastpca.fit(tall.path, cluster=table | change, timeout=2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
