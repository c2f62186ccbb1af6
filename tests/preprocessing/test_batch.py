import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from tests.lapack import assert_is_pca_of, preprocessed
from vastpca.errors import InputError, OptionError

METHODS = [
    ("regress", "group"),
    ("regress", ()),
    ("combat", "group"),
    ("combat", ()),
    ("standardize", ()),
]


@pytest.fixture
def study():
    """Four sites that shift and stretch each gene, across two groups of samples."""
    rng = np.random.default_rng(0)
    site, group = np.arange(96) // 24, np.arange(96) % 2
    values = rng.normal(size=(96, 40)) * rng.uniform(0.7, 1.4, (4, 40))[site]
    values += 8 + rng.normal(0, 3, (4, 40))[site] + rng.normal(0, 2, (2, 40))[group]
    frame = pd.DataFrame(values).rename(index="s{}".format, columns="g{}".format)
    columns = {"site": np.array(list("abcd"))[site], "group": np.array(["x", "y"])[group]}
    return frame, pd.DataFrame(columns, frame.index)


def share_between(values, groups):
    return (
        1
        - ((values - values.groupby(groups).transform("mean")) ** 2).sum().sum()
        / ((values - values.mean()) ** 2).sum().sum()
    )


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("method", "protect"), METHODS)
def test_the_step_is_correct_and_then_fit(
    study, method, protect, gaps, small_blocks, tmp_path, monkeypatch
):
    monkeypatch.setattr("vastpca.preprocessing.groups._MAX_GROUPS", 3)
    x, sheet = study
    if gaps:
        x.iloc[[3, 50], [2, 7]] = np.nan
    batch = {"batch": "site", "protect": protect, "batch_method": method}
    corrected = vastpca.fit(x, 2, sheet=sheet).correct(**batch)
    result = vastpca.fit(x, 3, sheet=sheet, top_variable=25, output=tmp_path / "pca.zarr", **batch)
    variances = corrected.fillna(corrected.mean()).var()
    if method == "standardize":  # They are all alike afterwards.
        variances = x.groupby(sheet.site).var().mean()
    chosen = variances.rank(ascending=False) <= 25
    assert_is_pca_of(result, preprocessed(corrected.loc[:, chosen]))
    shares = result.attrs["batch_variance"]
    assert shares["before"] == pytest.approx(share_between(x, sheet.site))
    assert shares["after"] == pytest.approx(
        share_between(corrected, sheet.site), abs=1e-3 if gaps else 1e-9
    )
    assert shares["after"] < 0.01
    one = result.project(x.iloc[[50]], sheet=sheet)
    assert_allclose(one, result.scores.iloc[[50]], atol=1e-7)


@pytest.mark.parametrize(("method", "protect"), METHODS)
def test_a_new_batch_gets_its_own_correction(study, method, protect):
    x, sheet = study
    result = vastpca.fit(x[:72], 1, sheet=sheet, batch="site", protect=protect, batch_method=method)
    scores, groups = result.project(x[60:], sheet=sheet).PC1, sheet.group
    assert_allclose(scores[:12], result.scores.PC1[60:], atol=1e-7)
    fitted = result.scores.PC1.groupby(groups).mean()
    assert_allclose(scores[12:].groupby(groups).mean(), fitted, rtol=0.1)
    with pytest.raises(InputError, match="d is a new site with fewer than 3 samples"):
        result.project(x[70:74], sheet=sheet)
    with pytest.raises(InputError, match="need their site"):
        result.project(x[72:])


def test_each_file_keeps_its_batch_when_it_is_projected_alone(study, tmp_path):
    x, sheet = study
    for site, part in x.groupby(sheet.site):
        part.rename_axis("sample").to_csv(tmp_path / f"{site}.csv")
    result = vastpca.fit(tmp_path / "*.csv", 2, batch="file", batch_method="combat")
    assert_allclose(result.project(tmp_path / "b.csv"), result.scores[24:48], atol=1e-9)


@pytest.mark.parametrize("method", ["regress", "combat", "standardize"])
def test_sparse_data_gives_what_dense_data_does(study, method):
    x, sheet = study
    x = x.where(x > 8, 0).to_numpy()
    options = {"sheet": sheet.reset_index(drop=True), "batch": "site", "batch_method": method}
    fits = [vastpca.fit(each, 3, top_variable=20, **options) for each in (x, sparse.csc_array(x))]
    assert_allclose(*(fit.scores for fit in fits), atol=1e-8)


@pytest.mark.parametrize("protect", [(), "group"])
def test_scaling_does_not_blow_up_a_feature_that_only_the_batch_moved(study, protect):
    x, sheet = study
    options = {"sheet": sheet, "batch": "site", "protect": protect, "scale": True}
    more = x.assign(flat=0.1, steps=np.arange(96) // 24 * 0.3)
    assert_allclose(*(vastpca.fit(each, 3, **options).scores for each in (x, more)), atol=1e-8)


def test_refusals(study):
    x, sheet = study
    sheet = sheet.assign(depth=np.arange(96) ** 2 // 7, lab=["lone", *"p" * 95])
    for error, message, options in [
        (InputError, "--numeric depth", {"batch": "depth"}),
        (InputError, "lone has one sample", {"batch": "lab", "batch_method": "combat"}),
        (OptionError, "one column", {"batch": ["site", "lab"], "batch_method": "combat"}),
        (
            OptionError,
            "protect nothing",
            {"batch": "site", "protect": "group", "batch_method": "standardize"},
        ),
        (OptionError, "--transpose", {"batch": "site", "transpose": True}),
    ]:
        with pytest.raises(error, match=message):
            vastpca.fit(x, 2, sheet=sheet, **options)
    slopes = np.polyfit(sheet.depth, x, 1)[0]
    result = vastpca.fit(x, 2, sheet=sheet, batch="depth", numeric="depth")
    assert_is_pca_of(result, preprocessed(x - np.outer(sheet.depth, slopes)))
