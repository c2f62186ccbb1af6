"""The logarithms of `--log`, with their domains and inverses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Log(NamedTuple):
    """`factor * function(x)`, defined for x between `low` and `high`, both excluded."""

    formula: str
    function: Callable[..., Any]
    inverse: Callable[[np.ndarray], np.ndarray]
    factor: float = 1.0
    low: float = 0.0
    high: float = np.inf

    @property
    def keeps_zero(self) -> bool:
        return self.low < 0

    def __call__(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        logged = self.function(values, out=out)
        if self.factor != 1:
            logged *= self.factor
        return logged

    def undo(self, values: np.ndarray) -> np.ndarray:
        return self.inverse(values / self.factor)


def _logit(values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.log2(values / (1 - values), out=out)


LOGS = {
    "log2": Log("log2(x)", np.log2, np.exp2),
    "log2p1": Log("log2(x + 1)", np.log1p, np.expm1, float(1 / np.log(2)), low=-1.0),
    "log1p": Log("ln(x + 1)", np.log1p, np.expm1, low=-1.0),
    "logit": Log("log2(x / (1 - x))", _logit, lambda m: 1 / (1 + np.exp2(-m)), high=1.0),
}
