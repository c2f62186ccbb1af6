import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.solvers.davidson import Subspace


def steps_to_converge(matrix, k, width, capacity, diagonal=None):
    rng = np.random.default_rng(0)
    space = Subspace(matrix.__matmul__, rng.standard_normal((len(matrix), width)), capacity, rng)
    for step in range(500):
        if len(space.values) >= k and space.residuals(k).max() < 1e-7:
            exact = np.linalg.eigvalsh(matrix)[::-1][:k]
            np.testing.assert_allclose(space.values[:k], exact, rtol=1e-9)
            vectors = space.vectors(k)
            np.testing.assert_allclose(matrix @ vectors, vectors * exact, atol=2e-7 * exact[0])
            return step
        space.step(k, diagonal)
    pytest.fail("it did not converge")


def signal_and_noise(size, unevenness, seed):
    rng = np.random.default_rng(seed)
    patterns = rng.standard_normal((size, 30)) / np.arange(1, 31) / size**0.5
    return 200 * patterns @ patterns.T + np.diag(rng.lognormal(0, unevenness, size))


@given(
    size=st.sampled_from([40, 150]),
    k=st.integers(1, 12),
    width=st.sampled_from([4, 16]),
    scale=st.sampled_from([1e-100, 1, 1e100]),
    preconditioned=st.booleans(),
    seed=st.integers(0, 99),
)
def test_eigenpairs_through_restarts(size, k, width, scale, preconditioned, seed):
    matrix = scale * signal_and_noise(size, 0.5, seed)
    diagonal = matrix.diagonal() if preconditioned else None
    steps_to_converge(matrix, k, width, 2 * (k + width), diagonal)


def test_the_diagonal_saves_steps_where_noise_is_uneven():
    matrix = signal_and_noise(600, 0.8, 0)
    plain = steps_to_converge(matrix, 10, 16, 200)
    assert steps_to_converge(matrix, 10, 16, 200, matrix.diagonal()) < plain
