import anndata as ad
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import vastpca
from vastpca.errors import InputError

FILES = [
    "anndata/brainlarge_dataset_test.h5ad",
    "anndata/dentategyrus_csc.h5ad",
    "anndata/pancreas_100obs_preprocessed.h5ad",
    "anndata/pancreas_csc.h5ad",
    "anndata/pancreas_csr_v2.zarr",
    "anndata/pbmc68k_reduced.zarr.zip",
    "anndata/pbmc68k_reduced_legacy.h5ad",
    "tenx/v2_filtered_gene_bc_matrices.h5",
    "tenx/v2_mtx",
    "tenx/v2_multiple_genomes.h5",
    "tenx/v3_filtered_feature_bc_matrix.h5",
    "tenx/v3_mtx",
]
VARIANTS = {
    "centred": {},
    "centred_scaled": {"scale": True},
    "cp10k_log1p_centred": {"normalize": 1e4, "log": "log1p"},
}


def counts(seed, n, p):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, 4)) * [1, 0.7, 0.5, 0.3] @ rng.standard_normal((4, p))
    x = rng.poisson(np.exp(0.5 * signal + rng.normal(-0.5, 1, p))).astype("f4")
    x[:, 1], x[2] = 0, 0
    return x


def assert_same(result, wanted):
    np.testing.assert_allclose(result.explained_variance, wanted.explained_variance, rtol=2e-5)
    assert result.record.total_variance == pytest.approx(wanted.record.total_variance, rel=1e-6)
    assert result.loadings.index.equals(wanted.loadings.index)
    np.testing.assert_allclose(result.loadings, wanted.loadings, atol=1e-2)
    np.testing.assert_allclose(result.scores, wanted.scores, atol=1e-2 * wanted.scores.values.max())


def test_every_reference_file_is_listed(expected):
    assert (
        sorted(name for name in expected["files"] if name.startswith(("anndata", "tenx"))) == FILES
    )


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_reference_values(request, data, expected, name, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else None
    entry = expected["files"][name]
    for dataset, facts in {entry.get("genome"): entry, **entry.get("other_matrices", {})}.items():
        for variant, wanted in facts["pca"].items():
            settings = {"dataset": dataset, "n_components": 10, **VARIANTS[variant]}
            result = vastpca.fit(data / name, client=client, **settings)
            for field in ("explained_variance", "explained_variance_ratio"):
                np.testing.assert_allclose(getattr(result, field), wanted[field], rtol=1e-5)
            if "pc1_scores_first5" in wanted:
                first = wanted["pc1_scores_first5"]
                np.testing.assert_allclose(result.scores["PC1"][:5], first, rtol=1e-3, atol=1e-3)
        cells, genes = result.scores.index, result.loadings.index
        assert [len(cells), len(genes)] == facts["shape"]
        assert (cells[0], cells[-1]) == (facts["first_sample"], facts["last_sample"])
        assert (genes[0], genes[-1]) == (facts["first_feature"], facts["last_feature"])


@pytest.mark.usefixtures("small_blocks", "float32_first")
@pytest.mark.parametrize("solver", ["gram", "tsqr", "randomized"])
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(90, 30), (30, 90)]),
    layout=st.sampled_from([sparse.csr_array, sparse.csc_matrix]),
    gaps=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "center": st.sampled_from(["features", "samples", "both", "none"]),
            "scale": st.booleans(),
            "transpose": st.booleans(),
            "normalize": st.sampled_from([None, 100]),
            "log": st.sampled_from([None, "log1p", "log2p1"]),
            "top_variable": st.sampled_from([None, 20]),
            "missing": st.sampled_from(["mean", "drop"]),
        }
    ),
)
def test_sparse_and_dense_storage_give_one_result(solver, seed, shape, layout, gaps, options):
    x = counts(seed, *shape)
    if gaps:
        x[5, 7] = x[11, 3] = np.nan
    wanted = vastpca.fit(x.astype("f8"), n_components=3, solver="tsqr", **options)
    assert_same(vastpca.fit(layout(x), n_components=3, solver=solver, **options), wanted)


@pytest.mark.usefixtures("float32_first")
def test_a_vast_mean_in_a_sparse_matrix():
    x = counts(0, 200, 20).astype("f8")
    shifted = x + 1e9 * (np.arange(20) % 5 == 0)
    result = vastpca.fit(sparse.csr_array(shifted), n_components=3)
    assert_same(result, vastpca.fit(x, n_components=3))


def test_infinity_is_named():
    x = counts(0, 20, 8)
    x[4, 6] = np.inf
    with pytest.raises(InputError, match=r"4.*6.*infinite"):
        vastpca.fit(sparse.csc_array(x))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("on_cluster", [False, True])
def test_objects_and_collections(request, tmp_path, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else None
    x = counts(1, 120, 25)
    adata = ad.AnnData(sparse.csr_matrix(x), obs={"group": np.arange(120) % 3})
    adata[:50].copy().write_h5ad(first := tmp_path / "first.h5ad")
    rest = adata[50:, ::-1].copy()
    rest.X = rest.X.tocsc()
    rest.write_h5ad(second := tmp_path / "second.h5ad")
    settings = {"n_components": 3, "normalize": 50, "log": "log1p"}

    wanted = vastpca.fit(ad.AnnData(x[adata.obs["group"] > 0]), **settings)
    for item in (adata, [first, second], [ad.read_h5ad(first, backed="r"), rest]):
        assert_same(vastpca.fit(item, where="group > 0", client=client, **settings), wanted)
    lazy = da.from_array(x, (40, 10)).map_blocks(sparse.csr_matrix)
    assert_same(vastpca.fit(lazy, client=client, **settings), vastpca.fit(x, **settings))
