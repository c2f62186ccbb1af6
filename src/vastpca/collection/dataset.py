"""`Dataset`: all inputs of a job as one labelled samples x features matrix."""

from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from vastpca.sources.base import Source
from vastpca.sources.views.selected import select


@dataclass(frozen=True)
class Part:
    """How one input was read, for summaries and provenance."""

    name: str
    format: str
    dataset: str | None
    n_samples: int
    n_features: int
    samples: str  # "rows" or "columns"
    evidence: str
    features_kept: int
    log: str | None = None

    def __str__(self) -> str:
        inside = f", {self.dataset}" if self.dataset else ""
        kept = f" ({self.features_kept:,} kept)" if self.features_kept != self.n_features else ""
        log = f"; log: {self.log}" if self.log else ""
        return (
            f"{self.name} ({self.format}{inside}): {self.n_samples:,} samples x "
            f"{self.n_features:,} features{kept}; samples in {self.samples} ({self.evidence}){log}"
        )


class Filter(TypedDict):
    """How many samples or features one rule kept."""

    axis: str  # "samples" or "features"
    rule: str
    kept: int
    left_out: int


@dataclass(frozen=True)
class Dataset:
    """A lazy matrix with its labels and annotations. An axis without labels has a RangeIndex."""

    source: Source
    samples: pd.Index
    features: pd.Index
    sheet: pd.DataFrame  # one row a sample, in order; it may have no columns
    parts: tuple[Part, ...]
    notes: tuple[str, ...] = ()  # what was left out or did not match, for the user
    logs: np.ndarray | None = None  # per sample, its file's own log setting: a name, "none" or ""
    part_index: np.ndarray | None = None  # per sample, its file's position among the parts
    feature_sheet: pd.DataFrame = field(default_factory=pd.DataFrame)  # one row a feature
    grid: tuple[str, ...] = ()  # a field's dimensions, whose coordinates are in `feature_sheet`
    filters: tuple[Filter, ...] = ()
    chosen_copies: tuple[str, ...] = ()  # what --duplicates most-variable kept, to keep it again
    logged: tuple[str, ...] = ()  # the inputs that say they are logged, and have no log setting
    pending_where: str | None = None  # --where, if it has to wait for measured columns

    def __post_init__(self) -> None:
        if not len(self.feature_sheet.columns):
            object.__setattr__(self, "feature_sheet", pd.DataFrame(index=self.features))

    def take(self, samples: Any = None, features: Any = None) -> "Dataset":
        """The samples and features at these positions; None keeps a whole axis."""
        rows, columns = (slice(None) if at is None else at for at in (samples, features))
        return replace(
            self,
            source=select(self.source, samples, features),
            samples=self.samples[rows],
            features=self.features if features is None else self.features[columns],
            feature_sheet=self.feature_sheet.iloc[columns],
            sheet=self.sheet.iloc[rows],
            logs=None if self.logs is None else self.logs[rows],
            part_index=None if self.part_index is None else self.part_index[rows],
        )

    def with_note(self, note: str) -> "Dataset":
        return replace(self, notes=(*self.notes, note))

    def filtered(self, axis: str, kept: np.ndarray, rule: str) -> "Dataset":
        """The "samples" or "features" at these positions, with the others counted in `filters`."""
        left_out = len(getattr(self, axis)) - len(kept)
        entry = Filter(axis=axis, rule=rule, kept=len(kept), left_out=left_out)
        return replace(self.take(**{axis: kept}), filters=(*self.filters, entry))
