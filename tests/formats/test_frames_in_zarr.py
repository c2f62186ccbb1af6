import numpy as np
import pandas as pd
import pytest
import zarr

from vastpca.errors import InputError
from vastpca.formats.containers.frames_in_zarr import encode_frame, read_frame
from vastpca.formats.text.cells import TEXT


def stored(frame, path):
    content, about = encode_frame(frame)
    group = zarr.open_group(path, mode="w")
    group.create_array("arrow", data=content, chunks=(-(-len(content) // 3),), attributes=about)
    return read_frame(zarr.open_group(path, mode="r"))


def test_types_gaps_and_awkward_names_survive(tmp_path):
    frame = pd.DataFrame(
        {
            "a/b": pd.array(["é", "", "NA"], TEXT),
            "": pd.Categorical(["low", None, "high"], ["low", "high"], ordered=True),
            "..": [1.5, np.nan, 3.0],
            "zarr.json": pd.array([1, None, 2**60], "Int64"),
            "treated": pd.array([True, None, False], "boolean"),
            "twice": [1, 2, 3],
        }
    )
    frame.insert(0, "twice", [True, False, True], allow_duplicates=True)
    found = stored(frame.set_axis(["x", "x", "y"]), tmp_path)
    pd.testing.assert_frame_equal(found, frame)


def test_a_column_of_mixed_types_becomes_text(tmp_path):
    found = stored(pd.DataFrame({7: [1, "a", None]}), tmp_path)
    assert found["7"].dropna().to_dict() == {0: "1", 1: "a"}


def test_many_columns_take_few_files(tmp_path):
    assert stored(pd.DataFrame(np.eye(100)), tmp_path).shape == (100, 100)
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 5


def test_an_absent_chunk_is_an_error(tmp_path):
    stored(pd.DataFrame({"a": [1]}), tmp_path)
    (tmp_path / "arrow/c/1").unlink()
    with pytest.raises(InputError, match="damaged"):
        read_frame(zarr.open_group(tmp_path, mode="r"))
