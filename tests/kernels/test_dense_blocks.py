import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.jit.rounded import add_scatter
from vastpca.kernels.linalg import stacked_r


def block(rows, columns, dtype, order):
    values = np.random.default_rng(0).standard_normal((rows, columns + 3)).astype(dtype)
    return values[:, :columns] if order == "cut" else np.asarray(values[:, :columns], order=order)


def assert_close(found, exact, dtype):
    np.testing.assert_allclose(found, exact, atol=50 * np.finfo(dtype).eps * np.abs(exact).max())


@given(
    rows=st.sampled_from([1, 7, 8, 203, 1100]),
    columns=st.sampled_from([1, 9, 96, 1030]),
    width=st.sampled_from([1, 32, 50]),
    order=st.sampled_from(["C", "F", "cut"]),
)
def test_products(rows, columns, width, order):
    values, right = block(rows, columns, "f4", order), block(columns, width, "f4", "C")
    total, exact, dense = (
        np.ones((columns, width)),
        values.astype(float) @ right,
        DenseBlock(values),
    )
    assert_close(dense.gram_product(right, total, Buffers()), exact, "f4")
    assert_close(total, 1 + values.T @ exact, "f4")
    assert_close(dense.times(right, Buffers()), exact, "f4")
    assert_close(dense.transposed_times(exact.astype("f4"), Buffers()), total - 1, "f4")


@pytest.mark.parametrize("order", ["C", "F", "cut"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("rows", "columns"), [(40, 30), (1, 800), (300, 800)])
def test_gram_and_qr(rows, columns, dtype, order):
    values = block(rows, columns, dtype, order)
    exact, total = values.T @ values.astype(float) + np.eye(columns), np.eye(columns)
    DenseBlock(values).gram(total, Buffers())
    assert_close(np.tril(total), np.tril(exact), dtype)
    r = stacked_r(np.eye(columns), values, Buffers())
    assert_close(r.T @ r, exact, dtype)


@given(
    rows=st.sampled_from([1, 2, 255, 256, 257, 2100]),
    columns=st.sampled_from([1, 31, 32, 33, 170]),
    order=st.sampled_from(["C", "F", "cut"]),
    kind=st.sampled_from(["normal", "uneven columns", "one outlier", "one sign", "a zero column"]),
)
def test_the_rounded_scatter_matrix(rows, columns, order, kind):
    values, total = block(rows, columns, "f4", order), np.zeros((columns, columns))
    if kind == "uneven columns":
        values *= np.logspace(-8, 8, columns, dtype="f4")
    elif kind == "one outlier":
        values[0] *= 1e6
    elif kind == "one sign":
        values[:] = 3
    elif kind == "a zero column":
        values[:, 0] = 0
    for _ in range(2):
        add_scatter(values, total, Buffers())
    exact = 2 * values.T.astype(float) @ values
    lengths = np.sqrt(exact.diagonal())
    assert (np.tril(np.abs(total - exact)) <= 5e-4 * np.outer(lengths, lengths)).all()


@pytest.mark.parametrize("solver", ["gram", "randomized"])
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_a_fit_with_the_compiled_loops(shape, solver, compiled_loops, small_blocks, float32_first):
    x = expression(*shape)
    assert vastpca.inspect(x, 8, solver=solver).plan.method.wide_registers
    result = vastpca.fit(x, 8, solver=solver)
    assert result.attrs["precision"] == "float32"
    assert_is_pca_of(result, preprocessed(x))
