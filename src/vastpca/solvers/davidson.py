"""Block Davidson with thick restarts, for any symmetric operator M.

Each step adds residuals of the best eigenpairs so far to a basis. As they are, they span the
Krylov space of block Lanczos. Scaled by M's diagonal (Davidson 1975), they save steps where a few
features have far more noise than the rest, as counts do.
"""

from collections.abc import Callable

import numpy as np

_MOST_ROUNDS = 8
# A pair whose residual is this far below the worst one is left out of the next block.
_SETTLED = 0.03
# The most that the diagonal may stretch one entry of a residual.
_STRETCH = 10


class Subspace:
    """A basis of at most `capacity` vectors, and the best eigenpairs in it, largest first."""

    def __init__(
        self,
        apply: Callable[[np.ndarray], np.ndarray],
        start: np.ndarray,
        capacity: int,
        rng: np.random.Generator,
    ) -> None:
        self._apply, self._rng, (self._size, self._width) = apply, rng, start.shape
        capacity = min(capacity, self._size)
        # Row by row: M @ basis.T = basis.T @ projected + remainders.T, all in one unit.
        self._basis, self._remainders = np.empty((2, capacity, self._size), start.dtype)
        self._projected = np.zeros((capacity, capacity))
        self._used, self._unit = 0, 0.0
        self._norms = np.empty(0)  # of the leading residuals, as far as they were asked for
        self._add(start)

    @property
    def values(self) -> np.ndarray:
        return self._values * self._unit

    @property
    def exhaustive(self) -> bool:
        return self._used == self._size

    def vectors(self, k: int) -> np.ndarray:
        return self._combined(self._basis, slice(k))

    def refined_vectors(self, k: int) -> np.ndarray:
        """`Mv / value`: one more power step, for free, because Mv is known."""
        steps = self._combined(self._remainders, slice(k))
        steps /= np.maximum(self._values[:k], 1e-6 * self._values[0] or 1).astype(steps.dtype)
        return np.add(steps, self.vectors(k), out=steps)

    def residuals(self, k: int) -> np.ndarray:
        """`|Mv - value * v| / value`; 0 where it is lost in the rounding of the largest value."""
        rounding = np.finfo(self._basis.dtype).eps * self._values[0]
        if len(self._norms) < min(k, self._used):
            block = self._combined(self._remainders, slice(k))
            self._norms = _lengths(block)
            # Rounding leaves a part along the basis, which no step would ever remove.
            small = self._norms < 100 * rounding
            self._norms[small] = _lengths(_project_off(block[:, small], self._basis[: self._used]))
        norms, values = self._norms[:k], np.maximum(self._values[:k], 1e-300)
        floor = rounding * np.where(values > 16 * rounding, 1 / 16, 2)
        return np.where(norms > floor, norms / values, 0)

    def step(self, k: int, diagonal: np.ndarray | None = None) -> None:
        """One more product, aimed at the first k pairs."""
        residuals, values = self.residuals(k), self._values[:k]
        settled = np.zeros(self._used, bool)
        settled[:k] = residuals * values <= _SETTLED * min(residuals.max(), 1) * values[-1]
        chosen = np.argsort(settled, kind="stable")[: min(self._width, self._size - self._used)]
        block = self._combined(self._remainders, chosen)
        if diagonal is not None and values[-1]:
            self._precondition(block, np.maximum(self._values[chosen], values[-1]), diagonal, k)
        if self._used + len(chosen) > len(self._basis):
            self._restart()
        self._add(block)

    def _precondition(
        self, block: np.ndarray, values: np.ndarray, diagonal: np.ndarray, k: int
    ) -> None:
        """Divide by `value - noise`, where the noise is what k pairs leave of the diagonal."""
        found, dtype = self._values[:k], block.dtype
        noise = diagonal / self._unit - self.vectors(k) ** 2 @ (found - found[-1]).astype(dtype)
        if np.ptp(noise) < found[-1] / 2:
            return  # Nearly even noise: plain Krylov steps do better.
        with np.errstate(over="ignore", invalid="ignore"):
            shares = np.outer(noise.clip(0).astype(dtype), (1 / values).astype(dtype))
        block /= np.fmax(1 - shares, 1 / _STRETCH)
        _project_off(block, self._basis[: self._used])

    def _restart(self) -> None:
        kept = len(self._basis) // 2
        for rows in (self._basis, self._remainders):
            rows[:kept] = self._combined(rows, slice(kept)).T
        self._projected[:kept, :kept], self._used = np.diag(self._values[:kept]), kept

    def _add(self, block: np.ndarray) -> None:
        basis, remainders, old = self._basis, self._remainders, slice(self._used)
        block = _orthonormal(block[:, : self._size], basis[old], self._rng)
        new = slice(self._used, self._used + block.shape[1])
        image = self._apply(block)
        # Brought near 1, so that the squares below neither overflow nor underflow.
        self._unit = self._unit or float(max(image.max(), -image.min())) or 1.0
        image = np.divide(image, self._unit, out=np.empty(image.shape, block.dtype))
        basis[new], self._used = block.T, new.stop

        coupling = self._projected[old, new] = remainders[old] @ block
        for top in range(0, new.start, self._width):
            some = coupling[top : top + self._width]
            remainders[top : top + len(some)] -= some @ basis[new]
        own = self._projected[new, new] = basis[new] @ image
        image -= basis[: new.stop].T @ np.vstack([coupling, own])
        remainders[new] = _project_off(image, basis[: new.stop]).T

        values, weights = np.linalg.eigh(self._projected[: new.stop, : new.stop], "U")
        self._values = np.maximum(values[::-1], 0)
        self._weights, self._norms = weights[:, ::-1].astype(block.dtype), np.empty(0)

    def _combined(self, rows: np.ndarray, pairs: slice | np.ndarray) -> np.ndarray:
        """Of the basis, the pairs' vectors; of the remainders, their residuals."""
        return rows[: self._used].T @ self._weights[:, pairs]


def _lengths(block: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", block, block), dtype=np.float64)


def _project_off(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    block -= basis.T @ (basis @ block)
    return block


def _orthonormal(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal columns, orthogonal to the basis, whose span holds the block's.

    The block has been projected off the basis once. Where it lacks rank, random directions fill in.
    """
    dtype, eps = block.dtype, np.finfo(block.dtype).eps
    block = block / np.maximum(_lengths(block), eps**2).astype(dtype)
    for round in range(_MOST_ROUNDS):
        if round:
            _project_off(block, basis)
        squares, axes = np.linalg.eigh((block.T @ block).astype(np.float64))
        # Squares below this are rounding, so their directions take further rounds.
        least = 10 * eps * max(squares[-1], 1)
        block = block @ (axes / np.sqrt(np.maximum(squares, least))).astype(dtype)
        if round and squares[0] > 0.5:
            break
        if round and (lost := int((squares < least).sum())):
            block[:, :lost] += rng.standard_normal((len(block), lost), dtype) / len(block) ** 0.5
    return block
