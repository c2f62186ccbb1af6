"""Singular values and residuals, measured on the data from the final pass's TSQR.

With `Y = AV = QR`, the triplets are the columns of Q and V, and the singular values of R.
"""

from dataclasses import dataclass

import numpy as np

from vastpca.solvers.goal import Estimate, Goal
from vastpca.streaming.projection import Projection, Rounding

# Float64 cannot give five digits of a singular value below this share of the first.
ZERO = 1e-11


@dataclass(frozen=True)
class Triplets:
    """Components from `rank` on are zero."""

    singular_values: np.ndarray
    residuals: np.ndarray
    unmet: np.ndarray  # which components miss the goal
    rank: int
    r_inverse: np.ndarray  # Q = Y @ r_inverse, for the first `rank` columns; the rest are zero
    coarse: bool = False  # they miss it only by the allowance for rounding, which is too large


def measure(
    projection: Projection,
    estimate: Estimate,
    goal: Goal,
    dtype: np.dtype,
    samples_long: bool,
    zero: float = ZERO,
) -> Triplets:
    k = len(projection.r)
    spectrum = np.linalg.svd(projection.r, compute_uv=False)
    # In float32 a component that looks like zero may be real, so none is taken for zero.
    exact = dtype == np.float64 or not spectrum[0]
    rank = int((spectrum > zero * spectrum[0]).sum()) if exact else k
    singular_values, residuals, r_inverse = np.zeros(k), np.zeros(k), np.zeros((k, k))
    unmet, coarse = np.zeros(k, bool), False
    r = projection.r[:rank, :rank]
    if not np.diag(r).all():
        return Triplets(spectrum, residuals + np.inf, ~unmet, rank, r_inverse)
    if rank:
        # In units of the first singular value, so that nothing overflows.
        unit = spectrum[0]
        r = r * np.sign(np.diag(r))[:, None] / unit
        s, v = spectrum[:rank] / unit, estimate.vectors[:, :rank]
        back, inverse = projection.back[:, :rank] / unit**2, np.linalg.inv(r)
        rounding = np.finfo(dtype).eps / s
        forward = np.linalg.norm(r - np.diag(s), axis=0) / s
        backward = back @ inverse / s - v
        residual = np.maximum(forward, np.linalg.norm(backward, axis=0))
        noise, shift = _allowances(projection.rounding, spectrum[:rank], estimate.guard_values)
        tail = estimate.tail / unit**2
        # Rounding may take a third of what the goal allows. Beyond that, more steps gain little.
        coarse = bool(np.any(noise) and goal.unmet(3 * noise, s**2, tail, 2 * shift).any())
        coarse &= not goal.unmet(residual, s**2, tail).any()
        unmet[:rank] = goal.unmet(residual + noise, s**2, tail, shift)
        unmet[:rank] |= 3 * noise > goal.residual_limit
        unmet[:rank] |= _lost_to_guards(s**2, backward, estimate, unit**2) > goal.tol / 2
        if dtype == np.float32:
            # Sums of many equal terms, as in indicator matrices, round the same way each time.
            # The two products then disagree on the eigenvalue, by a third of its error or more.
            drift = (v * back).sum(axis=0) / (r**2).sum(axis=0) - 1
            unmet |= np.abs(drift) > goal.tol / 5
        # A user computes the residual from the stored scores, which are Y and not Q. Their rounding
        # is magnified by the squared range of the spectrum, so in float64 that part is capped.
        stored = back / s**2 - v if samples_long else r @ (v.T @ backward) / s
        stored = np.linalg.norm(stored, axis=0)
        if dtype == np.float64:
            stored = np.minimum(stored + rounding / s, goal.residual_limit / 2)
        residual = np.maximum(residual, stored)
        residuals[:rank] = residual + rounding + noise
        unmet |= residuals > goal.residual_limit
        singular_values[:rank], r_inverse[:rank, :rank] = spectrum[:rank], inverse / unit
    return Triplets(
        singular_values, residuals, unmet, rank, r_inverse, coarse and bool(unmet.any())
    )


def _allowances(
    rounding: Rounding, singular_values: np.ndarray, guard_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What random rounding errors E may add to each relative residual and relative eigenvalue.

    The first is the norm of E. The second is the first-order term `u.T @ E @ v`, at five standard
    deviations, and more where eigenvalues lie so close that E can mix their vectors.
    """
    s = singular_values
    if not rounding.cell:
        return np.zeros(len(s)), np.zeros(len(s))
    norm = np.sqrt(rounding.row) + np.sqrt(rounding.columns.max()) + 10 * np.sqrt(rounding.cell)
    close = np.abs(np.r_[s**2, guard_values] / s[:, None] ** 2 - 1) < 0.01
    deviations = (close[:, : len(s)] * np.sqrt(rounding.along_vectors[: len(s)]) / s).max(axis=1)
    return norm / s, 2 * deviations * (5 + 2 * np.sqrt(close.sum(axis=1))) / s


def _lost_to_guards(
    values: np.ndarray, residuals: np.ndarray, estimate: Estimate, unit: float
) -> np.ndarray:
    """The share by which each eigenvalue would rise if the guard vectors were taken in as well.

    No gap parts the guards from the wanted vectors, so even a small residual along them counts.
    """
    guards, lost = estimate.guard_values / unit, np.zeros(len(values))
    if (near := values < 2 * guards.max(initial=0)).any():
        # The guards were never measured. They may be off by more than their neighbours were.
        slip = np.abs(estimate.values[: len(values)][near] / unit / values[near] - 1).max()
        guards = guards * (1 + 10 * slip)
        coupling = estimate.guard_vectors.T @ residuals[:, near] * values[near]
        joint = np.block([[np.diag(values[near]), coupling.T], [coupling, np.diag(guards)]])
        lost[near] = np.linalg.eigvalsh(joint)[::-1][: near.sum()] / values[near] - 1
    return lost
