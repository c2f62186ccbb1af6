import numpy as np
import pandas as pd
import pytest

from tests.formats.text_files import labels_of, request_in, values_of
from vastpca.errors import InputError
from vastpca.formats.frames import open_frame


def test_one_block_of_numbers_is_not_copied(tmp_path):
    frame = pd.DataFrame(np.arange(6, dtype=np.float32).reshape(3, 2))
    stored = open_frame(frame, request_in(tmp_path))
    assert np.shares_memory(values_of(stored), frame.to_numpy())
    assert (stored.samples, labels_of(stored)) == (None, [None, None])


def test_other_columns_become_annotations_and_nullable_ones_have_gaps(tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([2**40 + 1, None], "Int64"),
            "group": ["a", "b"],
            "level": pd.array([None, 0.5], "double[pyarrow]"),
            "batch": pd.Categorical([1, 2]),
            "zip": ["01005", "94110"],
            "day": pd.to_datetime(["2020-01-02", "2020-03-04"]),
            7: np.array([1.5, None], object),
            "flag": [True, False],
        },
        index=[10, 5],
    )
    stored = open_frame(frame, request_in(tmp_path))
    assert labels_of(stored) == [["10", "5"], ["count", "level", "7", "flag"]]
    assert list(stored.rows.annotations) == ["group", "batch", "zip", "day"]
    assert "group, batch, zip, day" in stored.notes[0]
    expected = [[2**40 + 1, np.nan, 1.5, 1], [np.nan, 0.5, np.nan, 0]]
    np.testing.assert_array_equal(values_of(stored), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1.5", "oops", "2"], "'x'.* beside 'oops'"),
        (["1.5", "3", "2"], "to_numeric"),
        ([1j, 2, 3], "complex"),
        (["a", "b", "c"], "no numeric column"),
    ],
)
def test_columns_that_cannot_be_used_are_named(tmp_path, column, message):
    with pytest.raises(InputError, match=message):
        open_frame(pd.DataFrame({"x": column}), request_in(tmp_path))
