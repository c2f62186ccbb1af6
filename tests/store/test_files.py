import os
import resource
import zlib

import anndata
import numpy as np
import pandas as pd
import pytest

from vastpca.errors import OutputError
from vastpca.store.files import write_h5ad, write_table, writing


def write(path, text, overwrite=False):
    with writing(path, overwrite) as temporary:
        assert temporary.suffix == path.suffix
        temporary.write_text(text)


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "new" / "t.tsv"
    write(path, "old")
    with pytest.raises(OutputError, match="--overwrite"):
        write(path, "new")
    assert path.read_text() == "old"
    write(path, "new", overwrite=True)
    assert [file.read_text() for file in path.parent.iterdir()] == ["new"]


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "t.tsv", "old")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "t.tsv", True) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(OutputError, match="exists"), writing(tmp_path / "t.tsv") as temporary:
        temporary.write_text("ours")
        (tmp_path / "t.tsv").write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_impossible_places_are_output_errors(tmp_path):
    write(tmp_path / "file", "")
    with pytest.raises(OutputError, match="not a regular file"):
        write(tmp_path, "", overwrite=True)
    with pytest.raises(OutputError, match="Cannot write"):
        write(tmp_path / "file" / "t.tsv", "")


@pytest.mark.parametrize("name", ["t.tsv", "t.csv.gz", "t.xlsx", "t.h5ad"])
def test_a_full_disk_is_one_error_and_keeps_the_old_file(tmp_path, name):
    frame = pd.DataFrame(np.random.default_rng(0).random((2000, 3)), columns=list("abc"))
    frame.index = frame.index.map("s{}".format)
    content, save = frame, write_table
    if name == "t.h5ad":
        content, save = anndata.AnnData(obs=frame), write_h5ad
    save(content, tmp_path / name)
    old, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OutputError, match=r"too large\. Check the free space"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            save(content, tmp_path / name, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]
    if name == "t.h5ad":
        np.testing.assert_array_equal(anndata.read_h5ad(tmp_path / name).obs, frame)


def test_a_failure_while_a_library_cleans_up_names_the_first_cause(tmp_path):
    with pytest.raises(OutputError, match="No space left"), writing(tmp_path / "a.pdf"):
        try:
            raise OSError(28, os.strerror(28))
        finally:
            raise zlib.error("buffer error")
