"""Batch effects, regressed out of each feature as by limma's `removeBatchEffect`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vastpca.errors import InputError
from vastpca.preprocessing import design
from vastpca.preprocessing.design import Term
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform


@dataclass(frozen=True)
class RegressBatch(Step):
    """The batch's columns are centred, so each feature keeps its mean."""

    name, order = "regress_batch", 50

    batch: list[Term]
    protect: list[Term]
    coefficients: np.ndarray  # opened features x (intercept, protected columns, batch columns)

    corrects: ClassVar[bool] = True

    @classmethod
    def on(
        cls, stage: Stage, batch: list[Term], protect: list[Term], mean: np.ndarray
    ) -> "RegressBatch":
        """Least squares on each feature's observed values. `mean` is near the features' means."""
        sheet = stage.base.sheet
        columns = np.column_stack([np.ones(len(sheet)), design.encode(protect + batch, sheet)])
        basis, sizes, turn = np.linalg.svd(columns, full_matrices=False)
        rank = int((sizes > design.NEGLIGIBLE * sizes[0]).sum())
        with stage.naming_cells():
            coordinates, _ = stage.passes.regress(
                "batch effects", stage.source, mean, np.ones(len(mean)), basis[:, :rank], axis=1
            )
        coefficients = coordinates / sizes[:rank] @ turn[:rank]
        coefficients[:, 0] += mean
        return cls(batch, protect, stage.spread(coefficients))

    def apply(self, stage: Stage) -> Stage:
        sheet = stage.base.sheet
        for term in self.batch:
            if term["column"] not in sheet or (
                term["levels"] and (design.level_codes(term, sheet) < 0).any()
            ):
                raise InputError(
                    f"The fitted data was corrected for {term['column']}, so each new sample needs "
                    "one of the fit's batches. Give a --sheet with that column."
                )
        effects = self.coefficients[stage.columns, 1 + design.width(self.protect) :]
        return stage.then(Transform(_subtract, (design.encode(self.batch, sheet),), (effects,)))

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        protected = f", protecting {design.names(self.protect)}" if self.protect else ""
        batch = design.names(self.batch)
        yield f"The effect of {batch} was regressed out of each feature{protected}."


def _subtract(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    values -= left @ right.T
