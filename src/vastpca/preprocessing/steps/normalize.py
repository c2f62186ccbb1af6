"""`--normalize TOTAL` and `median`: each sample scaled to the same total."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.tiles import with_data
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform

_MAX_ROUNDS, _TOLERANCE = 50, 1e-4  # in estimating the features' shares among missing values


@dataclass(frozen=True)
class Normalize(Step):
    """A value that is missing, or whose feature is absent, is allowed its usual share of the total.

    Otherwise the rest would be scaled up to make the total alone, and gaps would look like a batch.
    """

    name, order, sets_scale, needs_pass = "normalize", 20, True, True
    stored_as: ClassVar = {"feature_totals": "input_total", "factors": "factor"}

    total: float
    feature_totals: np.ndarray | None = None  # over the samples, as if none were missing
    factors: np.ndarray | None = None  # On a transposed fit, whose new points have no totals.
    allows_for_gaps: bool = False  # Format 1 did not, and its samples must keep their scores.

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Normalize | None":
        if options.normalize in (None, "quantile"):
            return None
        step = cls(1.0, stage.spread(_feature_totals(stage)), allows_for_gaps=True)
        sizes = step._sizes(stage) if options.normalize == "median" or options.transpose else None
        if sizes is not None and options.normalize == "median":
            step = replace(step, total=float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0)
        else:
            step = replace(step, total=float(options.normalize or 1))
        if sizes is not None and options.transpose:
            return cls(step.total, factors=step._factors(sizes))
        return step

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if options.normalize in (None, "quantile"):
            return stage, 0
        return cls(1, factors=np.ones(len(stage.base.samples))).apply(stage), 1

    def apply(self, stage: Stage) -> Stage:
        known = self.factors
        factors = self._factors(self._sizes(stage)) if known is None else known[stage.rows]
        return stage.then(Transform(_multiply_rows, (factors,), keeps_zero=True))

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        yield f"Each sample was scaled to a total of {self.total:,g}."

    def for_rows(self, rows: np.ndarray) -> "Normalize":
        return self if self.factors is None else replace(self, factors=self.factors[rows])

    def _factors(self, sizes: np.ndarray) -> np.ndarray:
        """A sample of zeros stays as it is."""
        return self.total / np.where(sizes > 0, sizes, self.total)

    def _sizes(self, stage: Stage) -> np.ndarray:
        """What each sample would add up to if it had every feature."""
        (totals, _, missing), usual = stage.measures[0], self.feature_totals
        if (totals < 0).any():
            raise InputError(
                f"Sample {stage.base.samples[totals.argmin()]} adds up to {totals.min():g}, so "
                "these are not counts or intensities. Leave out --normalize."
            )
        assert usual is not None
        lacking = np.delete(usual, stage.columns).sum()
        if self.allows_for_gaps and missing.any():
            lacking = lacking + _over_gaps(stage, totals, usual[stage.columns])[0]
        return _completed(totals, lacking, usual.sum())


def _feature_totals(stage: Stage) -> np.ndarray:
    """With gaps, by iterative proportional fitting of a sample's size times a feature's share."""
    samples, features = stage.measures
    sizes, usual = samples.total, features.total
    for _ in range(_MAX_ROUNDS if samples.missing.any() else 0):
        of_samples, of_features = _over_gaps(stage, sizes, usual)
        before = sizes / (sizes.sum() or 1)
        sizes, usual = (
            _completed(samples.total, of_samples, usual.sum()),
            _completed(features.total, of_features, sizes.sum()),
        )
        if np.allclose(sizes / (sizes.sum() or 1), before, _TOLERANCE, 0):
            break
    return usual


def _completed(totals: np.ndarray, lacking: Any, whole: float) -> np.ndarray:
    share = 1 - lacking / (whole or 1)
    return totals / np.where(share > 1e-9, share, 1)


def _over_gaps(stage: Stage, of_samples: np.ndarray, of_features: np.ndarray) -> list[np.ndarray]:
    """For each sample, the sum of `of_features` over its missing values, and the reverse."""
    function = partial(_gap_products, of_samples, of_features)
    return stage.passes.measure("shares of missing values", stage.source, function)


def _gap_products(
    of_samples: np.ndarray, of_features: np.ndarray, values: Any, samples: slice, features: slice
) -> tuple[np.ndarray, np.ndarray]:
    is_dense = isinstance(values, np.ndarray)
    gaps = np.isnan(values if is_dense else values.data).astype(np.float64)
    gaps = gaps if is_dense else with_data(values, gaps)
    return gaps @ of_features[features], gaps.T @ of_samples[samples]


def _multiply_rows(values: Any, factors: np.ndarray) -> None:
    if isinstance(values, np.ndarray):
        values *= factors[:, None]
    else:
        from vastpca.kernels.jit import csr

        csr.multiply_rows(values.data, values.indptr, factors)
