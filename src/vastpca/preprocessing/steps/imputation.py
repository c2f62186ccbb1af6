"""`--missing lowrank`: missing values estimated from the rest of the matrix.

The model is learned by regularised iterative PCA (Josse and Husson 2012, "Handling missing values
in exploratory multivariate data analysis methods"), with one step of subspace iteration in place
of each SVD. Given the model, a sample's estimates depend on that sample alone, so they can be
made again later.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from vastpca.kernels.block import Standardization
from vastpca.preprocessing.passes import FLOAT64
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import FILLING, Step
from vastpca.sources.views.low_rank import Filled, LowRank
from vastpca.store.record import Record

MAX_RANK, MAX_ROUNDS = 50, 30
# Estimates that move by less than this share of the noise gain nothing from another round.
_SETTLED = 0.02
_ERROR_DECAY = 0.35  # The share of the estimates' squared error that a round is taken to leave.


@dataclass(frozen=True)
class Imputation(Step):
    """With z = (x - mean) / scale, a sample's missing values are `z @ loadings @ loadings.T`.

    The loadings are shorter than 1: by more, the closer their component is to the noise.
    """

    name, order = "imputation", FILLING + 10
    stored_as: ClassVar = {name: f"gap_{name}" for name in ("mean", "scale", "loadings")}

    mean: np.ndarray
    scale: np.ndarray
    loadings: np.ndarray
    n_missing: int = 0

    @classmethod
    def implied(cls, record: Record) -> "Imputation":
        """The model that the components of a fit imply."""
        arrays, n, p = record.arrays, record.n_samples, record.n_features
        values, total = arrays["singular_values"][:], record.total_variance * (n - 1)
        weights, _ = _shrinkage(values, total, (n, p), 0)
        loadings = arrays["loadings"][:, : len(weights)] * np.sqrt(weights)
        return cls(arrays["fill"][:], arrays["scale"][:], loadings)

    @classmethod
    def learn(cls, stage: Stage, record: Record) -> tuple["Imputation", str]:
        """The model of the data, starting from its mean-filled fit, and a note on how it went."""
        source, title = stage.source, "learning the missing values"
        (n, p), missing = source.shape, record.attrs["missing_values"]
        rank = min(record.n_components, MAX_RANK)
        multiply = partial(stage.passes.multiply, title, reserve=stage.passes.reserve(n + p, rank))
        mean, scale = record.arrays["fill"][:], record.arrays["scale"][:]
        right = record.arrays["loadings"][:, :rank].astype(np.float64)
        for round_ in range(MAX_ROUNDS):
            standardization = Standardization(mean, mean, 1 / scale)
            scores = multiply(source, standardization, right).values
            left = np.linalg.qr(np.column_stack([np.ones(n), scores])).Q
            found = multiply(source, standardization, left, 1, with_norms=True)
            # The first column is constant, so its product tells how the estimates moved each mean.
            moved = found.values[:, 0] * left[0, 0]
            right, values, turn = np.linalg.svd(found.values[:, 1:], full_matrices=False)
            total = sum(norms.sum() for norms in found.norms) - n * moved @ moved

            # The errors of early estimates make components of their own, which would keep them in
            # place. So a component counts only once it exceeds what those errors may amount to.
            error = total * missing / (n * p) * _ERROR_DECAY**round_
            weights, noise = _shrinkage(values, total, (n, p), missing, error)
            kept, mean = len(weights), mean + moved * scale
            scores = left[:, 1:] @ (turn[:kept].T * values[:kept] * weights)
            estimates = LowRank(scores, right[:, :kept] * scale[:, None], mean)
            source = Filled(stage.source, estimates, FLOAT64)

            step = n**2 * (moved @ moved) / missing
            small = step <= _SETTLED**2 * noise and error <= noise * max(n, p)
            if settled := round_ > 0 and small:
                break
        note = f"Estimated {missing:,} missing values from {np.count_nonzero(weights)} components"
        note += "." if settled else f", in the limit of {MAX_ROUNDS} rounds."
        return cls(mean, scale, right[:, :kept] * np.sqrt(weights), missing), note

    def apply(self, stage: Stage) -> Stage:
        present = stage.present
        # Features that the data lacks are missing in every sample.
        absent = np.delete(self.loadings, present, axis=0)
        seen = np.linalg.cholesky(np.eye(absent.shape[1]) - absent.T @ absent)
        loadings = np.linalg.solve(seen, self.loadings[present].T).T
        return fill(stage, self.mean[present], self.scale[present], loadings)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        if self.n_missing:
            yield f"Missing values ({self.n_missing:,}) were replaced by a low-rank estimate."


def fill(stage: Stage, mean: np.ndarray, scale: np.ndarray, basis: np.ndarray) -> Stage:
    """With each sample's missing values as its regression on the basis gives them."""
    title, source = "estimating missing values", stage.source
    with stage.naming_cells():
        scores, missing = stage.passes.regress(title, source, mean, scale, basis, 0)
    if not missing:
        return stage
    stage = stage.with_source(Filled(source, LowRank(scores, basis * scale[:, None], mean)))
    return (
        stage if stage.kept is None else stage.with_note(f"Estimated {missing:,} missing values.")
    )


def _shrinkage(
    values: np.ndarray, total: float, shape: tuple[int, int], missing: int, error: float = 0
) -> tuple[np.ndarray, float]:
    """The share of each leading component that is not noise, and the noise's variance.

    Generalised cross-validation chooses how many components count.
    """
    (n, p), ranks = shape, np.arange(1, len(values) + 1)
    left_over = np.maximum(total - np.cumsum(values**2), 1e-9 * total)
    freedom = (n - 1 - ranks) * (p - ranks) - missing
    if freedom[0] <= 0 or total <= 0:
        return np.zeros(1), total
    best = np.argmin((left_over / np.maximum(freedom, 1) ** 2.0)[freedom > 0])
    noise = left_over[best] / freedom[best]
    floor = max(noise * max(n - 1, p), error)
    return np.clip(1 - floor / np.maximum(values[: best + 1] ** 2, floor), 0, 1 - 1e-6), noise
