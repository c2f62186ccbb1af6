"""The steps before the solver, in their fixed order, and the passes that they need."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import BadValueError, DomainError, InputError
from vastpca.kernels.block import Standardization
from vastpca.kernels.moments import Moments
from vastpca.options import Options
from vastpca.planning.planner import plan_statistics
from vastpca.sources.views.selected import transpose
from vastpca.sources.views.transformed import Transformed
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.profile import Profile, Standardizer
from vastpca.streaming.reader import Reader
from vastpca.workflows import selection
from vastpca.workflows.job import Job


@dataclass(frozen=True)
class Prepared:
    """Points x dimensions, normalised and logged, with what is known so far of their moments."""

    dataset: Dataset
    standardizer: Standardizer
    moments: Moments | None = None
    by_sample: Standardization | None = None  # if samples are centred; the moments then follow that

    def profile(self, dtype: np.dtype) -> Profile | None:
        if self.moments is None:
            return None
        profile = self.standardizer.profile(self.moments, dtype)
        if self.by_sample is None:
            return profile
        fill, _, _, sample_mean = self.by_sample
        return profile._replace(
            standardization=profile.standardization._replace(fill=fill, sample_mean=sample_mean)
        )

    def with_values(self, moments: Moments, complete: bool = False) -> "Prepared":
        dataset, moments = selection.with_values(self.dataset, moments, complete)
        return replace(self, dataset=dataset, moments=moments)


class Normalization(NamedTuple):
    factors: np.ndarray
    feature_totals: np.ndarray


class Preprocessor:
    def __init__(self, job: Job, checkpoints: Checkpoints | None = None) -> None:
        self._job, self._options = job, job.options
        self._checkpoints = checkpoints or Checkpoints(job.runtime)
        self.normalization: Normalization | None = None  # what `factors` found

    def prepare(self) -> Prepared:
        options = self._options
        factors = self.factors(self._job.dataset)
        dataset, moments = self.top_variable(self._job.listed, factors)
        dataset = transformed(dataset, factors, options.log)
        if options.transpose:
            dataset, moments = transposed(dataset), None
        check_shape(dataset, options)
        return self.ready(dataset, moments)

    def ready(self, dataset: Dataset, moments: Moments | None = None) -> Prepared:
        """The steps from the missing values on."""
        options = self._options
        standardizer = Standardizer(
            len(dataset.samples),
            center=options.center in ("features", "both"),
            scale=options.scale,
            refuse_missing=options.missing == "error",
        )
        # Where missing values are refused, a later pass has to look for them.
        prepared = Prepared(dataset, standardizer, None if standardizer.refuse_missing else moments)
        by_sample = options.center in ("samples", "both")
        if prepared.moments or by_sample or options.missing == "drop":
            with self.survey(dataset, standardizer, swapped=options.transpose) as matrix:
                moments = prepared.moments or matrix.moments()
            prepared = prepared.with_values(moments, complete=options.missing == "drop")
        return self._centred_by_sample(prepared) if by_sample else prepared

    def factors(self, dataset: Dataset) -> np.ndarray | None:
        """What brings each sample to the total of `--normalize`. An empty sample stays empty."""
        if self._options.normalize is None:
            return None
        with self.survey(dataset) as matrix:
            totals, feature_totals = matrix.totals(np.zeros(len(dataset.features)))
        if (totals < 0).any():
            raise InputError(
                f"Sample {dataset.samples[totals.argmin()]} adds up to {totals.min():g}, so these "
                "are not counts or intensities. Leave out --normalize."
            )
        factors = self._options.normalize / np.where(totals > 0, totals, self._options.normalize)
        self.normalization = Normalization(factors, feature_totals)
        return factors

    @contextmanager
    def survey(
        self,
        dataset: Dataset,
        standardizer: Standardizer | None = None,
        profile: Profile | None = None,
        swapped: bool = False,
    ) -> Iterator[StreamedMatrix]:
        """The data as a matrix for passes that only measure it."""
        runtime, standardizer = (
            self._job.runtime,
            standardizer or Standardizer(len(dataset.samples)),
        )
        plan = plan_statistics(dataset.source, self._job.resources)
        reader = Reader(dataset.source, plan.partitioning, plan.method.dtype, standardizer)
        with naming_cells(dataset, swapped):
            yield StreamedMatrix(reader, runtime, self._checkpoints, profile)

    def top_variable(
        self, dataset: Dataset, factors: np.ndarray | None
    ) -> tuple[Dataset, Moments | None]:
        count, by = self._options.top_variable, self._options.variable_by
        if count is None or count >= len(dataset.features):
            return dataset, None
        # Dispersion is a property of counts, so it is measured before the log.
        logged = by == "variance"
        unlogged = transformed(replace(dataset, logs=None), factors, None)
        measured = transformed(dataset, factors, self._options.log) if logged else unlogged
        with self.survey(measured) as matrix:
            moments = matrix.moments()
        keep = selection.most_variable(moments, count, by)
        note = f"Kept the {count:,} of {len(dataset.features):,} features with the highest {by}."
        return dataset.take(features=keep).noting(note), moments.take(keep) if logged else None

    def _centred_by_sample(self, prepared: Prepared) -> Prepared:
        dataset, moments = prepared.dataset, prepared.moments
        assert moments, "prepare has measured them"
        with self.survey(dataset) as matrix:
            sample_mean = matrix.totals(moments.mean)[0] / len(dataset.features)
        both = Standardization(moments.mean, moments.mean - sample_mean.mean(), None, sample_mean)
        with self.survey(dataset, profile=Profile(moments, both, moments.squares)) as matrix:
            squares = matrix.feature_squares()
        # A feature that only follows the sample means is now constant, but for rounding.
        rounding = 1e-28 * (moments.squares + len(sample_mean) * moments.mean**2)
        squares = np.where(squares > rounding, squares, 0)
        centred = Moments(moments.observed, both.mean, squares, squares > 0)
        return replace(prepared, moments=centred, by_sample=both)


def transformed(dataset: Dataset, factors: np.ndarray | None, log: str | None) -> Dataset:
    """Normalised and logged. A file's own log setting wins over `log`."""
    n = len(dataset.samples)
    own = (
        [("", n)] if dataset.logs is None else [(k, len(list(g))) for k, g in groupby(dataset.logs)]
    )
    runs, start = [], 0
    for setting, length in own:
        if (name := setting or log) and name != "none":
            runs.append((start, start + length, str(name)))
        start += length
    if factors is None and not runs:
        return dataset
    return replace(dataset, source=Transformed(dataset.source, factors, runs), logs=None)


def transposed(dataset: Dataset) -> Dataset:
    """Features as the points. The sheet describes samples, so it stays behind."""
    return replace(
        dataset,
        source=transpose(dataset.source),
        samples=dataset.features,
        features=dataset.samples,
        sheet=pd.DataFrame(index=dataset.features),
        places=(dataset.places[1], dataset.places[0]),
        logs=None,
    ).noting("Transposed: the features are the points, and the samples the dimensions.")


def check_shape(dataset: Dataset, options: Options) -> None:
    n, p = dataset.source.shape
    if n < 2:
        point = "feature" if options.transpose else "sample"
        raise InputError(
            f"{dataset.parts[0].name} gives {n} {point} (n_samples = {n}) of {p:,} values, and a "
            f"PCA needs at least two. Add more inputs, or check --samples and --where."
        )


@contextmanager
def naming_cells(dataset: Dataset, swapped: bool = False) -> Iterator[None]:
    """Give the sample and feature of a bad cell by name. `swapped` follows `--transpose`."""
    try:
        yield
    except BadValueError as error:
        axes, at = (dataset.samples, dataset.features), (error.sample, error.feature)
        if swapped:
            axes, at = axes[::-1], at if isinstance(error, DomainError) else at[::-1]
        raise InputError(
            f"The value of sample {axes[0][at[0]]}, feature {axes[1][at[1]]} {error.problem}"
        ) from None
