"""ComBat's empirical Bayes estimates of a batch's location and scale.

Johnson, Li and Rabinovic (2007), "Adjusting batch effects in microarray expression data using
empirical Bayes methods", with the parametric priors of the sva package.
"""

import numpy as np

from vastpca.errors import InputError
from vastpca.preprocessing.groups import GroupMoments

_MAX_ITERATIONS, _TOLERANCE = 500, 1e-8


def posterior(residuals: GroupMoments, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to subtract from each feature of each batch, and what to multiply it by then.

    `sd` is each feature's pooled standard deviation, or 0 for one that is left as it is.
    """
    shifts, factors = np.zeros(residuals.mean.shape), np.ones(residuals.mean.shape)
    used = np.flatnonzero(sd > 0)
    for batch in range(shifts.shape[1]):
        n, mean, squares = (each[used, batch] for each in residuals)
        location, variance = _shrunk(n, mean / sd[used], squares / sd[used] ** 2)
        shifts[used, batch], factors[used, batch] = location * sd[used], variance**-0.5
    return shifts, factors


def _shrunk(n: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A normal prior on the means and an inverse gamma one on the variances, by their moments."""
    known, variance = n > 1, squares / np.maximum(n - 1, 1)
    if known.sum() < 2 or not variance[known].var() > 0:
        raise InputError(
            "ComBat pools over features, and a batch has too few that vary. Use --batch-method "
            "regress."
        )
    centre, spread = mean[known].mean(), mean[known].var(ddof=1)
    m, s2 = variance[known].mean(), variance[known].var(ddof=1)
    shape, rate = 2 + m**2 / s2, m + m**3 / s2
    variance = np.where(variance > 0, variance, m)
    divisor, weight = n / 2 + shape - 1, spread * n
    least, most = (squares / 2 + rate) / divisor, n * (mean - centre) ** 2 / 2 / divisor
    for _ in range(_MAX_ITERATIONS):
        shrinkage = variance / (weight + variance)  # of the mean, towards the prior's
        before, variance = variance, least + most * shrinkage**2
        if np.abs(variance / before - 1).max() < _TOLERANCE:
            break
    return mean + shrinkage * (centre - mean), variance
