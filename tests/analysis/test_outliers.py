import numpy as np
import pytest

import vastpca
from vastpca.errors import OptionError


def clean(n, p, seed=0):
    """Three strong directions and noise."""
    rng = np.random.default_rng(seed)
    return 2 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) + rng.standard_normal(
        (n, p)
    )


def flagged(values, **options):
    table = vastpca.fit(values, **options).outliers()
    return table.reason[table.outlier].to_dict()


def test_statistics_follow_their_definitions():
    values = clean(80, 20)
    centred = values - values.mean(axis=0)
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    table = vastpca.fit(values).outliers(n_components=3)
    np.testing.assert_allclose(table.t2, 79 * np.sum(left[:, :3] ** 2, axis=1))
    residual = centred - left[:, :3] * sizes[:3] @ right[:3]
    np.testing.assert_allclose(table.distance, np.linalg.norm(residual, axis=1))


@pytest.mark.parametrize("shape", [(12, 200), (57, 200), (57, 4)])
def test_clean_data_seldom_raises_any_alarm(shape):
    assert sum(bool(flagged(clean(*shape, seed))) for seed in range(30)) <= 4


@pytest.mark.parametrize("k", [3, 10, 56])
@pytest.mark.parametrize("size", [3, 3000])
def test_a_noisy_array_does_not_hide_in_its_own_component(k, size):
    values = clean(57, 400)
    values[20] += size * np.random.default_rng(1).standard_normal(400)
    assert list(flagged(values, n_components=k)) == [20]


def test_two_alike_outliers_do_not_mask_each_other():
    values = clean(57, 400)
    values[[5, 6]] += 4 * np.random.default_rng(1).standard_normal(400)
    assert list(flagged(values)) == [5, 6]


def test_each_kind_is_told_apart_among_many_samples():
    values = clean(100_000, 24).astype(np.float32)
    _, sizes, directions = np.linalg.svd(values[:900], full_matrices=False)
    values[7] = 12 * sizes[0] / 30 * directions[0]
    values[9] += 4 * np.random.default_rng(1).standard_normal(24)
    assert flagged(values, n_components=3) == {7: "extreme scores", 9: "far from the subspace"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_distance(dtype):
    table = vastpca.fit(clean(5000, 4).astype(dtype)).outliers()
    assert not table.distance.any()
    assert not table.outlier.any()


def test_an_uncentred_fit_is_judged_about_its_mean():
    values = clean(200, 6) + 50
    values[3] = 50 + 10 * (values[3] - 50)
    assert list(flagged(values, center="none")) == [3]


def test_a_dominated_component_names_its_sample():
    values = clean(57, 400)
    assert vastpca.fit(values).dominated_components().empty
    values[20] += 4 * np.random.default_rng(1).standard_normal(400)
    table = vastpca.fit(values).dominated_components()
    assert table[["component", "sample"]].to_numpy().tolist() == [["PC4", 20]]
    assert table.share[0] > 0.8


@pytest.mark.parametrize("n", [2, 3])
def test_the_smallest_fits_have_no_outliers(n):
    result = vastpca.fit(clean(n, 5))
    assert not result.outliers().outlier.any()
    assert result.dominated_components().empty


def test_empty_components_are_ignored(degenerate):
    assert degenerate.outliers(n_components=5).t2.sum() == pytest.approx(20 * 2)


def test_a_model_that_would_hide_every_outlier_is_refused():
    with pytest.raises(OptionError, match="from 1 to 8"):
        vastpca.fit(clean(10, 50)).outliers(n_components=9)
