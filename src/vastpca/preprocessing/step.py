"""What every step of the preprocessing can do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vastpca.errors import InputError
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage

# Steps before this order give values that stand alone, which `convert` and `correct` write.
# Those from it on serve the solver.
FILLING = 100


class Step:
    """A fitted step: a frozen dataclass whose fields are NumPy arrays or JSON, and are stored.

    A fit calls `fit` and then `apply`, and other data gets the same `apply`.
    """

    name: ClassVar[str]
    """In stores, so it can never change."""
    order: ClassVar[int]
    """Steps run from the lowest to the highest."""
    sets_scale: ClassVar[bool] = False
    """Whether `--log none` says that new data has had this step already."""
    needs_pass: ClassVar[bool] = False
    """Whether `apply` may read the data, so that a working copy pays."""
    stored_as: ClassVar[dict[str, str]] = {}
    """The fields that are documented arrays in the root of a result, with their names there."""

    @property
    def corrects(self) -> bool:
        """Whether it moves samples by what they are, so that data without it is not comparable."""
        return False

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Step | None":
        """The step for this data, or None if the options do not ask for it."""
        return None

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        """For planning, without reading: a stage that costs the same, and the passes of `fit`."""
        step = cls.fit(stage, options)
        return step.apply(stage) if step else stage, 0

    def apply(self, stage: Stage) -> Stage:
        return stage

    def undo(self, values: np.ndarray) -> np.ndarray | None:
        """Dense values as they were before the step, or None if they cannot be told."""
        return None

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        """Sentences for a methods section, given what the result's two axes are called."""
        raise NotImplementedError

    def for_rows(self, rows: np.ndarray) -> "Step":
        """With only what concerns these samples, which a transposed fit kept."""
        return self


@dataclass(frozen=True)
class Described(Step):
    """Something that was done to the fitted data only, and is kept for the methods."""

    name, order = "described", 0

    sentence: str
    needed: bool = False  # Other data is not comparable without it.

    @property
    def corrects(self) -> bool:
        return self.needed

    def apply(self, stage: Stage) -> Stage:
        if self.needed and not stage.is_fitted_data:
            raise InputError(
                f"The fitted data was corrected in a way that cannot be repeated on other data: "
                f"{self.sentence} Fit the data as it was before, and correct the batches in that "
                "fit or from it."
            )
        return stage

    def undo(self, values: np.ndarray) -> np.ndarray | None:
        return None if self.needed else values

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield self.sentence
