"""Block Lanczos with full reorthogonalisation and thick restarts, for any symmetric operator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

_MOST_ROUNDS = 6


@dataclass(frozen=True)
class Ritz:
    """The best eigenpairs in the basis so far, in descending order. Valid until the next step."""

    values: np.ndarray
    _basis: np.ndarray
    _weights: np.ndarray  # each vector, in the basis
    _next_block: np.ndarray
    _spill: np.ndarray  # each residual, in the next block

    @property
    def exhaustive(self) -> bool:
        return self._next_block.size == 0

    def residuals(self, k: int) -> np.ndarray:
        """`|Mv - value * v| / value`; 0 where it is down to the rounding of the largest value."""
        norms, values = np.linalg.norm(self._spill[:, :k] / self._unit, axis=0), self.values[:k]
        rounding = 2 * np.finfo(self._basis.dtype).eps
        return np.where(norms > rounding, norms / np.maximum(values / self._unit, 1e-300), 0)

    def vectors(self, k: int) -> np.ndarray:
        return self._basis.T @ self._weights[:, :k].astype(self._basis.dtype)

    def refined_vectors(self, k: int) -> np.ndarray:
        """`Mv / value`: one more power step, for free, because Mv is known."""
        step = self._spill[:, :k] / np.maximum(self.values[:k], 1e-6 * self._unit)
        return self.vectors(k) + self._next_block @ step.astype(self._basis.dtype)

    @property
    def _unit(self) -> float:
        return float(self.values[0]) or 1.0


def lanczos(
    apply: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    capacity: int,
    rng: np.random.Generator,
) -> Iterator[Ritz]:
    """Yield after each product. A full basis of `capacity` vectors shrinks to its best half."""
    size, dtype = len(start), start.dtype
    capacity = min(capacity, size)
    basis = np.empty((capacity, size), dtype)
    projected = np.zeros((capacity, capacity))
    used = 0
    block = _orthonormal(start[:, :size], basis[:0], rng)
    while block.size:
        image = apply(block)
        new = slice(used, used + block.shape[1])
        basis[new], used = block.T, new.stop
        # Brought near 1, so that the squares below neither overflow nor underflow.
        unit = max(image.max(), -image.min()) or 1.0
        remainder = np.divide(image, unit, out=np.empty(image.shape, dtype))
        overlap = basis[:used] @ remainder
        remainder -= basis[:used].T @ overlap
        projected[:used, new] = overlap * np.float64(unit)
        block = _orthonormal(remainder[:, : size - used], basis[:used], rng)

        values, weights = np.linalg.eigh(projected[:used, :used], "U")
        values, weights = np.maximum(values[::-1], 0), weights[:, ::-1]
        spill = (block.T @ remainder) @ weights[new] * unit
        ritz = Ritz(values, basis[:used], weights, block, spill)
        yield ritz

        if used + block.shape[1] > capacity:
            used = capacity // 2
            basis[:used] = ritz.vectors(used).T
            projected[:used, :used] = np.diag(values[:used])


def _orthonormal(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal columns, orthogonal to the basis, whose span holds the block's.

    The block has been projected off the basis once. Where it lacks rank, random directions fill in.
    """
    for round in range(_MOST_ROUNDS if block.size else 0):
        if round:
            block -= basis.T @ (basis @ block)
        gram = (block.T @ block).astype(np.float64)
        squares, axes = np.linalg.eigh(gram)
        if squares[0] > 100 * np.finfo(block.dtype).eps * squares[-1]:
            block = block @ (axes / np.sqrt(squares)).astype(block.dtype)
            if round and squares[0] > 0.5:
                break
        else:
            noise = np.finfo(block.dtype).eps * (np.sqrt(squares[-1] / len(block)) or 1)
            block = block + float(noise) * rng.standard_normal(block.shape, block.dtype)
            block = np.linalg.qr(block)[0]
    return block
