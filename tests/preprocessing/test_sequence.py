"""A fit's steps are the same wherever they are repeated, undone or told."""

import tempfile

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from vastpca.errors import InputError
from vastpca.preprocessing import Preprocessing

STEPS = st.fixed_dictionaries(
    {"center": st.sampled_from(["features", "samples", "both", "none"])},
    optional={
        "where_features": st.just("detected > 7"),
        "normalize": st.sampled_from([100.0, "median", "quantile"]),
        "floor": st.sampled_from([0, 1e-9]),
        "log": st.sampled_from(["log2p1", "log1p"]),
        "features": st.just([0, 2, 3, 4, 6, 7, 8]),
        "top_variable": st.just(6),
        "transpose": st.just(True),
        "missing": st.sampled_from(["drop", "lowrank"]),
        "scale": st.just(True),
    },
)
STORAGE = st.sampled_from(["array", "csr", "csc", "zarr"])
SHAPES = st.sampled_from([(24, 9), (8, 15)])


def counts(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(np.exp(rng.normal(2, 1, shape))).astype(float)


def labelled(values, prefix="s"):
    rows, columns = (range(length) for length in values.shape)
    return pd.DataFrame(values, [f"{prefix}{i}" for i in rows], [f"g{j}" for j in columns])


def stored(values, storage, samples, folder):
    values = values if samples == "rows" else values.T
    if storage == "zarr":
        zarr.create_array(f"{folder}/x.zarr", data=values, chunks=(5, 4))
        return f"{folder}/x.zarr"
    return values if storage == "array" else getattr(sparse, f"{storage}_array")(values)


@settings(max_examples=60)
@given(STEPS, STORAGE, SHAPES, st.sampled_from(["rows", "columns"]), st.booleans(), st.booleans())
def test_the_fitted_data_projects_to_its_scores(steps, storage, shape, samples, gaps, saved):
    values = counts(shape)
    if gaps:
        values[1, 2] = values[5, 7] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        data, output = stored(values, storage, samples, folder), f"{folder}/pca.zarr"
        result = vastpca.fit(data, 2, samples=samples, output=output if saved else None, **steps)
        projected = result.project(data, samples=samples)
        assert_allclose(projected.loc[result.samples], result.scores, atol=1e-7)


@settings(max_examples=40)
@given(STEPS, STORAGE, SHAPES, st.sampled_from(["rows", "columns"]))
def test_all_components_undo_to_the_data(steps, storage, shape, samples):
    steps.pop("normalize", None)  # The samples' totals and ranks are gone for good.
    values = counts(shape)
    with tempfile.TemporaryDirectory() as folder:
        result = vastpca.fit(stored(values, storage, samples, folder), samples=samples, **steps)
    preprocessing = Preprocessing.of(result.record).only(lambda step: step.name != "transpose")
    restored = preprocessing.undo(result.reconstruct().compute())
    assert_allclose(restored, values[:, preprocessing.kept], atol=1e-7)


def test_a_sample_with_gaps_changes_no_other_after_missing_drop():
    x = labelled(counts((30, 10)))
    result, new = vastpca.fit(x, 3, missing="drop"), x.copy()
    new.iloc[4, :3] = np.nan
    scores = result.project(new)
    assert_allclose(scores.drop("s4"), result.scores.drop("s4"), atol=1e-9)
    assert_allclose(scores.loc[["s4"]], result.project(x.iloc[[4], 3:]), atol=1e-4)


def test_every_sample_of_given_data_is_checked_in_every_direction():
    x = labelled(counts((30, 10)))
    result, changed = vastpca.fit(x, 2), x.copy()
    away = np.linalg.svd(result.loadings)[0][:, -1]
    changed.loc["s27"] += 20 * away
    with pytest.raises(InputError, match="stored scores of s27, so"):
        result.correct(remove_pcs=1, data=changed)


@pytest.mark.parametrize("correction", [{"batch": "site"}, {"remove_pcs": 1}])
def test_a_fit_of_written_data_takes_new_samples_from_the_start(correction, tmp_path):
    x = labelled(counts((30, 40)) * 50)
    sheet = pd.DataFrame({"site": list("abc") * 10}, x.index)
    vastpca.convert(x, tmp_path / "a.zarr", sheet=sheet, normalize=1e5, log="log2p1")
    first = vastpca.fit(tmp_path / "a.zarr", 3, top_variable=25)
    first.correct(tmp_path / "b.zarr", **correction)
    result = vastpca.fit(tmp_path / "b.zarr", 3, output=tmp_path / "pca.zarr")
    logged = np.log2(x.mul(1e5 / x.sum(axis=1), axis=0) + 1)
    for data in (x, logged, tmp_path / "a.zarr", tmp_path / "b.zarr"):
        assert_allclose(result.project(data, sheet=sheet), result.scores, atol=1e-7)
    methods = " ".join(Preprocessing.of(result.record).describe())
    assert "total of 100,000. Each value x was replaced by log2(x + 1). The 25 features" in methods
    assert ("regressed out" if "batch" in correction else "subtracted") in methods


def test_the_estimator_scores_and_inverts_through_its_steps():
    x = counts((30, 6))
    pca = vastpca.PCA(3, options={"log": "log1p"}).fit(x)
    assert pca.score(x) == pytest.approx(vastpca.PCA(3).fit(np.log1p(x)).score(np.log1p(x)))
    whole = vastpca.PCA(options={"log": "log1p"}, scale=True, whiten=True).fit(x)
    assert_allclose(whole.inverse_transform(whole.transform(x)), x, atol=1e-9)


def test_a_new_study_on_another_platform_and_scale_joins_a_corrected_fit(tmp_path):
    rng, genes = np.random.default_rng(0), [f"G{j}" for j in range(200)]
    base, effect, sheets = rng.normal(8, 2, 200), rng.normal(0, 1.5, 200), []
    for study, platform in zip("abc", "pqr", strict=True):
        tissue = np.arange(8) % 2
        values = (
            base + np.outer(tissue, effect) + rng.normal(0, 1, 200) + rng.normal(0, 0.3, (8, 200))
        )
        frame = labelled(2**values if study == "c" else values, study).rename(
            columns=(platform + "_{}").format
        )
        frame.T.rename_axis("ID_REF").to_csv(tmp_path / f"{study}.tsv", sep="\t")
        table = pd.DataFrame({"ID": frame.columns, "Gene symbol": genes})
        table.to_csv(tmp_path / f"{platform}.csv", index=False)
        sheets.append(pd.DataFrame({"tissue": np.array(["liver", "lung"])[tissue]}, frame.index))
    sheet, platforms = pd.concat(sheets), [tmp_path / f"{platform}.csv" for platform in "pqr"]
    result = vastpca.fit(
        [tmp_path / "a.tsv", tmp_path / "b.tsv"], 2, sheet=sheet, feature_sheet=platforms[:2],
        match_by="Gene symbol", where="missing < 0.1", normalize="quantile", batch="file",
        protect="tissue", batch_method="combat", top_variable=100, output=tmp_path / "atlas.zarr",
    )  # fmt: skip
    assert_allclose(result.project(tmp_path / "b.tsv", sheet=sheet), result.scores[8:], atol=1e-6)
    new = result.project(tmp_path / "c.tsv", sheet=sheet, feature_sheet=platforms[2])
    by_tissue = [scores.PC1.groupby(sheet.tissue).mean() for scores in (new, result.scores)]
    assert_allclose(*by_tissue, rtol=0.15)
    assert_allclose(result.correct(remove_pcs=2).mean(), result.mean, atol=1e-6)
