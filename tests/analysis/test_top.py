import numpy as np
import pandas as pd
import pytest

import vastpca
from vastpca.analysis.lookup import component_index, sample_index
from vastpca.analysis.vectors import score_breakdown
from vastpca.errors import OptionError


def test_both_ends_are_ranked(arrests):
    table = arrests.top_features("PC2", n=3)
    assert table[["end", "rank", "feature"]].to_numpy().tolist() == [
        ["positive", 1, "UrbanPop"],
        ["positive", 2, "Rape"],
        ["negative", 1, "Murder"],
        ["negative", 2, "Assault"],
    ]
    np.testing.assert_allclose(table.correlation, arrests.correlations().PC2[table.feature])
    np.testing.assert_allclose(table.contribution, arrests.contributions().PC2[table.feature])


def test_the_strongest_of_many_features():
    result = vastpca.fit(np.random.default_rng(0).standard_normal((10, 300)), n_components=2)
    table = result.top_features([2], n=4)
    assert table.feature.tolist() == [
        *result.loadings.PC2.nlargest(4).index,
        *result.loadings.PC2.nsmallest(4).index,
    ]


def test_recipe(arrests):
    assert arrests.recipe(2) == "PC2 = 0.87 UrbanPop - 0.42 Murder - 0.19 Assault + 0.17 Rape"
    assert arrests.recipe("pc1", n=2) == "PC1 = 0.58 Assault + 0.54 Rape + ... (2 more)"


def test_empty_components_and_constant_features_are_not_listed(degenerate):
    table = degenerate.top_features()
    assert set(table.component) == {"PC1", "PC2"}
    assert set(table.feature) == set("abcd")


def test_a_breakdown_adds_up_to_the_score(arrests, data):
    frame = pd.read_csv(data / "tables/USArrests_write.csv", index_col=0)
    table = score_breakdown(arrests.record, ((frame - frame.mean()) / frame.std()).loc["Alaska"])
    assert table.index[0] == "Rape"
    assert table.running_total.iloc[-1] == pytest.approx(arrests.scores.PC1["Alaska"])


@pytest.mark.parametrize(
    ("find", "name", "message"),
    [
        (component_index, 0, "PC1 to PC5"),
        (component_index, "PC6", "larger -k"),
        (sample_index, "S12", "Did you mean 's12'"),
        (sample_index, "nobody", "Choose from s0, s1"),
    ],
)
def test_unknown_names_get_a_hint(degenerate, find, name, message):
    with pytest.raises(OptionError, match=message):
        find(degenerate.record, name)


def test_unlabelled_axes_are_found_by_position():
    record = vastpca.fit(np.eye(4)).record
    assert sample_index(record, 3) == sample_index(record, "3") == 3
