"""Opening one input and reading it, for the tests of dense sources and formats."""

import itertools
import pickle

import numpy as np
from hypothesis import strategies as st

from vastpca.formats.registry import open_stored
from vastpca.formats.stored import Request
from vastpca.kernels.buffers import Buffers

DTYPES = ["<f4", ">f4", "<f8", ">f8", "<f2", "u1", ">i2", "<u4", "<i8", "?"]


def opened(item, folder=None, memory=10**9, **settings):
    paths = (str(folder / f"scratch{number}") for number in itertools.count())
    return open_stored(item, Request(scratch=lambda: next(paths), memory=memory, **settings))


def whole(source):
    return source.read(slice(0, source.shape[0]), slice(0, source.shape[1]), Buffers())


def numbers(shape, dtype="f4"):
    """Values with no zero, so that no chunk is left unwritten."""
    return np.random.default_rng(0).uniform(1, 100, shape).astype(dtype)


def assert_reads(source, array):
    """A copy sent through pickle gives the array, whole and in rectangles, into dirty buffers."""
    source, matrix = pickle.loads(pickle.dumps(source)), array.reshape(len(array), -1)
    assert source.shape == matrix.shape
    rng, buffers = np.random.default_rng(1), Buffers()
    boxes = [[slice(0, size) for size in matrix.shape]] + [
        [slice(*sorted(map(int, rng.choice(size + 1, 2, replace=False)))) for size in matrix.shape]
        for _ in range(3)
    ]
    for rows, columns in boxes:
        values = source.read(rows, columns, buffers)
        assert values.dtype == source.dtype
        assert values.dtype.isnative
        np.testing.assert_array_equal(values, matrix[rows, columns])
        if values.flags.writeable:
            values[...] = 111


@st.composite
def shapes_and_chunks(draw):
    shape = draw(st.lists(st.integers(1, 12), min_size=1, max_size=3))
    return tuple(shape), tuple(draw(st.integers(max(1, size // 4), size)) for size in shape)
