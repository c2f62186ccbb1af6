import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.report.drawing.colors import Groups, is_quantity
from vastpca.report.drawing.palettes import UNKNOWN
from vastpca.report.wording import distinctive, percent, short


@given(st.lists(st.none() | st.sampled_from("abcdefgh"), min_size=1), st.integers(1, 8))
def test_each_sample_is_in_its_own_group_or_a_smaller_pooled_one(values, limit):
    groups = Groups.of(pd.Series(values, dtype=object), limit)
    named = groups.names[: groups.named]
    assert len(named) == min(limit, len(set(values) - {None}))
    for value, code in zip(values, groups.codes, strict=True):
        if value is None:
            assert (groups.names[code], groups.colors[code]) == ("unknown", UNKNOWN)
        elif value in named:
            assert groups.names[code] == value
        else:
            assert groups.names[code].startswith("other")
            assert values.count(value) <= min(map(values.count, named))


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["day 10", "Day 2", "day 1"], ["day 1", "Day 2", "day 10"]),
        ([10.0, None, -2.0], ["-2", "10", "unknown"]),
        (pd.Categorical(["high", "low"], ["low", "high"], ordered=True), ["low", "high"]),
    ],
)
def test_groups_come_in_the_order_that_a_reader_expects(values, names):
    assert Groups.of(pd.Series(values)).names == names


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["/a/GSE12_matrix.txt.gz", "/a/GSE13_matrix.txt.gz"], ["GSE12", "GSE13"]),
        (["x/study_1.tsv", "x/study_2.tsv"], ["study_1", "study_2"]),
        (["lung_cancer_run_A.csv", "lung_cancer_run_B.csv"], ["A", "B"]),
        (["/d/a/counts.h5ad", "/d/b/counts.h5ad"], ["a", "b"]),
        (["a.tsv", "a.csv"], ["a.tsv", "a.csv"]),
        (["a.tsv", "old.a.tsv"], ["a.tsv", "old.a.tsv"]),
        (["T cell naive", "T cell memory"], ["T cell naive", "T cell memory"]),
    ],
)
def test_file_names_are_cut_to_what_differs(names, shown):
    assert distinctive(names) == shown


def test_codes_are_groups_and_measurements_are_a_scale():
    assert is_quantity(pd.Series(range(30), name="age"))
    assert not is_quantity(pd.Series(list(range(15)) * 2, name="batch"))
    assert not is_quantity(pd.Series([0, 1, 2] * 10, name="stage"))


@given(st.text(st.characters(exclude_categories=())), st.integers(4, 40))
def test_a_short_label_is_one_line_that_can_be_written(label, limit):
    text = short(label, limit)
    assert len(text.encode().decode()) == min(len(label), limit)
    assert len(text.splitlines()) <= 1


def test_a_share_is_not_rounded_to_nothing_or_everything():
    shares = [0, 1e-5, 0.1234, 0.9999, 1]
    assert list(map(percent, shares)) == ["0.0%", "<0.1%", "12.3%", ">99.9%", "100.0%"]
