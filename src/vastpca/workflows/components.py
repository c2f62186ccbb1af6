"""From a solver's short-side vectors to checked scores and loadings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vastpca.kernels.linalg import signs
from vastpca.runtime.base import Runtime
from vastpca.solvers.check import ZERO, Triplets, measure
from vastpca.solvers.goal import Estimate, Goal
from vastpca.sources.pieces import cut
from vastpca.store.publishing import OutputTransaction
from vastpca.store.result import StoredArray, create_array
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.profile import Profile
from vastpca.streaming.projection import Projection


@dataclass(frozen=True)
class Components:
    """The outcome of the last pass. `product` is the matrix times the estimate's vectors."""

    partitioning: Partitioning
    profile: Profile
    goal: Goal
    estimate: Estimate
    projection: Projection
    product: np.ndarray | StoredArray
    squared_norm: np.ndarray | StoredArray
    zero: float = ZERO

    @cached_property
    def triplets(self) -> Triplets:
        dtype, samples_long = self.product.dtype, self.partitioning.samples_long
        return measure(self.projection, self.estimate, self.goal, dtype, samples_long, self.zero)

    def with_zero_below(self, share: float) -> "Components":
        return replace(self, zero=max(share, ZERO))

    def scores_and_loadings(
        self, runtime: Runtime, transaction: OutputTransaction | None
    ) -> tuple[Any, Any]:
        dtype = self.product.dtype
        if self.partitioning.samples_long:
            return self.product, self.estimate.vectors.astype(dtype)
        triplets = self.triplets
        to_loadings = triplets.r_inverse * signs(self.projection.pivots[None])
        scores = (self.projection.back @ to_loadings).astype(dtype)
        scaling = _LoadingsPass(self.product, to_loadings.astype(dtype), triplets.rank)
        if transaction is None or not isinstance(self.product, StoredArray):
            return scores, scaling.loadings(slice(0, self.partitioning.long))
        shape, rows = self.product.shape, self.product.chunk_rows
        target = runtime.call(create_array, transaction, "loadings", shape, dtype, rows)
        task, partitioning = replace(scaling, target=target), self.partitioning
        runtime.fold(
            "",
            task,
            partitioning.partitions,
            _nothing,
            bytes_per_row=0,
            threads=partitioning.threads,
        )
        return scores, target


def project(
    matrix: StreamedMatrix, estimate: Estimate, goal: Goal, transaction: OutputTransaction | None
) -> Components:
    partitioning, profile, k = matrix.partitioning, matrix.profile, len(estimate.values)
    constant = (
        profile.squares == 0 if partitioning.samples_long else np.zeros(partitioning.short, bool)
    )
    estimate = estimate._replace(vectors=_orthonormalized(estimate, constant))
    product = norms = None
    if transaction:
        rows, call = partitioning.output_rows(k * matrix.dtype.itemsize), matrix.runtime.call
        name = "scores" if partitioning.samples_long else "unscaled_loadings"
        product = call(create_array, transaction, name, (partitioning.long, k), matrix.dtype, rows)
        if partitioning.samples_long:
            norms = call(
                create_array, transaction, "squared_norm", (partitioning.long,), np.float64, rows
            )
    found = matrix.project(estimate.vectors, product, norms)
    return Components(
        partitioning,
        profile,
        goal,
        estimate,
        found._replace(pieces=[], norms=[]),
        np.concatenate(found.pieces) if product is None else product,
        np.concatenate(found.norms) if norms is None else norms,
    )


def _orthonormalized(estimate: Estimate, constant: np.ndarray) -> np.ndarray:
    """The estimate's vectors made orthonormal, signed, and exactly 0 at constant features."""
    vectors = estimate.vectors.astype(np.float64)
    vectors[np.ix_(constant, estimate.values > 1e-13 * estimate.values[0])] = 0
    # By Cholesky, which mixes a column only with those before it, so the zeros stay.
    vectors = vectors @ np.linalg.inv(np.linalg.cholesky(vectors.T @ vectors).T)
    return vectors * signs(vectors)


@dataclass(frozen=True)
class _LoadingsPass:
    """Turns `A @ V` into unit, signed loadings, once the last pass has found the norms."""

    product: Any
    to_loadings: np.ndarray
    rank: int
    target: Any = None

    def __call__(self, partition: slice, _: Any) -> None:
        for rows in cut(partition, self.target.chunk_rows):
            self.target.write(rows, self.loadings(rows))

    def loadings(self, rows: slice) -> np.ndarray:
        loadings, k = self.product[rows] @ self.to_loadings, len(self.to_loadings)
        if self.rank < k and rows.start < k:
            # Zero components take directions, among the first k features, that the others leave.
            head = (self.product[:k] @ self.to_loadings)[:, : self.rank]
            spare = np.linalg.qr(head, mode="complete")[0][:, self.rank :]
            spare = (spare * signs(spare))[rows]
            loadings[: len(spare), self.rank :] = spare
        return loadings


def _nothing(*_: None) -> None:
    return None
