import numpy as np

import vastpca


def test_whitening_survives_a_spectrum_of_nine_decades():
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((500, 8))
    left, right = np.linalg.qr(draws - draws.mean(axis=0))[0], np.linalg.qr(draws[:8])[0]
    whitened = vastpca.fit(left * 10 ** (-1.25 * np.arange(8)) @ right.T).whitened_scores()
    np.testing.assert_allclose(whitened.var(), np.ones(8), rtol=1e-4)
    assert whitened.abs().to_numpy().max() < np.sqrt(499)


def test_components_beyond_the_rank_whiten_to_zero(degenerate):
    np.testing.assert_allclose(degenerate.whitened_scores().var(skipna=False), [1, 1, 0, 0, 0])


def test_eigengenes_run_over_the_arrays_whichever_were_the_points():
    values = np.random.default_rng(0).standard_normal((6, 40))
    arrays, _, genes = np.linalg.svd(values, full_matrices=False)
    for transpose in (False, True):
        result = vastpca.fit(values, center="none", transpose=transpose)
        np.testing.assert_allclose(result.eigengenes().abs(), abs(arrays), atol=1e-8)
        np.testing.assert_allclose(result.eigenarrays().abs(), abs(genes.T), atol=1e-8)
