"""Stores that the first release wrote still open whole, and give the answers that it gave."""

import contextlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import vastpca
from tests.released.write_stores import FITS
from vastpca.cli.main import main
from vastpca.preprocessing import Preprocessing

# A phrase that the methods must hold, for the fits whose option changes the data.
METHODS = {
    "where": "tissue == 'liver'",
    "normalize": "10,000",
    "log2": "log2(x)",
    "log2p1": "log2(x + 1)",
    "log1p": "ln(x + 1)",
    "features": "features.txt",
    "variance": "variance",
    "dispersion": "dispersion",
    "scale": "unit variance",
    "missing-lowrank": "low-rank",
}
MATRICES = ["converted", "without-batch", "without-pc1", "imputed", "reconstructed"]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    with contextlib.chdir(folder):
        yield folder


@pytest.fixture(scope="module")
def answers(folder):
    return json.loads((folder / "answers.json").read_text())


def read(name):
    return pd.read_csv(name, index_col=0)


def stored(name, array):
    return zarr.open_array(f"{name}.zarr/{array}", mode="r")[:]


def test_every_store_of_the_archive_is_tested(folder):
    assert {path.stem for path in folder.glob("*.zarr")} == {*FITS, *MATRICES, "projected"}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_the_answers_of_the_release(answers, name):
    result, expected = vastpca.open_result(f"{name}.zarr"), answers[name]
    assert_array_equal(result.scores, expected["scores"])
    for array in ("loadings", "explained_variance", "singular_values", "mean", "scale"):
        assert_array_equal(getattr(result, array), stored(name, array))
    if name != "unlabelled" and not name.startswith("transpose"):
        sheet = read("sheet.csv").loc[result.samples]
        assert list(result.sheet.tissue) == list(sheet.tissue)
        assert_allclose(result.sheet.age, sheet.age)

    # The manifest gave each file a log by its path, and the files have moved since.
    projected = result.project(expected["input"], **({"log": "log2"} if name == "manifest" else {}))
    assert_allclose(projected, expected["projected"], atol=1e-6, rtol=1e-6)
    assert_allclose(result.reconstruct().compute(), expected["reconstructed"], atol=1e-9)

    summary = json.loads(json.dumps(result.summary()))
    assert (summary["n_samples"], summary["n_components"]) == result.scores.shape
    assert "PC3" in str(result)
    methods = " ".join(Preprocessing.of(result.record).describe())
    assert METHODS.get(name, "centred") in methods


@pytest.mark.parametrize("name", ["transpose-normalize", "missing-lowrank"])
def test_a_fit_is_reported_on(tmp_path, name):
    result = vastpca.open_result(f"{name}.zarr")
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "log2(x)" in page
    assert result.top_features(1, n=1).feature[0] in page


def test_the_moved_data_is_corrected_as_the_release_did():
    result = vastpca.open_result("log2.zarr")
    without_batch = result.correct(batch="site", protect="tissue", data="counts.csv")
    assert_allclose(without_batch, stored("without-batch", "X"))
    assert_allclose(result.correct(remove_pcs=[1], data="counts.csv"), stored("without-pc1", "X"))


@pytest.mark.parametrize(("name", "logged"), [("missing-mean", False), ("missing-lowrank", True)])
def test_the_moved_data_is_imputed(name, logged):
    filled = vastpca.open_result(f"{name}.zarr").impute(data="gaps.csv").to_numpy()
    observed, truth = read("gaps.csv").notna().to_numpy(), read("counts.csv").to_numpy()
    if logged:
        filled = 2**filled
    else:
        assert_allclose(filled, stored("imputed", "X"), rtol=1e-3)
    assert_allclose(filled[observed], truth[observed])
    assert_allclose(filled[~observed], truth[~observed], rtol=0.5)


@pytest.mark.parametrize("name", MATRICES)
def test_a_written_matrix_is_fitted_with_its_sheet(name):
    result = vastpca.fit(f"{name}.zarr", 2)
    variances = np.linalg.eigvalsh(np.cov(stored(name, "X").T))[::-1]
    assert_allclose(result.explained_variance, variances[:2], rtol=1e-6)
    assert list(result.features) == list(read("counts.csv").columns)
    assert list(result.sheet.site) == list(read("sheet.csv").site[result.samples])


def test_a_projection_opens_with_xarray():
    scores = xr.open_zarr("projected.zarr").scores.to_pandas()
    expected = vastpca.open_result("log2.zarr").project("new.csv")
    assert list(scores.index) == list(read("new.csv").index)
    assert_allclose(scores, expected)


def test_a_projection_is_summarised_exported_and_tested(tmp_path, capsys):
    result = vastpca.open_result("projected.zarr")
    assert main(["show", "projected.zarr"]) == 0
    assert "6 samples projected on 3 components" in capsys.readouterr().out
    assert json.loads(json.dumps(result.summary()))["n_samples"] == 6
    result.export(tmp_path / "scores.csv")
    assert_allclose(read(tmp_path / "scores.csv"), stored("projected", "scores"))
    r = result.associate().query("variable == 'age'").r
    assert_allclose(r, result.scores.corrwith(read("sheet.csv").age[result.samples]))
