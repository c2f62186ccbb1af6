"""The sign convention: the largest loading of a component is positive."""

import numpy as np

# Loadings this close to the largest tie with it, so that rounding cannot change the choice.
_TIE = 1e-4


def pivots(vectors: np.ndarray) -> np.ndarray:
    """For each column, its largest magnitude, with the sign of the first entry that ties with it.

    The pivots of stacked pivots are those of the whole, so pieces can be reduced apart.
    """
    sizes = np.abs(vectors)
    largest = sizes.max(axis=0)
    first = (sizes >= largest * (1 - _TIE)).argmax(axis=0)
    return np.copysign(largest, vectors[first, np.arange(vectors.shape[1])])


def signs(vectors: np.ndarray) -> np.ndarray:
    return np.where(pivots(vectors) < 0, -1.0, 1.0)
