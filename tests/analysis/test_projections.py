"""A projection's samples are judged against those of the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import vastpca
from vastpca.cli.main import main
from vastpca.errors import OptionError


@pytest.fixture(scope="module")
def frame():
    """The last 20 are new, and all shifted a little. s90 is extreme, and s91 of another kind."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((100, 2)) * [4, 2]
    factors[80:, 1] += 1
    factors[90, 0] = 40
    values = 5 + factors @ rng.standard_normal((2, 30)) + rng.standard_normal((100, 30))
    values[91] += 6 * rng.standard_normal(30)
    return pd.DataFrame(values, [f"s{i}" for i in range(100)], [f"g{j}" for j in range(30)])


def projected(frame, output, **options):
    fit = vastpca.fit(frame[:80], 3, **options)
    fit.project(frame[80:], output, sheet=pd.DataFrame({"arm": list("ab") * 10}, frame.index[80:]))
    return fit, vastpca.open_result(output)


@pytest.mark.parametrize("center", ["features", "samples", "both", "none"])
@pytest.mark.parametrize("scale", [False, True])
def test_t_squared_is_hotellings_for_new_observations(frame, tmp_path, center, scale):
    fit, new = projected(frame, tmp_path / "new.zarr", center=center, scale=scale)
    table, deviations = new.outliers(), (new.scores - fit.scores.mean()).to_numpy()
    expected = np.sum(deviations @ np.linalg.inv(fit.scores.cov()) * deviations, axis=1)
    assert_allclose(table.t2, expected, rtol=1e-6)
    assert_allclose(table.t2_limit, 3 * 79 * 81 / (80 * 77) * stats.f.isf(0.05 / 40, 3, 77))
    assert list(table.index[table.outlier]) == ["s90", "s91"]


def test_the_commands_speak_of_the_new_samples(frame, tmp_path, capsys):
    fit, new = projected(frame, tmp_path / "new.zarr")
    assert list(new.outliers().reason[["s90", "s91"]].str.contains("far")) == [False, True]
    assert new.dominated_components().empty
    pd.testing.assert_frame_equal(new.retention(), fit.retention())
    pd.testing.assert_frame_equal(new.phases("features"), fit.phases("features"))
    arm = new.associate().query("variable == 'arm'").iloc[0]
    assert_allclose(arm.p, stats.f_oneway(new.scores.PC1[::2], new.scores.PC1[1::2]).pvalue)
    assert list(new.to_anndata().obs_names) == list(new.to_xarray().sample) == list(new.samples)
    with pytest.raises(OptionError, match="had no part"):
        new.contributions("samples")

    for command in ("show", "outliers", "top", "export"):
        assert main([command, str(tmp_path / "new.zarr")]) == 0
    printed = capsys.readouterr().out
    assert "20 samples projected on 3 components of 80 samples x 30 features" in printed
    assert "2 of 20 samples stand out" in printed
