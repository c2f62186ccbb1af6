import h5py
import numpy as np
import pytest
import scipy.io

from tests.reading import assert_reads, numbers, opened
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
        (lambda path: scipy.io.netcdf_file(path, "w").close(), "NetCDF3"),
    ],
)
def test_bad_files_get_one_message(tmp_path, write, message):
    write(tmp_path / "input")
    with pytest.raises(InputError, match=f"input.*{message}|{message}.*input"):
        opened(tmp_path / "input")
