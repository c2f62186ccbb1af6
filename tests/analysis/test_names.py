"""Features go by their symbols, where the feature sheet has them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import mannwhitneyu

import vastpca
from vastpca.analysis.lookup import feature_index, feature_names
from vastpca.errors import InputError, OptionError
from vastpca.store.record import Record

SYMBOLS = ["G0", "G0", "G1", "G2", None, "G3 /// G4", *(f"H{j}" for j in range(14))]


def annotated(result, columns, **attrs):
    sheet = pd.DataFrame(columns, result.features)
    record = result.record
    return vastpca.Result(Record(record.arrays, record.attrs | attrs, record.sheet, None, sheet))


def probes(suffix, seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((30, 20))
    values[:15, :6] += [9, 8, 7, 6, 12, 5]
    samples, ids = [f"{suffix}{i}" for i in range(30)], [f"{j}_{suffix}" for j in range(20)]
    result = vastpca.fit(pd.DataFrame(values, samples, ids), 3)
    entrez = [np.nan, *range(101, 120)]
    return annotated(result, {"GENE_NAME": "a protein", "Gene symbol": SYMBOLS, "entrez": entrez})


@pytest.fixture(scope="module")
def result():
    return probes("at", 0)


def test_names_fall_back_on_ids(result):
    assert list(feature_names(result.record)[3:6]) == ["G2", "4_at", "G3 /// G4"]
    assert list(feature_names(result.record, "entrez")[:2]) == ["0_at", "101"]
    assert feature_names(result.record, "id").equals(result.features)
    assert [feature_index(result.record, name) for name in ("G1", "1_at", "G0")] == [2, 1, 0]
    with pytest.raises(OptionError, match="Did you mean 'Gene symbol'"):
        result.top_features(label_by="Gene symbl")


def test_tables_keep_the_id_beside_the_symbol(result, tmp_path):
    top = result.top_features(1, n=3).head(3)
    assert list(top.feature) == ["4_at", "0_at", "1_at"]
    assert list(top.name.fillna("")) == ["", "G0", "G0"]
    assert result.recipe(1, 2).split()[3::3][:2] == ["4_at", "G0"]
    assert "name" not in result.top_features(label_by="id")

    result.export(tmp_path / "loadings.csv", "loadings")
    table = pd.read_csv(tmp_path / "loadings.csv", index_col=0)
    assert table.name["2_at"] == "G1"
    assert_allclose(table.drop(columns="name"), result.loadings)
    assert result.to_anndata().var["Gene symbol"]["2_at"] == "G1"
    assert result.to_xarray()["Gene symbol"].sel(feature="2_at") == "G1"
    with pytest.raises(OptionError, match="does nothing here"):
        result.export(tmp_path / "scores.csv", label_by="entrez")


def test_sets_of_symbols_or_of_ids_are_tested_on_a_fit_of_probes(result):
    loadings = result.loadings.PC1.to_numpy()
    members = [loadings[:2].mean(), *loadings[2:4]]
    row = result.enrich({"set": ["G0", "G1", "G2", "G3"]}, 1).iloc[0]
    reference = mannwhitneyu(members, loadings[6:], method="asymptotic", use_continuity=False)
    assert_allclose(row[["size", "p"]].astype(float), [3, reference.pvalue])

    by_id = {"set": ["0_at", "1_at", "4_at"]}
    assert_allclose(result.enrich(by_id, 1).mean_loading, loadings[[0, 1, 4]].mean())
    assert result.enrich({"set": [101, 102, 103]}, 1, label_by="entrez")["size"][0] == 3
    with pytest.raises(InputError, match="No set has 3 members"):
        result.enrich(by_id, label_by="Gene symbol")


def test_two_platforms_are_compared_by_symbol(result):
    table = result.compare(probes("x", 1))
    assert "17 common features, matched by symbol" in table.attrs["notes"][0]
    assert table.correlation["PC1"] > 0.95


def test_the_loadings_of_a_field_go_back_on_its_grid():
    values = np.random.default_rng(0).standard_normal((10, 12))
    values[:, [0, 6]] = np.nan
    result = vastpca.fit(values, 2)
    lat, lon = np.meshgrid([60.0, 30, 0], [0.0, 90, 180, 270], indexing="ij")
    cells = {"lat": lat.ravel()[result.features], "lon": lon.ravel()[result.features]}
    loadings = annotated(result, cells, grid=["lat", "lon"]).to_xarray().loadings
    assert list(loadings.lat) == [60, 30, 0]
    expected = result.loadings.reindex(range(12)).to_numpy().reshape(3, 4, 2)
    assert_allclose(loadings.transpose("lat", "lon", "component"), expected)
