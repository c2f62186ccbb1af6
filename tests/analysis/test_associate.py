import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import vastpca
from vastpca.analysis.associate import false_discovery_rates
from vastpca.errors import OptionError


def sheet(result, **columns):
    return pd.DataFrame(columns, index=result.samples)


@pytest.mark.parametrize("name", ["bladderbatch", "golub"])
def test_matches_r(data, expected, name):
    matrix, annotations = f"bioconductor/{name}.tsv.gz", data / f"bioconductor/{name}_samples.tsv"
    result = vastpca.fit(pd.read_csv(data / matrix, sep="\t", index_col=0).T, n_components=5)
    table = result.associate(annotations).pivot(index="component", columns="variable", values="r2")
    reference = pd.DataFrame(expected["files"][matrix]["anova_r2_centred_pc1_to_pc5"])
    np.testing.assert_allclose(table[reference.columns], reference, rtol=1e-6)


@pytest.mark.parametrize("codes", [[1, 2, 3], [3, 1, 2], ["A", "B", "C"]])
def test_categories_are_not_correlated_as_numbers(codes):
    result = vastpca.fit(pd.DataFrame({"x": [-1.0, -1, 2, 2, -1, -1]}, index=list("abcdef")))
    columns = sheet(result, batch=np.repeat(codes, 2), day=np.repeat([1, 2, 3], 2))
    table = result.associate(columns).set_index("variable")
    assert table.treated_as.to_dict() == {"batch": "category", "day": "number"}
    np.testing.assert_allclose(table.r2, [1, 0], atol=1e-12)
    assert result.associate(columns, categorical="day").r2.tolist() == pytest.approx([1, 1])


def test_codes_can_be_declared_numbers(degenerate):
    columns = sheet(degenerate, batch=np.arange(21) // 3)
    assert set(degenerate.associate(columns, numeric=["batch"]).treated_as) == {"number"}
    with pytest.raises(OptionError, match="Did you mean 'batch'"):
        degenerate.associate(columns, categorical=["bacth"])


@given(st.integers(0, 999))
def test_p_values_match_scipy_on_the_samples_that_have_a_value(degenerate, seed):
    rng = np.random.default_rng(seed)
    columns = sheet(degenerate, age=rng.normal(1e6, 1, 21), arm=rng.permutation(list("xyz") * 7))
    columns = columns.mask(np.column_stack([rng.permutation(21) < 3 for _ in columns]))
    table = degenerate.associate(columns)
    age, arm = table.iloc[0], table.iloc[1]
    scores, known = degenerate.scores.PC1, columns.age.notna()
    assert (age.r, age.p) == pytest.approx(tuple(stats.pearsonr(scores[known], columns.age[known])))
    groups = [group for _, group in scores.groupby(columns.arm)]
    assert arm.p == pytest.approx(stats.f_oneway(*groups).pvalue)
    assert age.n == arm.n == 18
    assert (table.q >= table.p * (1 - 1e-12)).all()


def test_useless_columns_and_empty_components_are_left_out(degenerate):
    columns = sheet(
        degenerate,
        title=[f"mouse {i}" for i in range(21)],
        species="mouse",
        weight=np.nan,
        treated=np.arange(21) < 9,
    )
    table = degenerate.associate(columns)
    assert table[["component", "variable"]].to_numpy().tolist() == [
        ["PC1", "treated"],
        ["PC2", "treated"],
    ]
    notes = " ".join(table.attrs["notes"])
    assert all(why in notes for why in ("id-like: title", "constant: species", "empty: weight"))


def test_without_a_sheet_the_tables_are_empty(degenerate):
    assert degenerate.associate().empty
    assert degenerate.confounding().empty


def test_groups_that_differ_only_in_case_are_named(degenerate):
    sheet = pd.DataFrame({"genotype": ["AA", "Aa", "aa"] * 7}, degenerate.samples)
    notes = degenerate.associate(sheet).attrs["notes"]
    assert any("Aa" in note and "aa" in note for note in notes)


def test_confounding(degenerate):
    position = np.arange(21)
    columns = sheet(
        degenerate,
        plate=position // 3,
        arm=np.where(position < 9, "control", "drug"),
        sex=np.where(position % 2, "f", "m"),
        age=position + 0.5,
    )
    table = degenerate.confounding(columns).set_index(["variable", "other"])
    assert table.confounded["plate", "arm"] == "fully"
    assert table.confounded["arm", "age"] == "partly"
    assert table.confounded["arm", "sex"] == "no"
    counts = pd.crosstab(columns.plate, columns.sex)
    assert table.r2["plate", "sex"] == pytest.approx(stats.contingency.association(counts) ** 2)
    assert table.p["plate", "sex"] == pytest.approx(stats.chi2_contingency(counts).pvalue)


def test_false_discovery_rates_are_scipys():
    p_values = np.random.default_rng(0).random(200).round(2) ** 3  # with ties, 0 and 1
    expected = stats.false_discovery_control(p_values)
    np.testing.assert_allclose(false_discovery_rates(p_values), expected)
