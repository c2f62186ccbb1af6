import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vastpca
from vastpca.errors import InputError, OptionError

GENES = [f"g{i}" for i in range(600)]
rng = np.random.default_rng(0)
SETS = {
    "induced": [*GENES[:25], "g0", "not measured"],
    "split": GENES[25:65],
    **{f"random{i}": list(rng.choice(GENES[65:], 20, replace=False)) for i in range(40)},
    "tiny": GENES[:2],
}


@pytest.fixture(scope="module")
def expression():
    """One pathway raises its genes; a weaker one raises half of its genes and lowers the rest."""
    rng = np.random.default_rng(1)
    values = rng.standard_normal((40, 600))
    values[:, :25] += 5 * rng.standard_normal((40, 1))
    values[:, 25:65] += 2 * rng.standard_normal((40, 1)) * np.repeat([1, -1], 20)
    values[:, -1] = 3
    return pd.DataFrame(values, columns=GENES)


@pytest.fixture(scope="module")
def result(expression):
    return vastpca.fit(expression)


def test_the_planted_set_comes_first(result):
    table = result.enrich(SETS, components=[1, 2])
    assert table.loc[0, ["component", "set", "size"]].tolist() == ["PC1", "induced", 25]
    assert table.z[0] > 0
    assert table.q[0] < 1e-12
    assert not table.query("q < 0.05").set.str.startswith("random").any()
    assert "tiny" not in set(table.set)


def test_a_set_at_both_ends_needs_the_unsigned_test(result):
    assert result.enrich(SETS, 2).set_index("set").q["split"] > 0.05
    assert result.enrich(SETS, 2, signed=False).set[0] == "split"


def test_p_values_are_mann_and_whitneys(result):
    loadings = result.loadings.PC3.drop("g599")
    inside = loadings.index.isin(SETS["random0"])
    reference = stats.mannwhitneyu(loadings[inside], loadings[~inside], use_continuity=False)
    assert result.enrich(SETS, 3).set_index("set").p["random0"] == pytest.approx(reference.pvalue)


def test_activity_at_full_rank_is_the_mean_of_the_members(result, expression):
    activity = result.set_activity(SETS, only=["induced"])
    members = expression[GENES[:25]]
    assert list(activity.columns) == ["induced"]
    np.testing.assert_allclose(activity.induced, (members - members.mean()).mean(axis="columns"))
    along_pc1 = result.set_activity(SETS, components=1).induced
    assert np.corrcoef(along_pc1, result.scores.PC1)[0, 1] == pytest.approx(1)


def test_genes_as_the_points(expression):
    result = vastpca.fit(expression, transpose=True, n_components=2)
    assert result.enrich(SETS).set[0] == "induced"
    assert len(result.set_activity(SETS)) == 40


def test_a_repeated_feature_counts_once(expression):
    result = vastpca.fit(expression.rename(columns={"g1": "g0"}), n_components=1)
    assert result.enrich(SETS).set_index("set")["size"]["induced"] == 24


def test_empty_components_and_a_set_of_everything(degenerate):
    table = degenerate.enrich({"all": degenerate.features})
    assert table[["component", "size", "p"]].to_numpy().tolist() == [["PC1", 4, 1], ["PC2", 4, 1]]


def test_errors_show_what_there_is(result):
    with pytest.raises(InputError, match=r"TP53.*features are g0, g1"):
        result.enrich({"human": ["TP53", "MDM2", "ATM"]})
    with pytest.raises(OptionError, match="Did you mean 'induced'"):
        result.set_activity(SETS, only=["Induced"])
