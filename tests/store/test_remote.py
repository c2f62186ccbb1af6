"""Stores and inputs under URLs, on servers that listen on loopback and fail when told to."""

import logging
import os
import shlex
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from traceback import format_exception
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import zarr
from werkzeug.serving import make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response

import vastpca
from tests.store.records import begin, fill, publish, value_at
from vastpca.cli.main import main
from vastpca.errors import InputError, OutputError
from vastpca.runtime.processes import this_process
from vastpca.sources import locations, retries
from vastpca.store.paths import StorePath

X = np.random.default_rng(0).normal(size=(40, 6))
VARIANCES = np.linalg.eigvalsh(np.cov(X.T))[::-1]
DEAD = this_process() | {"started": 0}


@pytest.fixture
def folder():
    """Object storage without a server: it has keys and copies, and no rename."""
    yield (url := f"memory://{uuid.uuid4().hex}")
    StorePath(url).remove()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """S3, and under /web/ the files of `tmp_path`. `fails(request)` may give a response instead."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    s3 = DomainDispatcherApplication(create_backend_app)
    state = SimpleNamespace(fails=lambda request: None, requests=[])

    def application(environ, respond):
        state.requests.append(request := Request(environ))
        if response := state.fails(request):
            request.get_data()
        elif request.path.startswith("/web/"):
            path = tmp_path / request.path.removeprefix("/web/")
            response = send_file(path, environ) if path.is_file() else Response(status=404)
        return (response or s3)(environ, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
    state.url = f"http://127.0.0.1:{listener.port}"
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": state.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_MAX_ATTEMPTS": "1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
    state.options = {"key": "dummy-id", "secret": "dummy-secret", "endpoint_url": state.url}
    state.files = fsspec.filesystem("s3", **state.options)
    state.bucket = f"s3://{uuid.uuid4().hex}"
    state.files.mkdir(state.bucket)
    yield state
    listener.shutdown()


def refusal(status, code, message="Busy"):
    return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)


def upload(server, name, **settings):
    zarr.create_array(files := {}, data=X, chunks=(10, 6))
    for key, content in files.items():
        server.files.pipe_file(f"{server.bucket}/{name}/{key}", content.to_bytes(), **settings)
    return f"{server.bucket}/{name}"


@pytest.mark.parametrize("name", ["run[1].zarr", "run*.zarr", "run[!x].zarr"])
def test_an_output_s_name_is_no_pattern(folder, name):
    publish(f"{folder}/run1.zarr", 1)
    for value in (2, 3):
        publish(f"{folder}/{name}", value, overwrite=True)
    assert [value_at(f"{folder}/{each}") for each in ("run1.zarr", name)] == [1, 3]
    assert {key.partition("/")[0] for key in StorePath(folder).sizes()} == {"run1.zarr", name}


@pytest.mark.parametrize("remote", [False, True])
def test_what_exists_is_no_pattern_in_an_input(tmp_path, folder, remote):
    top = folder if remote else str(tmp_path)
    for name in ("run[1]/a.npy", "run[1]/b[2].npy", "run[1]/b2.npy", "run1/a.npy", "run1/c.npy"):
        StorePath(f"{top}/{name}").parent.make()
        StorePath(f"{top}/{name}").write(b"x")

    def names(pattern):
        return [found.split("/", found.count("/") - 1)[-1] for found in locations.expand(pattern)]

    assert names(f"{top}/run[1]/a*") == ["run[1]/a.npy"]
    assert names(f"{top}/run[1]/b[2].npy") == ["run[1]/b[2].npy"]
    assert names(f"{top}/run[12]/*.npy") == ["run1/a.npy", "run1/c.npy"]
    with pytest.raises(InputError, match="matches no file"):
        names(f"{top}/run[1]/c*")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("owner", [DEAD, this_process() | {"host": "another-machine"}])
def test_a_kill_at_any_request_leaves_one_whole_result(folder, monkeypatch, owner):
    output, call, seen = f"{folder}/pca.zarr", StorePath._call, []
    for step in (0, 1, 2, 20, 36, 37, 50):
        publish(output, 1, overwrite=True)
        transaction = fill(begin(output, overwrite=True, owner=owner, identity={"k": 1}), 2)
        changes = count()

        def dying(path, method, *args, step=step, changes=changes, **kwargs):
            if method in ("pipe_file", "cp_file", "rm_file") and next(changes) >= step:
                raise Killed
            return call(path, method, *args, **kwargs)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(StorePath, "_call", dying)
            transaction.publish()
        seen.append(value_at(output))
        begin(output, overwrite=True, resume=True, identity={"k": 1}).discard()
        assert zarr.open_group(output, mode="r")["scores"][0, 0] == seen[-1] == value_at(output)
    assert seen == [1, 1, 2, 2, 2, 2, 2]


def test_a_run_elsewhere_that_is_copying_is_not_disturbed(folder, monkeypatch):
    output = f"{folder}/pca.zarr"
    rival = fill(begin(output, owner=this_process() | {"host": "another-machine"}), 1)
    with monkeypatch.context() as patch:
        patch.setattr(type(rival), "discard", lambda _: None)
        rival.publish()
    with pytest.raises(OutputError, match=r"Another run is writing.*remove the file .*run\.json"):
        publish(output, 2, overwrite=True)
    rival.folder.remove_files(["run.json"])
    with pytest.raises(OutputError, match="Add --overwrite"):
        publish(output, 2)
    assert zarr.open_group(output, mode="r")["scores"][0, 0] == 1


@pytest.mark.slow
def test_a_lasting_outage_during_an_overwrite_loses_nothing(server):
    output, writes = f"{server.bucket}/pca.zarr", count()
    fit = {"output": output, "overwrite": True, "storage_options": server.options}
    vastpca.fit(X, 2, **fit)
    server.fails = lambda request: (
        (request.method == "PUT" and "/pca.zarr/" in request.path and next(writes) > 3)
        and refusal(403, "AccessDenied", "dummy-secret is no good")
    )
    with pytest.raises(OutputError, match=r"\*\*\* is no good\. The new result is whole in"):
        vastpca.fit(X, 3, **fit)
    result = vastpca.open_result(output, storage_options=server.options)
    np.testing.assert_allclose(result.scores.var(), VARIANCES[:3])


def test_options_reach_the_bucket_and_nothing_else(server, tmp_path, capsys):
    (tmp_path / "sheet.csv").write_text("sample,arm\n" + "".join(f"{i},a\n" for i in range(40)))
    flags = [f"--storage-option={key}={value}" for key, value in server.options.items()]
    output, data = f"{server.bucket}/pca.zarr", upload(server, "x[1].zarr")
    sheet = f"{server.url}/web/sheet.csv"
    assert main(["fit", data, "-k", "2", "--sheet", sheet, "-o", output, *flags]) == 0
    assert main(["show", output, "--json", *flags]) == 0
    texts = [*capsys.readouterr(), server.files.cat_file(f"{output}/zarr.json").decode()]
    texts += [str(r.headers) + r.url for r in server.requests if r.path.startswith("/web/")]
    assert "dummy-" not in "".join(texts)
    result = vastpca.open_result(output, storage_options=server.options)
    np.testing.assert_allclose(result.scores.var(), VARIANCES[:2])
    with pytest.raises(InputError, match="credentials"):
        vastpca.fit(data, storage_options={"endpoint_url": server.url})


def test_a_public_bucket_is_read_anonymously_by_the_printed_command_too(server, tmp_path):
    data = upload(server, "x.zarr", ACL="public-read")
    server.requests.clear()
    options = {"anon": True, "endpoint_url": server.url}
    result = vastpca.fit(data, 2, output=tmp_path / "pca.zarr", storage_options=options)
    assert main(shlex.split(result.attrs["command"])[1:]) == 0
    again = vastpca.open_result(tmp_path / "pca-again.zarr")
    np.testing.assert_allclose(again.explained_variance, VARIANCES[:2])
    assert not any("Authorization" in request.headers for request in server.requests)


def test_jobs_in_one_process_keep_their_options_apart(server, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", X)

    def fit(name):
        url, options = f"{server.url}/web/{name}.npy", {"headers": {"X-Job": name}}
        return vastpca.fit(url, 2, storage_options=options)

    server.requests.clear()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, "ab"))
    assert {(r.path[5], r.headers.get("X-Job")) for r in server.requests} == {
        ("a", "a"),
        ("b", "b"),
    }


@pytest.mark.parametrize("kind", [pytest.param("s3", marks=pytest.mark.slow), "web"])
def test_every_request_may_fail_once(server, tmp_path, kind):
    np.save(tmp_path / "x.npy", X)
    data = upload(server, "x.zarr") if kind == "s3" else f"{server.url}/web/x.npy"
    failed = set()

    def once(request):
        if (key := (request.method, request.url)) not in failed:
            failed.add(key)
            return refusal(500, "InternalError")
        return None

    server.fails = once
    output = f"{server.bucket}/pca.zarr" if kind == "s3" else None
    result = vastpca.fit(data, 2, output=output, storage_options=server.options)
    np.testing.assert_allclose(result.scores.var(), VARIANCES[:2])


def test_a_server_that_stays_down_is_not_taken_for_an_absent_file(server):
    server.fails = lambda request: Response(status=503)
    server.requests.clear()
    with pytest.raises(InputError, match="503"):
        vastpca.fit(f"{server.url}/web/x.npy")
    assert len(server.requests) <= 8


def test_a_glob_sees_what_was_added_since_it_was_last_used(server):
    with locations.using(server.options):
        for number in (1, 2):
            upload(server, f"part{number}.zarr")
            assert len(locations.expand(f"{server.bucket}/*.zarr")) == number


def test_a_remote_file_reads_as_a_local_one_and_seeking_fetches_little(server, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "x").write_bytes(content := rng.bytes(1_000_000))
    with locations.open_binary(f"{server.url}/web/x") as file:
        for start in rng.integers(0, 1_010_000, 10):
            file.seek(start)
            assert file.read(10_000) == content[start : start + 10_000]
        ranges = [request.range.ranges[0] for request in server.requests if request.range]
        assert sum(stop - start for start, stop in ranges) < 600_000
        server.requests.clear()
        file.seek(0)
        assert b"".join(iter(lambda: file.read(1000), b"")) == content
        assert len(server.requests) < 8


@pytest.mark.slow
def test_workers_get_the_options_and_a_failed_task_logs_no_secret(server, capfd):
    data, output = upload(server, "x.zarr"), f"{server.bucket}/pca.zarr"
    fit = {"output": output, "overwrite": True, "workers": 1, "storage_options": server.options}
    np.testing.assert_allclose(vastpca.fit(data, 2, **fit).scores.var(), VARIANCES[:2])
    for end in ("/c/2/0", "/mean/c.0"):
        denied = refusal(403, "AccessDenied", "dummy-secret is no good")
        server.fails = lambda request, end=end, denied=denied: request.path.endswith(end) and denied
        with pytest.raises(vastpca.VastPCAError, match=r"is no good|Forbidden") as failure:
            vastpca.fit(data, 2, **fit)
        assert "dummy-" not in "".join([*capfd.readouterr(), *format_exception(failure.value)])
