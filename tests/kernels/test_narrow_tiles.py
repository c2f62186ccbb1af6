import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.narrow import NarrowTile


def widened(tile, standardization):
    return np.vstack(
        [strip.astype(float) for strip in tile.standardized(standardization).strips(99)]
    )


def assert_close(found, exact, share=1e-5):
    np.testing.assert_allclose(found, exact, rtol=0, atol=share * np.abs(exact).max() + 1e-30)


@pytest.mark.parametrize("wide", [True, False], ids=["our loops", "BLAS"])
@pytest.mark.parametrize("samples_long", [True, False])
@given(
    long=st.sampled_from([1, 31, 128, 130, 2100]),
    short=st.sampled_from([1, 32, 33, 150]),
    width=st.sampled_from([1, 32, 50]),
    order=st.sampled_from(["C", "F", "cut"]),
    dtype=st.sampled_from(["f4", "f8"]),
    steps=st.sets(st.sampled_from(["missing", "weight", "samples"])),
)
def test_a_narrow_tile_is_its_matrix_to_within_a_unit(
    wide, samples_long, long, short, width, order, dtype, steps
):
    rng = np.random.default_rng(long + short)
    n, p = (long, short) if samples_long else (short, long)
    x = (1000 + rng.standard_normal((n, p + 2))).astype(dtype)[:, :p]
    x = x if order == "cut" else np.array(x, order=order)
    if "missing" in steps:
        x[rng.random(x.shape) < 0.05] = np.nan
    fill, mean = 1000 + rng.random((2, p))
    weight = rng.uniform(0.5, 2, p) if "weight" in steps else None
    sample_mean = rng.random(n) if "samples" in steps else None
    wanted = np.where(np.isnan(x), fill, x) - mean
    wanted -= 0 if sample_mean is None else sample_mean[:, None]
    wanted *= 1 if weight is None else weight
    masked = np.ma.masked_invalid(x.astype(float))

    tile = NarrowTile(x, samples_long, Buffers(), 0, wide)
    moments = tile.moments()
    np.testing.assert_array_equal(moments.observed, masked.count(axis=0))
    np.testing.assert_allclose(moments.mean, masked.mean(axis=0).filled(0), rtol=1e-9)
    squares = ((masked - masked.mean(axis=0)) ** 2).sum(axis=0).filled(0)
    np.testing.assert_allclose(moments.squares, squares, rtol=1e-5)
    np.testing.assert_array_equal(moments.varies, squares > 0)

    standardization, buffers = Standardization(fill, mean, weight, sample_mean), Buffers()
    block, held = tile.standardized(standardization), widened(tile, standardization)
    errors = held - (wanted if samples_long else wanted.T)
    assert (np.abs(errors) <= 2 * np.sqrt(np.outer(*block.rounding)) + 2e-6).all()
    right, total = rng.standard_normal((short, width), "f4"), np.ones((short, width))
    assert_close(block.gram_product(right, total, buffers), held @ right)
    assert_close(total, 1 + held.T @ held @ right)
    assert_close(product := block.times(right, buffers), held @ right)
    assert_close(block.transposed_times(product, buffers), held.T @ product)
    block.gram(scatter := np.zeros((short, short)), buffers)
    assert_close(np.tril(scatter), np.tril(held.T @ held), 5e-4)
    for axis in (0, 1):
        assert_close(block.squared_norms(axis), (held**2).sum(axis))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8"])
def test_counts_are_exact(dtype):
    high = min(np.iinfo(dtype).max, 65_000)
    x = np.random.default_rng(0).integers(0, high, (300, 40)).astype(dtype)
    x += x.dtype.type(2**40 if dtype == "i8" else 0)
    tile, origin = NarrowTile(x, True, Buffers(), 0, False), x[0].astype(float)
    np.testing.assert_array_equal(widened(tile, Standardization(origin, origin)), x - origin)
    assert not tile.centred(tile.moments()).rounding[1].any()


def test_errors_cancel_even_where_every_value_is_the_same():
    x = np.full((128 * 400, 32), 0.3, "f4")
    x[::128], x[1::128] = 0, 1000
    zeros, tile = np.zeros(32), NarrowTile(x, True, Buffers(), 0, False)
    errors = widened(tile, Standardization(zeros, zeros)) - x
    deviation = np.sqrt(tile.centred(tile.moments()).rounding[1].max())
    assert deviation / 4 < errors.std() <= deviation
    assert abs(errors.mean()) < deviation / 100
    assert np.linalg.norm(errors, 2) < deviation * (len(x) ** 0.5 + 32**0.5 + 10)


@pytest.mark.parametrize("column", [[np.inf, 1, 2], [0, -np.inf, 1], [1e30, 0, 1]])
def test_what_float32_cannot_square_shows_in_the_moments(column):
    moments = NarrowTile(np.c_[column].astype("f4"), True, Buffers(), 0, False).moments()
    assert not np.isfinite(moments.squares[0])
