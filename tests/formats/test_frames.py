import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import vastpca
from tests.formats.text_files import labels_of, request_in, values_of
from vastpca.errors import BudgetError, InputError
from vastpca.formats.frames import open_frame
from vastpca.formats.registry import open_stored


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
    assert labels_of(stored) == [["10", "5"], ["count", "level", "7"]]
    assert list(stored.rows.annotations) == ["group", "batch", "zip", "day", "flag"]
    assert "group, batch, zip, day" in stored.notes[0]
    expected = [[2**40 + 1, np.nan, 1.5], [np.nan, 0.5, np.nan]]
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


rng = np.random.default_rng(0)
SAMPLES, GENES = [f"s{n}" for n in range(24)], [f"g{n}" for n in range(6)]
BASE = pd.DataFrame(rng.normal(size=(24, 6)), pd.Index(SAMPLES, name="sample"), GENES)
MUTATED = BASE > 0
# Each table, and its samples x features.
TABLES = {
    "indexed": (BASE, BASE),
    "ids in a column": (BASE.reset_index(), BASE),
    "genes in rows": (BASE.T.rename_axis("gene").rename_axis(None, axis=1), BASE),
    "annotated": (BASE.assign(patient_id=range(100, 124), ill=MUTATED["g0"], site="north"), BASE),
    "Boolean": (MUTATED, MUTATED),
    "gaps": (BASE.mask(BASE > 1.5).astype("Float64"), BASE.mask(BASE > 1.5)),
    "an empty sample": (BASE.reindex([*SAMPLES, "lost"]), BASE),
}


def in_every_form(frame, folder):
    frame.to_csv(folder / "x.csv", index=frame.index.name is not None)
    frame.to_parquet(folder / "x.parquet", row_group_size=5)
    frame.reset_index(drop=frame.index.name is None).to_feather(folder / "x.feather", chunksize=5)
    lazy = dd.from_pandas(frame, chunksize=2, sort=False)
    lazy.to_parquet(folder / "parts.parquet")
    return [frame, lazy, *folder.iterdir()]


@pytest.mark.parametrize(("frame", "expected"), TABLES.values(), ids=TABLES)
def test_a_table_gives_the_same_matrix_in_every_form(tmp_path, frame, expected):
    centred = (expected.astype(float) - expected.mean()).fillna(0)
    variances = np.linalg.svd(centred, compute_uv=False)[:2] ** 2 / 23
    for form in in_every_form(frame, tmp_path):
        result = vastpca.fit(form, 2, quiet=True)
        assert (list(result.samples), list(result.features)) == (SAMPLES, GENES), form
        np.testing.assert_allclose(result.explained_variance, variances, rtol=1e-5)


def part(number):
    return pd.DataFrame(np.full((1000, 100), float(number))).add_prefix("g")


@pytest.mark.parametrize("form", ["Dask", "Parquet"])
def test_a_large_table_streams_to_scratch(tmp_path, form):
    data = dd.from_map(part, range(40))
    if form == "Parquet":
        data.compute().to_parquet(data := tmp_path / "x.parquet", index=False)
    tracemalloc.start()
    stored = open_stored(data, request_in(tmp_path, 12_000_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000_000
    assert stored.rows.labels is None
    np.testing.assert_array_equal(values_of(stored)[:, 7], np.arange(40).repeat(1000))


def test_a_record_batch_that_does_not_fit_is_refused(tmp_path):
    part(1).to_feather(tmp_path / "x.feather")
    with pytest.raises(BudgetError, match="Raise --memory"):
        open_stored(tmp_path / "x.feather", request_in(tmp_path, 10**6))


def test_labels_that_were_made_safe_for_spreadsheets_are_read_back(tmp_path):
    frame = BASE.rename(index={"s1": "-ctrl", "s2": "'=s"}, columns={"g1": "=g1", "g2": "-5"})
    vastpca.fit(frame, quiet=True).reconstruct(output=tmp_path / "x.tsv", quiet=True)
    again = vastpca.fit(tmp_path / "x.tsv", quiet=True)
    assert (list(again.samples), list(again.features)) == (list(frame.index), list(frame))
