"""`--normalize TOTAL`: each sample scaled to the same total."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from vastpca.errors import InputError
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform


@dataclass(frozen=True)
class Normalize(Step):
    name, order, sets_scale = "normalize", 20, True
    stored_as: ClassVar = {"feature_totals": "input_total", "factors": "factor"}

    total: float
    feature_totals: np.ndarray | None = None  # They give the share of features that are absent.
    factors: np.ndarray | None = None  # On a transposed fit, whose new points have no totals.

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Normalize | None":
        if options.normalize is None:
            return None
        step = cls(options.normalize)
        if options.transpose:
            return replace(step, factors=step._factors(stage))
        return replace(step, feature_totals=stage.spread(stage.totals[1]))

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if options.normalize is None:
            return stage, 0
        return cls(1, factors=np.ones(len(stage.base.samples))).apply(stage), 1

    def apply(self, stage: Stage) -> Stage:
        factors = self._factors(stage) if self.factors is None else self.factors[stage.rows]
        return stage.then(Transform(_multiply_rows, (factors,), keeps_zero=True))

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield f"Each sample was scaled to a total of {self.total:,g}."

    def for_rows(self, rows: np.ndarray) -> "Normalize":
        return self if self.factors is None else replace(self, factors=self.factors[rows])

    def _factors(self, stage: Stage) -> np.ndarray:
        """An empty sample stays empty. Absent features keep the share that they had in the fit."""
        totals, counts = stage.totals[0], self.feature_totals
        if (totals < 0).any():
            raise InputError(
                f"Sample {stage.base.samples[totals.argmin()]} adds up to {totals.min():g}, so "
                "these are not counts or intensities. Leave out --normalize."
            )
        absent = 0 if counts is None else np.delete(counts, stage.columns).sum()
        share = 1 - absent / counts.sum() if absent and counts is not None else 1
        return share * self.total / np.where(totals > 0, totals, self.total)


def _multiply_rows(values: Any, factors: np.ndarray) -> None:
    if isinstance(values, np.ndarray):
        values *= factors[:, None]
    else:
        values.data *= np.repeat(factors, np.diff(values.indptr))
