"""Features chosen by `--features`, and what all steps that choose features share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step


@dataclass(frozen=True)
class Selection(Step):
    name, order = "selection", 60

    keep: np.ndarray  # Boolean, over the opened features
    sentence: str
    notes: tuple[str, ...] = ()  # for the fit's summary

    @classmethod
    def of(cls, stage: Stage, positions: np.ndarray, sentence: str, *notes: str) -> "Selection":
        keep = np.zeros(stage.n_columns, bool)
        keep[stage.columns[positions]] = True
        return cls(keep, sentence, notes)

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Selection | None":
        if options.features is None:
            return None
        have = stage.base.features.astype(str)
        if isinstance(options.features, np.ndarray):  # a mask over the opened features
            keep = np.flatnonzero(options.features[stage.columns])
            wanted = have[keep]
        else:
            wanted = pd.Index(options.features).unique()
            keep = np.flatnonzero(have.isin(wanted))
        if not keep.size:
            raise InputError(
                f"None of the --features ({listing(wanted, 3)}) is in the data, whose features are "
                f"{listing(have, 3)}. List them by the same kind of id."
            )
        notes = [f"Kept the {keep.size:,} listed features."]
        if len(unknown := wanted[~wanted.isin(have)]):
            notes += [f"{len(unknown):,} listed features are not in the data: {listing(unknown)}."]
        return cls.of(stage, keep, f"The {keep.size:,} features of a list were kept.", *notes)

    def apply(self, stage: Stage) -> Stage:
        # New points on a transposed fit are features, and all of them get their scores.
        if stage.rows is not None and not stage.is_fitted_data:
            return stage
        before, keep = len(stage.columns), np.flatnonzero(self.keep[stage.columns])
        stage = stage if len(keep) == before else stage.take(dimensions=keep)
        if stage.kept is None:
            stage = stage.relabelled(notes=(*stage.base.notes, *self.notes))
            return stage.with_filter("features", self.rule, len(keep), before - len(keep))
        return stage

    @property
    def rule(self) -> str:
        if not self.sentence:
            return "no value"
        return {"selection": "--features", "variable": "--top-variable"}.get(self.name, self.name)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield from filter(None, [self.sentence])
