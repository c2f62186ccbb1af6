import copy
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import vastpca
from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.jit.bands import BAND
from vastpca.kernels.sparse import SparseTile, kept_bytes, working_bytes

F32, F64 = np.dtype("f4"), np.dtype("f8")


def counts(rng, n, p):
    """Features from empty to full."""
    return rng.poisson(rng.lognormal(-1.5, 2, p).clip(max=30), (n, p)).astype(float)


def assert_close(found, wanted, dtype, size=None):
    size = np.abs(wanted).max() if size is None else size
    roundings = 40 if dtype == F32 else 200  # In float64 the reference rounds as much as we do.
    np.testing.assert_allclose(found, wanted, rtol=0, atol=roundings * np.finfo(dtype).eps * size)


def assert_block_is(block, dense, dtype, width):
    rng, buffers, short = np.random.default_rng(0), Buffers(), dense.shape[1]
    right = rng.standard_normal((short, width)).astype(dtype)
    right /= np.linalg.norm(right, axis=0)
    size = 1 + np.linalg.norm(dense)
    assert_close(np.vstack(list(block.strips(700))), dense, dtype, size)
    total = np.ones((short, width))
    assert_close(block.gram_product(right, total, buffers), dense @ right, dtype, size)
    assert_close(total - 1, dense.T @ (dense @ right), dtype, size**2)
    assert_close(product := block.times(right, buffers), dense @ right, dtype, size)
    assert_close(block.transposed_times(product, buffers), dense.T @ product, dtype, size**2)
    total = np.ones((short, short))
    block.gram(total, buffers)
    assert_close(np.tril(total - 1), np.tril(dense.T @ dense), dtype, size**2)
    for axis in (0, 1):
        assert_close(block.squared_norms(axis), (dense**2).sum(axis), dtype, size**2)


@pytest.mark.parametrize("samples_long", [True, False])
@given(
    seed=st.integers(0, 999),
    long=st.sampled_from([1, 2, 37, BAND, BAND + 1, 2 * BAND + 300]),
    short=st.sampled_from([1, 5, 32, 33, 70]),
    width=st.sampled_from([1, 32, 50]),
    layout=st.sampled_from([sparse.csr_array, sparse.csc_array]),
    dtype=st.sampled_from([F32, F64]),
    steps=st.sets(st.sampled_from(["missing", "weight", "samples"])),
)
def test_a_standardised_tile_is_its_dense_matrix(
    samples_long, seed, long, short, width, layout, dtype, steps
):
    rng = np.random.default_rng(seed)
    n, p = (long, short) if samples_long else (short, long)
    x = counts(rng, n, p)
    if "missing" in steps:
        x[rng.random(x.shape) < 0.05] = np.nan
    fill, mean = rng.random((2, p))
    weight = rng.uniform(0.5, 2, p) if "weight" in steps else None
    sample_mean = rng.random(n) if "samples" in steps else None
    wanted = np.where(np.isnan(x), fill, x) - mean
    wanted -= 0 if sample_mean is None else sample_mean[:, None]
    wanted *= 1 if weight is None else weight

    tile = SparseTile(layout(x), dtype, samples_long, Buffers())
    moments, masked = tile.moments(), np.ma.masked_invalid(x)
    np.testing.assert_array_equal(moments.observed, masked.count(axis=0))
    np.testing.assert_allclose(moments.mean, masked.mean(axis=0).filled(0), rtol=1e-13)
    squares = ((masked - masked.mean(axis=0)) ** 2).sum(axis=0).filled(0)
    np.testing.assert_allclose(moments.squares, squares, rtol=1e-11)
    np.testing.assert_array_equal(moments.varies, squares > 0)
    if "missing" not in steps:
        centred = x - x.mean(axis=0)
        assert_block_is(tile.centred(moments), centred if samples_long else centred.T, dtype, width)
    block = tile.standardized(Standardization(fill, mean, weight, sample_mean))
    assert_block_is(block, wanted if samples_long else wanted.T, dtype, width)


@pytest.mark.parametrize("samples_long", [True, False])
def test_a_mean_that_dwarfs_the_spread_costs_no_accuracy(samples_long):
    rng = np.random.default_rng(1)
    x = counts(rng, 3000, 12)
    x[:, 3], x[:, 4], x[:, 5] = 1e9 + rng.standard_normal(3000), 0.1, 0
    x[0, 3] = x[0, 4] = np.nan
    tile = SparseTile(sparse.csr_array(x), F32, samples_long, Buffers())
    moments = tile.moments()
    assert moments.squares[3] == pytest.approx(2999 * np.nanvar(x[:, 3] - 1e9), rel=1e-6)
    assert (moments.mean[4], moments.squares[4]) == (0.1, 0)
    assert not moments.varies[4:6].any()
    (strip,) = tile.standardized(Standardization(moments.mean, moments.mean)).strips(3000)
    strip = strip if samples_long else strip.T
    assert not strip[:, 4:6].any()
    assert_close(strip, np.nan_to_num(x - moments.mean), F32)


def test_a_lone_zero_among_large_values_does_not_cancel_the_moments():
    x = np.full((5000, 1), 1e6 + 0.1)
    x[7] = 0
    moments = SparseTile(sparse.csr_array(x), F64, True, Buffers()).moments()
    assert moments.squares[0] == pytest.approx(5000 * x.var(), rel=1e-12)


def test_the_float32_gram_of_repeated_values_has_no_rounding_bias():
    x = np.log1p(np.random.default_rng(2).poisson([0.05, 0.3, 1, 3, 6], (60_000, 5))).astype(F32)
    tile, total = SparseTile(sparse.csr_array(x), F32, True, Buffers()), np.zeros((5, 5))
    tile.centred(tile.moments()).gram(total, Buffers())
    wanted = np.linalg.eigvalsh(np.cov(x.T.astype(F64)) * (len(x) - 1))
    np.testing.assert_allclose(np.linalg.eigvalsh(total), wanted, rtol=2e-6)


@pytest.mark.parametrize("column", [[np.inf, 1, 2], [0, -np.inf, 1], [1e200, 0, 1]])
def test_what_float32_cannot_hold_shows_in_the_moments(column):
    moments = SparseTile(sparse.csr_array(np.c_[column]), F32, True, Buffers()).moments()
    assert moments.observed[0] == 3
    assert not np.isfinite(moments.mean[0])


def test_underflow_is_raised():
    with pytest.raises(FloatingPointError):
        SparseTile(sparse.csr_array([[1e-60], [0]]), F32, True, Buffers())


def test_the_planner_is_told_enough():
    x = sparse.random_array((9000, 400), density=0.1, format="csr", dtype=F32, rng=3)
    right, total = np.ones((400, 1), F32), np.zeros((400, 1))

    def use(buffers):
        tile = SparseTile(x, F32, True, buffers)
        moments = tile.moments()
        tile.standardized(Standardization(moments.mean, moments.mean)).gram_product(
            right, total, Buffers()
        )
        return copy.deepcopy(tile)

    use(Buffers())
    tracemalloc.start()
    try:
        tile = use(Buffers())
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert tile
    assert held <= kept_bytes(9000 * 400, 0.1, F32, 400) <= 1.3 * held
    assert peak - held <= working_bytes(9000, 400, 0.1, F32)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    # Files in the place of the cache folders stop even a user who may write anywhere.
    package = tmp_path / "vastpca"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(vastpca.__file__).parent, package, ignore=skipped)
    (package / "kernels" / "jit" / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    program = """
import numpy as np
from vastpca.kernels.jit import bands
dense = np.zeros((1, 1))
bands.add_rows(bands.Bands(1, *map(np.array, ([0], [[0, 1]], [0], [7.0]))), 0, dense)
print(dense[0, 0], bands.add_rows.stats.cache_path, bands.__file__)
"""
    settings = {"PYTHONPATH": tmp_path, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == ["7.0", "None", str(package / "kernels" / "jit" / "bands.py")]
