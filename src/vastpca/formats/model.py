"""What a format yields, and what a job receives."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import listing
from vastpca.sources.base import Source
from vastpca.sources.views import select


@dataclass(frozen=True)
class Axis:
    """The ids of the rows or the columns, as text, and what the file says about each."""

    labels: pd.Index | None = None
    annotations: pd.DataFrame | None = None  # by position

    def take(self, positions: np.ndarray) -> "Axis":
        labels, table = self.labels, self.annotations
        return Axis(
            None if labels is None else labels[positions],
            None if table is None else table.iloc[positions].reset_index(drop=True),
        )


@dataclass(frozen=True)
class Stored:
    """One matrix as its file or object has it, before anything is oriented or joined."""

    name: str  # for messages: the location without credentials, or the object's type
    format: str  # such as "GEO series matrix"
    source: Source
    rows: Axis = field(default_factory=Axis)
    columns: Axis = field(default_factory=Axis)
    samples: str | None = None  # "rows" or "columns", if the format or dimension names say
    evidence: str = ""  # why, such as "GCTX stores samples in rows"
    dataset: str | None = None  # the array inside the file
    notes: tuple[str, ...] = ()  # what was set aside, as sentences for the user
    # The positions of the "rows" and "columns" with no value, where opening has read them all.
    empty: dict[str, np.ndarray] = field(default_factory=dict)

    def without(self, axis: str, positions: np.ndarray, reason: str) -> "Stored":
        """With these labelled rows or columns set aside, and a note that names them."""
        whole: Axis = getattr(self, axis)
        assert whole.labels is not None, "positions would no longer serve as ids"
        kept = np.delete(np.arange(len(whole.labels)), positions)
        rows, columns = (kept, None) if axis == "rows" else (None, kept)
        ids = listing(whole.labels[positions])
        return replace(
            self,
            source=select(self.source, rows, columns),
            rows=self.rows if rows is None else whole.take(rows),
            columns=self.columns if columns is None else whole.take(columns),
            notes=(*self.notes, f"{axis.title()} of {self.name} set aside {reason}: {ids}."),
            empty=self.empty | {axis: np.flatnonzero(np.isin(kept, self.empty.get(axis, ())))},
        )


@dataclass(frozen=True)
class Part:
    """What was understood of one input."""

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


@dataclass(frozen=True)
class Dataset:
    """All inputs as one labelled samples x features matrix. Unlabelled axes have positions."""

    source: Source
    samples: pd.Index
    features: pd.Index
    sheet: pd.DataFrame  # one row a sample, in order; it may have no columns
    parts: tuple[Part, ...]
    notes: tuple[str, ...] = ()  # what was left out or did not match, for the user
    logs: np.ndarray | None = None  # per sample, its file's own log setting: a name, "none" or ""
    origins: np.ndarray | None = None  # per sample, its file's position among the parts
    places: tuple[Any, Any] = (None, None)  # of both axes in the data as opened; None for all

    def take(self, samples: Any = None, features: Any = None) -> "Dataset":
        """The samples and features at these positions; None keeps a whole axis."""
        rows = slice(None) if samples is None else samples
        return replace(
            self,
            source=select(self.source, samples, features),
            samples=self.samples[rows],
            features=self.features if features is None else self.features[features],
            sheet=self.sheet.iloc[rows],
            logs=None if self.logs is None else self.logs[rows],
            origins=None if self.origins is None else self.origins[rows],
            places=(_within(self.places[0], samples), _within(self.places[1], features)),
        )

    def noting(self, note: str) -> "Dataset":
        return replace(self, notes=(*self.notes, note))


def _within(places: Any, chosen: Any) -> Any:
    if places is None or chosen is None:
        return chosen if places is None else places
    return places[chosen]
