"""Processes that really cannot see each other's files, through mount namespaces."""

import json
import shutil
import subprocess

import nbformat
import numpy as np
import pandas as pd
import pytest

import vastpca
from tests.cluster.rig import ROOT, assert_correct, command_line
from vastpca.errors import OutputError

UNSHARE = ["unshare", "--map-root-user", "--mount"]
PERMITTED = shutil.which("unshare") and not subprocess.call([*UNSHARE, "true"])
needs_namespaces = pytest.mark.skipif(not PERMITTED, reason="mount namespaces are not permitted")


def mounting(*arguments):
    """The start of a command that runs after this mount, which nothing else sees."""
    script = 'mount "$1" "$2" "$3" && shift 3 && exec "$@"'
    return [*UNSHARE, "sh", "-c", script, "sh", *arguments]


@needs_namespaces
def test_a_client_is_not_misled_by_its_own_files(cluster, tmp_path):
    remote, local = tmp_path / "remote", tmp_path / "local"
    vastpca.fit(np.eye(3), output=local / "pca.zarr")
    remote.mkdir()
    table = pd.DataFrame(np.random.default_rng(0).random((9, 6)), list("abcdefghi"), list("uvwxyz"))
    table.T.to_csv(remote / "x.tsv", sep="\t")
    pd.DataFrame({"batch": range(9)}, table.index).to_csv(remote / "sheet.csv", index_label="id")
    job = [remote / "x.tsv", "--sheet", remote / "sheet.csv", "-o", remote / "pca.zarr", "--json"]
    blind = mounting("--bind", local, remote)
    with command_line(*blind, "vastpca", "fit", *job, "--scheduler", cluster.address) as process:
        summary, message = process.communicate()
    assert process.returncode == 0, message
    assert json.loads(summary)["n_samples"] == 9
    assert_correct(vastpca.open_result(remote / "pca.zarr"), table.to_numpy())


@needs_namespaces
def test_a_worker_that_cannot_see_the_output_is_named(cluster, tall, tmp_path):
    blind = mounting("-ttmpfs", "none", tmp_path)
    with (
        cluster.workers("--no-nanny", before=blind) as (odd,),
        pytest.raises(OutputError, match="not the same folder") as caught,
    ):
        vastpca.fit(tall.path, client=cluster.client, output=tmp_path / "pca.zarr")
    assert odd in str(caught.value)
    assert not list(tmp_path.iterdir())


@needs_namespaces
def test_a_full_disk_is_one_message_and_leaves_nothing(tall, tmp_path):
    script = (
        'mount -t tmpfs -o size=300k none "$1"; vastpca fit "$2" -o "$1/o"; echo $?; ls -A "$1"'
    )
    with command_line(*UNSHARE, "sh", "-c", script, "sh", tmp_path, tall.path) as process:
        listed, message = process.communicate()
    assert listed.split() == [str(OutputError.exit_code)]
    assert "No space left on device" in message
    assert "Traceback" not in message


def test_the_example_notebook_runs(cluster, tall, tmp_path):
    """Where it is permitted, its kernel sees neither the data nor the result."""
    remote = tmp_path / "remote"
    shutil.copytree(tall.path, remote / "x.zarr")
    notebook = shutil.copy(ROOT / "examples/remote_notebook.ipynb", tmp_path)
    env = {
        "PCA_SCHEDULER": cluster.address,
        "PCA_DATA": f"{remote}/x.zarr",
        "PCA_OUTPUT": f"{remote}/pca.zarr",
        "IPYTHONDIR": str(tmp_path),
    }
    blind = mounting("-ttmpfs", "none", remote) if PERMITTED else []
    with command_line(*blind, "jupyter-execute", "--inplace", notebook, env=env) as process:
        message = process.communicate()[1]
    assert process.returncode == 0, message
    result = vastpca.open_result(remote / "pca.zarr")
    assert_correct(result, tall.values)
    shown = nbformat.read(notebook, 4).cells[-1].outputs[0].data["text/plain"]
    assert shown == repr(result.explained_variance_ratio)
