"""The most memory that a method holds when it is cut into given blocks and tasks."""

import math
from typing import NamedTuple

from vastpca.kernels.block import LANES, RUN
from vastpca.planning.plan import STATISTICS, Method
from vastpca.streaming.partitioning import Partitioning
from vastpca.streaming.passes import RFactor

# Libraries that load after planning, and what the allocator keeps back.
_LIBRARIES = 50_000_000
_NUMBA = 170_000_000  # the first time, when it compiles
_BLAS_BUFFERS = 12_000_000


class Footprint(NamedTuple):
    """Bytes beside the working copy, and beside what the process held before."""

    worker: int  # while a pass runs
    driver: int  # between passes
    persistent: int  # on the driver, all the time
    compiling: int  # the part of `worker` that Numba holds, also between passes

    @property
    def local(self) -> int:
        """When one process is both."""
        return max(self.worker, self.driver + self.compiling) + self.persistent


def footprint(method: Method, partitioning: Partitioning) -> Footprint:
    short, k, size = method.short, method.components, method.dtype.itemsize
    running = min(partitioning.threads, partitioning.n_partitions)
    summary, solving = _summary_bytes(method, partitioning)
    output = partitioning.output_rows(k * size) * (k * size + 8) if k else 0
    projecting = short * k * (8 + size) + 3 * output + 3 * partitioning.block_rows * k * size
    a_task = (
        _reading_bytes(method, partitioning) + max(summary + solving, projecting) + _BLAS_BUFFERS
    )
    # Finished tasks wait for their partners, one at each level of the tree; a merge makes another.
    waiting = max(summary, short * k * 8) * math.ceil(math.log2(partitioning.n_partitions))
    loading = _LIBRARIES + _NUMBA * method.compiled

    n_samples, n_features = method.source.shape
    vectors = 100 * n_features + 16 * n_samples * (not method.stored)
    result = 0 if method.stored else 2 * method.long * k * size
    basis = 2 * short * method.krylov.capacity * size if method.krylov else 0
    finishing = short * k * 8 * 7 + 3 * output
    return Footprint(
        worker=running * a_task + waiting + loading,
        driver=max(_driver_bytes(method), finishing) + _LIBRARIES,
        compiling=_NUMBA * method.compiled,
        persistent=vectors + result + basis + (summary if method.krylov else 0),
    )


def kept_block_bytes(method: Method, rows: int) -> int:
    """What one block takes in the working copy."""
    cells, density = rows * method.short, method.source.density
    samples, features = (rows, method.short) if method.samples_long else (method.short, rows)
    if method.narrow:
        return -(-samples // RUN) * -(-features // LANES) * LANES * (2 * RUN + 8) + 40 * features
    if density is None:
        return cells * method.dtype.itemsize + 8 * features
    from vastpca.kernels.sparse import kept_bytes

    return int(kept_bytes(cells, density, method.dtype, method.short)) + 32 * features


def _reading_bytes(method: Method, partitioning: Partitioning) -> int:
    source, rows, short = method.source, partitioning.block_rows, method.short
    height, width = (rows, short) if method.samples_long else (short, rows)
    as_read = int(rows * short * source.bytes_per_cell)
    overhead = as_read if method.rechunked else source.overhead(height, width)
    per_feature = 250 * width
    in_place = source.density is None and source.dtype == method.dtype and not source.in_memory
    if not method.tiled:
        working = 2 * as_read + 32 * (rows + short)  # Masks, sorted copies, and sums.
    elif source.density is not None:
        from vastpca.kernels.sparse import working_bytes

        working = working_bytes(rows, short, source.density, method.dtype, method.components > 0)
    else:
        missing_mask = source.dtype.kind == "f"
        working = rows * short * (missing_mask + (0 if in_place else method.dtype.itemsize))
    if method.narrow:  # The larger of the last pass on exact values, and the passes before it.
        widened = 0 if method.wide_registers and method.krylov else min(rows, 2048) * short * 6
        converted = 0 if in_place else rows * short * 4
        working = max(working, kept_block_bytes(method, rows) + widened + converted)
    elif method.solver != STATISTICS and in_place:
        working += kept_block_bytes(method, rows)  # A tile comes from disk into its own buffer.
    return as_read + overhead + int(working) + per_feature


def _summary_bytes(method: Method, partitioning: Partitioning) -> tuple[int, int]:
    """The size of a task's result, and of what the task needs to build it."""
    short, size = method.short, method.dtype.itemsize
    if method.solver == "gram":
        return short**2 * 8, short**2 * size
    if method.solver == "tsqr":
        strip = min(RFactor.strip_rows(short), partitioning.block_rows)
        densified = 0 if method.source.density is None else strip
        merging = 3 * short**2 * 8
        return short**2 * 8, max(
            (strip + densified + 2 * short) * short * size + short**2 * 8, merging
        )
    if method.krylov:
        width = method.krylov.width
        return short * width * 8, (short + partitioning.block_rows) * width * size
    return 0, 0


def _driver_bytes(method: Method) -> int:
    square = method.short**2
    if method.solver == "gram":
        return square * 8 * 4
    if method.solver == "tsqr":
        return square * 8 * 10
    if method.krylov:
        width, capacity = method.krylov.width, method.krylov.capacity
        return method.short * (6 * width * 8 + capacity // 2 * 8) + 5 * capacity**2 * 8
    return 0
