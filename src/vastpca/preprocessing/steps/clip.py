"""`--clip X`: scaled values limited to X, as by scanpy's `max_value`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vastpca.errors import OptionError
from vastpca.options import Options
from vastpca.preprocessing.scaling import feature_scales
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import FILLING, Step
from vastpca.sources.views.transformed import Transform


@dataclass(frozen=True)
class Clip(Step):
    """It clips in the data's own units, so sparse data stays sparse if zero is within the limits.

    The last step then divides by the scale from before, and centres on the new means.
    """

    name, order = "clip", FILLING

    limit: float
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Clip | None":
        if not _is_asked(options):
            return None
        centre = stage.moments.mean * (options.center == "features")
        scale = feature_scales(stage, stage.moments, options)
        return cls(options.clip or 0, stage.spread(centre), stage.spread(scale))

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if not _is_asked(options):
            return stage, 0
        return cls(1, np.zeros(stage.n_columns), np.ones(stage.n_columns)).apply(stage), 1

    def apply(self, stage: Stage) -> Stage:
        centre, reach = self.centre[stage.columns], self.limit * self.scale[stage.columns]
        keeps_zero = bool((np.abs(centre) <= reach).all())
        clip = Transform(_clip, (), (centre - reach, centre + reach), keeps_zero)
        return replace(stage.then(clip), scale=self.scale)

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield f"Values were clipped at {self.limit:g} times the scale of their feature."


def _is_asked(options: Options) -> bool:
    if options.clip and (options.transpose or options.center in ("samples", "both")):
        raise OptionError("--clip works on scaled features. Leave out --transpose and --center.")
    return options.clip is not None


def _clip(values: Any, low: np.ndarray, high: np.ndarray) -> None:
    if isinstance(values, np.ndarray):
        np.clip(values, low, high, out=values)
    else:
        from vastpca.kernels.jit import csr

        csr.clip_columns(values.data, values.indices, low, high)
