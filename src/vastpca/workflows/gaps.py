"""Missing values estimated from the rest of the matrix.

The model is learned by regularised iterative PCA (Josse and Husson 2012, "Handling missing values
in exploratory multivariate data analysis methods"), with one step of subspace iteration in place
of each SVD. Given the model, a sample's estimates depend on that sample alone, so they can be
made again later.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vastpca.errors import BudgetError
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.views.low_rank import Filled, LowRank
from vastpca.store.record import Record
from vastpca.streaming.products import Standardised
from vastpca.workflows.job import Job
from vastpca.workflows.products import multiply

MOST_RANK = 50
MOST_ROUNDS = 30
MOST_STEPS = 30
# Estimates that move by less than this share of the noise gain nothing from another round.
_SETTLED = 0.02
_DOUBT_LEFT = 0.35  # after each round
_TOLERANCE = 1e-6
_FACTORS_HELD = 7
_FLOAT64 = np.dtype(np.float64)


class GapModel(NamedTuple):
    """With z = (x - mean) / scale, the gaps of a sample are those of `z @ loadings @ loadings.T`.

    The loadings are shorter than 1: by more, the closer their component is to the noise.
    """

    mean: np.ndarray
    scale: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, record: Record) -> "GapModel":
        """The one that a fit learned or, if it met no gap, the one that its components imply."""
        arrays, n, p = record.arrays, record.n_samples, record.n_features
        if "gap_loadings" in arrays:
            return cls(*(arrays[f"gap_{name}"][:] for name in cls._fields))
        values, total = arrays["singular_values"][:], record.total_variance * (n - 1)
        weights, _ = _shrinkage(values, total, (n, p), 0)
        loadings = arrays["loadings"][:, : len(weights)] * np.sqrt(weights)
        return cls(arrays["fill"][:], arrays["scale"][:], loadings)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"gap_{name}": values for name, values in self._asdict().items()}

    def within(self, present: np.ndarray) -> "GapModel":
        """For data with these features only. The others are gaps in every sample."""
        absent = np.delete(self.loadings, present, axis=0)
        seen = np.linalg.cholesky(np.eye(absent.shape[1]) - absent.T @ absent)
        loadings = np.linalg.solve(seen, self.loadings[present].T).T
        return GapModel(self.mean[present], self.scale[present], loadings)

    def fill(self, job: Job, source: Source) -> tuple[Source, int]:
        """The source with estimates in its gaps, and how many there are."""
        matrix = Standardised(source, self.mean, self.scale)
        scores, missing = regress(job, "estimating missing values", matrix, self.loadings, 0)
        return Filled(source, _term(matrix, scores, self.loadings)) if missing else source, missing


def learn(job: Job, source: Source, record: Record) -> tuple[GapModel, str]:
    """The model of a source, starting from its mean-filled fit, and a sentence on how it went."""
    (n, p), title = source.shape, "learning the missing values"
    rank, missing = min(record.n_components, MOST_RANK), record.attrs["missing_values"]
    reserve = _reserve(job, n + p, rank)
    matrix = Standardised(source, record.arrays["fill"][:], record.arrays["scale"][:])
    right = record.arrays["loadings"][:, :rank].astype(np.float64)
    for round_ in range(MOST_ROUNDS):
        scores = multiply(job, title, matrix, right, reserve=reserve).values
        left = np.linalg.qr(np.column_stack([np.ones(n), scores])).Q
        found = multiply(job, title, matrix, left, axis=1, with_squares=True, reserve=reserve)
        # The first column is constant, so its product tells how the gaps moved each mean.
        moved = found.values[:, 0] * left[0, 0]
        right, values, turn = np.linalg.svd(found.values[:, 1:], full_matrices=False)
        total = found.squares - n * moved @ moved

        # The errors of early estimates make components of their own, which would keep them in
        # place. So a component counts only once it exceeds what those errors may still amount to.
        doubt = total * missing / (n * p) * _DOUBT_LEFT**round_
        weights, noise = _shrinkage(values, total, (n, p), missing, doubt)
        kept = len(weights)
        scores = left[:, 1:] @ (turn[:kept].T * values[:kept] * weights)
        matrix = replace(matrix, centre=matrix.centre + moved * matrix.scale)
        term = _term(matrix, scores, right[:, :kept])
        matrix = replace(matrix, source=Filled(source, term, _FLOAT64))

        step = n**2 * (moved @ moved) / missing
        if settled := round_ > 0 and step <= _SETTLED**2 * noise and doubt <= noise * max(n, p):
            break
    model = GapModel(matrix.centre, matrix.scale, right[:, :kept] * np.sqrt(weights))
    note = f"Estimated {missing:,} missing values from {np.count_nonzero(weights)} components"
    return model, note + ("." if settled else f", in the limit of {MOST_ROUNDS} rounds.")


def regress(
    job: Job, title: str, matrix: Standardised, basis: np.ndarray, axis: int
) -> tuple[np.ndarray, int]:
    """The coefficients of each sample (axis 0) or feature on a basis, and the number of gaps.

    They are those that come back when the gaps are filled from them: for an orthonormal basis,
    least squares on the observed values. Each line runs its own conjugate gradients.
    """
    first = multiply(job, title, matrix, basis, axis)
    target = first.values
    if not first.missing:
        return target, 0
    reserve = _reserve(job, len(target), target.shape[1])
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    size = _dots(target, target)
    enough = _TOLERANCE**2 * size
    for _ in range(MOST_STEPS):
        if not (active := size > enough).any():
            break
        term = _term(matrix, *((basis, direction) if axis else (direction, basis)))
        filled = replace(matrix, source=Filled(matrix.source, term, _FLOAT64))
        image = direction + target
        image -= multiply(job, title, filled, basis, axis, reserve=reserve).values
        curvature = _dots(direction, image)
        step = np.divide(size, curvature, out=np.zeros_like(size), where=active & (curvature > 0))
        solution += step * direction
        residual -= step * image
        size, before = _dots(residual, residual) * (step > 0), size
        direction = residual + direction * size / np.where(active, before, 1)
    return solution, first.missing


def _shrinkage(
    values: np.ndarray, total: float, shape: tuple[int, int], missing: int, doubt: float = 0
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
    floor = max(noise * max(n - 1, p), doubt)
    return np.clip(1 - floor / np.maximum(values[: best + 1] ** 2, floor), 0, 1 - 1e-6), noise


def _term(matrix: Standardised, left: np.ndarray, right: np.ndarray) -> LowRank:
    return LowRank(left, right * matrix.scale[:, None], matrix.centre)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)[:, None]


def _reserve(job: Job, lines: int, rank: int) -> int:
    """The bytes of the factors and their working copies, if there is room for them."""
    resources, need = job.resources, _FACTORS_HELD * lines * rank * 8
    room = resources.driver_free or max(resources.memory - resources.held, 0)
    if need > room:
        raise BudgetError(
            f"Estimating missing values from {rank} components takes {size_text(need)}, and "
            f"{size_text(room)} is free. Raise --memory, or fit with a smaller -k."
        )
    return need
