"""The scores of preprocessed data on a fit's loadings, also where it lacks some features."""

from typing import Any, NamedTuple

import numpy as np

from vastpca.errors import InputError
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.imputation import fill
from vastpca.preprocessing.steps.standardize import Standardize
from vastpca.store.publishing import OutputTransaction

# A combination of components with less of its weight on the features present would come out
# with over ten times the noise.
MIN_COVERAGE = 0.01


class Scores(NamedTuple):
    stage: Stage  # with notes on what was filled in or absent
    values: Any  # an array, or the one in the store that they went to
    squared_norms: np.ndarray  # of the preprocessed samples, over the features present
    coverage: float  # the share of the result's features that the data has
    sample_mean: np.ndarray | None
    overlap: np.ndarray  # `scores @ overlap @ scores` is the squared length that they account for


def scores_of(
    stage: Stage,
    standardize: Standardize,
    loadings: np.ndarray,
    rank: int,
    transaction: OutputTransaction | None = None,
) -> Scores:
    """`stage` has had every step but the last. Components from `rank` on have no variance."""
    present, p = stage.present, len(loadings)
    weights, overlap = loadings[present], np.eye(loadings.shape[1])
    if len(present) < p:
        weights, overlap[:rank, :rank] = _least_squares(standardize, loadings, present, rank)
        stage = stage.with_note(
            f"Coverage: {len(present):,} of the result's {p:,} features ({len(present) / p:.2%}). "
            "The scores are least squares on those."
        )
    if standardize.missing == "drop":
        # Values on the components' span change no least-squares fit, so each sample gets the
        # scores of the values that it has, whatever the others lack.
        span = np.column_stack([loadings[present, :rank], *_levels(standardize, present)])
        mean, scale = standardize.mean[present], standardize.scale[present]
        stage = fill(stage, mean, scale, np.linalg.qr(span.astype(np.float64)).Q)
    standardization = standardize.standardization(stage)
    with stage.naming_cells():
        if len(present) < p and standardize.centres_samples:
            # The mean of some features is not the sample's, and its error would count as distance.
            (level,), weight = _levels(standardize, present), 1 / standardize.scale[present]
            along = stage.passes.multiply(
                "sample means", stage.source, standardization, level[:, None]
            )
            means = standardization.sample_mean + along.values[:, 0] / np.linalg.norm(weight)
            standardization = standardization._replace(sample_mean=means)
        product = stage.passes.multiply(
            "scores",
            stage.source,
            standardization,
            weights,
            refuse_missing=standardize.missing == "error",
            with_norms=True,
            transaction=transaction,
        )
    if product.missing:
        stage = stage.with_note(f"Filled {product.missing:,} missing values with the fit's means.")
    values = product.values if transaction else product.values.astype(weights.dtype, copy=False)
    norms = np.concatenate(product.norms)
    return Scores(stage, values, norms, len(present) / p, standardization.sample_mean, overlap)


def _levels(standardize: Standardize, present: np.ndarray) -> list[np.ndarray]:
    """The direction of a sample's mean, if that is taken off: with gaps, it is one more unknown."""
    level = 1 / standardize.scale[present]
    return [level / np.linalg.norm(level)] if standardize.centres_samples else []


def _least_squares(
    standardize: Standardize, loadings: np.ndarray, present: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pseudoinverse of the loadings of the features present, and their Gram matrix."""
    (p, k), basis = loadings.shape, loadings[present, :rank].astype(np.float64)
    for level in _levels(standardize, present):
        basis -= np.outer(level, level @ basis)
    overlap = basis.T @ basis
    if (rank and np.linalg.eigvalsh(overlap)[0] < MIN_COVERAGE) or not len(present):
        least = (np.linalg.eigvalsh(overlap[:j, :j])[0] for j in range(1, rank + 1))
        usable = sum(value >= MIN_COVERAGE for value in least)
        raise InputError(
            f"The data has {len(present):,} of the result's {p:,} features, too few to place "
            f"samples on {k} components. "
            + (f"Use -k {usable}, or fit" if usable else "Fit")
            + " again with --features set to those that the data has."
        )
    return np.pad(np.linalg.solve(overlap, basis.T).T, ((0, 0), (0, k - rank))), overlap
