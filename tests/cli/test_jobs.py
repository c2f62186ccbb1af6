import io
import json
import shlex
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray
import zarr

import vastpca
from tests.lapack import AXIS_ALIGNED, assert_is_pca_of, expression, preprocessed
from vastpca.cli.main import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=expression(100, 12), chunks=(10, 12))
    return tmp_path


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_prints_a_summary_logs_plain_lines_and_writes_a_store(folder, capsys, monkeypatch):
    monkeypatch.setattr("vastpca.runtime.progress._SILENCE", 0)
    assert main(["fit", "x.zarr", "-o", "pca.zarr", "-k", "3", "--scale"]) == 0
    printed = capsys.readouterr()
    assert all(words in printed.out for words in ("100 samples x 12 features", "gram", "PC3"))
    assert [line[:6] for line in printed.err.split("\n")] == ["pass 1", "pass 2", ""]
    result = vastpca.open_result("pca.zarr")
    assert_is_pca_of(result, preprocessed(expression(100, 12), scale=True))
    np.testing.assert_array_equal(xarray.open_zarr("pca.zarr").scores, result.scores)


def test_the_stored_command_repeats_the_fit(folder):
    first = vastpca.fit("x.zarr", 2, center="both", scale=True, output="my pca.zarr").scores
    command = vastpca.open_result("my pca.zarr").attrs["command"]
    assert main([*shlex.split(command)[1:], "--overwrite"]) == 0
    assert vastpca.open_result("my pca.zarr").scores.equals(first)


def test_a_terminal_gets_a_bar(folder, monkeypatch):
    monkeypatch.setattr("vastpca.runtime.progress._SILENCE", 0)

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    main(["fit", "x.zarr", "-o", "pca.zarr"])
    assert "\rpass 2" in terminal.getvalue()
    assert "B/s" in terminal.getvalue()


@pytest.mark.parametrize(
    ("flags", "passes"),
    [("", 2), ("--top-variable 5", 3), ("--normalize 1 --missing drop", 4), ("--center both", 5)],
)
def test_inspect_foretells_the_passes_and_writes_nothing(flags, passes, folder, capsys):
    before = snapshot(folder)
    main(["inspect", "x.zarr", "--json", "--values", *flags.split()])
    told = json.loads(capsys.readouterr().out)
    assert snapshot(folder) == before
    x = expression(100, 12)
    assert list(told["values"].values()) == [{"min": x.min(), "max": x.max(), "missing": 0}]
    main(["fit", "x.zarr", "--json", "-o", "pca.zarr", *flags.split()])
    assert told["passes"] == json.loads(capsys.readouterr().out)["passes"] == passes


def write(name, values):
    return lambda folder: zarr.create_array(name, data=np.array(values))


def truncate(folder):
    chunk = folder / "x.zarr/c/7/0"
    chunk.write_bytes(chunk.read_bytes()[:100])


@pytest.mark.parametrize(
    ("prepare", "arguments", "code", "words"),
    [
        (None, "nothing.zarr -o o", 3, "nothing.zarr"),
        (write("y.zarr", [[1j, 2], [3, 4]]), "y.zarr -o o", 3, "complex"),
        (write("y.zarr", [[1.0, 2, 3]]), "y.zarr -o o", 3, "at least two"),
        (write("y.zarr", [[1, 2], [3, np.inf]]), "y.zarr -o o", 3, "sample 1, feature 1"),
        (lambda folder: (folder / "x.zarr/c/7/0").unlink(), "x.zarr -o o", 3, "c/7/0"),
        (truncate, "x.zarr -o o", 3, "c/7/0"),
        (None, "x.zarr -o o -k 13", 2, "at most 12"),
        (None, "x.zarr -o o -k 0", 2, "at least 1"),
        (None, "x.zarr -o o -k 2 --variance 0.5", 2, "exclude each other"),
        (None, "x.zarr -o o --solver svd", 2, "auto, gram, tsqr, randomized"),
        (None, "x.zarr -o o --memory lots", 2, "700MB"),
        (None, "x.zarr", 2, "-o"),
        (None, "x.zarr -o o --memory 1MB", 5, "Raise --memory"),
        (None, "x.zarr -o x.zarr/pca --overwrite", 4, "overlaps"),
        (write("y.zarr", [1]), "x.zarr -o y.zarr --overwrite", 4, "did not write"),
        (lambda _: vastpca.fit("x.zarr", output="o", quiet=True), "x.zarr -o o", 4, "--overwrite"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    prepare, arguments, code, words, folder, capsys
):
    if prepare:
        prepare(folder)
    before, names = snapshot(folder), set(folder.iterdir())
    assert main(["fit", "--quiet", *arguments.split()]) == code
    (message,) = capsys.readouterr().err.splitlines()
    assert words in message
    assert (snapshot(folder), set(folder.iterdir())) == (before, names)


def test_absent_chunks_can_be_accepted(folder):
    (folder / "x.zarr/c/7/0").unlink()
    x = expression(100, 12)
    x[70:80] = 0
    assert_is_pca_of(vastpca.fit("x.zarr", absent_chunks="fill"), preprocessed(x))


def test_workers_open_an_hdf5_dataset_themselves(tmp_path, client):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = AXIS_ALIGNED
    with h5py.File(tmp_path / "x.h5") as file:
        for data in (tmp_path / "x.h5", file["x"]):
            assert_is_pca_of(vastpca.fit(data, client=client), AXIS_ALIGNED)


def test_help_loads_no_heavy_library():
    script = "import sys, vastpca.cli.main as cli; cli._parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "dask", "zarr"} & set(loaded)
