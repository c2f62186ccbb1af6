import numpy as np
import pandas as pd
import pytest

import vastpca
from vastpca.analysis.variance import _marchenko_pastur_median
from vastpca.errors import OptionError

H = np.array([[3, 2, 1], [3, -2, -1], [-3, 2, -1], [-3, -2, 1]], dtype=float)


def counts(result, **settings):
    return result.retention(**settings).set_index("rule").n_components


def spiked(shape, rank):
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.standard_normal((side, rank)))[0] for side in shape)
    return rng.standard_normal(shape) + 5 * np.sqrt(max(shape)) * left @ right.T


def test_variance_table_is_over_the_total_variance():
    table = vastpca.fit(H, n_components=2).variance_table()
    np.testing.assert_allclose(table.eigenvalue, [12, 16 / 3])
    np.testing.assert_allclose(table.singular_value, [6, 4])
    np.testing.assert_allclose(table.sum_of_squares, [36, 16])
    np.testing.assert_allclose(table.cumulative_ratio, [9 / 14, 13 / 14])


@pytest.mark.parametrize(("k", "noise"), [(1, 10 / 3), (2, 4 / 3), (3, 0)])
def test_noise_variance_is_the_mean_of_what_is_left(k, noise):
    assert vastpca.fit(H, n_components=k).noise_variance == pytest.approx(noise)


@pytest.mark.parametrize("shape", [(400, 60), (60, 400), (90, 90)])
@pytest.mark.parametrize("k", [10, 59])
def test_rules_find_the_planted_rank_from_short_and_long_spectra(shape, k):
    found = counts(vastpca.fit(spiked(shape, 4), n_components=k))
    assert found["gavish-donoho"] == found["elbow"] == 4


@pytest.mark.parametrize("k", [5, 59])
def test_nothing_in_pure_noise_passes_the_threshold(k):
    assert counts(vastpca.fit(spiked((400, 60), 0), n_components=k))["gavish-donoho"] == 0


def test_rules_say_when_they_need_more_components():
    table = vastpca.fit(spiked((400, 60), 4), n_components=3).retention()
    assert table.n_components.isna().all()
    assert table.note.str.contains("needs more than the 3 fitted").all()


def test_median_of_the_noise_law_matches_simulation():
    noise = np.random.default_rng(0).standard_normal((1200, 300))
    simulated = np.median(np.linalg.eigvalsh(noise.T @ noise / 1200))
    assert _marchenko_pastur_median(0.25) == pytest.approx(simulated, rel=0.02)
    # For a square matrix, the paper's threshold is 2.858 median singular values.
    assert np.sqrt(16 / 3 / _marchenko_pastur_median(1)) == pytest.approx(2.858, abs=1e-3)


def test_fraction_matches_r(data, expected):
    name = "bioconductor/golub.tsv.gz"
    result = vastpca.fit(pd.read_csv(data / name, sep="\t").T)
    reference = expected["files"][name]["pca"]["centred"]
    assert counts(result)["fraction"] == reference["n_components_for_90pct"]


def test_no_rule_keeps_a_component_beyond_the_rank(degenerate):
    found = counts(degenerate, fraction=1)
    assert found["fraction"] == found["gavish-donoho"] == found.max() == 2


def test_a_percentage_is_no_fraction(degenerate):
    with pytest.raises(OptionError, match="--fraction is 90"):
        degenerate.retention(90)
