import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vastpca


def error(estimates, truth, gaps):
    return np.sqrt(np.mean((np.asarray(estimates) - np.asarray(truth))[np.asarray(gaps)] ** 2))


def test_bladderbatch_beats_the_mean_by_default(bladder, hidden):
    truth, _ = bladder
    x = hidden(truth, 0.05)
    imputed, gaps = vastpca.fit(x).impute().to_numpy(), np.isnan(x.to_numpy())
    assert error(imputed, truth, gaps) < 0.7 * error(np.nanmean(x, axis=0), truth, gaps)
    assert_array_equal(imputed[~gaps], truth.to_numpy()[~gaps])


@pytest.mark.parametrize(("share", "noise"), [(0.01, 0), (0.1, 0), (0.02, 0.01), (0.3, 0.3)])
def test_the_error_is_that_of_the_noise_though_too_many_were_fitted(planted, hidden, share, noise):
    truth = planted(100, 60, noise=noise)
    x = hidden(truth, share)
    assert error(vastpca.fit(x).impute(), truth, x.isna()) < 1.2 * noise + 1e-3


def test_a_lowrank_fit_is_the_fit_of_what_impute_writes(planted, hidden):
    x = hidden(planted(), 0.2)
    result = vastpca.fit(x, 3, missing="lowrank", scale=True)
    imputed = result.impute()
    assert_allclose(imputed, vastpca.fit(x, 3, scale=True).impute())
    values = np.linalg.svd((imputed - imputed.mean()) / imputed.std(), compute_uv=False)
    assert_allclose(result.singular_values, values[:3])
    assert result.attrs["missing_values"] == x.isna().sum().sum()
    assert result.attrs["notes"][-1].startswith("Estimated")


def test_complete_data_costs_no_more_and_new_gaps_are_estimated(planted, hidden):
    x = planted()
    result = vastpca.fit(x, 3, missing="lowrank")
    assert result.passes == vastpca.fit(x, 3).passes
    assert_array_equal(result.impute(), x)
    for columns in (x.columns, x.columns[:25]):
        assert_allclose(result.project(hidden(x, 0.3)[columns]), result.scores, atol=0.7)


def test_storage_does_not_change_the_estimates(
    planted, hidden, in_chunks, many_tasks, client, tmp_path
):
    x = hidden(planted(64, 64, noise=1), 0.05).to_numpy("f4")
    reference = vastpca.fit(sparse.csc_array(x), 3).impute()
    result = vastpca.fit(in_chunks(x, (64, 32)), 3, missing="lowrank")
    result.impute(tmp_path / "out.zarr", client=client)
    written = xr.open_zarr(tmp_path / "out.zarr").X.to_numpy()
    assert_allclose(written, reference, atol=1e-4)
    assert_array_equal(written[x == x], x[x == x], strict=True)
