"""The last step: fill missing values with means, centre, and scale.

Its statistics usually come from the solver's own first pass, and it is applied inside the
products, so that sparse data stays sparse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from vastpca.errors import InputError
from vastpca.kernels.block import Standardization
from vastpca.kernels.moments import Moments
from vastpca.options import Options
from vastpca.preprocessing.scaling import feature_scales, feature_weights
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import FILLING, Step
from vastpca.sources.base import Source
from vastpca.sources.views.low_rank import LowRank
from vastpca.streaming.profile import Profile, Standardizer

_LEAST_WEIGHT = 1e-16


@dataclass(frozen=True)
class Standardize(Step):
    """`(x - sample_mean - mean) / scale` over the result's features. A missing x is `fill`."""

    name, order = "standardize", FILLING + 20
    stored_as: ClassVar = {name: name for name in ("fill", "mean", "scale", "sample_mean")}

    fill: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    center: str
    scaled: bool
    missing: str
    n_filled: int
    sample_mean: np.ndarray | None = None  # of the fitted samples
    scale_by: str = "sd"
    weights: str | None = None

    @classmethod
    def of(cls, profile: Profile, n_filled: int, options: Options) -> "Standardize":
        fill, mean, weight, sample_mean = profile.standardization
        scale = np.ones(len(mean)) if weight is None else 1 / weight
        settings = options.center, options.scale, options.missing
        return cls(
            fill, mean, scale, *settings, n_filled, sample_mean, options.scale_by, options.weights
        )

    @property
    def centres_samples(self) -> bool:
        return self.center in ("samples", "both")

    def standardization(self, stage: Stage) -> Standardization:
        """What the kernels apply to this data. Centring its samples costs a pass."""
        fill, mean, scale = (each[stage.present] for each in (self.fill, self.mean, self.scale))
        sample_mean = _sample_means(stage, fill) - mean.mean() if self.centres_samples else None
        return Standardization(fill, mean, None if (scale == 1).all() else 1 / scale, sample_mean)

    def restore(
        self, scores: np.ndarray, loadings: np.ndarray, features: Any = slice(None)
    ) -> LowRank:
        """The values that have these scores, given these features' rows of the loadings."""
        left, right = scores, self.unscaled(loadings, features)
        if self.sample_mean is not None:
            left = np.column_stack([left, self.sample_mean])
            right = np.column_stack([right, np.ones(len(right))])
        return LowRank(left, right.astype(left.dtype), self.mean[features])

    def unscaled(self, loadings: np.ndarray, features: Any = slice(None)) -> np.ndarray:
        """Directions in the units of the data."""
        return loadings * self.scale[features, None]

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        if self.missing == "drop":
            yield f"Any {dimension} with a missing value was left out."
        elif self.n_filled:
            count = self.n_filled
            yield f"Missing values ({count:,}) were replaced by the mean of their {dimension}."
        centred = {"features": dimension, "samples": point, "both": f"{point} and each {dimension}"}
        which = centred.get(self.center)
        yield f"Each {which} was centred on its mean." if which else "Nothing was centred."
        if self.scale_by == "binomial":
            yield f"Each {dimension} was divided by √(2p(1 - p)), with p half its mean dosage."
        elif self.scaled:
            yield f"Each {dimension} was scaled to unit variance."
        else:
            yield f"The {dimension}s were not scaled."
        if self.weights:
            weight = (
                "the cosine of its latitude" if self.weights == "coslat" else f"its {self.weights}"
            )
            yield f"Each {dimension} was multiplied by the square root of {weight}."


@dataclass(frozen=True)
class Prepared:
    """What a solver starts from: the data before this step, and what is known of its moments."""

    stage: Stage
    standardizer: Standardizer
    moments: Moments | None = None
    by_sample: Standardization | None = None  # if samples are centred; the moments follow that
    scale: np.ndarray | None = None  # if it is not the standardizer's own

    @classmethod
    def of(cls, stage: Stage, options: Options) -> "Prepared":
        """Runs the passes that the solver's first one cannot stand in for."""
        standardizer = Standardizer(
            stage.source.shape[0],
            center=options.center in ("features", "both"),
            scale=options.scale,
            refuse_missing=options.missing == "error",
        )
        prepared, moments = cls(stage, standardizer), stage.known_moments
        if (
            standardizer.refuse_missing
            and moments
            and moments.observed.min() < len(stage.dataset.samples)
        ):
            moments = None  # The next pass names the first missing value.
        if moments is None and needs_moments(options):
            with stage.naming_cells():
                moments = stage.passes.matrix(
                    stage.source, None, standardizer.refuse_missing
                ).moments()
        if moments is not None:
            prepared = prepared.with_values(moments, complete=options.missing == "drop")
        by_sample = options.center in ("samples", "both")
        prepared = prepared._centred_by_sample() if by_sample else prepared
        return prepared._with_scale(options) if _has_own_scale(options) else prepared

    @property
    def source(self) -> Source:
        return self.stage.source

    def with_source(self, copy: Source) -> "Prepared":
        return replace(self, stage=self.stage.with_source(copy))

    def profile(self, dtype: np.dtype) -> Profile | None:
        if self.moments is None:
            return None
        profile = self.standardizer.profile(self.moments, dtype)
        if self.scale is not None:
            scaled = profile.standardization._replace(weight=1 / self.scale)
            profile = profile._replace(
                standardization=scaled, squares=profile.squares / self.scale**2
            )
        if self.by_sample is None:
            return profile
        fill, _, _, sample_mean = self.by_sample
        both = profile.standardization._replace(fill=fill, sample_mean=sample_mean)
        return profile._replace(standardization=both)

    def with_values(self, moments: Moments, complete: bool = False) -> "Prepared":
        """Without the features that have no value or, if `complete`, any missing one."""
        (n, p), stage = self.source.shape, self.stage
        keep = np.flatnonzero(moments.observed >= (n if complete else 1))
        lack = "missing values" if complete else "no value"
        if not keep.size:
            remedy = "Use --missing mean instead." if complete else "Check the input and --dataset."
            raise InputError(f"Every feature has {lack}, so nothing is left. {remedy}")
        if dropped := p - keep.size:
            note = f"Dropped {dropped:,} features with {lack}."
            stage, moments = stage.take(dimensions=keep).with_note(note), moments.take(keep)
            stage = stage.with_filter("features", lack, keep.size, dropped)
        return replace(self, stage=stage, moments=moments)

    def _with_scale(self, options: Options) -> "Prepared":
        assert self.moments, "scales need the moments first"
        scale = feature_scales(self.stage, self.moments, options)
        if options.weights:
            # A weight of 0 is a huge scale: the feature stays, with no part in any component.
            weights = feature_weights(self.stage, options.weights)
            scale = scale / np.sqrt(
                np.maximum(weights, _LEAST_WEIGHT * weights.max(initial=0) or 1)
            )
        return replace(self, standardizer=replace(self.standardizer, scale=False), scale=scale)

    def _centred_by_sample(self) -> "Prepared":
        stage, moments = self.stage, self.moments
        assert moments, "centring samples needs the moments first"
        sample_mean = _sample_means(stage, moments.mean)
        both = Standardization(moments.mean, moments.mean - sample_mean.mean(), None, sample_mean)
        profile = Profile(moments, both, moments.squares)
        squares = stage.passes.matrix(stage.source, profile).feature_squares()
        # A feature that only follows the sample means is now constant, but for rounding.
        rounding = 1e-28 * (moments.squares + len(sample_mean) * moments.mean**2)
        squares = np.where(squares > rounding, squares, 0)
        centred = Moments(moments.observed, both.mean, squares, squares > 0)
        return replace(self, moments=centred, by_sample=both)


def needs_moments(options: Options) -> bool:
    """Whether the features' moments must be known before the solver starts."""
    return (
        options.center in ("samples", "both")
        or options.missing == "drop"
        or _has_own_scale(options)
    )


def _has_own_scale(options: Options) -> bool:
    return bool(options.scale_by != "sd" or options.clip or options.weights)


def _sample_means(stage: Stage, fill: np.ndarray) -> np.ndarray:
    with stage.naming_cells():
        return stage.passes.matrix(stage.source).totals(fill)[0] / len(fill)
