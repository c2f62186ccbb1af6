import json
import pickle
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.records import LABELS, SHEET, begin, fill, publish, value_at
from vastpca.errors import InputError, OutputError
from vastpca.formats.text.cells import TEXT
from vastpca.store.record import DIMENSIONS
from vastpca.store.result import create_array, load_record, open_record, open_store, write_record


@pytest.fixture
def output(tmp_path):
    publish(tmp_path / "pca.zarr", 0)
    return tmp_path / "pca.zarr"


@settings(max_examples=25, deadline=None)
@given(
    rows=st.integers(1, 2500),
    columns=st.sampled_from([(), (1,), (5,)]),
    chunk_rows=st.integers(200, 3000),
    dtype=st.sampled_from(["f4", "f8", "i8"]),
    window=st.slices(2500),
)
def test_a_stored_array_slices_as_numpy_does(
    tmp_path_factory, rows, columns, chunk_rows, dtype, window
):
    values = np.random.default_rng(rows).normal(0, 99, (rows, *columns)).astype(dtype)
    transaction = begin(tmp_path_factory.mktemp("arrays") / "out")
    array = pickle.loads(
        pickle.dumps(create_array(transaction, "q", values.shape, dtype, chunk_rows))
    )
    for start in reversed(range(0, rows, 2 * chunk_rows)):
        region = slice(start, min(start + 2 * chunk_rows, rows))
        array.write(region, values[region])
    np.testing.assert_array_equal(zarr.open_array(array.path.location, mode="r")[:], values)
    indices = [window, -1, [rows // 2, 0], values.reshape(rows, -1)[:, 0] > 0]
    if columns:
        indices += [(window, -1), (slice(None), [0, -1]), (0, slice(1, 3))]
    for index in indices:
        np.testing.assert_array_equal(array[index], values[index], strict=True)


def test_xarray_opens_it_without_a_warning_and_zeros_stay_zeros(output):
    with warnings.catch_warnings(action="error"):
        found = xarray.open_zarr(output).load()
    assert {name: found[name].dims for name in found.variables} == DIMENSIONS
    assert (found.scores.values == 0).all()
    assert list(found["sample"].values) == list(LABELS["sample"])
    assert list(found["feature"].values) == [0, 1, 2, 3]


@pytest.mark.parametrize("opener", [open_record, load_record])
def test_labels_sheet_and_attributes_come_back(output, opener):
    record = opener(output)
    assert list(record.scores.index) == list(LABELS["sample"])
    assert record.features.dtype.kind == "i"
    assert record.sheet["batch"].tolist() == SHEET["batch"].tolist()
    assert record.attrs == {"total_variance": 0, "format_version": 2}


def test_a_loaded_record_needs_no_store(output):
    record = load_record(output)
    shutil.rmtree(output)
    assert pickle.loads(pickle.dumps(record)).loadings.shape == (4, 3)


@pytest.mark.parametrize("rows", [slice(1, 4), slice(0, 3)])
def test_a_write_must_own_its_chunks(tmp_path, rows):
    array = create_array(begin(tmp_path / "out"), "scores", (9, 2), "f4", 4)
    with pytest.raises(AssertionError, match="on a chunk"):
        array.write(rows, np.zeros((3, 2)))


def test_creating_again_keeps_only_an_array_of_the_same_layout(tmp_path):
    transaction = begin(tmp_path / "out")
    create_array(transaction, "scores", (4, 2), "f4", 2).write(slice(0, 4), np.ones((4, 2)))
    assert create_array(transaction, "scores", (4, 2), "f4", 2).is_complete()
    create_array(transaction, "scores", (4, 2), "f8", 2).write(slice(0, 2), np.ones((2, 2)))
    with pytest.raises(OutputError, match="Parts of scores are missing"):
        write_record(transaction, {}, {}, None)


def test_work_arrays_are_not_published(tmp_path):
    transaction = fill(begin(tmp_path / "out"), 1)
    create_array(transaction, "sketch", (2, 2), "f4", 2).write(slice(0, 2), np.eye(2))
    transaction.publish()
    assert not list(tmp_path.rglob("sketch"))


def test_one_component_is_read_without_the_others(output, monkeypatch):
    monkeypatch.setattr("vastpca.store.arrays.LEAST_CHUNK_BYTES", 1)
    publish(output, 0, overwrite=True)
    shard = output / "scores/c.0.0"
    shard.write_bytes(b"\xff" + shard.read_bytes()[1:])
    record = open_record(output)
    assert not record.column("scores", 1).any()
    with pytest.raises(InputError, match=r"scores of .*checksum"):
        record.column("scores", 0)


@pytest.mark.parametrize("file", ["scores/c.1.0", "mean/c.0", "sample/c.0", "sheet/arrow/c.0"])
@pytest.mark.parametrize("damage", ["absent", "empty", "short", "flipped"])
@pytest.mark.parametrize("opened_before", [False, True])
def test_damage_is_an_error(tmp_path, monkeypatch, file, damage, opened_before):
    monkeypatch.setattr("vastpca.store.arrays.LEAST_CHUNK_BYTES", 1)
    publish(output := tmp_path / "pca.zarr", 0)
    record, content = open_record(output), (output / file).read_bytes()
    changed = {"empty": b"", "short": content[:9], "flipped": content[:5] + b"\x7f" + content[6:]}
    (output / file).unlink()
    if damage != "absent":
        (output / file).write_bytes(changed[damage])
    with pytest.raises(InputError, match=file.partition("/")[0]):
        record = record if opened_before else open_record(output)
        _ = record.scores, record.vector("mean"), record.sheet


def test_what_is_no_result_is_refused(tmp_path, output):
    with pytest.raises(InputError, match="There is no result"):
        open_record(tmp_path / "typo")
    zarr.open_group(tmp_path / "foreign", mode="w", attributes={"format_version": 1})
    unmarked = fill(begin(tmp_path / "other"), 1).location
    for location in (tmp_path / "foreign", unmarked, output / "zarr.json", tmp_path):
        with pytest.raises(InputError, match="not a finished vastpca result"):
            open_record(location)


def test_a_newer_format_is_refused(output):
    root = json.loads((output / "zarr.json").read_text())
    root["attributes"]["format_version"] = 3
    (output / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="Upgrade vastpca"):
        open_record(output)


def test_two_results_are_never_mixed(output):
    record = open_record(output)
    scores = record.scores
    publish(output, 5, overwrite=True)
    with pytest.raises(InputError, match="replaced"):
        _ = record.loadings
    assert not scores.to_numpy().any()
    assert value_at(output) == 5


def test_arrays_of_preprocessing_steps_come_back_with_any_shape_and_type(tmp_path):
    arrays = {
        "preprocessing/batch/effects": np.arange(24.0).reshape(2, 3, 4),
        "preprocessing/batch/levels": np.array([["a", ""], ["é", "0"]], object),
        "preprocessing/0-filter/kept": np.array([False, False]),
        "preprocessing/0-filter/none": np.zeros((0, 2), np.int16),
        "preprocessing/normalize/total": np.array(0.0),
    }
    transaction = begin(tmp_path / "out")
    write_record(transaction, arrays | LABELS, {"preprocessing": [{"step": "batch"}]}, SHEET)
    transaction.publish()
    record = open_store(tmp_path / "out")
    for name, values in arrays.items():
        np.testing.assert_array_equal(np.asarray(record.arrays[name]), values, strict=True)
        np.testing.assert_array_equal(
            zarr.open_group(tmp_path / "out", mode="r")[name][...], values
        )
    assert record.attrs["preprocessing"] == [{"step": "batch"}]
    assert set(xarray.open_zarr(tmp_path / "out").variables) == set(LABELS)
    with pytest.raises(InputError, match="not a finished vastpca result"):
        open_record(tmp_path / "out")


def test_a_task_that_outlives_its_run_leaves_nothing(tmp_path):
    transaction = begin(tmp_path / "out")
    array = create_array(transaction, "scores", (4, 2), "f4", 2)
    transaction.discard()
    with pytest.raises(OutputError):
        array.write(slice(0, 2), np.ones((2, 2)))
    assert not list(tmp_path.iterdir())


def test_many_labels_and_the_sheets_text_stay_in_arrow(tmp_path, monkeypatch):
    for module in ("record", "result"):
        monkeypatch.setattr(f"vastpca.store.{module}.LABEL_ROWS", 3)
    transaction = begin(tmp_path / "out")
    genes = pd.DataFrame({"symbol": ["A", None, "=B", "A"], "start": [1, 2, 3, 4]})
    write_record(transaction, LABELS | {"sample": LABELS["sample"].astype(TEXT)}, {}, SHEET, genes)
    transaction.publish()
    record = open_store(tmp_path / "out")
    pd.testing.assert_index_equal(record.samples, LABELS["sample"].astype(TEXT).rename("sample"))
    pd.testing.assert_frame_equal(
        record.feature_sheet, genes.astype({"symbol": TEXT}).set_axis(record.features)
    )
    assert list(xarray.open_zarr(tmp_path / "out")["sample"].values) == list(LABELS["sample"])
