import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.reading import whole
from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources import sparse as sparse_sources
from vastpca.sources.arrays import ArraySource
from vastpca.sources.dask_arrays import SparseDaskSource
from vastpca.sources.hdf5 import hdf5_source
from vastpca.sources.sparse import SparseArraySource, SparseSource, Vectors, save_sparse

spans = st.lists(st.integers(0, 20), min_size=2, max_size=2).map(lambda ends: slice(*sorted(ends)))


def source_of(data, indices, indptr, shape):
    vectors = Vectors(*(ArraySource(np.array(v)[:, None]) for v in (data, indices, indptr)))
    return SparseSource("X", vectors, shape, "csr")


def untidy(seed, layout):
    """Unsorted, with repeats and empty lines."""
    rng = np.random.default_rng(seed)
    indptr = np.cumsum([0, *rng.choice([0, 0, 3, 30], 20)])
    data, indices = rng.integers(1, 9, indptr[-1]), rng.integers(0, 20, indptr[-1])
    return layout((data.astype("f4"), indices, indptr), shape=(20, 20))


@pytest.mark.parametrize("storage", ["memory", "files", "dask"])
@given(
    seed=st.integers(0, 99),
    layout=st.sampled_from([sparse.csr_array, sparse.csc_matrix]),
    rows=spans | st.just(slice(0, 20)),
    columns=spans | st.just(slice(0, 20)),
)
def test_any_rectangle_is_read_in_canonical_form(tmp_path, storage, seed, layout, rows, columns):
    matrix, before = untidy(seed, layout), untidy(seed, layout)
    if storage == "dask":
        chunks = ((7, 0, 13), (4, 16))
        source = SparseDaskSource(da.from_array(matrix.toarray(), chunks).map_blocks(layout), 0)
    elif storage == "files":
        source = save_sparse(matrix, str(tmp_path / "m"))
    else:
        source = SparseArraySource(matrix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_sources, "PIECE_VALUES", 25)
        values = source.read(rows, columns, Buffers())
    assert values.has_canonical_format
    assert values.dtype == source.dtype
    np.testing.assert_array_equal(values.toarray(), before.toarray()[rows, columns])
    if values.data.flags.writeable:
        values.data[:] = 0
    np.testing.assert_array_equal(matrix.data, before.data)
    np.testing.assert_array_equal(matrix.indices, before.indices)


@pytest.mark.parametrize("layout", ["coo", "lil", "dok", "dia", "bsr"])
def test_other_scipy_formats(layout):
    dense = np.tril(np.arange(12).reshape(4, 3))
    source = SparseArraySource(sparse.coo_array(dense).asformat(layout))
    np.testing.assert_array_equal(whole(source).toarray(), dense)


@pytest.mark.parametrize(
    "matrix", [sparse.csr_array(np.eye(2, dtype=complex)), sparse.coo_array(np.ones(3))]
)
def test_only_real_matrices_are_taken(matrix):
    with pytest.raises(InputError, match="real numbers"):
        SparseArraySource(matrix)


@pytest.mark.parametrize(
    ("indices", "indptr", "problem"),
    [
        ([0, 3, 1], [0, 2, 3], "index 3 on an axis of 3"),
        ([0, -1, 1], [0, 2, 3], "index -1"),
        ([0, 2**32 + 1, 1], [0, 2, 3], "index 4,294,967,297"),
        ([0, 1, 1], [0, 3, 2], "does not rise"),
        ([0, 1, 1], [-1, 2, 3], "does not rise"),
        ([0, 1, 1], [0, 2, 4], "past the end"),
        ([0, 1], [0, 2, 3], "past the end"),
        ([0, 1, 1], [0, 3], "does not fit its shape"),
        ([0.5, 1, 1], [0, 2, 3], "not integers"),
    ],
)
def test_damage_is_refused(indices, indptr, problem):
    with pytest.raises(InputError, match=problem):
        whole(source_of([1.0, 2.0, 3.0], indices, indptr, (2, 3)))


def test_more_values_than_32_bits_can_count(tmp_path):
    width, count, path = 1 << 12, (1 << 31) + (1 << 12), str(tmp_path / "large.h5")
    with h5py.File(path, "w") as file:
        for name, dtype in (("data", "f4"), ("indices", "i4")):
            file.create_dataset(name, (count,), dtype, chunks=(1 << 14,))[-width:] = range(width)
        file["indptr"] = np.arange(0, count + 1, width)
        vectors = Vectors(*(hdf5_source(file[name], path, "fill") for name in Vectors._fields))
    height = count // width
    source = SparseSource("X", vectors, (height, width), "csr")
    assert (source.density, source.chunks) == (1, (4, width))
    assert len(pickle.dumps(source)) < 5000
    last = source.read(slice(height - 1, height), slice(0, width), Buffers())
    np.testing.assert_array_equal(last.toarray(), [np.arange(width)])


@pytest.mark.parametrize("width", [1000, 40])
def test_the_fullest_rows_are_read_within_the_stated_memory(tmp_path, monkeypatch, width):
    monkeypatch.setattr(sparse_sources, "PIECE_VALUES", 10_000)
    full, thin = sparse.csr_array(np.ones((300, 1000))), sparse.eye_array(20_000, 1000)
    source = save_sparse(sparse.vstack([thin, full, thin], "csr"), str(tmp_path / "m"))
    tracemalloc.start()
    try:
        values = source.read(slice(19_990, 20_310), slice(0, width), Buffers())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values.nnz == 300 * width + 10
    assert peak <= 320 * width * source.bytes_per_cell + source.overhead(320, width)
    assert peak < 5 * values.nnz * 12
