"""Matrices with known answers, and the float64 LAPACK reference that fits are held to."""

import numpy as np

SOLVERS = ("gram", "tsqr", "randomized")
# Means 0, the axes as loadings, and eigenvalues 12, 16/3 and 4/3.
AXIS_ALIGNED = np.array([[3, 2, 1], [3, -2, -1], [-3, 2, -1], [-3, -2, 1]], float)


def planted(n, p, singular_values, seed=0):
    """A centred matrix with these singular values, and its loadings."""
    rng, rank = np.random.default_rng(seed), len(singular_values)
    left = rng.standard_normal((n, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((p, rank)))[0]
    return left * singular_values @ right.T, right


def expression(n, p, seed=0, dtype="f4"):
    """Large means, a decaying spectrum, noise, and samples sorted by group."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 12)) / np.arange(1, 13) ** 0.8
    factors[: n // 3, 0] += 3
    signal = factors @ rng.standard_normal((12, p)) + 0.3 * rng.standard_normal((n, p))
    return (signal + rng.uniform(4, 12, p)).astype(dtype)


def preprocessed(x, center="features", scale=False):
    x = np.array(x, float)
    x = np.where(np.isnan(x), np.nanmean(x, axis=0), x)
    if center in ("samples", "both"):
        x -= x.mean(axis=1, keepdims=True)
    deviation = x.std(axis=0, ddof=1)
    if center in ("features", "both"):
        x -= x.mean(axis=0)
    return x / np.where(deviation > 1e-12, deviation, 1) if scale else x


def assert_is_pca_of(result, matrix, tol=1e-5):
    """Every promise of a result, checked on the already preprocessed matrix."""
    n, k = len(matrix), result.n_components
    exact = np.linalg.svd(matrix, compute_uv=False)[:k]
    scores, loadings = result.scores.to_numpy(float), result.loadings.to_numpy(float)
    real = exact > 1e-11 * exact[0]
    variance = np.where(real, exact**2 / (n - 1), 0)
    np.testing.assert_allclose(result.explained_variance, variance, rtol=tol)
    total = (matrix**2).sum() / (n - 1)
    np.testing.assert_allclose(result.explained_variance_ratio, variance / (total or 1), rtol=tol)

    rounding = 1e-5 if result.attrs["precision"] == "float32" else 1e-10
    np.testing.assert_allclose(loadings.T @ loadings, np.eye(k), atol=rounding)
    largest_row = np.linalg.norm(matrix, axis=1).max()
    np.testing.assert_allclose(scores, matrix @ loadings, atol=rounding * largest_row + 1e-300)
    assert (loadings.max(axis=0) >= np.abs(loadings).max(axis=0) * (1 - 1e-3)).all()
    norms = result.record.vector("squared_norm")
    np.testing.assert_allclose(norms, (matrix**2).sum(axis=1), atol=rounding * largest_row**2)

    resolved = exact > 1e-4 * exact[0]
    s, v = exact[resolved], loadings[:, resolved]
    residual = np.linalg.norm(matrix.T @ scores[:, resolved] / s - s * v, axis=0) / s
    reported = result.residual.to_numpy()
    assert reported.max() <= np.sqrt(tol / 10)
    assert (residual <= 1.5 * reported[resolved] + rounding).all()
