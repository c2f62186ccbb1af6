"""`--top-variable`: the features that vary most, over all samples or within groups of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.columns import label_index
from vastpca.collection.spelling import case_note
from vastpca.errors import InputError, OptionError, listing
from vastpca.kernels.transforms import LOGS
from vastpca.options import Options
from vastpca.preprocessing.groups import GroupMoments
from vastpca.preprocessing.loess import loess
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.log import without_log
from vastpca.preprocessing.steps.selection import Selection
from vastpca.sources.views.transformed import Transform

_BINS = 20  # of the means, for the dispersion
_SPAN = 0.3  # of the loess, for seurat_v3
_MEASURES = {"seurat_v3": "standardised variance (seurat_v3)"}


class Variable(Selection):
    name, order = "variable", 70

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> Selection | None:
        count, by, p = options.top_variable, options.variable_by, len(stage.columns)
        if count is None:
            return None
        _check_compatible(options)
        codes, notes = _groups(stage, options.variable_within)
        if count >= p:
            return None
        if by == "seurat_v3":
            order = _by_median_rank(_standardized_variances(stage, codes), count)
        elif by == "dispersion":
            order = _by_votes(_dispersions(_unlogged(stage, options), codes), count)
        elif stage.variability is not None:
            order = _by_votes(stage.variability[stage.columns], count)
        else:
            order = _by_votes(_moments(stage, codes)[1], count)
        measure = _MEASURES.get(by, by)
        measure += f" within each {options.variable_within}" if options.variable_within else ""
        return cls.of(
            stage,
            order[:count],
            f"The {count:,} features of highest {measure} were kept.",
            f"Kept the {count:,} of {p:,} features with the highest {measure}.",
            *notes,
        )

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        count, p = options.top_variable, len(stage.columns)
        if count is None or count >= p:
            return stage, 0
        # Which features vary most is not known yet; any as many, spread as widely, plan alike.
        stage = stage.take(dimensions=np.linspace(0, p - 1, count).astype(int))
        return stage, 2 if options.variable_by == "seurat_v3" else 1

    def apply(self, stage: Stage) -> Stage:
        stage = super().apply(stage)
        if stage.kept is None and stage.source.density is not None:
            # Picking columns from sparse rows goes through all of them, so it is done once.
            copy = stage.with_source(stage.passes.copied(stage.source))
            return copy.with_moments(stage.known_moments)
        return stage


def _check_compatible(options: Options) -> None:
    by, within = options.variable_by, options.variable_within
    if by == "seurat_v3" and options.normalize == "quantile":
        raise OptionError(
            "--variable-by seurat_v3 is for counts, and --normalize quantile replaces them. Use "
            "--normalize median, or rank by variance."
        )
    if options.batch_method == "standardize" and (
        by == "dispersion" or (by == "variance" and within)
    ):
        raise OptionError(
            "--batch-method standardize makes all variances equal, so features are ranked by "
            "their variance within the batches before it. Leave out --variable-by and "
            "--variable-within, or choose another method."
        )


def _groups(stage: Stage, name: str | None) -> tuple[np.ndarray, list[str]]:
    """Each sample's group, or -1 if it is alone in its own, and notes."""
    sheet = stage.base.sheet
    if name is None:
        return np.zeros(len(stage.base.samples), np.int8), []
    column = sheet.iloc[:, label_index(sheet.columns, name, "sheet column")]
    if len(lacking := stage.base.samples[column.isna().to_numpy()]):
        raise InputError(
            f"The sheet has no {name} for {listing(lacking)}, and --variable-within needs it. Fill "
            "it in, or leave those samples out with --where."
        )
    alone = ~column.duplicated(keep=False).to_numpy()
    if alone.mean() > 0.5:
        raise InputError(
            f"Most samples have a {name} of their own, so nothing varies within it. Name a column "
            "of batches for --variable-within."
        )
    single = f"A {name} with one sample had no say in that: {listing(column[alone])}."
    notes = [single if alone.any() else None, case_note(column)]
    return pd.factorize(column.mask(alone))[0], list(filter(None, notes))


def _moments(stage: Stage, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances, features x groups.

    Missing values count as the mean, as the solver will see them: a feature that has two values
    among many gaps hardly varies.
    """
    found: Any = (
        GroupMoments.of(stage, codes, "variances by group") if codes.any() else stage.moments
    )
    mean, squares = (each.reshape(len(each), -1) for each in (found.mean, found.squares))
    return mean, squares / np.maximum(_sizes(codes) - 1, 1)


def _sizes(codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes[codes >= 0])


def _by_votes(scores: np.ndarray, count: int) -> np.ndarray:
    """Features by how many groups have them in their top `count`, and then by their mean score."""
    table = pd.DataFrame(scores)
    votes = (table.rank(method="min", ascending=False) <= count).sum(axis=1)
    return np.lexsort((-table.mean(axis=1), -votes))  # NaN sorts last.


def _by_median_rank(scores: np.ndarray, count: int) -> np.ndarray:
    """By the median rank in the groups that have them in their top `count`, then by how many do."""
    # Rare genes often have the same counts. Their order must not depend on rounding error.
    ranks = pd.DataFrame(scores.round(9)).rank(method="first", ascending=False)
    ranks = ranks.where(ranks <= count)
    return np.lexsort((-ranks.count(axis=1), ranks.median(axis=1)))


def _unlogged(stage: Stage, options: Options) -> Stage:
    """Dispersion is a property of counts, so it is measured without the log."""
    own = [part.log for part in stage.base.parts if part.log]
    names = [name for name in (options.log, *own) if name in LOGS]
    if not names or not (own or options.batch):
        return without_log(stage)
    # It is on the log scale that batches were corrected, and that files became comparable.
    return stage.then(Transform(partial(_undo_log, names[0]), keeps_zero=LOGS[names[0]].keeps_zero))


def _undo_log(name: str, values: Any) -> None:
    cells = values if isinstance(values, np.ndarray) else values.data
    cells[...] = LOGS[name].undo(cells)


def _dispersions(stage: Stage, codes: np.ndarray) -> np.ndarray:
    """Features x groups."""
    means, variances = _moments(stage, codes)
    scores = np.zeros_like(means)
    for group, (mean, variance) in enumerate(zip(means.T, variances.T, strict=True)):
        # Among several groups, a gene that one of them lacks scores 0 there, as in scanpy.
        ranked = (mean != 0) | (means.shape[1] == 1)
        if ranked.any():
            scores[ranked, group] = dispersion_rank(mean[ranked], variance[ranked])
    return scores


def dispersion_rank(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each gene's log dispersion, as a z-score among the genes of about its mean.

    This is Seurat's ranking (Satija et al. 2015), as scanpy's flavor="seurat" has it.
    The moments are those of normalised counts, not of their logarithms. A gene that has no
    dispersion, because it is constant or its mean is not positive, scores NaN.
    """
    defined = (mean > 0) & (variance > 0)
    dispersion = pd.Series(np.log(np.where(defined, variance, np.nan) / np.where(defined, mean, 1)))
    peers = dispersion.groupby(pd.cut(np.log1p(np.maximum(mean, 0)), _BINS, labels=False))
    spread = peers.transform("std")
    scores = (dispersion - peers.transform("mean")) / spread
    return scores.mask(spread.isna() & defined, 1.0).to_numpy()  # alone in its bin


def _standardized_variances(stage: Stage, codes: np.ndarray) -> np.ndarray:
    """Features x groups: the stored counts' variance over that of genes of about the same mean.

    This is Seurat's "vst" (Stuart et al. 2019). A count is taken as no more than sqrt(n) of the
    expected standard deviations above the mean, so that one cell cannot make a gene variable.
    """
    counts, sizes = replace(stage, transforms=()) if stage.transforms else stage, _sizes(codes)
    means, variances = _moments(counts, codes)
    if (negative := ((means <= 0) & (variances > 0)).any(axis=1)).any():
        raise InputError(
            "--variable-by seurat_v3 needs counts, but some features have negative values "
            f"({listing(stage.base.features[negative], 3)}). Name the counts with --dataset, or "
            "rank by variance."
        )
    expected = np.ones_like(means)
    for group, varies in enumerate(variances.T > 0):
        if varies.any():
            x, y = np.log10(means[varies, group]), np.log10(variances[varies, group])
            expected[varies, group] = 10 ** loess(x, y, _SPAN)
    limits = np.maximum(means + np.sqrt(expected * sizes), 0)
    clipped = counts.then(Transform(_clip, (codes,), (limits,), keeps_zero=True))
    new_means, new_variances = _moments(clipped, codes)
    # The deviations are from the mean as it was before clipping.
    return (new_variances + (new_means - means) ** 2 * sizes / np.maximum(sizes - 1, 1)) / expected


def _clip(values: Any, codes: np.ndarray, limits: np.ndarray) -> None:
    if isinstance(values, np.ndarray):
        for group in np.unique(codes):
            np.minimum(values, limits[:, group], out=values, where=(codes == group)[:, None])
    else:
        groups = np.repeat(codes, np.diff(values.indptr)) if codes.any() else 0
        np.minimum(values.data, limits[values.indices, groups], out=values.data)
