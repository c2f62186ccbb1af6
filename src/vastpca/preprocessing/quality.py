"""The measured columns of the sheets, and the conditions that name them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.conditions import needs_measures, selected_where
from vastpca.preprocessing.measures import Measures
from vastpca.preprocessing.stage import Stage

_POSITION = "\0position"


def is_measured(expression: str | None, sheet: pd.DataFrame) -> bool:
    """Whether a condition names a column that has yet to be measured."""
    return bool(expression and needs_measures(expression, sheet))


def with_measured_columns(stage: Stage) -> Stage:
    """`total`, `detected` and `missing` in both sheets, unless a sheet has its own."""
    (samples, features), (n, p), base = stage.measures, stage.source.shape, stage.base
    sheet, feature_sheet = joined(base.sheet, samples, p), joined(base.feature_sheet, features, n)
    return stage.relabelled(sheet=sheet, feature_sheet=feature_sheet)


def filter_samples(stage: Stage) -> Stage:
    """Apply a `--where` that had to wait for the samples to be measured."""
    if not (expression := stage.base.pending_where):
        return stage
    sheet, n = (
        joined(stage.base.sheet, stage.measures[0], len(stage.columns)),
        stage.source.shape[0],
    )
    stage = stage.relabelled(sheet=sheet, pending_where=None)
    keep, notes = selected(stage, expression, "samples")
    stage = (stage if len(keep) == n else stage.take(keep)).relabelled(
        notes=(*stage.base.notes, *notes)
    )
    return stage.with_filter("samples", expression, len(keep), n - len(keep))


def selected(stage: Stage, expression: str, axis: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """The positions of the samples or features that meet a condition, and the notes on it."""
    base, name = stage.base, "sheet" if axis == "samples" else "feature_sheet"
    table = getattr(base, name)
    # Positions ride along as a column, since ids may repeat.
    marked = replace(base, notes=(), **{name: table.assign(**{_POSITION: np.arange(len(table))})})
    chosen = selected_where(marked, expression, axis)
    return getattr(chosen, name)[_POSITION].to_numpy(), chosen.notes


def empty_points(stage: Stage) -> np.ndarray:
    """The positions of those that have no value at all."""
    return np.flatnonzero(stage.measures[0].missing == stage.source.shape[1])


def joined(sheet: pd.DataFrame, measures: Measures, length: int) -> pd.DataFrame:
    own = {str(name).lower() for name in sheet.columns}
    return sheet.assign(**{k: v for k, v in measures.columns(length).items() if k not in own})
