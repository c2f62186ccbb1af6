"""Arithmetic and checks that several analyses share."""

import numpy as np
from numpy.typing import ArrayLike

from vastpca.errors import OptionError


def reciprocal(values: ArrayLike) -> np.ndarray:
    """1 / x, with 0 for 0: an empty component or a constant feature then yields zeros."""
    values = np.asarray(values, dtype=np.float64)
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def false_discovery_rates(p_values: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's q-values."""
    from scipy.stats import false_discovery_control

    p_values = np.asarray(p_values, dtype=np.float64)
    return false_discovery_control(p_values) if p_values.size else p_values


def check_share(value: float, flag: str) -> None:
    if not 0 < value <= 1:
        raise OptionError(f"{flag} is {value!r}, but must be above 0 and at most 1.")
