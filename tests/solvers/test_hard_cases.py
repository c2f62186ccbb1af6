"""Small inputs on which other tools have given wrong components."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

import vastpca
from tests.lapack import AXIS_ALIGNED, SOLVERS, assert_is_pca_of, expression, planted, preprocessed
from vastpca.errors import AccuracyError, InputError

every_solver = pytest.mark.parametrize("solver", ["auto", *SOLVERS])


@pytest.fixture(params=["as a small job", "as a large job"], autouse=True)
def either_path(request):
    if request.param == "as a large job":
        request.getfixturevalue("small_blocks")
        request.getfixturevalue("float32_first")


@every_solver
def test_pure_noise(solver):
    x = np.random.default_rng(0).standard_normal((800, 600))
    assert_is_pca_of(vastpca.fit(x, 5, solver=solver), preprocessed(x))


def test_first_component_of_a_flat_spectrum():
    x, loadings = planted(5000, 40, 100 - 0.5 * np.arange(40))
    result = vastpca.fit(x, 1, solver="randomized")
    assert result.explained_variance.iloc[0] == pytest.approx(10000 / 4999, rel=1e-5)
    assert abs(result.loadings["PC1"] @ loadings[:, 0]) == pytest.approx(1, abs=1e-3)


def test_an_eigenvalue_repeated_more_often_than_the_block_is_wide(monkeypatch):
    from vastpca.planning import cost, planner

    monkeypatch.setattr(planner, "_WIDTHS", (16, 64))
    monkeypatch.setattr(cost, "RATES", replace(cost.RATES, packing_columns=0))
    monkeypatch.setattr("vastpca.planning.cost.expected_steps", lambda *_: 5)
    x, _ = planted(500, 400, np.r_[np.full(24, 9.0), 5 * 0.9 ** np.arange(100)])
    assert_is_pca_of(vastpca.fit(x, 30, solver="randomized"), x)


@pytest.mark.parametrize("shape", [(2000, 300), (300, 2000)])
def test_scores_are_the_data_times_the_loadings_at_a_loose_tolerance(shape):
    x = np.random.default_rng(0).random(shape)
    result = vastpca.fit(x, 6, solver="randomized", tol=0.1)
    np.testing.assert_allclose(result.scores, preprocessed(x) @ result.loadings, atol=1e-5)


@pytest.mark.parametrize("wide", [False, True])
def test_an_indicator_matrix_whose_roundings_add_up(wide):
    shares = np.arange(1, 1001) ** -1.5
    x = np.eye(1000, dtype="f4")[
        np.random.default_rng(0).choice(1000, 1500, p=shares / shares.sum())
    ]
    x = x.T if wide else x
    assert_is_pca_of(vastpca.fit(x, 4, tol=2e-6), preprocessed(x), tol=2e-6)


def test_a_tight_tolerance():
    x = expression(400, 300, dtype="f8")
    assert_is_pca_of(vastpca.fit(x, 20, solver="randomized", tol=1e-11), preprocessed(x), 1e-11)


@every_solver
@pytest.mark.parametrize(("offset", "dtype"), [(20_000, "f4"), (1e9, "f8"), (2**40, "i8")])
def test_a_constant_offset_changes_nothing(solver, offset, dtype):
    result = vastpca.fit((AXIS_ALIGNED + offset).astype(dtype), solver=solver)
    np.testing.assert_allclose(result.explained_variance, [12, 16 / 3, 4 / 3], rtol=1e-6)
    np.testing.assert_allclose(result.loadings, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(result.scores, AXIS_ALIGNED, atol=1e-5)


@pytest.mark.parametrize("wide", [False, True])
def test_tiny_components_are_resolved_or_refused(wide):
    spectrum = 10 ** (-1.25 * np.arange(8))
    x, _ = planted(9, 500, spectrum) if wide else planted(500, 8, spectrum)
    result = vastpca.fit(x)
    assert result.solver == "tsqr"
    np.testing.assert_allclose(result.singular_values, spectrum, rtol=5e-6)
    whitened = result.scores / np.sqrt(result.explained_variance)
    np.testing.assert_allclose(whitened.var(), 1, rtol=1e-5)
    with pytest.raises(AccuracyError, match=r"cannot resolve PC\d.*--solver tsqr"):
        vastpca.fit(x, solver="gram")


@every_solver
@pytest.mark.parametrize("shape", [(400, 300), (300, 400)])
def test_components_beyond_the_rank_are_zero(solver, shape, tmp_path):
    x, _ = planted(*shape, [5, 4, 3])
    result = vastpca.fit(x, 12, solver=solver, output=tmp_path / "pca.zarr")
    assert_is_pca_of(result, x)
    assert not result.explained_variance[3:].any()
    assert result.explained_variance_ratio.sum() == pytest.approx(1)


@every_solver
def test_rank_is_lost_only_in_float32_rounding(solver):
    x, _ = planted(200, 150, [5, 4, 3])
    result = vastpca.fit(x.astype("f4"), 12, solver=solver)
    np.testing.assert_allclose(result.singular_values, [5, 4, 3] + [0] * 9, atol=1e-6)


@every_solver
@pytest.mark.parametrize("shape", [(30, 7), (7, 30)])
def test_constant_data(solver, shape):
    result = vastpca.fit(np.full(shape, 0.1), 3, solver=solver, scale=True)
    assert not result.explained_variance.any()
    assert not result.scores.to_numpy().any()
    np.testing.assert_allclose(result.loadings.T @ result.loadings, np.eye(3), atol=1e-6)


@pytest.mark.parametrize("chunks", [(30, 500), (7, 5000), (7, 333), (1, 5000)])
def test_wide_arrays_in_any_chunks(chunks):
    x, _ = planted(30, 5000, [9, 7, 5, 3])
    result = vastpca.fit(da.from_array(x, chunks), 4)
    np.testing.assert_allclose(result.explained_variance * 29, [81, 49, 25, 9], rtol=1e-5)


@every_solver
@pytest.mark.parametrize("heights", [(100, 100, 1), (1, 0, 200)])
def test_blocks_shorter_than_k(solver, heights):
    x = expression(201, 12)
    assert_is_pca_of(
        vastpca.fit(da.from_array(x, (heights, 12)), 5, solver=solver), preprocessed(x)
    )


@every_solver
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "missing"), (-np.inf, "infinite")])
def test_a_bad_cell_is_named_and_nothing_is_left(solver, transpose, value, word, tmp_path):
    x = AXIS_ALIGNED.copy()
    x[3, 2] = value
    with pytest.raises(InputError, match=f"sample 3, feature 2 is {word}"):
        vastpca.fit(x, solver=solver, missing="error", transpose=transpose, output=tmp_path / "o")
    assert not list(tmp_path.iterdir())


@every_solver
def test_a_missing_value_takes_its_features_mean(solver):
    result = vastpca.fit(np.vstack([AXIS_ALIGNED + 10, [np.nan, 10, 10]]), solver=solver)
    np.testing.assert_allclose(result.mean, 10)
    np.testing.assert_allclose(result.explained_variance, [9, 4, 1], rtol=1e-6)
    np.testing.assert_allclose(result.scores.iloc[4], 0, atol=1e-6)
    assert result.attrs["missing_values"] == 1


@every_solver
def test_ratios_and_divisors(solver):
    ratios = vastpca.fit(AXIS_ALIGNED, 2, solver=solver).explained_variance_ratio
    np.testing.assert_allclose(ratios, [9 / 14, 4 / 14], rtol=1e-6)
    scaled = vastpca.fit(AXIS_ALIGNED, scale=True, solver=solver)
    assert scaled.explained_variance.sum() == pytest.approx(3)
    first = vastpca.fit(AXIS_ALIGNED, 1, solver=solver)
    assert first.explained_variance.iloc[0] == pytest.approx(12)
    assert first.noise_variance == pytest.approx(10 / 3)


@every_solver
@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("seed", range(3))
def test_tied_loadings_get_one_sign(solver, copies, seed):
    rows = np.random.default_rng(seed).permutation([[1, -1], [-1, 1], [2, -2], [-2, 2]])
    result = vastpca.fit(np.tile(rows, copies), 1, solver=solver)
    assert result.explained_variance.iloc[0] == pytest.approx(copies * 20 / 3)
    np.testing.assert_array_equal(np.sign(result.loadings["PC1"]), [1, -1] * copies)


@every_solver
@pytest.mark.parametrize("magnitude", [1e-170, 1e170])
def test_values_whose_squares_do_not_exist_are_refused(solver, magnitude):
    with pytest.raises(AccuracyError, match="Multiply the data by a constant"):
        vastpca.fit(AXIS_ALIGNED * magnitude, solver=solver)


@every_solver
def test_a_faint_feature_survives_scaling(solver):
    x = expression(200, 20, dtype="f8")
    expected = preprocessed(x, scale=True)
    x[:, 3] *= 1e-60
    assert_is_pca_of(vastpca.fit(x, 5, scale=True, solver=solver), expected)


@every_solver
@pytest.mark.parametrize("fraction", [0.3, 0.9, 0.999, 1])
def test_the_fewest_components_for_a_share_of_variance(solver, fraction):
    x = expression(330, 260)
    variances = np.linalg.svd(preprocessed(x), compute_uv=False) ** 2
    needed = 1 + (np.cumsum(variances)[:-1] < fraction * variances.sum()).sum()
    result = vastpca.fit(x, variance=fraction, solver=solver)
    assert result.n_components == needed
    assert_is_pca_of(result, preprocessed(x))
