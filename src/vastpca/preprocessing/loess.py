"""A smooth curve through points, as R's `loess` draws it by default.

The method is that of Cleveland and Grosse (1991), "Computational methods for local regression":
local quadratics at a few knots, and cubic interpolation between them. Seurat and scanpy use this
approximation, and a fit at every point would rank a few genes differently.
"""

from collections.abc import Iterator

import numpy as np

_CELL = 0.2  # An interval between knots holds at most this share of a neighbourhood's points.
_MARGIN = 0.005  # of the range, between the outer knots and the data


def loess(x: np.ndarray, y: np.ndarray, span: float) -> np.ndarray:
    """The curve at each x. Each local fit takes the nearest `span` of the points."""
    from scipy.interpolate import CubicHermiteSpline

    # Equal values stay together in the tree, so rounding error must not tell them apart.
    x = x.round(11)
    ordered, distinct = np.sort(x), np.unique(x)
    if len(distinct) == 1:
        return np.full(len(x), y.mean())
    count, margin = max(int(len(x) * span + 1e-5), 1), _MARGIN * np.ptp(x)
    ends = distinct[0] - margin, distinct[-1] + margin
    knots = np.unique([*ends, *_medians(ordered, int(len(x) * span * _CELL))])
    fits = [_local_fit(x - knot, y, _radius(x - knot, distinct - knot, count)) for knot in knots]
    return CubicHermiteSpline(knots, *np.transpose(fits))(x)


def _medians(ordered: np.ndarray, most: int) -> Iterator[float]:
    """The cuts of a k-d tree, whose leaves have at most so many points or a single value."""
    if len(ordered) <= most:
        return
    if not (changes := np.flatnonzero(np.diff(ordered))).size:
        yield ordered[0]
        return
    # Equal values stay together, so the cut moves to the nearest change, upwards on a tie.
    cut = changes[np.abs(changes - (len(ordered) - 1) // 2 - 0.25).argmin()]
    yield ordered[cut]
    yield from _medians(ordered[: cut + 1], most)
    yield from _medians(ordered[cut + 1 :], most)


def _radius(offsets: np.ndarray, distinct: np.ndarray, count: int) -> float:
    """That of the nearest points, widened until it holds the three values that fix a quadratic.

    Rare genes of a small batch have only a few different means. R's loess gives up there.
    """
    if len(distinct) <= 3:
        return 2 * np.abs(distinct).max()
    nearest = np.partition(np.abs(offsets), count - 1)[count - 1]
    return max(nearest, np.partition(np.abs(distinct), 3)[3])


def _local_fit(offsets: np.ndarray, y: np.ndarray, radius: float) -> np.ndarray:
    """The value and the slope at offset 0 of a quadratic fit with tricube weights."""
    near = np.abs(offsets) < radius
    scaled = offsets[near] / radius
    roots = (1 - np.abs(scaled) ** 3) ** 1.5
    design = np.vander(scaled, 3, increasing=True) * roots[:, None]
    return np.linalg.lstsq(design, y[near] * roots)[0][:2] / [1, radius]
