import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from vastpca.errors import InputError, OptionError


def sheet_for(frame):
    order = np.arange(len(frame))
    columns = {"day": order % 3, "group": np.where(order % 12 < 5, "a", "b"), "age": order**0.5}
    return pd.DataFrame(columns, frame.index)


def least_squares(x, batch, *protected):
    """Feature by feature, on the values that are there."""
    dummies = pd.get_dummies(batch, drop_first=True).to_numpy(float)
    dummies = dummies - dummies.mean(axis=0)
    design = np.column_stack([dummies, np.ones(len(x)), *protected])
    x = np.asarray(x)
    if np.isnan(x).any():
        fits = [np.linalg.lstsq(design[y == y], y[y == y])[0] for y in x.T]
        return x - dummies @ np.transpose(fits)[: dummies.shape[1]]
    return x - dummies @ np.linalg.lstsq(design, x)[0][: dummies.shape[1]]


def test_bladderbatch_agrees_with_least_squares(bladder):
    x, sheet = bladder
    result = vastpca.fit(x, 5, sheet=sheet)
    corrected = result.correct(batch="batch", protect="cancer")
    cancer = pd.get_dummies(sheet.cancer, drop_first=True)
    assert_allclose(corrected, least_squares(x, sheet.batch, cancer), atol=1e-9)
    assert_allclose(corrected.mean(), x.mean())


def test_gaps_stay_and_do_not_bias_the_effects(planted, hidden, client, tmp_path):
    x = hidden(planted(), 0.2)
    sheet, output = sheet_for(x), tmp_path / "out.zarr"
    x.to_csv(tmp_path / "x.csv")
    result = vastpca.fit(tmp_path / "x.csv", 2, samples="rows", scale=True)
    result.correct(output, batch="day", protect=["group", "age"], sheet=sheet, client=client)
    reference = least_squares(x, sheet.day, sheet.group == "a", sheet.age)
    assert_allclose(xr.open_zarr(output).X, reference, atol=1e-4)
    assert list(vastpca.fit(output, 2).sheet) == [*sheet, "total", "detected", "missing"]


def test_a_confounded_design_is_refused(planted):
    x = planted()
    sheet = sheet_for(x).assign(site=lambda sheet: sheet.day > 0)
    sheet["lab"] = sheet.group.mask(sheet.index == "s2")
    result = vastpca.fit(x, 2, sheet=sheet)
    with pytest.raises(InputError, match="day is fully confounded with site"):
        result.correct(batch="day", protect="site")
    with pytest.raises(InputError, match="no lab for s2"):
        result.correct(batch="lab")
    with pytest.raises(OptionError, match="Did you mean 'group'"):
        result.correct(batch="day", protect="groop")
    for wrong in ({}, {"batch": "day", "remove_pcs": 1}, {"remove_pcs": 1, "protect": "age"}):
        with pytest.raises(OptionError, match="Give either"):
            result.correct(**wrong)


@pytest.mark.parametrize("transpose", [False, True])
def test_removed_components_are_gone_and_the_rest_stay(counts, transpose):
    x = sparse.csr_array(counts.to_numpy())
    corrected = vastpca.fit(x, 4, log="log1p", transpose=transpose).correct(remove_pcs=[1, "PC3"])
    logged = np.log1p(counts.to_numpy())
    points = logged.T if transpose else logged
    u, s, vt = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    removed = u[:, [0, 2]] * s[[0, 2]] @ vt[[0, 2]]
    assert_allclose(corrected, logged - (removed.T if transpose else removed), atol=1e-9)


def test_an_uncentred_component_takes_its_share_of_the_means(counts):
    u, s, vt = np.linalg.svd(counts, full_matrices=False)
    corrected = vastpca.fit(counts, 2, center="none").correct(remove_pcs=1)
    assert_allclose(corrected, u[:, 1:] * s[1:] @ vt[1:], atol=1e-8)


@pytest.mark.parametrize("center", ["features", "both"])
def test_signal_is_a_share_of_all_that_a_column_explains(planted, center):
    x = planted(20, 30)
    sheet = sheet_for(x)
    sheet.loc["s1", "group"] = None
    result = vastpca.fit(x, 19, sheet=sheet, scale=True, center=center)
    shares = result.signal_carried()
    assert_allclose(shares.sum(axis=1), 1)
    known = result.scores[sheet.group.notna()]
    between = ((known.groupby(sheet.group).transform("mean") - known.mean()) ** 2).sum()
    assert_allclose(shares.loc["group"], between / between.sum(), atol=1e-12)
    notes = vastpca.fit(x, 2, sheet=sheet, scale=True, center=center).correct(remove_pcs=2).attrs
    assert f"That takes {shares.PC2['group']:.1%} of the signal of group." in notes["notes"]


def test_only_the_fitted_data_is_accepted(planted, tmp_path):
    x, path = planted(), tmp_path / "x.csv"
    x.to_csv(path)
    result = vastpca.fit(path, 2, sheet=sheet_for(x), where="group == 'b'")
    before = result.correct(remove_pcs=1)
    assert before.index.equals(result.samples)
    x[::-1].assign(extra=1).to_csv(path)
    with pytest.raises(InputError, match="changed after the fit"):
        result.correct(remove_pcs=1)
    assert_allclose(result.correct(remove_pcs=1, data=path), before)
    with pytest.raises(InputError, match="does not give the stored scores"):
        result.correct(remove_pcs=1, data=planted(seed=1))
    with pytest.raises(InputError, match="lacks g0"):
        result.correct(remove_pcs=1, data=x.iloc[:, 1:])
    vastpca.fit(x, 2, output=tmp_path / "pca.zarr")
    with pytest.raises(OptionError, match="data="):
        vastpca.open_result(tmp_path / "pca.zarr").correct(remove_pcs=1)
