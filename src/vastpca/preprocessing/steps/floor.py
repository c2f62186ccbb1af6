"""`--floor X`: values below X are raised to it, so that a log can take them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform


@dataclass(frozen=True)
class Floor(Step):
    name, order, sets_scale = "floor", 30, True

    floor: float

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Floor | None":
        return None if options.floor is None else cls(options.floor)

    def apply(self, stage: Stage) -> Stage:
        return stage.then(Transform(partial(_raise_to, self.floor), keeps_zero=self.floor <= 0))

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield f"Values below {self.floor:g} were raised to it."


def _raise_to(floor: float, values: Any) -> None:
    cells = values if isinstance(values, np.ndarray) else values.data
    np.maximum(cells, floor, out=cells)
