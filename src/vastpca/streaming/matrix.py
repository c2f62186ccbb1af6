"""The preprocessed matrix as solvers see it: long x short, and each method one pass."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from vastpca.errors import ClusterError
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.runtime.base import Runtime
from vastpca.streaming.checkpoints import Arrays, Checkpoints
from vastpca.streaming.passes import (
    FirstPassOverFeatures,
    FirstPassOverSamples,
    FirstPassResult,
    Gram,
    GramProduct,
    Pass,
    Reduction,
    RFactor,
)
from vastpca.streaming.profile import Profile
from vastpca.streaming.projection import Projection, ProjectionPass, Sink
from vastpca.streaming.reader import Reader
from vastpca.streaming.statistics import FeatureSquares, Totals


class StreamedMatrix:
    """Without a profile, the first pass also learns the features' moments."""

    def __init__(
        self,
        reader: Reader,
        runtime: Runtime,
        checkpoints: Checkpoints,
        profile: Profile | None = None,
    ) -> None:
        self.partitioning, self.dtype, self.runtime = reader.partitioning, reader.dtype, runtime
        self._reader, self._checkpoints, self._profile = reader, checkpoints, profile
        if profile is not None:
            self._reader = replace(reader, standardization=profile.standardization)
        # Whether `project` uses rounded values. If the source must be read anyway, it does not.
        kept = reader.partitioning.copy.share > 0.5 and not reader.source.in_memory
        self.projects_rounded = reader.narrow and kept

    @property
    def short(self) -> int:
        return self.partitioning.short

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            self._profile = self._learn(self.moments())
        return self._profile

    @property
    def diagonal(self) -> np.ndarray | None:
        """Of `A.T @ A`, where it is known without a pass of its own."""
        return self.profile.squares if self.partitioning.samples_long else None

    def sample(self, every: int) -> "StreamedMatrix":
        """One block in so many, as a matrix of its own. Reading it does not count as a pass."""
        group = self._reader.group and uuid.uuid4().hex
        reader = replace(self._reader, partitioning=self.partitioning.sampled(every), group=group)
        return StreamedMatrix(reader, self.runtime, Checkpoints(self.runtime), self._profile)

    def gram(self) -> np.ndarray:
        """`A.T @ A`, in its lower triangle."""
        return self._reduce(Gram())

    def r_factor(self) -> np.ndarray:
        """The R of `A = QR`."""
        return self._reduce(RFactor())

    def gram_product(self, vectors: np.ndarray) -> np.ndarray:
        """`A.T @ A @ vectors`."""
        return self._reduce(GramProduct(np.ascontiguousarray(vectors, self.dtype)))

    def project(
        self, vectors: np.ndarray, sink: Sink | None = None, norms_sink: Sink | None = None
    ) -> Projection:
        """`A @ vectors`, into the sink if there is one. The profile must be known."""
        operand = np.ascontiguousarray(vectors, self.dtype)
        reader = self._reader
        if reader.narrow and not self.projects_rounded:
            reader = replace(reader, narrow=False, group=None)
        task = ProjectionPass(reader, operand, sink, norms_sink)
        return self._fold("scores and loadings", task, task.merge)

    def moments(self) -> Moments:
        """Of the features as read."""
        return self._first_pass(None).moments

    def totals(self, fill: np.ndarray) -> Arrays:
        """Of the samples and of the features as read. See `Totals`."""
        task, title = Totals(self._reader, fill), "sample totals"
        return self._saved(title, None, lambda: self._fold(title, task, task.merge))

    def feature_squares(self) -> np.ndarray:
        """Each preprocessed feature's sum of squares. The profile must be known."""
        task = FeatureSquares(self._reader)
        return self._saved_fold("feature variances", None, task, task.merge)

    def close(self) -> None:
        """Free its tiles in the working copy."""
        if self._reader.group:
            with suppress(ClusterError):  # What a lost cluster held is gone already.
                self.runtime.with_kept(methodcaller("drop", self._reader.group))

    def _reduce(self, reduction: Reduction) -> np.ndarray:
        if self._profile is None:
            # Scales that are not known yet cannot be applied to a product afterwards.
            too_early = self.partitioning.samples_long and self._reader.standardizer.scale
            fused = None if too_early and reduction.operand is not None else reduction
            moments, total = self._first_pass(fused)
            self._profile = self._learn(moments)
            if total is not None:
                return (
                    self._corrected(reduction, total) if self.partitioning.samples_long else total
                )
        task = Pass(self._reader, reduction)
        return self._saved_fold(reduction.title, reduction.operand, task, reduction.merge)

    def _first_pass(self, reduction: Reduction | None) -> FirstPassResult:
        kind = FirstPassOverSamples if self.partitioning.samples_long else FirstPassOverFeatures
        task = kind(self._reader, reduction)
        title = f"means and {reduction.title}" if reduction else "means and variances"

        def compute() -> Arrays:
            moments, total = self._fold(title, task, task.merge)
            return [*moments] if total is None else [*moments, total]

        arrays = self._saved(title, reduction.operand if reduction else None, compute)
        count = len(Moments._fields)
        return FirstPassResult(
            Moments(*arrays[:count]), arrays[count] if len(arrays) > count else None
        )

    def _learn(self, moments: Moments) -> Profile:
        profile = self._reader.standardizer.profile(moments, self.dtype)
        if self.partitioning.samples_long:
            self._reader = replace(self._reader, standardization=profile.standardization)
        return profile

    def _corrected(self, reduction: Reduction, total: np.ndarray) -> np.ndarray:
        """From the reduction of the centred, unscaled matrix to that of the one asked for."""
        moments, standardization, _ = self.profile
        total = np.require(total, requirements="W")
        if not self._reader.standardizer.center:
            row = np.sqrt(moments.observed[0]) * moments.mean
            total = FirstPassOverSamples(self._reader, reduction).with_rows(total, [row], Buffers())
        if standardization.weight is not None:
            reduction.scale_columns(total, standardization.weight)
        return total

    def _saved_fold(
        self, title: str, operand: np.ndarray | None, task: Any, merge: Any
    ) -> np.ndarray:
        return self._saved(title, operand, lambda: [self._fold(title, task, merge)])[0]

    def _saved(
        self, title: str, operand: np.ndarray | None, compute: Callable[[], Arrays]
    ) -> Arrays:
        precision = "int16" if self._reader.narrow else self.dtype.name
        facts = self._reader.source.shape, self.partitioning.samples_long, precision
        return self._checkpoints.once(title, facts, operand, compute)

    def _fold(self, title: str, task: Any, merge: Any) -> Any:
        row_bytes = self.short * self._reader.source.bytes_per_cell
        return self.runtime.fold(
            title,
            task,
            self.partitioning.partitions,
            merge,
            bytes_per_row=row_bytes if self.partitioning.every == 1 else 0,
            threads=self.partitioning.threads,
        )
