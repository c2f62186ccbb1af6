import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from vastpca.errors import InputError, OptionError
from vastpca.preprocessing.loess import loess

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def adata():
    """Three donors. Some genes are in one donor only, and some have one huge count."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.3, 400) * rng.gamma(2, 0.5, (5, 400))[np.arange(300) % 5]
    donors = rng.choice(list("abc"), 300, p=[0.5, 0.3, 0.2])
    rates[donors != "a", :10] = 0
    counts = rng.poisson(rates).astype("f8")
    counts[np.arange(10), np.arange(10, 20)] = 500
    return sc.AnnData(sparse.csr_matrix(counts), {"donor": pd.Categorical(donors)})


@pytest.fixture
def scanpy_with_our_loess(monkeypatch):
    """scanpy needs scikit-misc for the curve alone, which has a test of its own here."""

    def model(x, y, span, degree):
        outputs = SimpleNamespace(fitted_values=loess(x, y, span))
        return SimpleNamespace(fit=lambda: None, outputs=outputs)

    monkeypatch.setitem(sys.modules, "skmisc.loess", SimpleNamespace(loess=model))


def test_the_curve_is_that_of_scikit_misc():
    x = np.log10(1 + np.arange(400) ** 2 % 397 // 3)  # with many ties
    y = np.sin(3 * x) + np.cos(np.arange(400))
    # From skmisc.loess.loess(x, y, span=0.3, degree=2) of scikit-misc 0.5.3.
    expected = [
        0.6564122393,
        -0.244413167,
        -0.2963951359,
        0.3802633603,
        -0.172722722,
        -1.1833529749,
        -1.2137224126,
        0.0032362996,
    ]
    assert_allclose(loess(x, y, 0.3)[3::50], expected, atol=1e-9)


@pytest.mark.parametrize("levels", [1, 2, 3, 4, 9])
def test_the_curve_follows_a_parabola_through_few_distinct_points(levels):
    x = np.repeat(np.arange(levels, dtype=float), 1000 // 3 ** np.arange(levels) + 1)
    assert_allclose(loess(x, 1 + x**2, 0.3), 1 + x**2)


@pytest.mark.usefixtures("scanpy_with_our_loess", "small_blocks")
@pytest.mark.parametrize("within", [None, "donor"])
@pytest.mark.parametrize(("by", "flavor"), [("dispersion", "seurat"), ("seurat_v3", "seurat_v3")])
def test_the_genes_are_scanpys(adata, by, flavor, within):
    theirs = adata.copy()
    if flavor == "seurat":
        sc.pp.normalize_total(theirs, target_sum=1000)
        sc.pp.log1p(theirs)
    sc.pp.highly_variable_genes(theirs, flavor=flavor, n_top_genes=60, batch_key=within)
    expected = list(theirs.var_names[theirs.var.highly_variable])
    options = {"top_variable": 60, "variable_by": by, "variable_within": within}
    for values in (adata.X, adata.X.toarray()):
        data = sc.AnnData(values, adata.obs)
        assert (
            list(vastpca.fit(data, 2, normalize=1000, log="log1p", **options).features) == expected
        )


def test_dispersion_is_that_of_the_corrected_values(adata):
    theirs = sc.AnnData(np.log1p(adata.X.toarray()), adata.obs)
    batch_means = pd.DataFrame(theirs.X).groupby(adata.obs.donor.to_numpy()).transform("mean")
    theirs.X += theirs.X.mean(axis=0) - batch_means.to_numpy()
    sc.pp.highly_variable_genes(theirs, n_top_genes=60)
    options = {"log": "log1p", "batch": "donor", "top_variable": 60, "variable_by": "dispersion"}
    features = vastpca.fit(adata, 2, **options).features
    assert list(features) == list(theirs.var_names[theirs.var.highly_variable])


def test_scanpys_standard_recipe_is_one_call(adata):
    theirs, least = adata.copy(), int(np.quantile(adata.X.getnnz(axis=1), 0.1))
    sc.pp.filter_cells(theirs, min_genes=least)
    sc.pp.filter_genes(theirs, min_cells=30)
    sc.pp.normalize_total(theirs)
    sc.pp.log1p(theirs)
    sc.pp.highly_variable_genes(theirs, n_top_genes=80, batch_key="donor", subset=True)
    sc.pp.scale(theirs, max_value=10)
    assert theirs.X.max() == 10
    sc.pp.pca(theirs, 30)
    result = vastpca.fit(
        adata,
        30,
        where=f"detected >= {least}",
        where_features="detected >= 30",
        normalize="median",
        log="log1p",
        top_variable=80,
        variable_by="dispersion",
        variable_within="donor",
        scale=True,
        clip=10,
    )
    assert list(result.features) == list(theirs.var_names)
    assert_allclose(result.explained_variance, theirs.uns["pca"]["variance"], rtol=1e-5)


def test_variance_within_groups_passes_over_what_only_separates_them():
    values = np.random.default_rng(0).standard_normal((41, 12))
    values[:20, :3] += 20
    values[:, 9:] *= 3
    values[3, 10] = np.nan
    frame = pd.DataFrame(values).rename(index=str)
    sheet = pd.DataFrame({"site": ["x"] * 20 + ["y"] * 20 + ["lone"]}, frame.index)
    assert list(vastpca.fit(frame, 2, top_variable=3).features.astype(int)) == [0, 1, 2]
    result = vastpca.fit(frame, 2, sheet=sheet, top_variable=3, variable_within="site")
    assert list(result.features.astype(int)) == [9, 10, 11]
    assert "with one sample had no say in that: lone" in str(result)


def test_what_cannot_be_ranked_is_refused(adata):
    adata.obs = adata.obs.assign(depth=np.arange(300.0), lane=["l1", None] * 150)
    for column, error, message in [
        ("depth", InputError, "of their own"),
        ("lane", InputError, "no lane for"),
        ("donr", OptionError, "Did you mean 'donor'"),
    ]:
        with pytest.raises(error, match=message):
            vastpca.fit(adata, 2, top_variable=10, variable_within=column)
    with pytest.raises(OptionError, match="is for counts"):
        vastpca.fit(adata, 2, top_variable=10, variable_by="seurat_v3", normalize="quantile")
    with pytest.raises(InputError, match="needs counts"):
        vastpca.fit(adata.X.toarray() - 2, 2, top_variable=10, variable_by="seurat_v3")
