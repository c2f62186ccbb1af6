import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from vastpca.errors import InputError, OptionError

pytestmark = pytest.mark.usefixtures("small_blocks")
either_shape = pytest.mark.parametrize("shape", [(150, 40), (30, 200)])


def counts(n, p):
    values = np.random.default_rng(0).poisson(np.exp(expression(n, p) / 4)).astype(float)
    return pd.DataFrame(values, [f"s{i}" for i in range(n)], [f"g{j}" for j in range(p)])


@either_shape
@pytest.mark.parametrize("transpose", [False, True])
def test_steps_run_in_order(shape, transpose):
    frame = counts(*shape)
    frame.iloc[2] = 0
    sheet = pd.DataFrame({"group": np.arange(len(frame)) % 4}, frame.index)
    listed = [*frame.columns[:30], "unknown"]
    steps = {"normalize": 1e4, "log": "log2p1", "features": listed, "top_variable": 20}
    result = vastpca.fit(
        frame, 4, sheet=sheet, where="group != 1", scale=True, transpose=transpose, **steps
    )

    kept = frame[sheet.group != 1]
    kept = np.log2(kept.mul(1e4 / kept.sum(axis=1).replace(0, 1), axis=0) + 1).iloc[:, :30]
    kept = kept.loc[:, kept.var().rank(ascending=False) <= 20]
    kept = kept.T if transpose else kept
    assert list(result.samples) == list(kept.index)
    assert list(result.features) == list(kept.columns)
    assert_is_pca_of(result, preprocessed(kept, scale=True))
    assert "not in the data: unknown" in str(result)


@either_shape
@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_features_without_values_are_dropped(shape, missing, tmp_path):
    frame = counts(*shape)
    frame["g3"], frame.loc["s4", "g8"] = np.nan, np.nan
    result = vastpca.fit(frame, 4, missing=missing, output=tmp_path / "pca.zarr")
    kept = frame.dropna(axis=1, how="all" if missing == "mean" else "any")
    assert list(result.features) == list(kept.columns)
    assert_is_pca_of(result, preprocessed(kept))
    assert f"Dropped {shape[1] - kept.shape[1]} feature" in str(result)


def test_a_logarithm_keeps_a_small_spread_on_a_large_mean(float32_first):
    x = expression(100, 30) + np.float32(20_000)
    assert_is_pca_of(vastpca.fit(x, 4, log="log2"), preprocessed(np.log2(x.astype(float))))


@either_shape
@pytest.mark.parametrize(
    "options",
    [{}, {"transpose": True}, {"top_variable": 9}, {"transpose": True, "missing": "drop"}],
)
@pytest.mark.parametrize(("value", "problem"), [(-3, "is -3, and log1p"), (np.inf, "is infinite")])
def test_a_bad_cell_is_named(shape, options, value, problem):
    frame = counts(*shape)
    frame.loc["s21", "g33"] = value
    with pytest.raises(InputError, match=f"sample s21, feature g33 {problem}"):
        vastpca.fit(frame, 2, log="log1p", **options)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x * np.nan, {}, "Every feature has no value"),
        (lambda x: x.mask(np.eye(*x.shape, dtype=bool)), {"missing": "drop"}, "--missing mean"),
        (lambda x: -x, {"normalize": 1}, "Leave out --normalize"),
        (lambda x: x, {"features": ["TP53"]}, "None of the --features"),
        (lambda x: x[:1], {}, "needs at least two"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(InputError, match=message):
        vastpca.fit(change(counts(12, 6)), **options)


@pytest.mark.parametrize(("floor", "log"), [(4, "log2"), (0, "log1p")])
def test_a_floor_comes_before_the_log_and_keeps_gaps(floor, log):
    frame = counts(30, 12) - 3
    frame.iloc[1, 1] = np.nan
    result = vastpca.fit(frame, 3, floor=floor, log=log)
    assert_is_pca_of(result, preprocessed(getattr(np, log)(frame.clip(lower=floor))))
    assert_allclose(result.project(frame), result.scores, atol=1e-9)


def test_logit_gives_m_values_and_names_what_is_no_beta_value():
    beta = np.random.default_rng(0).beta(0.5, 0.5, (30, 12))
    assert_is_pca_of(vastpca.fit(beta, 3, log="logit"), preprocessed(np.log2(beta / (1 - beta))))
    for value in (0, 1, 80):
        beta[3, 4] = value
        with pytest.raises(InputError, match=f"sample 3, feature 4 is {value}, and logit needs"):
            vastpca.fit(beta, 3, log="logit")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_gaps_are_allowed_their_share_of_a_total(storage):
    rng = np.random.default_rng(0)
    x = np.outer(rng.uniform(1, 9, 30), rng.uniform(1, 9, 12))
    x[15:, 7:] = x[3, 2] = np.nan
    result = vastpca.fit(storage(x), 1, normalize=100, center="none")
    assert result.mean.sum() == 0
    assert_allclose(result.reconstruct().compute().sum(axis=1), 100, rtol=1e-3)


@either_shape
def test_quantiles_share_ties_and_pass_over_gaps(shape):
    frame = counts(*shape)
    frame.iloc[4, :9] = np.nan
    rows, grid = [row.dropna() for _, row in frame.iterrows()], np.linspace(0, 1, shape[1])
    target = np.mean([np.quantile(row, grid) for row in rows], axis=0)
    ranks = [(stats.rankdata(row) - 1) / (len(row) - 1) for row in rows]
    expected = [
        pd.Series(np.interp(r, grid, target), row.index) for r, row in zip(ranks, rows, strict=True)
    ]
    result = vastpca.fit(frame, 3, normalize="quantile")
    assert_is_pca_of(result, preprocessed(pd.DataFrame(expected)[frame.columns]))
    assert_allclose(result.project(frame[:5]), result.scores[:5], atol=1e-8)


@either_shape
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_measured_columns_filter_samples_and_then_features(shape, storage):
    x = counts(*shape).to_numpy() * (np.random.default_rng(1).random(shape) < 0.6)
    least, seen = np.median(x.sum(axis=1)), 0.28 * shape[0]
    conditions = {"where": f"total > {least}", "where_features": f"detected >= {seen}"}
    result = vastpca.fit(storage(x), 3, normalize="median", **conditions)
    rows = x[x.sum(axis=1) > least]
    kept = rows[:, (rows > 0).sum(axis=0) >= seen]
    totals = kept.sum(axis=1, keepdims=True)
    assert_is_pca_of(result, preprocessed(kept / totals * np.median(totals)))
    assert_allclose(
        result.sheet[["total", "detected"]].T, [rows.sum(axis=1), (rows > 0).sum(axis=1)]
    )
    left_out = [entry["left_out"] for entry in result.attrs["filters"]]
    assert left_out == list(np.subtract(shape, kept.shape))
    assert_allclose(result.project(storage(rows)), result.scores, atol=1e-7)


@pytest.mark.parametrize("missing", ["mean", "drop", "error", "lowrank"])
@pytest.mark.parametrize("transpose", [False, True])
def test_a_point_without_values_is_left_out_of_an_array_too(missing, transpose):
    x = counts(20, 12).to_numpy(copy=True)
    x[3] = np.nan
    result = vastpca.fit(x.T if transpose else x, 2, missing=missing, transpose=transpose)
    assert_is_pca_of(result, preprocessed(np.delete(x, 3, axis=0)))
    assert 3 not in result.samples
    if missing != "error":
        assert_allclose(result.project(x.T if transpose else x), result.scores, atol=1e-8)


def test_gaps_join_the_sheet_and_do_not_make_a_feature_variable():
    frame = counts(60, 12).assign(rare=np.nan)
    frame.iloc[:2, -1] = 0, 2 * frame.std().max()
    result = vastpca.fit(
        frame, 1, top_variable=1, features=["rare", frame.iloc[:, :12].var().idxmax(), "g0"]
    )
    assert "rare" not in result.features
    assert_allclose(vastpca.fit(frame, 2).sheet["missing"], frame.isna().mean(axis=1))


@either_shape
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("limit", [0.5, 3])
def test_clipped_features_are_centred_again(shape, storage, limit):
    x = counts(*shape).to_numpy() ** 3
    result = vastpca.fit(storage(x), 3, scale=True, clip=limit)
    assert_is_pca_of(result, preprocessed(preprocessed(x, scale=True).clip(-limit, limit)))
    assert_allclose(result.project(storage(x)), result.scores, atol=1e-8)
    assert result.explain(4, data=storage(x)).term.sum() == pytest.approx(result.scores.PC1[4])


@either_shape
def test_binomial_scales_and_weights(shape):
    rng = np.random.default_rng(0)
    frame = counts(*shape) * 0 + rng.binomial(2, rng.uniform(0.2, 0.8, shape[1]), shape)
    frame.iloc[3, 3] = np.nan
    p, centred = frame.mean() / 2, (frame - frame.mean()).fillna(0)
    result = vastpca.fit(frame, 3, scale_by="binomial")
    assert_is_pca_of(result, (centred / np.sqrt(2 * p * (1 - p))).to_numpy())
    sheet = pd.DataFrame({"lat": np.linspace(-90, 80, shape[1]), "w": np.arange(shape[1])}, p.index)
    for name, weights in {"coslat": np.cos(np.deg2rad(sheet.lat)), "w": sheet.w}.items():
        result = vastpca.fit(frame, 3, feature_sheet=sheet, weights=name, scale=True)
        expected = (centred / centred.std() * np.sqrt(weights)).to_numpy()
        assert_allclose(result.singular_values, np.linalg.svd(expected, compute_uv=False)[:3])
        assert_allclose(result.project(frame), result.scores, atol=1e-8)
    with pytest.raises(InputError, match="dosages from 0 to 2"):
        vastpca.fit(frame - 1, 3, scale_by="binomial")


def test_features_may_be_a_mask():
    frame = counts(20, 12)
    mask = frame.mean() > frame.mean().median()
    for given in (mask, mask[::-1], mask.to_numpy(), mask.tolist()):
        assert list(vastpca.fit(frame, 2, features=given).features) == list(frame.columns[mask])
    with pytest.raises(OptionError, match="mask of 11 values"):
        vastpca.fit(frame, 2, features=mask.to_numpy()[1:])
