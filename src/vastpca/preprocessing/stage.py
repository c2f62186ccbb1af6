"""Data on its way through the steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.errors import BadValueError, DomainError, InputError
from vastpca.kernels.moments import Moments
from vastpca.preprocessing.measures import Measures, measure_block
from vastpca.preprocessing.passes import Passes
from vastpca.sources.base import Source
from vastpca.sources.views.selected import transpose
from vastpca.sources.views.transformed import Transform, Transformed


def transposed(dataset: Dataset) -> Dataset:
    """Features as the points. Each sheet follows its axis."""
    return replace(
        dataset,
        source=transpose(dataset.source),
        samples=dataset.features,
        features=dataset.samples,
        sheet=dataset.feature_sheet,
        feature_sheet=dataset.sheet,
    )


@dataclass(frozen=True)
class Stage:
    """A dataset after some steps. Nothing is computed until a pass reads `dataset`.

    Transforms are kept apart from the stored values, so that features which a later step leaves
    out are neither read nor transformed.
    """

    base: Dataset
    """Samples x features, before `transforms` and before any transposition."""
    passes: Passes
    columns: np.ndarray
    """Where each feature of `base` is among those that the fit opened; -1 if it is not."""
    n_columns: int
    """How many features the fit opened. A step's arrays over the features are that long."""
    rows: np.ndarray | None = None
    """On a transposed fit: where each sample of `base` is among the result's features."""
    kept: np.ndarray | None = None
    """The positions of the opened features that the fit kept; None while it is under way."""
    is_fitted_data: bool = True
    transforms: tuple[Transform, ...] = ()
    transposed: bool = False
    variability: np.ndarray | None = None
    """Of the opened features, to rank them by if a step has made their variances all equal."""
    scale: np.ndarray | None = None
    """What the opened features are to be divided by, if a step has settled that."""

    @classmethod
    def of(cls, dataset: Dataset, passes: Passes) -> "Stage":
        """The start of a fit."""
        p = len(dataset.features)
        return cls(dataset, passes, np.arange(p), p, np.arange(len(dataset.samples)))

    @cached_property
    def dataset(self) -> Dataset:
        """Points x dimensions, as the steps so far leave them."""
        dataset = self.base
        if self.transforms:
            dataset = replace(dataset, source=Transformed(dataset.source, self.transforms))
        return transposed(dataset) if self.transposed else dataset

    @property
    def source(self) -> Source:
        return self.dataset.source

    @property
    def present(self) -> np.ndarray:
        """Where each dimension is among the result's features, once all selections are made."""
        if self.kept is None:
            return np.arange(self.source.shape[1])
        if self.transposed and self.rows is not None:
            return self.rows
        return np.searchsorted(self.kept, self.columns)

    @cached_property
    def moments(self) -> Moments:
        """Of the dimensions. It costs a pass, which serves until the values change."""
        with self.naming_cells():
            return self.passes.matrix(self.source).moments()

    @cached_property
    def measures(self) -> tuple[Measures, Measures]:
        """Of the points and of the dimensions. It costs a pass too."""
        with self.naming_cells():
            points, dimensions = self.passes.measure("totals", self.source, measure_block)
        return Measures(*points.T), Measures(*dimensions.T)

    @property
    def known_moments(self) -> Moments | None:
        return vars(self).get("moments")

    def with_moments(self, moments: Moments | None) -> "Stage":
        stage = replace(self)
        if moments is not None:
            vars(stage)["moments"] = moments
        return stage

    def take(self, points: Any = None, dimensions: Any = None) -> "Stage":
        """Those at these positions. None keeps a whole axis."""
        samples, features = (dimensions, points) if self.transposed else (points, dimensions)
        stage = replace(
            self,
            base=self.base.take(samples, features),
            columns=self.columns if features is None else self.columns[features],
            rows=self.rows if samples is None or self.rows is None else self.rows[samples],
            transforms=tuple(each.take(samples, features) for each in self.transforms),
        )
        if points is None and dimensions is not None and self.known_moments:
            return stage.with_moments(self.known_moments.take(dimensions))
        return stage

    def then(self, transform: Transform) -> "Stage":
        return replace(self, transforms=(*self.transforms, transform))

    def with_source(self, source: Source) -> "Stage":
        """With other values, points x dimensions, in place of all that was computed so far."""
        source = transpose(source) if self.transposed else source
        return replace(self, base=replace(self.base, source=source), transforms=())

    def relabelled(self, **changes: Any) -> "Stage":
        """With other sheets or notes. The values are the same, so what was measured stays."""
        stage = replace(self, base=replace(self.base, **changes))
        vars(stage).update({k: v for k, v in vars(self).items() if k in ("moments", "measures")})
        return stage

    def with_note(self, note: str) -> "Stage":
        return self.relabelled(notes=(*self.base.notes, note))

    def with_filter(self, axis: str, rule: str, kept: int, left_out: int) -> "Stage":
        """With a record of what a rule left out, for the report."""
        entry: Any = {"axis": axis, "rule": rule, "kept": int(kept), "left_out": int(left_out)}
        return self.relabelled(filters=(*self.base.filters, entry))

    @property
    def has_all_columns(self) -> bool:
        return np.array_equal(self.columns, np.arange(self.n_columns))

    def gather(self, values: np.ndarray) -> np.ndarray:
        """The present features' rows of an array over the opened ones."""
        return values if self.has_all_columns else values[self.columns]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Rows for the present features as rows for all opened ones, with zeros for the rest."""
        if self.has_all_columns:
            return values
        whole = np.zeros((self.n_columns, *values.shape[1:]), values.dtype)
        whole[self.columns] = values
        return whole

    @contextmanager
    def naming_cells(self) -> Iterator[None]:
        """Give the sample and the feature of a bad cell by name: tasks know only positions."""
        try:
            yield
        except BadValueError as error:
            sample, feature = error.sample, error.feature
            if self.transposed and not isinstance(error, DomainError):
                sample, feature = feature, sample
            raise InputError(
                f"The value of sample {self.base.samples[sample]}, feature "
                f"{self.base.features[feature]} {error.problem}"
            ) from None
