"""Plans and runs the passes that steps need: statistics, products and regressions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from vastpca.errors import BudgetError, RangeError
from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.planning.planner import plan_statistics
from vastpca.runtime.base import Resources, Runtime
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.views.low_rank import Filled, LowRank
from vastpca.store.publishing import OutputTransaction
from vastpca.store.result import create_array
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.streaming.copying import copied
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.products import Product, ProductPass
from vastpca.streaming.profile import Profile, Standardizer
from vastpca.streaming.reader import Reader, refuse_cell

FLOAT64 = np.dtype(np.float64)
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-6  # of conjugate gradients
_FACTOR_COPIES = 7


# From a block's values, samples and features: an array with a row a sample, and one a feature.
Measure = Callable[[Any, slice, slice], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _MeasurePass:
    source: Source
    partitioning: Partitioning
    function: Measure

    def __call__(self, partition: slice, _: Any) -> list[np.ndarray]:
        blocks = self.partitioning.read(self.source, partition, Buffers())
        return reduce(self.merge, map(self._measured, self.partitioning.blocks(partition), blocks))

    def merge(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        streamed = int(not self.partitioning.samples_long)
        pairs = enumerate(zip(first, second, strict=True))
        return [np.concatenate(two) if axis == streamed else np.add(*two) for axis, two in pairs]

    @np.errstate(over="ignore", invalid="ignore")
    def _measured(self, rows: slice, values: Any) -> list[np.ndarray]:
        rectangle = self.partitioning.rectangle(rows)
        found = self.function(values, *rectangle)
        if not all(np.isfinite(each).all() for each in found):
            refuse_cell(self.source, rectangle, False, Buffers())
            raise RangeError
        return list(found)


@dataclass(frozen=True)
class Passes:
    runtime: Runtime
    resources: Callable[[], Resources]  # Workers come and go, so each plan asks again.
    checkpoints: Checkpoints

    @property
    def driver_free(self) -> int:
        resources = self.resources()
        return resources.driver_free or max(resources.memory - resources.held, 0)

    def copied(self, source: Source) -> Source:
        """For a costly view that several passes read: each value is computed once."""
        return copied(source, self.runtime)

    def matrix(
        self, source: Source, profile: Profile | None = None, refuse_missing: bool = False
    ) -> StreamedMatrix:
        """The source as a matrix for passes that only measure it."""
        plan = plan_statistics(source, self.resources())
        standardizer = Standardizer(source.shape[0], refuse_missing=refuse_missing)
        reader = Reader(source, plan.partitioning, FLOAT64, standardizer)
        return StreamedMatrix(reader, self.runtime, self.checkpoints, profile)

    def measure(self, title: str, source: Source, function: Measure) -> list[np.ndarray]:
        """Sums over all blocks of what `function` gives for the samples and for the features."""
        cutting = plan_statistics(source, self.resources(), tiled=False).partitioning
        task, size = _MeasurePass(source, cutting, function), cutting.short * source.bytes_per_cell
        fold = partial(self.runtime.fold, bytes_per_row=size, threads=cutting.threads)
        compute = partial(fold, title, task, cutting.partitions, task.merge)
        return self.checkpoints.once(title, source.shape, None, compute)

    def multiply(
        self,
        title: str,
        source: Source,
        standardization: Standardization,
        operand: np.ndarray,
        axis: int = 0,
        *,
        refuse_missing: bool = False,
        with_norms: bool = False,
        transaction: OutputTransaction | None = None,
        reserve: int = 0,
    ) -> Product:
        """See `ProductPass`. With a transaction, the product becomes the `scores` of its store.

        `reserve` is the bytes of the caller's own arrays.
        """
        runtime, resources, k = self.runtime, self.resources(), operand.shape[1]
        resources = replace(resources, held=resources.held + operand.nbytes + reserve)
        cutting = plan_statistics(source, resources, k, bool(transaction)).partitioning
        standardizer = Standardizer(source.shape[0], refuse_missing=refuse_missing)
        reader = Reader(source, cutting, operand.dtype, standardizer, standardization)
        task = ProductPass(reader, np.ascontiguousarray(operand), axis, with_norms)
        if transaction:
            shape = source.shape[axis], k
            rows = task.output_rows if task.streamed else shape[0]
            sink = runtime.call(create_array, transaction, "scores", shape, operand.dtype, rows)
            task = replace(task, sink=sink)
        size = cutting.short * source.bytes_per_cell
        product = runtime.fold(
            title, task, cutting.partitions, task.merge, bytes_per_row=size, threads=cutting.threads
        )
        if task.sink and product.pieces:
            runtime.call(task.sink.write, slice(None), product.values.astype(operand.dtype))
        return product._replace(pieces=[task.sink]) if task.sink else product  # type: ignore[list-item]

    def regress(
        self,
        title: str,
        source: Source,
        centre: np.ndarray,
        scale: np.ndarray,
        basis: np.ndarray,
        axis: int,
    ) -> tuple[np.ndarray, int]:
        """The coefficients of each sample (axis 0) or feature on a basis, and how many gaps it met.

        They are those that come back when the missing values are filled from them: for an
        orthonormal basis, least squares on the observed values of `(source - centre) / scale`.
        Each sample or feature runs its own conjugate gradients.
        """
        standardization = Standardization(centre, centre, 1 / scale)
        first = self.multiply(title, source, standardization, basis, axis)
        target = first.values
        if not first.missing:
            return target, 0
        reserve = self.reserve(*target.shape)
        solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
        size = _dots(target, target)
        enough = _TOLERANCE**2 * size
        for _ in range(_MAX_ITERATIONS):
            if not (active := size > enough).any():
                break
            left, right = (basis, direction) if axis else (direction, basis)
            filled = Filled(source, LowRank(left, right * scale[:, None], centre), FLOAT64)
            image = direction + target
            image -= self.multiply(
                title, filled, standardization, basis, axis, reserve=reserve
            ).values
            curvature = _dots(direction, image)
            moves = active & (curvature > 0)
            step = np.divide(size, curvature, out=np.zeros_like(size), where=moves)
            solution += step * direction
            residual -= step * image
            size, before = _dots(residual, residual) * (step > 0), size
            direction = residual + direction * size / np.where(active, before, 1)
        return solution, first.missing

    def reserve(self, rows: int, rank: int) -> int:
        """The bytes of low-rank factors and their working copies, if they fit."""
        need, free = _FACTOR_COPIES * rows * rank * 8, self.driver_free
        if need > free:
            raise BudgetError(
                f"Estimating missing values from {rank} components takes {size_text(need)}, and "
                f"{size_text(free)} is free. Raise --memory, or fit with a smaller -k."
            )
        return need


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)[:, None]
