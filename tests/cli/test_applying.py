import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import vastpca
from vastpca.cli.main import main


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, samples = np.random.default_rng(0), [f"s{i}" for i in range(24)]
    sheet = pd.DataFrame({"batch": np.arange(24) % 2, "group": np.arange(24) // 12}, samples)
    values = rng.normal(size=(15, 24)) + 5 * rng.normal(size=(15, 2)) @ sheet.to_numpy().T
    values[3, 4] = np.nan
    pd.DataFrame(values, [f"g{j}" for j in range(15)], samples).to_csv("x.tsv", sep="\t")
    sheet.assign(copy=sheet.batch).to_csv("sheet.csv")
    return vastpca.fit("x.tsv", 4, sheet="sheet.csv", output="pca.zarr", quiet=True)


def run(line):
    return main([*line.split(), "--quiet"])


def test_project_prints_or_writes(result, capfd):
    assert run("project pca.zarr x.tsv -o -") == 0
    piped = pd.read_csv(io.StringIO(capfd.readouterr().out), sep="\t", index_col=0)
    assert_allclose(piped, result.scores)
    assert run("project pca.zarr x.tsv -k 2") == 0
    assert "PC2" in capfd.readouterr().out
    assert [run("project pca.zarr x.tsv -o scores.csv") for _ in range(2)] == [0, 4]
    assert_allclose(pd.read_csv("scores.csv", index_col=0), result.scores)


@pytest.mark.parametrize("spelling", ["1 3", "1,3", "PC1 pc3"])
def test_correct_says_what_it_removed(result, spelling, capsys):
    assert run(f"correct pca.zarr -o out.zarr --remove-pcs {spelling}") == 0
    assert "of the signal of batch (PC1" in capsys.readouterr().out
    assert_allclose(xr.open_zarr("out.zarr").X, result.correct(remove_pcs=[1, 3]))


def test_correct_by_batch(result, capsys):
    assert run("correct pca.zarr x.tsv -o out.tsv --batch batch --protect group") == 0
    written = pd.read_csv("out.tsv", sep="\t", index_col=0)
    assert_allclose(written, result.correct(batch="batch", protect="group"))
    assert run("correct pca.zarr -o out.zarr --batch batch --protect group copy") == 3
    assert "fully confounded" in capsys.readouterr().err
    assert run("correct pca.zarr -o pca.zarr --overwrite --batch batch") == 4
    assert run("correct pca.zarr --batch batch") == 2


def test_impute_and_reconstruct(result, capsys):
    assert run("impute pca.zarr -o full.zarr") == run("reconstruct pca.zarr -k 2 -o two.zarr") == 0
    assert not xr.open_zarr("full.zarr").X.isnull().any()
    assert_allclose(xr.open_zarr("two.zarr").X, result.reconstruct(2))
    assert f"error is {result.reconstruction_error(2):.4g}" in capsys.readouterr().out


def test_questions_that_read_the_data(result, capsys):
    assert run("top pca.zarr --sample s4 --components 2") == 0
    assert f"is {result.scores.PC2['s4']:.4g}," in capsys.readouterr().out
    assert run("show pca.zarr --permutations 5 -o rules.tsv") == 0
    assert pd.read_csv("rules.tsv", sep="\t", index_col=0).n_components["permutation"] == 2
    assert run("show pca.zarr --permutations 0") == run("top pca.zarr --sample nobody") == 2
