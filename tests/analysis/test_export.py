import anndata
import numpy as np
import pandas as pd
import pytest

import vastpca
from vastpca.analysis.export import TABLES
from vastpca.errors import OptionError, OutputError


@pytest.fixture(scope="module")
def result():
    values = pd.DataFrame(np.random.default_rng(0).random((6, 3)), list("abcdef"), list("xyz"))
    sheet = pd.DataFrame({"arm": list("uuuvvv"), "mean": range(6)}, index=values.index)
    return vastpca.fit(values, sheet=sheet)


@pytest.mark.parametrize("name", TABLES)
def test_every_table_reads_back(result, tmp_path, name):
    result.export(tmp_path / "table.csv", name)
    table, read = TABLES[name](result.record), pd.read_csv(tmp_path / "table.csv", index_col=0)
    assert (list(read.index), list(read.columns)) == (list(table.index), list(table.columns))
    np.testing.assert_allclose(read.select_dtypes("number"), table.select_dtypes("number"))


def test_an_unknown_table_lists_the_known(result, tmp_path):
    with pytest.raises(OptionError, match="loadings"):
        result.export(tmp_path / "table.csv", "weights")


def test_h5ad(result, tmp_path):
    result.export(tmp_path / "pca.h5ad")
    adata = anndata.read_h5ad(tmp_path / "pca.h5ad")
    np.testing.assert_array_equal(adata.obsm["X_pca"], result.scores)
    assert adata.obs.arm.to_dict() == result.sheet.arm.to_dict()


def test_xarray(result):
    dataset = result.to_xarray()
    assert dataset.loadings.sel(feature="y", component="PC2") == result.loadings.PC2["y"]
    assert dataset.scores.groupby("arm").mean().shape == (2, 3)
    assert dataset["mean"].dims == ("feature",)
    assert dataset.sheet_mean.dims == ("sample",)


def test_the_input_is_never_replaced(tmp_path):
    source, text = tmp_path / "data.csv", "id,x,y\na,1,2\nb,3,5\nc,4,4\n"
    source.write_text(text)
    with pytest.raises(OutputError, match="is an input"):
        vastpca.fit(source, samples="rows").export(source, overwrite=True)
    assert source.read_text() == text
