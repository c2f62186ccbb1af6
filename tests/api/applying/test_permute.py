import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vastpca
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import ArraySource
from vastpca.sources.views.shuffled import Shuffled


def whole(source):
    return source.read(slice(0, source.shape[0]), slice(0, source.shape[1]), Buffers())


@pytest.mark.parametrize("center", ["features", "both"])
def test_planted_components_are_kept(planted, center):
    x = planted(noise=1).add(np.arange(60) * (center == "both"), axis=0)
    table = vastpca.fit(x, 6, center=center).parallel_analysis(10)
    assert list(table.keep) == [True] * 3 + [False] * 3
    assert table.p["PC1"] == 1 / 11


def test_the_rule_says_when_it_needs_more(planted, client):
    rules = vastpca.fit(planted(), 2).retention(permutations=2, client=client).set_index("rule")
    assert "needs more" in rules.note["permutation"]


def test_tiles_of_sorted_groups_give_the_same_null_as_whole_features(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 20)) + np.repeat([[-2], [2]], 200, axis=0)
    result = vastpca.fit(sparse.csr_array(x), 3)
    monkeypatch.setattr("vastpca.sources.views.shuffled.TILE_CELLS", 1000)
    table = vastpca.fit(x, 3).parallel_analysis(20)
    null = [np.linalg.eigvalsh(np.cov(rng.permuted(x, axis=0).T))[:-4:-1] for _ in range(20)]
    assert_allclose(table.shuffled_mean, np.mean(null, axis=0), rtol=0.04)
    assert list(table.keep) == list(result.parallel_analysis(3).keep) == [True, False, False]


@pytest.mark.parametrize("shape", [(30, 70), (70, 30)])
def test_every_read_sees_one_shuffle_with_the_same_spread(monkeypatch, shape):
    monkeypatch.setattr("vastpca.sources.views.shuffled.TILE_CELLS", 500)
    x = np.random.default_rng(0).normal(size=shape)
    source = Shuffled(ArraySource(x), x.mean(axis=0), (0, 1))
    shuffled = whole(source)
    assert_array_equal(source.read(slice(7, 29), slice(11, 25), Buffers()), shuffled[7:29, 11:25])
    sizes = [np.sort(np.abs(values - x.mean(axis=0)), axis=0) for values in (x, shuffled)]
    assert_allclose(*sizes)
    assert np.mean(shuffled == x) < 0.1
