"""Too many points to draw one by one: an image of them, or a sample."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from vastpca.analysis.statistics import reciprocal

MOST_POINTS = 20_000
_CELLS, _COARSE_CELLS = 250, 50
_LONELY = 3  # With no more points than this in a coarse cell, each is drawn as a dot.


def chance() -> np.random.Generator:
    """The same draws every time. Under a common seed they could echo a user's simulated data."""
    return np.random.default_rng(0x5CA77E2)


def draw_density(ax: Axes, points: np.ndarray, rgba: np.ndarray) -> None:
    """Opacity follows the logarithm of a cell's count; its colour is that of its last point.

    A blend of their colours would be one that the legend does not have.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    span = np.where(high > low, high - low, 1)

    def cell_of_each(cells: int) -> np.ndarray:
        column, row = np.minimum((points - low) / span * cells, cells - 1).astype(int).T
        return row * cells + column

    cell = cell_of_each(_CELLS)
    counts = np.bincount(cell, minlength=_CELLS**2)
    last = np.zeros(_CELLS**2, int)
    np.maximum.at(last, cell, np.arange(len(cell)))
    pixels = rgba[last]
    pixels[:, 3] = (counts > 0) * (0.1 + 0.9 * (np.log1p(counts) / np.log1p(counts.max())) ** 1.5)

    (left, bottom), (right, top) = low, low + span
    image = ax.imshow(
        pixels.reshape(_CELLS, _CELLS, 4),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect=ax.get_aspect(),
        interpolation="nearest",
        zorder=1,
    )
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()

    coarse = cell_of_each(_COARSE_CELLS)
    lonely = np.bincount(coarse)[coarse] <= _LONELY
    x, y = points[lonely].T
    ax.scatter(x, y, s=3, c=rgba[lonely], linewidths=0, rasterized=True)


def thinned(oddness: np.ndarray, limit: int) -> np.ndarray:
    """The positions of `limit` points at most: a fifth are the oddest, the rest are random."""
    if len(oddness) <= limit:
        return np.arange(len(oddness))
    ranked = np.argpartition(-oddness, limit // 5)
    oddest, others = ranked[: limit // 5], ranked[limit // 5 :]
    drawn = chance().choice(others, limit - len(oddest), replace=False)
    return np.sort(np.concatenate([oddest, drawn]))


def excess(outliers: pd.DataFrame) -> np.ndarray:
    """How near each sample of a table of outliers comes to a limit: over 1 is beyond it."""
    within = outliers.t2.to_numpy() * reciprocal(outliers.t2_limit)
    away = outliers.distance.to_numpy() * reciprocal(outliers.distance_limit)
    return np.maximum(within, away**2)


def worst_outliers(outliers: pd.DataFrame) -> np.ndarray:
    """The positions of the flagged samples, the furthest out first."""
    flagged = np.flatnonzero(outliers.outlier)
    return flagged[np.argsort(-excess(outliers)[flagged], kind="stable")]
