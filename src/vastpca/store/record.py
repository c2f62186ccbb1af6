"""Everything that a fit found, as labelled tables, in memory or read from a store on demand."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.formats.text.cells import TEXT
from vastpca.sources.pieces import cut

if TYPE_CHECKING:
    from vastpca.option_types import StoredOptions

DIMENSIONS = {
    "scores": ("sample", "component"),
    "loadings": ("feature", "component"),
    "explained_variance": ("component",),
    "explained_variance_ratio": ("component",),
    "singular_values": ("component",),
    "residual": ("component",),
    "mean": ("feature",),
    "scale": ("feature",),
    "fill": ("feature",),
    "feature_variance": ("feature",),
    "squared_norm": ("sample",),
    "sample": ("sample",),
    "feature": ("feature",),
    "component": ("component",),
}
# What format 1 stored for some fits, to repeat their preprocessing on other data.
OPTIONAL_DIMENSIONS = {
    "sample_mean": ("sample",),
    "factor": ("feature",),
    "input_feature": ("input_feature",),
    "input_kept": ("input_feature",),
    "input_total": ("input_feature",),
    "gap_mean": ("feature",),
    "gap_scale": ("feature",),
    "gap_loadings": ("feature", "gap_component"),
}
ALL_DIMENSIONS = DIMENSIONS | OPTIONAL_DIMENSIONS
LABEL_ROWS = 100_000  # The most labels that are Python strings at once.


class InputSummary(TypedDict):
    """What was understood of one input: the fields of `collection.dataset.Part`."""

    name: str
    format: str
    dataset: str | None
    n_samples: int
    n_features: int
    samples: str
    evidence: str
    features_kept: int
    log: str | None


class Attributes(TypedDict):
    """How a result came about, as JSON. A store of a matrix has only some of these keys."""

    format_version: int
    total_variance: float
    solver: str
    precision: str
    passes: int
    seconds: float
    options: "StoredOptions"
    command: str | None
    preprocessing: NotRequired[list[dict[str, Any]]]  # Format 1 has only `options`.
    inputs: list[InputSummary]
    input_locations: list[dict[str, str]] | None
    fingerprints: dict[str, Any]
    notes: list[str]
    missing_values: int
    value_scales: list[Any]
    coverage: NotRequired[float]
    grid: NotRequired[list[str]]
    filters: NotRequired[list[dict[str, Any]]]
    batch_variance: NotRequired[dict[str, float]]
    projected_from: NotRequired[dict[str, Any]]
    chosen_copies: NotRequired[list[str]]
    working_copy: NotRequired[dict[str, Any]]
    versions: dict[str, str]


class Record:
    """The arrays of `DIMENSIONS`, the sheets, and the attributes that tell how they arose.

    An array is anything that slices as NumPy's do, so a store's arrays load only when used.
    A sheet is a frame with one row a sample or feature, or a function that loads it.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        attrs: Mapping[str, Any],
        sheet: Any = None,
        location: str | None = None,
        feature_sheet: Any = None,
    ) -> None:
        self.arrays, self.location, self._sheet = arrays, location, sheet
        self._feature_sheet = feature_sheet
        self.attrs = cast(Attributes, attrs)

    @property
    def n_samples(self) -> int:
        return self.arrays["scores"].shape[0]

    @property
    def n_features(self) -> int:
        return self.arrays["loadings"].shape[0]

    @property
    def n_components(self) -> int:
        return self.arrays["scores"].shape[1]

    @property
    def total_variance(self) -> float:
        return self.attrs["total_variance"]

    @cached_property
    def samples(self) -> pd.Index:
        return self.labels("sample")

    @cached_property
    def features(self) -> pd.Index:
        return self.labels("feature")

    @cached_property
    def components(self) -> pd.Index:
        return self.labels("component")

    @cached_property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame(self.arrays["scores"][:], self.samples, self.components, copy=False)

    @cached_property
    def loadings(self) -> pd.DataFrame:
        return pd.DataFrame(self.arrays["loadings"][:], self.features, self.components, copy=False)

    @cached_property
    def sheet(self) -> pd.DataFrame:
        return _indexed(self._sheet, self.samples)

    @cached_property
    def feature_sheet(self) -> pd.DataFrame:
        return _indexed(self._feature_sheet, self.features)

    def with_sheet(self, sheet: pd.DataFrame) -> "Record":
        """The same with other annotations of the samples."""
        return Record(self.arrays, self.attrs, sheet, self.location, self._feature_sheet)

    def vector(self, name: str) -> pd.Series:
        """A one-dimensional array, with its labels."""
        (dimension,) = DIMENSIONS[name]
        return pd.Series(self.arrays[name][:], getattr(self, dimension + "s"), name=name)

    def column(self, name: str, component: int) -> np.ndarray:
        """One component of `scores` or `loadings`, counted from 0, without reading the others."""
        return np.asarray(self.arrays[name][:, component])

    def labels(self, dimension: str) -> pd.Index:
        """Few labels are in pandas' usual type for text. Many stay in Arrow, to save memory."""
        labels = self.arrays[dimension]
        if labels.dtype.kind != "O":
            labels = pd.Index(labels[:])
        elif len(labels) <= LABEL_ROWS:
            labels = pd.Index(np.asarray(labels[:]))
        elif not isinstance(labels, pd.Index):
            parts = cut(slice(0, len(labels)), LABEL_ROWS)
            text = pa.chunked_array([pa.array(labels[rows], pa.large_string()) for rows in parts])
            labels = pd.Index(pd.array(text, TEXT))
        return labels.rename(dimension)


def _indexed(sheet: Any, labels: pd.Index) -> pd.DataFrame:
    sheet = sheet() if callable(sheet) else sheet
    if sheet is None:
        return pd.DataFrame(index=labels)
    sheet = sheet.copy(deep=False)  # `set_axis` would copy the columns on pandas 2.
    sheet.index = labels
    return sheet
