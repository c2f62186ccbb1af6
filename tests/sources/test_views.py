import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.sources.strict import LAYOUTS, StrictSource, dense
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import ArraySource
from vastpca.sources.raw import RawSource
from vastpca.sources.views import selected
from vastpca.sources.views.selected import select, transpose
from vastpca.sources.views.stacked import stack


def random_source(rng, shape):
    dtype = rng.choice(["uint8", "int32", "float32", "float64"])
    array = (rng.integers(1, 200, shape) * (rng.random(shape) < 0.3)).astype(dtype)
    chunks = tuple(int(rng.integers(1, length + 1)) for length in shape)
    return StrictSource(array, rng.choice(LAYOUTS), chunks), array


def random_positions(rng, length):
    count = rng.integers(1, length + 1)
    return [
        None,
        np.arange(count // 2, count),
        np.sort(rng.choice(length, count, replace=False)),
        rng.permutation(length)[:count],
        rng.integers(-1, length, count + 2),
        np.full(2, -1),
    ][rng.choice(6, p=[0.25, 0.15, 0.2, 0.18, 0.2, 0.02])]


def random_view(rng, source, array):
    step = rng.choice(["transpose", "select", "select", "stack"])
    if step == "transpose":
        return transpose(source), array.T
    if step == "select":
        rows, columns = (random_positions(rng, length) for length in array.shape)
        padded = np.pad(array.astype(float), (0, 1), constant_values=np.nan)
        padded = padded[slice(-1) if rows is None else rows]
        return select(source, rows, columns), padded[:, slice(-1) if columns is None else columns]
    axis, shape = int(rng.integers(2)), list(array.shape)
    shape[axis] = int(rng.integers(1, 9))
    pairs = [(source, array), random_source(rng, shape)][:: rng.choice([1, -1])]
    sources, arrays = zip(*pairs, strict=True)
    return stack(sources, axis), np.concatenate(arrays, axis)


def random_span(rng, length):
    return slice(*map(int, np.sort(rng.choice(length + 1, 2, replace=False))))


@pytest.mark.parametrize(("piece", "gap"), [(40, 0), (300, 30), (10**6, 10**4)])
def test_any_chain_of_views_equals_numpy_indexing(monkeypatch, piece, gap):
    monkeypatch.setattr(selected, "PIECE_BYTES", piece)
    monkeypatch.setattr(selected, "GAP_BYTES", gap)
    for seed in range(100):
        rng, buffers = np.random.default_rng([piece, seed]), Buffers()
        source, array = random_source(rng, rng.integers(1, 14, 2).tolist())
        for _ in range(4):
            source, array = random_view(rng, source, array)
            rows, columns = (random_span(rng, length) for length in array.shape)
            assert source.shape == array.shape
            assert min(source.chunks) >= 1
            assert source.overhead(*source.shape) >= 0
            assert_array_equal(dense(source, rows, columns, buffers), array[rows, columns])
        assert_array_equal(dense(source, buffers=buffers), array)


def test_views_that_change_nothing_are_the_source_itself():
    source = ArraySource(np.zeros((4, 3)))
    assert select(source, None, [0, 1, 2]) is source
    assert transpose(transpose(source)) is source
    assert stack([source], 0) is source
    assert select(select(source, [3, 2, 1, 0], None), [3, 2, 1, 0], None) is source


def test_an_unbroken_selection_inside_one_part_is_not_copied():
    array = np.zeros((10, 6))
    source = select(stack([ArraySource(array)] * 2, 0), np.arange(2, 18), [1, 2, 3])
    assert np.shares_memory(source.read(slice(0, 5), slice(0, 3), Buffers()), array)


@pytest.mark.parametrize("order", "CF")
def test_memory_order_is_kept(order):
    parts = [select(StrictSource(np.ones((5, 9)), order), None, [7, 2, 4]) for _ in range(2)]
    assert stack(parts, 0).read(slice(0, 10), slice(0, 3), Buffers()).flags[order]


@pytest.mark.parametrize("layout", ["C", "csr"])
def test_only_chunks_with_a_selected_row_are_read_and_each_once(layout):
    parent = StrictSource(np.ones((1000, 2000)), layout, chunks=(10, 2000))
    dense(select(parent, [995, 3, 500, 7, 501], None))
    assert np.flatnonzero(parent.chunks_read()).tolist() == [0, 50, 99]
    assert parent.chunks_read().max() == 1


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_thin_selection_is_read_within_its_stated_overhead(tmp_path, shuffled):
    with (tmp_path / "zeros").open("wb") as file:
        file.truncate(100 * 250_000 * 4)
    columns = np.arange(0, 250_000, 100)
    if shuffled:
        np.random.default_rng(0).shuffle(columns)
    source = select(RawSource(tmp_path / "zeros", (100, 250_000), "f4"), None, columns)
    tracemalloc.start()
    values = source.read(slice(0, 100), slice(0, 2500), Buffers())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= values.nbytes + source.overhead(100, 2500) < 25e6


def test_chunks_say_what_strips_cost():
    parent = StrictSource(np.zeros((100, 10_000)), chunks=(100, 500))
    assert select(parent, None, np.arange(0, 10_000, 10)).chunks == (100, 50)
    assert select(parent, None, np.arange(10_000)[::-1]).chunks == (100, 500)
    assert select(parent, None, np.random.default_rng(0).permutation(10_000)).chunks[1] == 10_000


def test_equal_positions_are_pickled_once():
    order = np.random.default_rng(0).permutation(20_000)
    files = [select(RawSource(f"/{n}", (5, 20_000), "f4"), None, order.copy()) for n in range(50)]
    source = select(stack(files, 0), None, np.arange(0, 20_000, 2))
    assert len(pickle.dumps(source)) < 2 * 4 * 10_000


def test_a_stack_stays_sparse_unless_it_is_mostly_stored():
    thin, full = StrictSource(np.eye(50), "csr"), StrictSource(np.ones((5, 50)))
    assert stack([thin, full], 0).density == pytest.approx((50 + 250) / (55 * 50))
    assert stack([thin, *[full] * 20], 0).density is None


def test_an_input_with_no_row_left_is_still_fingerprinted():
    parts = [StrictSource(np.ones((3, 2))) for _ in range(2)]
    assert len(select(stack(parts, 0), [4, 5], None).fingerprints()) == 2
