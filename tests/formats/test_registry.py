import gzip
import lzma

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import InputError

X = numbers((30, 20))


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["X"] = X


def saver(save, values=X):
    def write(path):
        with path.open("wb") as file:
            save(file, values)

    return write


def truncated(write):
    def cut(path):
        write(path)
        path.write_bytes(path.read_bytes()[:-100])

    return cut


@pytest.mark.parametrize("values", [X, np.asfortranarray(X), X.astype(">i8")])
def test_npy_files_are_known_by_their_content(tmp_path, values):
    saver(np.save, values)(tmp_path / "x.txt")
    stored = opened(tmp_path / "x.txt")
    assert (stored.format, stored.samples) == ("NumPy", None)
    assert_reads(stored.source, values)


def test_matrix_market_may_declare_unsigned_integers(tmp_path):
    counts = scipy.sparse.coo_array(X.astype("u4"))
    scipy.io.mmwrite(tmp_path / "x.mtx", counts)
    found = whole(opened(tmp_path / "x.mtx").source)
    np.testing.assert_array_equal(found.toarray(), counts.toarray())


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "not a Zarr store"),
        (lambda path: (path.mkdir(), (path / "zarr.json").write_text("{")), "Zarr metadata"),
        (truncated(save_hdf5), "truncated"),
        (truncated(saver(np.save)), "truncated"),
        (truncated(saver(np.savez)), "truncated"),
        (saver(np.savez), "npz"),
        (saver(np.save, X.astype(object)), "not numeric"),
        (saver(scipy.io.savemat, {"X": X}), "v7.3"),
        (lambda path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4")), "RDS.*write.csv"),
        (lambda path: path.write_bytes(lzma.compress(b"RDX3\nX\n\0\0\0\3")), "RData.*load"),
        (lambda path: path.write_bytes(gzip.compress(b"\x89HDF\r\n\x1a\n")), "decompress"),
        (truncated(pd.DataFrame(X).add_prefix("g").to_parquet), "Cannot read"),
        (truncated(pd.DataFrame(X).add_prefix("g").to_feather), "Cannot read"),
    ],
)
def test_bad_files_get_one_message(tmp_path, write, message):
    write(tmp_path / "input")
    with pytest.raises(InputError, match=f"input.*{message}|{message}.*input"):
        opened(tmp_path / "input")
