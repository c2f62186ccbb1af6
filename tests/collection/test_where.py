from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.collection.conditions import evaluate, names_in, needs_measures, selected_where
from vastpca.collection.dataset import Dataset
from vastpca.errors import OptionError
from vastpca.sources.arrays import ArraySource

SAMPLES = pd.Index(list("abcde"))
SHEET = pd.DataFrame(
    {
        "cancer": ["Normal", "Biopsy", "Normal", None, "x = 1 & y"],
        "batch": [1, 2, 3, 1, 2],
        "age": [61.0, 45.0, np.nan, 70.0, -5.0],
        "cell type": pd.Categorical(["T", "B", "T", "B", None]),
        "class": pd.array([0, 1, None, 1, 0], "Int64"),
        "is.treated": [True, False, True, False, False],
        "day": pd.to_datetime(["2020-01-05", "2020-03-01", None, "2021-01-01", "2019-01-01"]),
    },
    index=SAMPLES,
)
DATASET = Dataset(ArraySource(np.eye(5)), SAMPLES, pd.RangeIndex(5), SHEET, ())


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ('cancer == "Normal" and batch in [1, 2]', "a"),
        ("cancer = 'Normal'", "ac"),
        ("cancer == Normal", "ac"),
        ("'Normal' == cancer", "ac"),
        ("cancer != 'Normal'", "be"),
        ("not cancer == 'Normal'", "be"),
        ("cancer not in ('Normal', Biopsy)", "e"),
        ("cancer == 'x = 1 & y'", "e"),
        ("age > 50", "ad"),
        ("40 < age <= 61", "ab"),
        ("age >= -5e0 AND batch == 2", "be"),
        ("age > 50 | batch == 3", "acd"),
        ("(age > 50) & ~(batch == 2)", "ad"),
        ("age < batch", "e"),
        ("age is None", "c"),
        ("cancer is not missing", "abce"),
        ("`cell type` == 'T'", "ac"),
        ("class == 1", "bd"),
        ("is.treated", "ac"),
        ("is.treated == FALSE", "bde"),
        ("day >= '2020-02-01'", "bd"),
        ("sample not in ['a', 'e']", "bcd"),
        ("cancer == 'normal '", "ac"),
        ("cancer contains 'o'", "abc"),
        ("cancer not contains 'orm'", "be"),
        ("not cancer startswith 'N' and batch > 1", "be"),
        ("cancer startswith ['B', 'x =']", "be"),
        ("cancer endswith 'y'", "be"),
        (r"cancer matches '\d|^(?i)b'", "be"),
        ("sample matches '[a-c]' & `cell type` contains T", "ac"),
    ],
)
def test_conditions(condition, kept):
    dataset = selected_where(DATASET, condition)
    assert "".join(dataset.samples) == "".join(dataset.sheet.index) == kept
    assert dataset.source.shape == (len(kept), 5)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("tissue == 'liver'", "no column 'tissue'.*cancer, batch, age"),
        ("cancer == 'healthy'", "No sample.*'Normal', 'Biopsy'"),
        ("cancer == normal", "no column 'normal'.*'Normal', 'Biopsy'"),
        ("batch == '1'", r"batch \(a number\) with '1' \(text\)"),
        ("cancer > 3", r"cancer \(text\) with 3"),
        ("day > 2020", "'2020-01-05'"),
        ("'cancer' == 'Normal'", "two values"),
        ("age contains '6'", "needs a column of text"),
        ("cancer matches '(T'", "regular expression.*use contains"),
        ("cancer in age @ 'x'", "not a condition"),
        ("age >", "not a condition"),
        ("age", "not a condition"),
        ("", "not a condition"),
        ("age > 1 # and batch == 1", "not a condition"),
        ("len(cancer) > 2", "not a condition"),
        ("(" * 500 + "age > 1" + ")" * 500, "not a condition"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(condition, message):
    with pytest.raises(OptionError, match=message):
        selected_where(DATASET, condition)


def test_notes_count_missing_values_and_name_values_that_no_sample_has():
    dataset = selected_where(DATASET, "cancer != 'healthy'")
    assert "'healthy', which no sample has" in dataset.notes[0]
    assert "kept 4 of 5 samples, and left out 1, of which 1 have no value" in dataset.notes[1]
    rule = "--where cancer != 'healthy'"
    assert dataset.filters == ({"axis": "samples", "rule": rule, "kept": 4, "left_out": 1},)


def test_features_are_selected_by_their_sheet_and_their_ids():
    dataset = replace(DATASET, features=SAMPLES, feature_sheet=SHEET)
    dataset = selected_where(dataset, "batch < 3 and feature != 'a'", "features")
    assert "".join(dataset.features) == "".join(dataset.feature_sheet.index) == "bde"
    assert dataset.source.shape == (5, 3)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%b %d %Y", "%-d %B %Y", "%Y/%-m/%-d", "%d-%b-%Y"])
def test_dates_are_ordered_however_they_are_written(form):
    table = SHEET.assign(day=SHEET["day"].dt.strftime(form))
    assert evaluate(table, "'2020-01-05' < day").tolist() == [False, True, False, True, False]
    assert evaluate(table, "day <= 'Jan 5 2020'").tolist() == [True, False, False, False, True]


def test_dates_that_may_start_with_the_day_or_the_month_are_not_ordered():
    with pytest.raises(OptionError, match=r"'05/01/2020'.*Write dates as 2020-01-31"):
        evaluate(SHEET.assign(day=SHEET["day"].dt.strftime("%d/%m/%Y")), "day > '2020-02-01'")


def test_keywords_may_name_columns():
    table = SHEET.assign(missing=[0, 0.5, 0, 0, 0], matches=list("xxxxy"))
    condition = "missing < 0.1 and age is not missing and matches matches 'x'"
    assert evaluate(table, condition).tolist() == [True, False, False, True, False]
    assert names_in(condition) == {"missing", "age", "matches"}
    assert needs_measures(condition, SHEET)
    assert not needs_measures(condition, table)
    assert not needs_measures("age is missing", SHEET)


TERMS = [*SHEET.columns[:3], "class", "day", "is.treated", "1", "'T'", "None", "true", "[1]", "[]"]
SIGNS = ["==", "!=", "<", "in", "not in", "is", "and", "-", "contains", "not matches"]


@given(st.lists(st.tuples(*map(st.sampled_from, (TERMS, SIGNS, TERMS))), min_size=8, max_size=8))
def test_any_condition_selects_or_is_refused(conditions):
    for words in conditions:
        try:
            assert len(selected_where(DATASET, " ".join(words)).samples)
        except OptionError as error:
            assert "--where" in str(error)
