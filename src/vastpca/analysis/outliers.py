"""Outlying samples, and components that a single sample dominates."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import betainccinv, betaincinv, stdtrit

from vastpca.analysis.lookup import is_projection, n_fitted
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
_BLOCK_ROWS = 100_000


def outliers(record: Record, n_components: int | None = None, alpha: float = ALPHA) -> pd.DataFrame:
    """Each sample's Hotelling T-squared within the first components, and its distance to them.

    `alpha` is the chance that clean, normal data has any sample flagged, however many there are.
    The default is sqrt(n) - 1 components, and at most ten: with nearly as many components as
    samples, all samples have the same T-squared and no distance. Projected samples are judged
    against the fitted ones, and keep the distance and its limit that `project` gave them.
    """
    check_share(alpha, "--alpha")
    k, tail = _n_components(record, n_components), alpha / (2 * record.n_samples)  # Bonferroni
    scores = np.asarray(record.arrays["scores"][:, :k])
    if fit := record.attrs.get("projected_from"):
        t2, t2_limit = (
            _t2(scores, *_fitted_moments(record, k)),
            _new_t2_limit(n_fitted(record), k, tail),
        )
        distance, distance_limit = record.sheet["distance"].to_numpy(float), fit["distance_limit"]
    else:
        t2, t2_limit = _t2(scores, *_moments(scores)), _t2_limit(len(scores), k, tail)
        distance, distance_limit = _distances(record, scores, t2_limit, tail)

    verdict = (t2 > t2_limit) + 2 * (distance > distance_limit).astype(np.int8)
    columns = {
        "t2": t2,
        "distance": distance,
        "t2_limit": t2_limit,
        "distance_limit": distance_limit,
        "outlier": verdict > 0,
        "reason": pd.Index(_REASONS).take(verdict),
    }
    table = pd.DataFrame(columns, index=record.samples, copy=False)
    table.attrs["n_components"] = k
    return table


def dominated_components(record: Record) -> pd.DataFrame:
    """The components of which one sample carries over half, and more than chance would give it."""
    n, rows = record.n_samples, []
    threshold = max(0.5, _t2_limit(n, 1, ALPHA / n) / max(n - 1, 1))
    fitted = 0 if is_projection(record) else n_nonzero(record)  # New samples shaped no component.
    for index, ratio in enumerate(record.vector("explained_variance_ratio")[:fitted]):
        squares = record.column("scores", index).astype(np.float64) ** 2
        if (share := squares.max() / squares.sum()) > threshold:
            rows.append((record.components[index], record.samples[squares.argmax()], share, ratio))
    return pd.DataFrame(rows, columns=["component", "sample", "share", "ratio"])


def _n_components(record: Record, asked: int | None) -> int:
    if asked is None:
        return min(max(math.isqrt(n_fitted(record)) - 1, 1), 10, n_nonzero(record))
    most = min(record.n_components, max(n_fitted(record) - 2, 1))
    if asked not in range(1, most + 1):
        raise OptionError(
            f"-k is {asked!r}, but must be from 1 to {most}: no more than were fitted, and few "
            "enough for a sample to stand out. Leave it out for the default."
        )
    return min(int(asked), n_nonzero(record))


def _blocks(scores: np.ndarray) -> Iterator[np.ndarray]:
    """In float64, a part at a time, since a whole copy of an atlas's scores is large."""
    starts = range(0, len(scores), _BLOCK_ROWS)
    return (scores[start : start + _BLOCK_ROWS].astype(np.float64) for start in starts)


def _moments(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance. Scores of an uncentred fit have a mean and correlate."""
    mean = scores.mean(axis=0, dtype=np.float64)
    scatter = np.sum([(block - mean).T @ (block - mean) for block in _blocks(scores)], axis=0)
    return mean, scatter / (len(scores) - 1)


def _fitted_moments(record: Record, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The same of the fit's scores, from what a projection keeps of the fit."""
    n, center, mean = n_fitted(record), record.attrs["options"]["center"], np.zeros(k)
    if center in ("samples", "none"):
        means = record.vector("fill")  # of the features, which this fit did not subtract
        means -= means.mean() if center == "samples" else 0
        mean = (means / record.vector("scale")).to_numpy() @ record.arrays["loadings"][:, :k]
    return mean, np.diag(eigenvalues(record)[:k]) - n / (n - 1) * np.outer(mean, mean)


def _t2(scores: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis distance."""
    # Components may differ by many decades, so they are brought to one size before inverting.
    size = np.sqrt(np.diag(covariance) + mean**2)
    inverse = np.linalg.pinv(covariance / np.outer(size, size), rtol=1e-12, hermitian=True)
    blocks = ((block - mean) / size for block in _blocks(scores))
    return np.concatenate([np.einsum("ij,ij->i", block @ inverse, block) for block in blocks])


def _new_t2_limit(n: int, k: int, tail: float) -> float:
    """For a sample that was not among the `n` fitted ones, T-squared is a scaled F variable."""
    if not 0 < k < n:
        return np.inf
    beta = betaincinv((n - k) / 2, k / 2, tail)
    return float((n**2 - 1) / n * (1 - beta) / beta)


def _t2_limit(n: int, k: int, tail: float) -> float:
    """For samples that took part in the fit, T-squared is a scaled beta variable, not an F."""
    if not 0 < k < n - 1:
        return float(n)  # T-squared is always below n, so nothing is flagged.
    return float((n - 1) ** 2 / n * betainccinv(k / 2, (n - k - 1) / 2, tail))


def _distances(
    record: Record, scores: np.ndarray, t2_limit: float, tail: float
) -> tuple[np.ndarray, float]:
    """Each sample's distance to the subspace of these scores, and the limit."""
    squared_norm = record.vector("squared_norm").to_numpy(np.float64)
    squares = squared_norm - np.einsum("ij,ij->i", scores, scores, dtype=np.float64)
    # The subtraction leaves rounding error where a sample lies in the subspace.
    rounding = 100 * float(np.finfo(record.attrs["precision"]).eps)
    squares[squares < rounding * squared_norm] = 0
    next_variance = eigenvalues(record)[min(scores.shape[1], record.n_components - 1)]
    squared_limit = max(
        _squared_distance_limit(squares, next_variance, tail),
        rounding * np.median(squared_norm) * t2_limit,
    )
    return np.sqrt(squares), float(np.sqrt(squared_limit))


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
