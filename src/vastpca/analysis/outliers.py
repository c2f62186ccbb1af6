"""Outlying samples, and components that a single sample dominates."""

import math

import numpy as np
import pandas as pd
from scipy.special import betainccinv, stdtrit

from vastpca.analysis.variance import check_share, eigenvalues, n_nonzero
from vastpca.errors import OptionError
from vastpca.store.record import Record

ALPHA = 0.05
_REASONS = [
    "",
    "extreme scores",
    "far from the subspace",
    "extreme scores and far from the subspace",
]
_NORMAL_QUARTILE = 0.6745


def outliers(record: Record, n_components: int | None = None, alpha: float = ALPHA) -> pd.DataFrame:
    """Each sample's Hotelling T-squared within the first components, and its distance to them.

    `alpha` is the chance that clean, normal data has any sample flagged, however many there are.
    The default is sqrt(n) - 1 components, and at most ten: with nearly as many components as
    samples, all samples have the same T-squared and no distance.
    """
    check_share(alpha, "--alpha")
    n = record.n_samples
    k = _n_components(record, n_components)
    tail = alpha / (2 * n)  # Bonferroni's correction for two tests of each of n samples
    scores = np.array(record.arrays["scores"][:, :k], dtype=np.float64)
    t2, t2_limit = _t2(scores), _t2_limit(n, k, tail)

    squared_norm = record.vector("squared_norm").to_numpy(np.float64)
    squared_distance = squared_norm - np.einsum("ij,ij->i", scores, scores)
    # The subtraction leaves rounding error where a sample lies in the subspace.
    rounding = 100 * float(np.finfo(record.attrs["precision"]).eps)
    squared_distance[squared_distance < rounding * squared_norm] = 0
    next_variance = eigenvalues(record)[min(k, record.n_components - 1)]
    squared_limit = max(
        _squared_distance_limit(squared_distance, next_variance, tail),
        rounding * np.median(squared_norm) * t2_limit,
    )

    verdict = (t2 > t2_limit) + 2 * (squared_distance > squared_limit)
    table = pd.DataFrame(
        {
            "t2": t2,
            "distance": np.sqrt(squared_distance),
            "t2_limit": t2_limit,
            "distance_limit": np.sqrt(squared_limit),
            "outlier": verdict > 0,
            "reason": pd.Index(_REASONS).take(verdict),
        },
        index=record.samples,
    )
    table.attrs["n_components"] = k
    return table


def dominated_components(record: Record) -> pd.DataFrame:
    """The components of which one sample carries over half, and more than chance would give it."""
    n, rows = record.n_samples, []
    threshold = max(0.5, _t2_limit(n, 1, ALPHA / n) / max(n - 1, 1))
    for index, ratio in enumerate(record.vector("explained_variance_ratio")[: n_nonzero(record)]):
        squares = record.column("scores", index).astype(np.float64) ** 2
        if (share := squares.max() / squares.sum()) > threshold:
            rows.append((record.components[index], record.samples[squares.argmax()], share, ratio))
    return pd.DataFrame(rows, columns=["component", "sample", "share", "ratio"])


def _n_components(record: Record, asked: int | None) -> int:
    if asked is None:
        return min(max(math.isqrt(record.n_samples) - 1, 1), 10, n_nonzero(record))
    most = min(record.n_components, max(record.n_samples - 2, 1))
    if asked not in range(1, most + 1):
        raise OptionError(
            f"-k is {asked!r}, but must be from 1 to {most}: no more than were fitted, and few "
            "enough for a sample to stand out. Leave it out for the default."
        )
    return min(int(asked), n_nonzero(record))


def _t2(scores: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis distance. Scores of an uncentred fit have a mean and correlate."""
    centred = scores - scores.mean(axis=0)
    centred /= np.linalg.norm(scores, axis=0)
    inverse = np.linalg.pinv(centred.T @ centred, rtol=1e-12, hermitian=True)
    return (len(scores) - 1) * np.einsum("ij,ij->i", centred @ inverse, centred)


def _t2_limit(n: int, k: int, tail: float) -> float:
    """For samples that took part in the fit, T-squared is a scaled beta variable, not an F."""
    if not 0 < k < n - 1:
        return float(n)  # T-squared is always below n, so nothing is flagged.
    return float((n - 1) ** 2 / n * betainccinv(k / 2, (n - k - 1) / 2, tail))


def _squared_distance_limit(squares: np.ndarray, next_variance: float, tail: float) -> float:
    """Laurent and Massart's (2000) tail bound for a weighted sum of squared normals.

    Its centre and spread come from quartiles, which outliers cannot inflate. Its last term is
    the strongest direction left out, whose variance cannot exceed the spread over root two.
    """
    median, upper_quartile = np.quantile(squares, [0.5, 0.75])
    spread = (upper_quartile - median) / _NORMAL_QUARTILE
    # Student's t, because the quartiles of few samples are themselves uncertain.
    z = -stdtrit(len(squares), tail)
    return float(median + z * spread + z**2 * min(next_variance, spread / np.sqrt(2)))
