"""The logarithms that users can ask for."""

from typing import NamedTuple

import numpy as np


class Log(NamedTuple):
    """`factor * function(x)`, defined for x above `floor`."""

    function: np.ufunc
    factor: float
    floor: float

    @property
    def keeps_zero(self) -> bool:
        return self.floor < 0

    def __call__(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        logged = self.function(values, out=out)
        if self.factor != 1:
            logged *= self.factor
        return logged


LOGS = {
    "log2": Log(np.log2, 1.0, 0.0),
    "log2p1": Log(np.log1p, float(1 / np.log(2)), -1.0),
    "log1p": Log(np.log1p, 1.0, -1.0),
}
