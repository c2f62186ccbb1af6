import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from vastpca.errors import InputError, OptionError, OutputError

SETTINGS = [
    {},
    {"scale": True, "center": "none"},
    {"center": "samples"},
    {"center": "both", "scale": True},
    {"normalize": 100, "log": "log1p", "top_variable": 20},
    {"features": ["g3", "g1", "g9", "g20", "g5"], "normalize": 50},
    {"missing": "drop"},
    {"missing": "lowrank", "log": "log2p1", "scale": True, "center": "both"},
    {"transpose": True, "normalize": 100, "log": "log1p", "top_variable": 25},
    {"transpose": True, "missing": "lowrank"},
]


@pytest.mark.parametrize("kind", ["frame", "array", "sparse"])
@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_training_data_gives_the_stored_scores(counts, hidden, options, kind, tmp_path):
    x = hidden(counts, 0.01).assign(g7=np.nan)
    if kind != "frame":
        x = x.to_numpy() if kind == "array" else sparse.csr_array(x.to_numpy())
        options = options | ({"features": [3, 1, 9, 20, 5]} if "features" in options else {})
    result = vastpca.fit(x, 3, output=tmp_path / "pca.zarr", **options)
    scores = vastpca.open_result(tmp_path / "pca.zarr").project(x)
    assert_allclose(scores.loc[result.samples], result.scores, atol=1e-7)
    assert list(scores.columns) == ["PC1", "PC2", "PC3"]
    name = result.samples[4]
    assert result.explain(name, 2).term.sum() == pytest.approx(result.scores.PC2[name], abs=1e-5)


@given(st.integers(2, 12), st.integers(1, 12), st.sampled_from([0, 1e4]), st.integers(0, 99))
def test_new_samples_are_centred_and_multiplied(n, p, offset, seed):
    rng = np.random.default_rng(seed)
    x, new = (offset + rng.normal(size=(rows, p)).astype("f4") for rows in (n, 1))
    result = vastpca.fit(x)
    reference = (new - x.mean(axis=0, dtype="f8")) @ result.loadings.to_numpy()
    assert_allclose(result.project(new), reference, atol=1e-9)


def test_one_sample_may_be_a_vector(planted):
    x = planted()
    result = vastpca.fit(x, 3)
    for sample in (x.loc["s5"][::-1], x.loc["s5"].to_numpy()):
        assert_allclose(result.project(sample), result.scores.loc[["s5"]])


def test_features_are_matched_by_id_and_tell_the_orientation(planted, tmp_path):
    x = planted()
    result = vastpca.fit(x[:50], 3)
    x[50:].assign(other=1.0).T[::-1].to_csv(tmp_path / "new.tsv", sep="\t")
    reference = (x[50:] - x[:50].mean()) @ result.loadings
    scores = result.project(tmp_path / "new.tsv", tmp_path / "scores.tsv")
    assert scores.attrs["coverage"] == 1
    written = pd.read_csv(tmp_path / "scores.tsv", sep="\t", index_col="sample")
    assert list(written.index) == list(reference.index)
    assert_allclose(written, reference)
    with pytest.raises(OutputError, match="is an input"):
        result.project(tmp_path / "new.tsv", tmp_path / "new.tsv", overwrite=True)


@pytest.mark.parametrize("center", ["features", "both"])
def test_absent_features_give_least_squares(planted, center):
    x = planted()
    result = vastpca.fit(x[:50], 3, scale=True, center=center)
    some = x.columns[::2]
    scores = result.project(x.loc[x.index[50:], some])
    basis = result.loadings.loc[some]
    if center == "both":
        basis = basis.assign(level=1 / result.scale)
    targets = ((x[50:] - result.mean) / result.scale)[some]
    assert_allclose(scores, np.linalg.lstsq(basis, targets.T)[0][:3].T, atol=1e-10)
    assert scores.attrs["coverage"] == 0.5
    assert "20 of the result's 40 features" in scores.attrs["notes"][-1]


def test_too_few_features_are_refused_with_the_count_that_works(planted):
    x = planted()
    result = vastpca.fit(x, 3)
    with pytest.raises(InputError, match=r"2 of the result's 40 features.*-k [12]"):
        result.project(x[["g1", "g2"]])
    assert result.project(x[["g1", "g2"]], n_components=1).shape == (60, 1)
    with pytest.raises(InputError, match="none of the fit's ids"):
        result.project(x.add_prefix("x"))
    with pytest.raises(InputError, match="39 values where the fit had 40"):
        result.project(x.to_numpy()[:, 1:])
    with pytest.raises(OptionError, match="--scale"):
        result.project(x, scale=True)


def test_totals_allow_for_absent_and_extra_features(planted):
    x = np.exp(planted(p=800) / 20) * 100
    result = vastpca.fit(x, 3, normalize=1e4, log="log2")
    assert_allclose(result.project(x.assign(extra=1e6)), result.scores, atol=1e-10)
    half = result.project(x.iloc[:, ::2])
    assert np.linalg.norm(half - result.scores) < 0.1 * np.linalg.norm(result.scores)


def test_each_file_of_a_collection_gives_its_stored_scores(counts, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    counts[:30].drop(columns="g0").to_csv(paths[0])
    counts[30:].drop(columns="g1").to_csv(paths[1])
    inputs = [{"path": paths[0], "log": "log1p"}, {"path": paths[1], "log": "log2p1"}]
    result = vastpca.fit(inputs, 3, samples="rows", normalize=1000)
    scores = pd.concat([result.project(path) for path in paths])
    assert_allclose(scores, result.scores, atol=1e-10)


def test_repeated_ids_match_only_on_an_identical_axis(planted):
    x = planted().rename(columns={"g1": "g0"})
    x.iloc[:, 0] *= 0.001
    result = vastpca.fit(x, 3, top_variable=39)
    assert_allclose(result.project(x), result.scores, atol=1e-10)
    turned = result.project(x.iloc[:, ::-1])
    assert turned.attrs["coverage"] == 38 / 39
    assert "--duplicates" in turned.attrs["notes"][0]


def test_the_fitted_layer_is_read_again(counts, tmp_path):
    for name, part in {"old": counts[:50], "new": counts[50:]}.items():
        layers = {"counts": sparse.csr_matrix(part.to_numpy())}
        anndata.AnnData(part * 0, layers=layers).write_h5ad(tmp_path / f"{name}.h5ad")
    result = vastpca.fit(tmp_path / "old.h5ad", 3, dataset="layers/counts")
    assert_allclose(result.project(tmp_path / "new.h5ad"), result.project(counts[50:]))


def test_another_scale_is_refused_until_the_log_is_named(planted):
    logged = planted() / 3 + 7
    of_logged, of_raw = vastpca.fit(logged, 3), vastpca.fit(2**logged, 3, log="log2")
    with pytest.raises(InputError, match="looks raw"):
        of_logged.project(2**logged)
    with pytest.raises(InputError, match="looks logged"):
        of_raw.project(logged)
    assert_allclose(of_logged.project(2**logged, log="log2"), of_logged.scores, atol=1e-10)
    assert_allclose(of_raw.project(logged, log="none"), of_raw.scores, atol=1e-10)


def test_bad_values_are_named(planted):
    x = planted()
    result = vastpca.fit(x, 3, missing="error")
    for value, word in ((np.nan, "missing"), (np.inf, "infinite")):
        x.loc["s3", "g5"] = value
        with pytest.raises(InputError, match=f"sample s3, feature g5 is {word}"):
            result.project(x.iloc[:, ::-1])


@pytest.mark.parametrize("chunks", [(20, 200), (200, 20)])
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_scores_stream_to_a_store(planted, in_chunks, many_tasks, chunks, where, request, tmp_path):
    client = request.getfixturevalue("client") if where == "cluster" else None
    x = planted(200, 200).to_numpy()
    result = vastpca.fit(x, 3, center="both", output=tmp_path / "pca.zarr")
    path, output = in_chunks(x, chunks), tmp_path / "scores.zarr"
    result.project(path, output, client=client)
    assert_allclose(xr.open_zarr(output).scores, result.scores, atol=1e-9)
    assert_allclose(vastpca.open_result(output).reconstruct(), result.reconstruct(), atol=1e-9)
    with pytest.raises(OutputError, match="overlaps"):
        result.project(path, tmp_path / "pca.zarr", overwrite=True, client=client)


@pytest.mark.parametrize("k", [3, 39])
@pytest.mark.parametrize("step", [1, 2])
def test_a_projection_is_a_result_that_flags_what_the_fit_does_not_describe(
    planted, k, step, tmp_path
):
    x = planted(80, 400)
    result, new = vastpca.fit(x[:40], k), x.iloc[40:, ::step].copy()
    new.loc["s50"] += np.random.default_rng(1).normal(0, 0.3, new.shape[1])
    sheet = pd.DataFrame({"site": list("ab") * 20}, new.index)
    result.project(new, tmp_path / "new.zarr", sheet=sheet)
    projection = vastpca.open_result(tmp_path / "new.zarr")
    centred, basis = (
        (new - result.mean[new.columns]).T,
        result.loadings.loc[new.columns].iloc[:, :19],
    )
    assert_allclose(
        projection.sheet["distance"], np.sqrt(np.linalg.lstsq(basis, centred)[1] * step)
    )
    assert list(projection.samples[projection.sheet["outside"]]) == ["s50"]
    assert "site" in projection.associate().to_numpy()
    assert_allclose(projection.project(new), projection.scores, atol=1e-9)
