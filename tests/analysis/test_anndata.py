import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import vastpca
from vastpca.errors import InputError
from vastpca.preprocessing.steps.variable import dispersion_rank

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1, 1.5, 300) * rng.gamma(2, 0.5, (3, 300))[np.arange(90) % 3]
    rates[:, :5] = 0
    obs = pd.DataFrame({"group": np.arange(90) % 3}, [f"c{i}" for i in range(90)])
    var = pd.DataFrame(index=[f"g{i}" for i in range(300)])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates).astype("f8")), obs, var)


def test_variable_genes_and_slots_are_those_of_scanpy(adata):
    theirs = adata.copy()
    totals = theirs.X.sum(axis=1).A
    normalised = theirs.X.toarray() * 1e4 / totals
    theirs.X = np.log1p(normalised)
    sc.pp.highly_variable_genes(theirs, n_top_genes=60)
    sc.pp.pca(theirs, n_comps=4, dtype="float64")

    scores = dispersion_rank(normalised.mean(axis=0), normalised.var(axis=0, ddof=1))
    np.testing.assert_allclose(scores, theirs.var["dispersions_norm"], rtol=1e-5, atol=1e-6)
    assert np.isnan(scores[:5]).all()

    chosen = {"top_variable": 60, "variable_by": "dispersion"}
    vastpca.fit(adata, normalize=1e4, log="log1p", n_components=4, **chosen).annotate(adata)
    signs = np.sign((adata.varm["PCs"] * theirs.varm["PCs"]).sum(axis=0))
    np.testing.assert_allclose(adata.varm["PCs"] * signs, theirs.varm["PCs"], atol=1e-5)
    np.testing.assert_allclose(adata.obsm["X_pca"] * signs, theirs.obsm["X_pca"], atol=1e-4)
    for name in ("variance", "variance_ratio"):
        np.testing.assert_allclose(adata.uns["pca"][name], theirs.uns["pca"][name], rtol=1e-5)


def test_slots_are_filled_by_id(adata):
    result = vastpca.fit(adata, n_components=3, top_variable=40)
    other = adata[[7, 3, 50], adata.var_names[::-1]].copy()
    result.annotate(other)
    np.testing.assert_array_equal(other.obsm["X_pca"], result.scores.loc[["c7", "c3", "c50"]])
    wanted = result.loadings.reindex(other.var_names, fill_value=0)
    np.testing.assert_array_equal(other.varm["PCs"], wanted)

    other.var["gene_ids"], other.var_names = other.var_names, other.var_names.str.upper()
    result.annotate(other)
    np.testing.assert_array_equal(other.varm["PCs"], wanted)
    del other.var["gene_ids"]
    with pytest.raises(InputError, match="same kind of id"):
        result.annotate(other)


def test_cells_and_genes_that_the_fit_left_out_are_marked(adata):
    result = vastpca.fit(adata, n_components=3, where="group > 0", top_variable=40)
    result.annotate(adata)
    assert list(adata.obs["in_pca"]) == list(adata.obs["group"] > 0)
    np.testing.assert_array_equal(adata.obsm["X_pca"], result.scores.reindex(adata.obs_names))
    for column in ("in_pca", "highly_variable"):
        assert list(adata.var_names[adata.var[column]]) == list(result.features)


@pytest.mark.parametrize("top_variable", [None, 40])
def test_scanpy_repeats_the_projection_when_it_ingests(adata, monkeypatch, top_variable):
    from scanpy.tools._ingest import Ingest

    # The neighbour search takes a minute to compile, and has no part in this.
    monkeypatch.setattr(Ingest, "_init_neighbors", lambda *_: None)
    adata.uns["neighbors"] = {"params": {}}
    result = vastpca.fit(adata, n_components=3, top_variable=top_variable)
    result.annotate(adata)
    ingest = Ingest(adata)
    ingest._adata_new = adata.copy()
    np.testing.assert_allclose(ingest._pca(), result.scores, atol=1e-8)


def test_a_result_without_ids_is_placed_by_position(adata):
    result = vastpca.fit(adata.X, n_components=3, top_variable=40)
    result.annotate(adata)
    np.testing.assert_array_equal(adata.varm["PCs"][result.loadings.index], result.loadings)
    with pytest.raises(InputError, match="no ids"):
        result.annotate(adata[:10].copy())


def test_what_cannot_be_matched_is_refused_and_nothing_is_filled(adata):
    with pytest.raises(InputError, match="no scores for 30 of"):
        vastpca.fit(adata[30:].copy(), n_components=3).annotate(adata)
    adata.var_names = ["same"] * 300
    with pytest.raises(InputError, match="var_names_make_unique"):
        vastpca.fit(adata, n_components=3, top_variable=40).annotate(adata)
    assert not adata.obsm


def test_a_result_as_anndata_can_be_written(adata, tmp_path):
    adata.obs = adata.obs.assign(
        **{
            "dose mg/kg": pd.array([1, None, 3] * 30, "Int64"),
            "sample": ["x", None, "z"] * 30,
            "day": pd.date_range("2020-01-01", periods=90),
        }
    )
    result = vastpca.fit(adata, n_components=3)
    result.to_anndata().write_h5ad(tmp_path / "result.h5ad")
    again = ad.read_h5ad(tmp_path / "result.h5ad")
    assert list(again.obs_names) == list(adata.obs_names)
    assert list(again.obs["dose mg_kg"].fillna(0)[:3]) == [1, 0, 3]
    assert list(again.obs["sample"].isna()[:3]) == [False, True, False]
    assert again.obs["day"].iloc[1] == "2020-01-02"
    np.testing.assert_array_equal(again.obsm["X_pca"], result.scores)
    np.testing.assert_array_equal(again.varm["PCs"], result.loadings)
