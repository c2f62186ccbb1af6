import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.collection.conditions import selected_where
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
        ("cancer == 'normal'", "No sample.*'Normal', 'Biopsy'"),
        ("cancer == normal", "no column 'normal'.*'Normal', 'Biopsy'"),
        ("batch == '1'", r"batch \(a number\) with '1' \(text\)"),
        ("cancer > 3", r"cancer \(text\) with 3"),
        ("day > 2020", "'2020-01-05'"),
        ("'cancer' == 'Normal'", "two values"),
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
    notes = selected_where(DATASET, "cancer != 'normal'").notes
    assert "'normal', which no sample has" in notes[0]
    assert notes[1] == "--where kept 4 of 5 samples; 1 of the others have no value to compare."


TERMS = [*SHEET.columns[:3], "class", "day", "is.treated", "1", "'T'", "None", "true", "[1]", "[]"]
SIGNS = ["==", "!=", "<", "in", "not in", "is", "and", "-"]


@given(st.lists(st.tuples(*map(st.sampled_from, (TERMS, SIGNS, TERMS))), min_size=8, max_size=8))
def test_any_condition_selects_or_is_refused(conditions):
    for words in conditions:
        try:
            assert len(selected_where(DATASET, " ".join(words)).samples)
        except OptionError as error:
            assert "--where" in str(error)
