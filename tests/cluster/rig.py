"""Real `dask scheduler` and `dask worker` processes on loopback, and faults at fixed points."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from distributed import Client, SchedulerPlugin, Security

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def environment(**more):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | more


@contextmanager
def running(*command, env=None, **options):
    """A process, which is killed afterwards along with all that it started."""
    command = [str(word) for word in command]
    with subprocess.Popen(
        command, env=environment(**env or {}), start_new_session=True, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def tls_settings(folder):
    """Dask's settings for one certificate that every role shares."""
    keys, pem = Security.temporary(), folder / "key.pem"
    pem.write_text(keys.tls_client_key + keys.tls_client_cert)
    roles = ("client.cert", "scheduler.cert", "worker.cert", "ca-file")
    return {f"distributed.comm.tls.{role}": str(pem) for role in roles}


def variables(settings):
    """Dask's settings as environment variables."""
    return {
        "DASK_" + k.upper().replace(".", "__").replace("-", "_"): v for k, v in settings.items()
    }


def command_line(*words, **options):
    return running(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


class Cluster(ExitStack):
    """A scheduler in a folder of its own, so that no relative path works by accident."""

    def __init__(self, folder, protocol="tcp", env=None):
        super().__init__()
        self.folder, self.file, self.log = folder, folder / "scheduler.json", folder / "log"
        self._env = {
            "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'src'}",
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            # A nanny then replaces a killed worker without importing everything again.
            "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",
        } | (env or {})
        self._flags = ["--scheduler-file", self.file, "--host", "127.0.0.1", "--protocol", protocol]
        self._flags += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._starting = self.dask("scheduler", "--port", 0)

    def __enter__(self):
        self.scheduler = self.enter_context(self._starting)
        until(self.file.exists)
        self.client = self.enter_context(Client(scheduler_file=self.file, set_as_default=False))
        self.address = self.client.scheduler.address
        return self

    @contextmanager
    def workers(self, *flags, count=1, **options):
        """More workers, for the length of the block. Yields their addresses."""
        before = self.client.nthreads().keys()
        with self.dask("worker", "--nworkers", count, "--nthreads", 1, *flags, **options):
            until(lambda: len(self.client.nthreads()) == len(before) + count)
            yield sorted(self.client.nthreads().keys() - before)
        until(lambda: len(self.client.nthreads()) == len(before))

    @contextmanager
    def watching(self, plugin):
        """Yields a function for what the plugin has seen: the workers of each pass's partitions."""
        self.client.register_plugin(plugin)
        try:
            yield lambda: self.client.run_on_scheduler(_seen)
        finally:
            self.client.unregister_scheduler_plugin(plugin.name)

    def tasks(self):
        return self.client.run_on_scheduler(_task_names)

    @contextmanager
    def dask(self, kind, *flags, env=None, cwd=None, before=()):
        env = self._env | (env or {})
        command = [*before, "dask", kind, *self._flags, *flags]
        with (
            self.log.open("a") as log,
            running(*command, env=env, cwd=cwd or self.folder, stderr=log) as process,
        ):
            yield process


def _seen(dask_scheduler):
    return list(dask_scheduler.plugins[Watcher.name].passes.values())


def _task_names(dask_scheduler):
    return [str(key) for key in dask_scheduler.tasks]


class Watcher(SchedulerPlugin):
    """Notes who finishes each partition. Subclasses act when a pass's nth partition is done."""

    name = "watcher"

    def start(self, scheduler):
        self.passes = {}

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if isinstance(key, tuple) and "merge" not in key[0] and finish == "memory":
            done = self.passes.setdefault(key[0], [])
            done.append(worker)
            self.act(list(self.passes).index(key[0]) + 1, len(done), worker)

    def act(self, of_pass, partition, worker):
        pass


class Signaller(Watcher):
    """Signals a process as soon as a pass is under way."""

    def __init__(self, pid, number, in_pass):
        self.pid, self.number, self.in_pass = pid, number, in_pass

    def act(self, of_pass, partition, worker):
        if (of_pass, partition) == (self.in_pass, 1):
            os.kill(self.pid, self.number)


def planted(n, p, seed=0):
    """Eight components over an offset and a little noise."""
    random = np.random.default_rng(seed)
    strengths = 3 * 0.6 ** np.arange(8)
    values = (random.normal(size=(n, 8)) * strengths) @ random.normal(size=(8, p)) + 10
    return (values + 0.01 * random.random((n, p))).astype(np.float32)


def assert_correct(result, values, scale=False):
    centred = values - values.mean(axis=0, dtype=np.float64)
    if scale:
        centred /= centred.std(axis=0, ddof=1)
    short = centred if len(centred) > centred.shape[1] else centred.T
    exact = np.linalg.eigvalsh(short.T @ short)[::-1] / (len(centred) - 1)
    found = result.explained_variance.to_numpy()
    np.testing.assert_allclose(found, exact[: len(found)], rtol=1e-5)
    scores = result.scores.to_numpy()
    np.testing.assert_allclose(scores.var(axis=0, ddof=1, dtype=np.float64), found, rtol=1e-4)
    np.testing.assert_allclose(scores, centred @ result.loadings.to_numpy(), atol=1e-2)
