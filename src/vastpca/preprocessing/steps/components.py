"""`correct --remove-pcs`: the data less some components of a fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vastpca.errors import listing
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.preprocessing.steps.scores import scores_of
from vastpca.preprocessing.steps.standardize import Standardize
from vastpca.sources.views.low_rank import LowRank, Subtracted


@dataclass(frozen=True)
class RemoveComponents(Step):
    """It holds what it needs of that fit, so that new samples lose their own scores too."""

    name, order, needs_pass = "remove_components", 90, True

    components: list[str]
    loadings: np.ndarray
    fill: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    center: str

    def apply(self, stage: Stage) -> Stage:
        scores = scores_of(stage, self._standardize, self.loadings, len(self.components)).values
        return self.subtract(stage, scores)

    def subtract(self, stage: Stage, scores: np.ndarray) -> Stage:
        directions = self._standardize.unscaled(self.loadings)[stage.present]
        return stage.with_source(Subtracted(stage.source, LowRank(scores, directions)))

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield f"{listing(self.components)} of a PCA of these values were subtracted."

    @property
    def _standardize(self) -> Standardize:
        return Standardize(self.fill, self.mean, self.scale, self.center, True, "mean", 0)
