import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

import vastpca
from tests.cluster.rig import Signaller, Watcher, assert_correct, command_line, until
from vastpca.cli.main import main
from vastpca.errors import InputError, OutputError


class Killer(Watcher):
    """Kills one worker, or all, in the middle of each of some passes."""

    def __init__(self, passes, everyone=False):
        self.in_passes, self.everyone = passes, everyone

    def start(self, scheduler):
        super().start(scheduler)
        self.scheduler = scheduler

    def act(self, of_pass, partition, worker):
        if of_pass in self.in_passes and partition == 3:
            for address, state in self.scheduler.workers.items():
                if self.everyone or address == worker:
                    os.kill(state.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("shape", "options", "passes", "everyone"),
    [
        ("tall", {"solver": "gram"}, (1, 2), False),  # scatter matrix, scores
        ("tall", {"solver": "randomized", "scale": True}, (1, 2), False),  # moments, Krylov step
        ("wide", {"solver": "tsqr"}, (1, 3), False),  # triangle, rewriting the loadings
        ("wide", {"solver": "gram"}, (2,), True),
    ],
)
def test_killed_workers_change_nothing(
    cluster, request, tmp_path, shape, options, passes, everyone
):
    path, values = request.getfixturevalue(shape)
    calm = vastpca.fit(path, 3, client=cluster.client, output=tmp_path / "calm", **options)
    before = cluster.client.nthreads().keys()
    with cluster.watching(Killer(passes, everyone)) as seen:
        result = vastpca.fit(path, 3, client=cluster.client, output=tmp_path / "out", **options)
        assert len(seen()) >= max(passes)
    assert before - cluster.client.nthreads().keys()
    assert_correct(result, values, options.get("scale"))
    np.testing.assert_array_equal(result.scores, calm.scores)
    np.testing.assert_array_equal(result.loadings, calm.loadings)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_the_old_result_and_resumes(cluster, tall, tmp_path, capsys, stop):
    output = tmp_path / "pca.zarr"
    vastpca.fit(np.eye(3), output=output)
    theirs = cluster.client.submit(abs, -7, pure=False)
    job = ["fit", tall.path, "-o", str(output), "-k", "3", "--overwrite"]
    job += ["--scheduler", cluster.address]
    with (
        command_line("vastpca", *job) as process,
        cluster.watching(Signaller(process.pid, stop, in_pass=2)),
    ):
        message = process.communicate()[1]
    if stop != signal.SIGKILL:
        assert process.returncode == 128 + stop
        assert "--resume" in message
        assert "Traceback" not in message
    until(lambda: cluster.tasks() == [theirs.key])
    assert theirs.result() == 7
    theirs.release()
    assert vastpca.open_result(output).scores.shape == (3, 2)

    assert main([*job, "--resume", "--scale"]) == 2
    assert "scale (options) changed" in capsys.readouterr().err
    with cluster.watching(Watcher()) as passes:
        assert main([*job, "--resume"]) == 0
        assert len(passes()) == 1
    assert_correct(vastpca.open_result(output), tall.values)
    assert list(tmp_path.iterdir()) == [output]


def test_an_interrupted_notebook_resumes_unless_the_input_changed(cluster, tall, tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, tall.values)
    options = {"client": cluster.client, "output": tmp_path / "pca.zarr", "resume": True}
    with (
        cluster.watching(Signaller(os.getpid(), signal.SIGINT, in_pass=2)),
        pytest.raises(KeyboardInterrupt),
    ):
        vastpca.fit(path, 3, **options)
    modified = path.stat().st_mtime_ns
    path.touch()
    with pytest.raises(ValueError, match=r"x\.npy \(inputs\) changed"):
        vastpca.fit(path, 3, **options)
    os.utime(path, ns=(modified, modified))
    assert_correct(vastpca.fit(path, 3, **options), tall.values)


def test_data_in_memory_is_never_resumed(cluster, tall, tmp_path):
    options = {"client": cluster.client, "output": tmp_path / "pca.zarr", "resume": True}
    with (
        cluster.watching(Signaller(os.getpid(), signal.SIGINT, in_pass=2)),
        pytest.raises(KeyboardInterrupt),
    ):
        vastpca.fit(tall.values, 3, **options)
    assert_correct(vastpca.fit(2 * tall.values, 3, **options), 2 * tall.values)


class Editor(Watcher):
    def __init__(self, path):
        self.path = path

    def act(self, of_pass, partition, worker):
        if (of_pass, partition) == (2, 1):
            with Path(self.path).open("r+b") as file:
                file.seek(-4, os.SEEK_END)
                file.write(np.float32(11).tobytes())


def test_an_input_that_changes_between_passes_is_an_error(cluster, tall, tmp_path):
    np.save(tmp_path / "x.npy", tall.values)
    with (
        cluster.watching(Editor(tmp_path / "x.npy")),
        pytest.raises(InputError, match=r"x\.npy changed"),
    ):
        vastpca.fit(tmp_path / "x.npy", 3, client=cluster.client, output=tmp_path / "pca.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


@pytest.mark.parametrize("largest_file", [10, 50_000, 100_000])
def test_storage_that_fills_up_leaves_the_old_result(cluster, tall, tmp_path, largest_file):
    """The workers' file size limit fails their writes part way, with no privilege needed."""

    def limit(size):
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard if size is None else size, hard))

    output = tmp_path / "pca.zarr"
    vastpca.fit(np.eye(3), output=output)
    cluster.client.run(limit, largest_file)
    try:
        with pytest.raises(OutputError, match=r"Cannot write .*pca\.zarr: File too large"):
            vastpca.fit(tall.path, 8, client=cluster.client, output=output, overwrite=True)
    finally:
        cluster.client.run(limit, None)
    assert vastpca.open_result(output).scores.shape == (3, 2)
    assert list(tmp_path.iterdir()) == [output]
