import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client

import vastpca
from tests.cluster.rig import (
    Cluster,
    Signaller,
    Watcher,
    assert_correct,
    command_line,
    tls_settings,
    variables,
)
from vastpca.cli.main import main
from vastpca.errors import ClusterError, InputError, OptionError
from vastpca.options import Options
from vastpca.runtime import machine
from vastpca.runtime.choice import open_runtime


@pytest.mark.parametrize("way", ["scheduler", "scheduler_file", "client", "active"])
def test_each_way_to_attach_runs_on_the_workers(cluster, tall, tmp_path, monkeypatch, way):
    monkeypatch.chdir(tmp_path)
    with (
        cluster.watching(Watcher()) as passes,
        Client(cluster.address, set_as_default=way == "active") as client,
    ):
        ways = {"scheduler": cluster.address, "scheduler_file": cluster.file, "client": client}
        given = {name: value for name, value in ways.items() if name == way}
        result = vastpca.fit(os.path.relpath(tall.path), 3, output="pca.zarr", **given)
        assert client.submit(abs, -1).result() == 1
        assert [len(set(workers)) for workers in passes()] == [2, 2]
    assert_correct(result, tall.values)
    assert [path.name for path in tmp_path.iterdir()] == ["pca.zarr"]


def test_local_workers_share_the_memory_and_leave_nothing(tall):
    before, children = dict(os.environ), set(psutil.Process().children())
    with open_runtime(Options.of(workers=2, memory="4GB")) as runtime:
        found = runtime.resources()
        assert 3.8e9 < 2 * found.memory + found.driver_free + machine.resident() <= 4e9
        workers = [psutil.Process(pid) for pid in runtime.client.run(os.getpid).values()]
        sockets = [one for each in (psutil.Process(), *workers) for one in each.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    assert len(set(workers) - children) == 2
    assert not any(worker.is_running() for worker in workers)
    assert dict(os.environ) == before


def test_ctrl_c_in_a_terminal_stops_local_workers_quietly(tall, tmp_path):
    job = [tall.path, "-o", tmp_path / "out", "--workers", 1, "--solver", "randomized"]
    with command_line("vastpca", "fit", *job) as process:
        process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        message = process.stderr.read()
    assert message.splitlines()[-1].startswith("vastpca: stopped.")
    assert "Traceback" not in message


def test_a_client_that_cannot_be_used_is_refused(cluster, tall):
    with pytest.raises(OptionError, match="exclude each other"):
        vastpca.fit(tall.path, client=cluster.client, workers=2)
    with pytest.raises(OptionError, match="scheduler="):
        vastpca.fit(tall.path, client=cluster.address)
    with Client(cluster.address, set_as_default=False) as closed:
        pass
    with pytest.raises(ClusterError, match="closed"):
        vastpca.fit(tall.path, client=closed)


@pytest.mark.parametrize("fault", ["refusing", "silent", "no file", "bad file", "stale file"])
def test_waiting_for_a_scheduler_ends(tall, tmp_path, capsys, fault):
    file = tmp_path / "scheduler.json"
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        if fault == "silent":
            port.listen()
        elif fault != "no file":
            file.write_text("{" if fault == "bad file" else json.dumps({"address": address}))
        target = ["--scheduler-file", str(file)] if "file" in fault else ["--scheduler", address]
        code = main(["fit", tall.path, "-o", f"{tmp_path}/out", "--timeout", "0.3", *target])
    assert code == ClusterError.exit_code
    assert target[1] in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def other_vastpca(folder, source):
    (folder / "vastpca").mkdir(parents=True)
    (folder / "vastpca/__init__.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


def test_a_scheduler_without_vastpca_is_named(tall, tmp_path):
    env = other_vastpca(tmp_path / "site", "raise ModuleNotFoundError('vastpca')")
    with (
        Cluster(tmp_path, env=env) as cluster,
        pytest.raises(ClusterError, match=f"scheduler {cluster.address} cannot import vastpca"),
    ):
        vastpca.fit(tall.path, client=cluster.client)


def test_a_mismatched_worker_is_named_and_survives(cluster, tall, tmp_path):
    env = other_vastpca(tmp_path, "__version__ = '0.0.1'")
    with (
        open_runtime(Options(), cluster.client) as earlier,
        cluster.workers("--no-nanny", env=env) as (odd,),
    ):
        with pytest.raises(ClusterError, match=f"worker {odd} has 0.0.1"):
            vastpca.fit(tall.path, client=cluster.client)
        with pytest.raises(ClusterError, match=odd):
            earlier.call(abs, 1)
        assert cluster.client.submit(abs, -1, workers=[odd]).result() == 1


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux's /proc")
def test_a_worker_that_sees_other_files_is_named(cluster, tall, tmp_path):
    # This name leads each process to its own working directory.
    path = "/proc/self/cwd/own.npy"
    np.save(cluster.folder / "own.npy", np.eye(4))
    with open_runtime(Options(), cluster.client) as earlier:
        earlier.everywhere(os.path.getsize, path)
        with cluster.workers("--no-nanny", cwd=tmp_path) as (blind,):
            with pytest.raises(InputError, match=rf"On the worker {blind}, but not .*own\.npy"):
                vastpca.fit(path, client=cluster.client)
            with pytest.raises(ClusterError, match=blind):
                earlier.fold("", max, [slice(0, 1)], max, bytes_per_row=0, threads=1)
            np.save(tmp_path / "own.npy", np.ones((4, 4)))
            with pytest.raises(InputError, match="another version") as caught:
                vastpca.fit(path, client=cluster.client)
            assert blind in str(caught.value)


def test_two_users_do_not_disturb_each_other(cluster, tall, tmp_path):
    def run(scale):
        output = tmp_path / f"{scale}.zarr"
        return vastpca.fit(tall.path, 3, scheduler=cluster.address, scale=scale, output=output)

    with ThreadPoolExecutor() as pool:
        plain, scaled = pool.map(run, [False, True])
    assert_correct(plain, tall.values)
    assert_correct(scaled, tall.values, scale=True)


def test_tls_deadlines_and_a_scheduler_that_dies(tall, tmp_path):
    settings = tls_settings(tmp_path)
    with dask.config.set(settings), Cluster(tmp_path, "tls", variables(settings)) as cluster:
        assert cluster.address.startswith("tls://")
        with pytest.raises(ClusterError, match=r"no usable workers for 0\.5 s.*--timeout"):
            vastpca.fit(tall.path, scheduler=cluster.address, timeout=0.5)
        cluster.enter_context(cluster.dask("worker", "--no-nanny"))
        assert_correct(vastpca.fit(tall.path, 3, scheduler_file=cluster.file), tall.values)
        with (
            dask.config.set(dict.fromkeys(settings)),
            pytest.raises(ClusterError, match="TLS settings"),
        ):
            vastpca.fit(tall.path, scheduler=cluster.address, timeout=0.5)
        cluster.client.register_plugin(Signaller(cluster.scheduler.pid, signal.SIGKILL, in_pass=1))
        job = ["fit", tall.path, "-o", tmp_path / "out", "--scheduler", cluster.address]
        with command_line("vastpca", *job, env=variables(settings)) as process:
            message = process.communicate()[1]
        assert process.returncode == ClusterError.exit_code
        assert "was lost" in message
        assert "Traceback" not in message
