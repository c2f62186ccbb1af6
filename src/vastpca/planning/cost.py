"""A model of run time, used only to compare plans."""

import math
from dataclasses import dataclass
from functools import cache

import psutil

from vastpca.kernels.block import LANES
from vastpca.planning.plan import STATISTICS, Method
from vastpca.streaming.partitioning import Partitioning


@dataclass(frozen=True)
class Rates:
    """Of one recent core. Only their ratios matter."""

    flops: float = 200e9  # float32, in BLAS
    int16_speedup: float = 1.8  # of the compiled scatter matrix over BLAS
    memory: float = 10e9  # bytes a second
    decoding: float = 0.5e9  # bytes a second, from a disk and decompressed
    scratch: float = 1e9  # bytes a second, from a file too large for the page cache
    sweep: float = 1e9  # values a second that are shifted, measured and centred by NumPy
    link: float = 0.1e9  # bytes a second from a URL, which a worker's threads share
    fresh_memory: float = 1e9  # bytes a second, into pages that the process has not used before
    loading_numba: float = 0.25  # seconds
    per_block: float = 3e-4  # seconds in Python
    packing_columns: int = 40  # BLAS copies a block at the cost of multiplying this many columns
    sparse_value: float = 4  # dense cells that cost as much as one stored sparse value


RATES = Rates()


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
    threads = min(workers * partitioning.threads, partitioning.n_partitions)
    flop = method.dtype.itemsize / 4 / RATES.flops
    effective = cells if source.density is None else cells * source.density * RATES.sparse_value

    size = cells * source.bytes_per_cell
    a_read = size / (RATES.memory if source.in_memory else RATES.decoding)
    reads = partitioning.reads(passes)
    if method.rechunked:
        reads_of_chunks = 1.0
        parallel = a_read + size / RATES.decoding * (2 + reads)
    else:
        reads_of_chunks = reads * math.ceil(method.chunk_rows / partitioning.block_rows)
        parallel = a_read * reads_of_chunks
    parallel += passes * partitioning.n_blocks * RATES.per_block
    copy = partitioning.copy
    parallel += (copy.in_memory + copy.on_disk) / RATES.fresh_memory
    cached = copy.on_disk < workers * _page_cache()
    parallel += (passes - 1) * copy.on_disk / (RATES.memory if cached else RATES.scratch)
    if source.density is None:
        # A narrow tile takes one quick sweep, but BLAS needs it widened again in every pass.
        widening = passes * (not method.wide_registers) / 6
        parallel += cells / RATES.sweep * (reads / 3 + widening if method.narrow else reads)
    block_bytes = size / method.long * partitioning.block_rows
    parallel += block_bytes * (
        reads * partitioning.n_partitions / RATES.memory + threads / RATES.fresh_memory
    )

    def gram_product(width: int) -> float:
        adding = partitioning.n_blocks * short * width * 20 / RATES.memory
        padded = (
            LANES * math.ceil(width / LANES)
            if method.wide_registers or source.density
            else width + RATES.packing_columns
        )
        return effective * 4 * padded * flop + adding

    if method.solver != STATISTICS:
        parallel += gram_product(method.components)
    if method.solver == "gram":
        adding = (
            (partitioning.n_blocks + 3 * partitioning.n_partitions) * short**2 * 10 / RATES.memory
        )
        parallel += (
            effective * short * flop / (RATES.int16_speedup if method.wide_registers else 1)
            + adding
        )
    elif method.solver == "tsqr":
        parallel += 4 * (cells + partitioning.n_blocks * short**2) * short * flop
    elif method.krylov:
        parallel += (passes - 1) * gram_product(method.krylov.width)
    # A caller with arrays in memory is a session, which loads Numba once for several fits.
    loading = RATES.loading_numba * method.compiled / (4 if source.in_memory else 1)
    fetching = source.remote * size * reads_of_chunks / RATES.link / workers
    serial = loading + fetching + (passes - 1) * between_passes(method)
    return (
        serial
        + parallel
        * busiest_thread(partitioning.n_blocks, partitioning.partition_blocks, threads)
        / partitioning.n_blocks
    )


@cache
def _page_cache() -> int:
    """What the system is likely to cache of a file. It must not vary, or plans would."""
    return psutil.virtual_memory().total // 2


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
    return flops / RATES.flops + 10 * RATES.per_block


def busiest_thread(n_blocks: int, partition_blocks: int, threads: int) -> int:
    """The blocks that the last thread to finish has worked through."""
    rounds, left = divmod(n_blocks, partition_blocks * threads)
    return rounds * partition_blocks + min(left, partition_blocks)
