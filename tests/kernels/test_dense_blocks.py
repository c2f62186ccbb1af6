import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.compiled import CompiledBlock
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.qr import stacked_r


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
    kind=st.sampled_from([DenseBlock, CompiledBlock]),
)
def test_round_trips(rows, columns, width, order, kind):
    values, right = block(rows, columns, "f4", order), block(columns, width, "f4", "C")
    total, exact = np.ones((columns, width)), values.astype(float) @ right
    assert_close(kind(values).round_trip(right, total, Buffers()), exact, "f4")
    assert_close(total, 1 + values.T @ exact, "f4")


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


@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_a_fit_with_the_compiled_loop(shape, monkeypatch, small_blocks, float32_first):
    monkeypatch.setattr("vastpca.planning.cost._LOADING_NUMBA", -1)
    monkeypatch.setattr("vastpca.planning.planner.has_wide_registers", lambda: True)
    x = expression(*shape)
    assert vastpca.inspect(x, 8, solver="randomized").plan.method.own_loops
    assert_is_pca_of(vastpca.fit(x, 8, solver="randomized"), preprocessed(x))
