"""`--batch`: batch effects removed by regression, by ComBat, or by z-scores within batches.

Regression is the model of limma's `removeBatchEffect`, with centred columns so that each feature
keeps its mean. All three need only sums over the samples, which stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from vastpca.collection.spelling import case_note
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import Options
from vastpca.preprocessing import combat, design
from vastpca.preprocessing.design import Term
from vastpca.preprocessing.groups import GroupMoments
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform, strips

MIN_NEW_SAMPLES = 3  # With fewer, a new batch's mean is mostly the samples themselves.
# What is left of a feature that varied only between batches, as a share of its sum of squares.
_RESIDUE = 1e-10


@dataclass(frozen=True)
class Batch(Step):
    """`(x - expected - effect - shift) * factor + expected`, with arrays over the opened features.

    `expected` is a feature's mean plus the protected columns' part. Regression has an `effect`
    of the batch's columns; the other methods have a `shift` and a `factor` for each batch.
    """

    name, order, needs_pass = "batch", 50, True
    corrects: ClassVar[bool] = True

    method: str
    batch: list[Term]
    protect: list[Term]
    expected: np.ndarray  # coefficients of the intercept and the protected columns
    effects: np.ndarray | None = None  # coefficients of the batch's columns
    shifts: np.ndarray | None = None
    factors: np.ndarray | None = None
    sd: np.ndarray | None = None  # ComBat's pooled standard deviation
    shares: dict[str, float] | None = None  # of the variance between batches, before and after
    moments: Any = None  # of the fitted data once corrected; not stored

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Batch | None":
        if not options.batch:
            return None
        batch, protect = _terms(stage, options)
        method, sheet, before = options.batch_method, stage.base.sheet, stage.moments
        codes = design.level_codes(batch[0], sheet) if _is_grouping(batch) else None
        groups = (
            None if codes is None else GroupMoments.of(stage, codes, "batch means", before.mean)
        )
        if method == "standardize":
            assert groups
            shifts, factors = _z_scores(groups)
            zeros = np.zeros((stage.n_columns, 1))
            step = cls(method, batch, [], zeros, None, stage.spread(shifts), stage.spread(factors))
        else:
            expected, effects = _regression(stage, batch, protect, groups)
            step = cls(method, batch, protect, stage.spread(expected), stage.spread(effects))
        if method == "combat":
            assert groups and codes is not None
            step = step._with_combat(stage, codes, groups)
        return step._with_moments(stage, codes, groups)

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        if not options.batch:
            return stage, 0
        _terms(stage, options)
        more = bool(options.protect) * (3 if options.batch_method == "combat" else 1)
        return stage.then(Transform(_subtract)), 2 + more

    def apply(self, stage: Stage) -> Stage:
        sheet = self._sheet(stage)
        if self.effects is not None:
            columns = design.encode(self.batch, sheet)
            stage = stage.then(Transform(_subtract, (columns,), (stage.gather(self.effects),)))
            for term in (term for term in self.batch if term["levels"]):
                codes, new = self._new_batches(stage, term, sheet)
                if new is not None:
                    members = codes[:, None] == np.arange(new.mean.shape[1]) + len(term["centre"])
                    shifts = np.where(new.observed > 0, new.mean, 0)
                    stage = stage.then(Transform(_subtract, (members.astype(float),), (shifts,)))
        else:
            assert self.shifts is not None and self.factors is not None
            shifts, factors = stage.gather(self.shifts), stage.gather(self.factors)
            codes, new = self._new_batches(stage, self.batch[0], sheet)
            if new is not None:
                more = (
                    _z_scores(new)
                    if self.sd is None
                    else combat.posterior(new, stage.gather(self.sd))
                )
                shifts, factors = map(np.hstack, zip((shifts, factors), more, strict=True))
            of_samples = codes, self._protected(sheet)
            stage = stage.then(
                Transform(_adjust, of_samples, (stage.gather(self.expected), shifts, factors))
            )
        for term in self.batch + self.protect:
            if term["column"] in sheet and (note := case_note(sheet[term["column"]])):
                stage = stage.with_note(note)
        if self.method == "standardize" and stage.kept is None:
            assert self.factors is not None
            variances = np.where(self.factors > 0, self.factors, np.inf) ** -2
            stage = replace(stage, variability=variances @ self.batch[0]["centre"])
        return stage.with_moments(self.moments if stage.kept is None else None)

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        batch = design.names(self.batch)
        protected = f", protecting {design.names(self.protect)}" if self.protect else ""
        yield {
            "regress": f"The effect of {batch} was regressed out of each feature{protected}.",
            "combat": f"The effect of {batch} was removed by parametric ComBat{protected}.",
            "standardize": f"Each feature was centred and scaled within each {batch}.",
        }[self.method]

    def _protected(self, sheet: pd.DataFrame) -> np.ndarray:
        return np.column_stack([np.ones(len(sheet)), design.encode(self.protect, sheet)])

    def _residuals(self, stage: Stage, sheet: pd.DataFrame, codes: np.ndarray) -> GroupMoments:
        """Of the values less what is expected of them."""
        less = Transform(_subtract, (self._protected(sheet),), (stage.gather(self.expected),))
        return GroupMoments.of(stage.then(less), codes, "batch residuals")

    def _with_combat(self, stage: Stage, codes: np.ndarray, groups: GroupMoments) -> "Batch":
        residuals = groups._replace(mean=groups.mean - self.expected[stage.columns, :1])
        if self.protect:
            residuals = self._residuals(stage, stage.base.sheet, codes)
        # As in sva: the divisor, and a feature that is constant in a batch stays as it is.
        observed = groups.observed.sum(axis=1)
        divisor = np.maximum(observed - (observed.min() < len(codes)), 1)
        constant = ((groups.squares == 0) & (groups.observed > 1)).any(axis=1)
        sd = np.where(constant, 0, np.sqrt(residuals.squares.sum(axis=1) / divisor))
        shifts, factors, sd = map(stage.spread, (*combat.posterior(residuals, sd), sd))
        return replace(self, effects=None, shifts=shifts, factors=factors, sd=sd)

    def _with_moments(self, stage: Stage, codes: Any, groups: GroupMoments | None) -> "Batch":
        """By algebra where that will do, so that sparse data is not made dense to measure it."""
        before, shares = stage.moments, None
        if groups is None:
            moments = self.apply(stage).moments
        else:
            means, squares = groups.mean, groups.squares
            if self.effects is not None:
                effects = stage.gather(self.effects)
                means = means - effects + (effects @ self.batch[0]["centre"])[:, None]
            else:
                assert self.shifts is not None and self.factors is not None
                protected = _group_means(self._protected(stage.base.sheet), codes)
                expected, factors = (
                    stage.gather(self.expected) @ protected.T,
                    stage.gather(self.factors),
                )
                means = (means - expected - stage.gather(self.shifts)) * factors + expected
                squares = squares if self.protect else squares * factors**2
            moments = GroupMoments(groups.observed, means, squares).pooled()
            between = moments.squares.sum() - squares.sum()
            if self.effects is None and self.protect:  # The protected part is not rescaled.
                moments = self.apply(stage).moments
            after = float(max(between, 0) / (moments.squares.sum() or 1))
            shares = {"before": groups.share_between, "after": after}
        # Scaling would blow up the rounding that is left of such a feature.
        least = _RESIDUE * (1 if self.method == "standardize" else before.squares)
        varies = before.varies & (moments.squares > least)
        moments = moments._replace(squares=moments.squares * varies, varies=varies)
        return replace(self, shares=shares, moments=moments)

    def _sheet(self, stage: Stage) -> pd.DataFrame:
        sheet, parts = stage.base.sheet, stage.base.parts
        if "file" not in sheet and len(parts) == 1:  # Only a collection has that column.
            sheet = sheet.assign(file=parts[0].name)
        needed = self.batch + self.protect * (self.effects is None)
        if absent := [term for term in needed if not design.has_column(sheet, term)]:
            raise InputError(
                f"The fitted data was corrected for {design.names(self.batch)}, so new samples "
                f"need their {design.names(absent)} too. Give a --sheet with that column."
            )
        return sheet

    def _new_batches(
        self, stage: Stage, term: Term, sheet: pd.DataFrame
    ) -> tuple[np.ndarray, GroupMoments | None]:
        """Each sample's batch, new ones numbered after the fit's; and the new ones' residuals."""
        codes = design.level_codes(term, sheet)
        if not (is_new := codes < 0).any():
            return codes, None
        new = np.full(len(codes), -1)
        new[is_new], names = pd.factorize(design.level_names(term, sheet)[is_new])
        if absent := [term for term in self.protect if not design.has_column(sheet, term)]:
            raise InputError(
                f"{listing(names)} is a new {term['column']}, whose effect can be told only with "
                f"{design.names(absent)} known. Give a --sheet with that column."
            )
        # A sample of a protected group that the fit never saw says nothing of its batch.
        known = [design.level_codes(each, sheet) >= 0 for each in self.protect if each["levels"]]
        telling = np.where(np.all([is_new, *known], axis=0), new, -1)
        sizes = np.bincount(telling[telling >= 0], minlength=len(names))
        if len(small := names[sizes < MIN_NEW_SAMPLES]):
            which = f" whose {design.names(self.protect)} the fit knows" if known else ""
            raise InputError(
                f"{listing(small)} is a new {term['column']} with fewer than {MIN_NEW_SAMPLES} "
                f"samples{which}, too few to estimate its batch effect. Project more of its "
                "samples together, or give them a batch of the fit in the --sheet."
            )
        return np.where(is_new, new + len(term["centre"]), codes), self._residuals(
            stage, sheet, telling
        )


def _terms(stage: Stage, options: Options) -> tuple[list[Term], list[Term]]:
    method = options.batch_method
    if options.transpose:
        raise OptionError("--batch needs samples as the points. Fit without --transpose.")
    kinds = options.categorical, options.numeric, stage.passes.driver_free
    batch, protect = design.fit_terms(stage.base.sheet, options.batch, options.protect, *kinds)
    if method == "standardize" and protect:
        raise OptionError("Z-scores within batches protect nothing. Use --batch-method combat.")
    if method != "regress":
        if not _is_grouping(batch):
            raise OptionError(
                f"{method} takes one column of categories. Use --batch-method regress."
            )
        sizes = np.rint(np.array(batch[0]["centre"]) * len(stage.base.samples))
        if len(lone := np.array(batch[0]["levels"])[sizes < 2]):
            raise InputError(
                f"{method} needs a variance in each batch, and {listing(lone)} has one sample. "
                "Leave it out with --where, or use --batch-method regress."
            )
    return batch, protect


def _is_grouping(batch: list[Term]) -> bool:
    return len(batch) == 1 and batch[0]["levels"] is not None


def _regression(
    stage: Stage, batch: list[Term], protect: list[Term], groups: GroupMoments | None
) -> list[np.ndarray]:
    """Least squares on the observed values: what is expected, and the batch's effects."""
    mean, sheet = stage.moments.mean, stage.base.sheet
    if groups and not protect:
        effects = np.where(groups.observed > 0, groups.mean - mean[:, None], 0)
        return [(mean + effects @ batch[0]["centre"])[:, None], effects]
    if by_parts := groups is not None and stage.moments.observed.min() == len(sheet):
        # The protected part follows from what varies within the batches (Frisch and Waugh 1933),
        # which spares a column for each batch.
        codes, columns = design.level_codes(batch[0], sheet), design.encode(protect, sheet)
        batch_means = _group_means(columns, codes)
        columns -= batch_means[codes]
    else:
        columns = np.column_stack([np.ones(len(sheet)), design.encode(protect + batch, sheet)])
    basis, sizes, turn = np.linalg.svd(columns, full_matrices=False)
    rank = int((sizes > design.NEGLIGIBLE * sizes[0]).sum())
    with stage.naming_cells():
        coordinates, _ = stage.passes.regress(
            "batch effects", stage.source, mean, np.ones(len(mean)), basis[:, :rank], axis=1
        )
    coefficients = coordinates / sizes[:rank] @ turn[:rank]
    if by_parts and groups:
        effects = groups.mean - mean[:, None] - coefficients @ batch_means.T
        return [np.column_stack([mean, coefficients]), effects]
    coefficients[:, 0] += mean
    return np.split(coefficients, [1 + design.width(protect)], axis=1)


def _group_means(columns: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(columns).groupby(codes).mean().to_numpy()


def _z_scores(groups: GroupMoments) -> tuple[np.ndarray, np.ndarray]:
    """A feature that is constant in a batch becomes zero there."""
    sd = np.sqrt(groups.variance)
    return groups.mean, np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)


def _subtract(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for rows, columns in strips(values):
        values[rows, columns] -= left[rows] @ right[columns].T


def _adjust(
    values: np.ndarray, codes: np.ndarray, protected: np.ndarray, *of_features: np.ndarray
) -> None:
    expected, shifts, factors = of_features
    for rows, columns in strips(values):
        batches, within = np.unique(codes[rows], return_inverse=True)
        part, level = values[rows, columns], protected[rows] @ expected[columns].T
        part -= level
        part -= np.ascontiguousarray(shifts[columns, batches].T)[within]
        part *= np.ascontiguousarray(factors[columns, batches].T)[within]
        part += level
