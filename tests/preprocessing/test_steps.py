import numpy as np
import pandas as pd
import pytest

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from vastpca.errors import InputError

pytestmark = pytest.mark.usefixtures("small_blocks")
either_shape = pytest.mark.parametrize("shape", [(150, 40), (30, 200)])


def counts(n, p):
    values = np.random.default_rng(0).poisson(np.exp(expression(n, p) / 4)).astype(float)
    return pd.DataFrame(values, [f"s{i}" for i in range(n)], [f"g{j}" for j in range(p)])


@either_shape
@pytest.mark.parametrize("transpose", [False, True])
def test_steps_run_in_order(shape, transpose):
    frame = counts(*shape)
    frame.iloc[2], frame.iloc[5, 7] = 0, np.nan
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
    np.testing.assert_allclose(result.project(frame), result.scores, atol=1e-9)


def test_logit_gives_m_values_and_names_what_is_no_beta_value():
    beta = np.random.default_rng(0).beta(0.5, 0.5, (30, 12))
    assert_is_pca_of(vastpca.fit(beta, 3, log="logit"), preprocessed(np.log2(beta / (1 - beta))))
    for value in (0, 1, 80):
        beta[3, 4] = value
        with pytest.raises(InputError, match=f"sample 3, feature 4 is {value}, and logit needs"):
            vastpca.fit(beta, 3, log="logit")
