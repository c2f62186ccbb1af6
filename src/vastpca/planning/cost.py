"""A model of run time, used only to compare plans. Its rates are those of one recent core."""

import math

from vastpca.kernels.block import LANES
from vastpca.planning.plan import STATISTICS, Method
from vastpca.streaming.partitioning import Partitioning

_FLOP = 1 / 200e9  # float32, in BLAS
_ROUNDED = 0.55  # of that, in 16-bit integers
_BYTE_IN_MEMORY = 1 / 10e9
_BYTE_DECODED = 1 / 0.5e9  # from a disk, and decompressed
_BYTE_FRESH = 1 / 1e9  # of memory that the process has not touched before
_LOADING_NUMBA = 0.25
_BLOCK = 3e-4  # Python's share
# In BLAS, a product with a narrow operand costs as much as if the operand were this much wider.
_NARROWNESS = 40
# A stored value of a sparse block costs as much as this many dense cells.
_SPARSE_PENALTY = 4


def expected_steps(method: Method, width: int, sampled: bool = False) -> int:
    """Krylov steps to the default accuracy, on a spectrum that decays as expression data's does."""
    flatness = 1 if method.source.density is None else 1.6  # Counts have a high floor of noise.
    head_start = 0.6 * sampled  # A whole step, unless the samples are sorted by group.
    return math.ceil(flatness * (2.7 - head_start + 2.9 * max(method.components, 10) / width))


def expected_passes(method: Method) -> float:
    if method.solver == STATISTICS:
        return 1
    if not (krylov := method.krylov):
        return 2
    steps = expected_steps(method, krylov.width, krylov.sampled)
    restarts_often = krylov.capacity < min(steps * krylov.width, method.short)
    return 1 + steps * (1.5 if restarts_often else 1)


def seconds(
    method: Method, partitioning: Partitioning, workers: int, more_passes: int = 0
) -> float:
    source, short = method.source, method.short
    cells, passes = method.long * short, expected_passes(method) + more_passes
    lanes = min(workers * partitioning.threads, partitioning.n_partitions)
    flop = _FLOP * method.dtype.itemsize / 4
    effective = cells if source.density is None else cells * source.density * _SPARSE_PENALTY

    size = cells * source.bytes_per_cell
    a_read = size * (_BYTE_IN_MEMORY if source.in_memory else _BYTE_DECODED)
    reads = partitioning.reads(passes)
    if method.staged:
        shared = a_read + size * _BYTE_DECODED * (2 + reads)
    else:
        shared = a_read * reads * math.ceil(method.chunk_rows / partitioning.block_rows)
    shared += passes * partitioning.n_blocks * _BLOCK
    block_bytes = size / method.long * partitioning.block_rows
    shared += block_bytes * (
        reads * partitioning.n_partitions * _BYTE_IN_MEMORY + lanes * _BYTE_FRESH
    )

    def gram_product(width: int) -> float:
        adding = partitioning.n_blocks * short * width * 20 * _BYTE_IN_MEMORY
        padded = LANES * math.ceil(width / LANES) if method.compiled else width + _NARROWNESS
        return effective * 4 * padded * flop + adding

    if method.solver != STATISTICS:
        shared += gram_product(method.components)
    if method.solver == "gram":
        adding = (
            (partitioning.n_blocks + 3 * partitioning.n_partitions)
            * short**2
            * 10
            * _BYTE_IN_MEMORY
        )
        shared += effective * short * flop * (_ROUNDED if method.own_loops else 1) + adding
    elif method.solver == "tsqr":
        shared += 4 * (cells + partitioning.n_blocks * short**2) * short * flop
    elif method.krylov:
        shared += (passes - 1) * gram_product(method.krylov.width)
    alone = _LOADING_NUMBA * method.compiled + (passes - 1) * between_passes(method)
    return (
        alone
        + shared
        * busiest_lane(partitioning.n_blocks, partitioning.partition_blocks, lanes)
        / partitioning.n_blocks
    )


def between_passes(method: Method) -> float:
    """The seconds that the driver takes to digest a pass and start the next."""
    short, flops = method.short, 0.0
    if method.solver == "gram":
        flops = short**2 * min(8 * short, 120 * method.components + 4000)
    elif method.solver == "tsqr":
        flops = 60 * short**3
    elif method.krylov:
        width = method.krylov.width
        flops = short * width * (10 * expected_passes(method) * width + 2000)
    return flops * _FLOP + 10 * _BLOCK


def busiest_lane(n_blocks: int, partition_blocks: int, lanes: int) -> int:
    """The blocks that the last thread to finish has worked through."""
    rounds, left = divmod(n_blocks, partition_blocks * lanes)
    return rounds * partition_blocks + min(left, partition_blocks)
