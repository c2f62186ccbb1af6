"""Spectra whose gaps mislead a solver about how far it has come."""

import numpy as np
import pytest

import vastpca
from tests.lapack import assert_is_pca_of, planted, preprocessed

pytestmark = pytest.mark.usefixtures("small_blocks", "float32_first", "compiled_loops")


def crowded(seed):
    """A matrix, and a k that cuts through, or near, a cluster of nearly equal eigenvalues."""
    rng = np.random.default_rng(seed)
    n, p = rng.permutation([rng.integers(300, 900), rng.integers(120, 300)])
    rank, first, size = min(n, p) - 1, rng.integers(0, 25), rng.choice([2, 4, 8, 12, 20, 40, 100])
    values = np.arange(1, rank + 1) ** -rng.choice([0.0, 0.1, 0.5, 1.5])
    values *= 1 + 10 ** rng.uniform(-5, -1) * rng.random(rank)
    cluster = slice(first, first + size)
    values[cluster] = values[first] * (1 + 10 ** rng.uniform(-6, -2) * rng.random(rank)[cluster])
    values[cluster.stop :] *= rng.choice([1, 0.9, 0.5, 0.05])
    matrix = planted(n, p, np.sqrt(values), seed)[0] + rng.uniform(0, 0.1, p)
    return matrix.astype("f4"), int(first + rng.integers(1, min(size, 25) + 3))


@pytest.mark.parametrize("solver", ["randomized", "gram"])
# In the later ones, the cluster is wider than a block, or ends just after k.
@pytest.mark.parametrize("seed", [*range(6), 39, 208, 210, 279, 408, 607, 1119, 1123])
def test_eigenvalues_meet_the_tolerance(seed, solver, monkeypatch):
    monkeypatch.setattr("vastpca.planning.planner._WIDTHS", ((16, 32, 64)[seed % 3],))
    monkeypatch.setattr("vastpca.planning.cutting._BLOCK_BYTES", 200_000)
    x, k = crowded(seed)
    assert_is_pca_of(vastpca.fit(x, k, solver=solver, seed=seed), preprocessed(x))
