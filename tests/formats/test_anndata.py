import subprocess
import sys

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from tests.reading import opened, whole
from vastpca.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X = np.random.default_rng(0).poisson(0.7, (30, 12)).astype("f4")


def dense(stored):
    values = whole(stored.source)
    return values.toarray() if sparse.issparse(values) else values


def cells(layout=sparse.csr_matrix):
    obs = pd.DataFrame(
        {"kind": pd.Categorical(["b", "a", None] * 10), "depth": X.sum(axis=1)},
        [f"célula{i}" for i in range(30)],
    )
    var = pd.DataFrame({"symbol": list("ABCDEFGHIJKL")}, [f"g{i}" for i in range(12)])
    adata = ad.AnnData(layout(X), obs, var, layers={"twice": layout(2 * X)})
    adata.raw = ad.AnnData(layout(3 * X), var=var)
    return adata[:, :8].copy()


def written(adata, path, **settings):
    (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path, **settings)
    return path


def assert_holds_cells(item, rows=slice(None), columns=slice(0, 8)):
    obs = cells().obs.iloc[rows]
    for dataset, wanted in [(None, X), ("twice", 2 * X), ("layers/twice", 2 * X), ("raw", 3 * X)]:
        genes = np.arange(12)[slice(None) if dataset == "raw" else columns]
        stored = opened(item, dataset=dataset)
        np.testing.assert_array_equal(dense(stored), wanted[rows][:, genes])
        assert list(stored.rows.labels) == list(obs.index)
        assert list(stored.columns.labels) == [f"g{i}" for i in genes]
    assert stored.samples == "rows"
    assert list(stored.rows.annotations["depth"]) == list(obs["depth"])
    assert list(stored.rows.annotations["kind"].isna()) == list(obs["kind"].isna())


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.array])
@pytest.mark.parametrize("storage", ["memory", "backed", "a.h5ad", "a.zarr"])
def test_each_matrix_of_each_storage(tmp_path, storage, layout):
    item = cells(layout)
    if storage == "backed":
        item = ad.read_h5ad(written(item, tmp_path / "a.h5ad", compression="gzip"), backed="r")
    elif storage != "memory":
        item = written(item, tmp_path / storage)
    assert_holds_cells(item)
    assert (opened(item).source.density is None) == (layout is np.array)
    if isinstance(item, ad.AnnData):
        assert_holds_cells(item[[9, 2, 4], 1:5], [9, 2, 4], slice(1, 5))
        assert_holds_cells(item[X[:, 0] > 0], X[:, 0] > 0)


def test_a_backed_matrix_stays_on_disk(tmp_path):
    adata = ad.read_h5ad(written(cells(), tmp_path / "a.h5ad"), backed="r+")
    assert not opened(adata[3:9]).source.in_memory
    np.testing.assert_array_equal(dense(opened(adata)), X[:, :8])


@pytest.mark.parametrize("reader", [ad.io.sparse_dataset, ad.experimental.read_elem_lazy])
def test_lazy_matrices_stay_sparse(tmp_path, reader):
    group = zarr.open_group(written(cells(), tmp_path / "a.zarr"), mode="r")
    stored = opened(ad.AnnData(reader(group["X"])))
    assert stored.source.density == pytest.approx(np.mean(X[:, :8] > 0))
    np.testing.assert_array_equal(dense(stored), X[:, :8])


def test_a_column_can_serve_as_the_ids(tmp_path):
    for item in (cells(), written(cells(), tmp_path / "a.h5ad")):
        assert list(opened(item, feature_labels="var/symbol").columns.labels) == list("ABCDEFGH")
        with pytest.raises(InputError, match="--feature-labels to one of: symbol"):
            opened(item, feature_labels="name")


def test_an_absent_matrix_is_answered_with_those_present(tmp_path):
    adata = cells()
    del adata.X
    for item in (adata, written(adata, tmp_path / "a.h5ad")):
        with pytest.raises(InputError, match=r"no matrix 'X'.*one of: layers/twice, raw"):
            opened(item)


@pytest.mark.parametrize(
    ("path", "name", "value", "problem"),
    [
        ("X", "shape", [30, 9], "lists 8 ids, but the matrix has 9"),
        ("X", "shape", [31, 8], "indptr does not fit"),
        ("X", "shape", "large", "its shape is large"),
        ("X", "encoding-type", "coo_matrix", "CSR, CSC or dense"),
        ("obs", "column-order", ["absent"], "has no 'absent'"),
    ],
)
def test_damaged_files(tmp_path, path, name, value, problem):
    with h5py.File(written(cells(), tmp_path / "a.h5ad"), "r+") as file:
        file[path].attrs[name] = value
    with pytest.raises(InputError, match=problem):
        opened(tmp_path / "a.h5ad")


def test_old_tables_have_their_categories(data):
    old = opened(data / "anndata/pbmc68k_reduced_legacy.h5ad").rows.annotations
    new = opened(data / "anndata/pbmc68k_reduced.zarr.zip").rows.annotations
    assert list(old["bulk_labels"]) == list(new["bulk_labels"])
    assert old["bulk_labels"][0] == "CD14+ Monocyte"


def test_bare_ids_are_read_without_anndata(tmp_path):
    path = written(ad.AnnData(X), tmp_path / "a.h5ad")
    program = f"""
import sys
from vastpca.formats.registry import Request, open_stored
stored = open_stored({str(path)!r}, Request(scratch=str, memory=10**9))
print(stored.rows.labels[-1], "anndata" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "29 False\n"


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_every_kind_of_column_reads_as_anndata_reads_it(tmp_path, name):
    adata = cells()
    adata.obs["count"] = pd.array([1, None, 3] * 10, "Int64")
    adata.obs["all"] = pd.array([True, False] * 15, "boolean")
    adata.obs["rank"] = pd.Categorical([2, 1, 3] * 10, [3, 2, 1], ordered=True)
    adata.obs["one"], adata.obs["code"] = pd.Categorical(["a"] * 30), [f"{i:03}" for i in range(30)]
    stored = opened(written(adata, tmp_path / name))
    for found, wanted in ((stored.rows, adata.obs), (stored.columns, adata.var)):
        assert found.annotations.to_csv() == wanted.reset_index(drop=True).to_csv()
    assert list(stored.rows.annotations["rank"].cat.categories) == [3, 2, 1]
    assert stored.rows.annotations["rank"].cat.ordered


@pytest.mark.parametrize("column", ["depth", "kind/codes"])
def test_a_column_that_lacks_a_chunk_is_left_out_and_named(tmp_path, column):
    path = written(cells(), tmp_path / "a.zarr")
    next(file for file in (path / "obs" / column).rglob("0") if file.is_file()).unlink()
    stored, name = opened(path), column.partition("/")[0]
    assert name not in stored.rows.annotations
    assert f"obs/{name}" in stored.notes[0]


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.array])
def test_a_matrix_is_logged_if_scanpy_says_so_and_it_holds_no_counts(tmp_path, layout):
    for values, wanted in ((np.log1p(X), "log1p"), (X, None)):
        adata = ad.AnnData(layout(values), layers={"scaled": X / 3}, uns={"log1p": {"base": 2}})
        for item in (adata, written(adata, tmp_path / "a.h5ad")):
            assert (opened(item).logged, opened(item, dataset="scaled").logged) == (wanted, None)
