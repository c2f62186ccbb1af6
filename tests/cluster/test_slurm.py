"""The examples on a real SLURM of one node, which listens on loopback only."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import vastpca
from tests.cluster.rig import ROOT, Watcher, assert_correct, environment, running, until
from tests.cluster.test_jobs import LOOPBACK, example

pytestmark = pytest.mark.slow

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=normal Nodes={host} Default=YES State=UP
"""


def slurm_says(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment(), capture_output=True, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    host = socket.gethostname()
    if os.getuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    lines = [line.split() for line in Path("/etc/hosts").read_text().splitlines()]
    if [words[0] for words in lines if host in words][:1] != ["127.0.0.1"]:
        pytest.skip("SLURM would listen on the address of the host's name, which is not loopback")
    folder = tmp_path_factory.mktemp("slurm")
    settings = SETTINGS.format(host=host, folder=folder, ports=(free_port(), free_port()))
    (folder / "slurm.conf").write_text(settings)
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(128))
    files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "-F", "--force", *(f"--{k}={folder / v}" for k, v in files.items())]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        log = stack.enter_context((folder / "log").open("w"))
        stack.enter_context(running(*munged, stderr=log))
        until((folder / "munge").exists)
        daemons = [
            stack.enter_context(running(name, "-D", stdout=log, stderr=log))
            for name in ("slurmctld", "slurmd")
        ]
        until(lambda: slurm_says("sinfo", "-h", "-o%T") == "idle")
        sockets = [one for d in daemons for one in psutil.Process(d.pid).net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        yield
        slurm_says("scancel", "--partition", "normal")
        until(lambda: not slurm_says("squeue", "-h"))


@pytest.fixture(autouse=True)
def folder(tmp_path, tall, monkeypatch):
    (tmp_path / "expression.zarr").symlink_to(tall.path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ended(job):
    """The job's last state, once it has left the queue."""
    until(lambda: job not in slurm_says("squeue", "-h", "-o%i").split(), seconds=300)
    return slurm_says("squeue", "-h", "-tall", "-o%T", "-j", job)


def test_the_config_example_submits_workers_and_cancels_them(folder, tall):
    small = {"ib0": LOOPBACK, "jobs = 4": "jobs = 2", "= 3600": "= 240", "32GB": "2GB"}
    small["cores = 8"] = 'cores = 1\nworker-extra-args = ["--dashboard-address", "127.0.0.1:0"]'
    assert_correct(vastpca.fit(config=example("slurm.toml", folder, **small)), tall.values)
    jobs = slurm_says("squeue", "-h", "-tall", "-o%i", "--name", "dask-worker").split()
    assert len(jobs) == 2
    assert {ended(job) for job in jobs} <= {"CANCELLED", "COMPLETED"}


class Canceller(Watcher):
    """Runs in the scheduler, and holds it up until the job has been told to stop."""

    def __init__(self, conf, log):
        self.conf, self.log = conf, log

    def act(self, of_pass, partition, worker):
        if (of_pass, partition) == (2, 1):
            cancel = ["scancel", "--name", "cluster_job.sh"]
            subprocess.run(cancel, env=os.environ | {"SLURM_CONF": self.conf}, check=True)
            until(lambda: "CANCELLED" in self.log.read_text())


def test_a_cancelled_job_resumes(cluster, folder, tall):
    def submit(name):
        script = [ROOT / "examples/cluster_job.sh", cluster.file, "expression.zarr", "pca.zarr"]
        logs = ["-o", f"{name}.json", "-e", f"{name}.log"]
        return slurm_says("sbatch", "--parsable", *logs, *script, "-k", 3)

    with cluster.watching(Canceller(os.environ["SLURM_CONF"], folder / "first.log")):
        assert ended(submit("first")) == "CANCELLED"
    assert "--resume" in (folder / "first.log").read_text()
    assert not (folder / "pca.zarr").exists()
    with cluster.watching(Watcher()) as passes:
        assert ended(submit("second")) == "COMPLETED"
        assert len(passes()) == 1
    assert json.loads((folder / "second.json").read_text())["n_components"] == 3
    assert_correct(vastpca.open_result(folder / "pca.zarr"), tall.values)


def test_the_default_budget_is_inside_the_allocation(folder):
    command = "vastpca inspect expression.zarr --json"
    job = slurm_says("sbatch", "--parsable", "--mem=1G", "-o", "plan.json", "--wrap", command)
    assert ended(job) == "COMPLETED"
    assert 2**29 < json.loads((folder / "plan.json").read_text())["budget"] <= 2**30
