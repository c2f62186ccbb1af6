"""Cuts a method into the blocks and tasks that run quickest within the memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

from vastpca.planning import cost
from vastpca.planning.memory import Footprint, footprint, kept_block_bytes
from vastpca.planning.plan import STATISTICS, Method, Plan
from vastpca.runtime.base import Resources
from vastpca.solvers.randomized import SAMPLE_EVERY
from vastpca.streaming.partitioning import CopyPlan, Partitioning

_BLOCK_BYTES = 32_000_000
_LEAST_BLOCK_BYTES = 2_000_000
_ONE_TASK_BYTES = 16_000_000  # Less than this is done before tasks could be scheduled.
_PARTITION_BYTES = 2_000_000_000  # So that progress shows, and a lost task costs little.
_LEAST_PARTITIONS, _MOST_PARTITIONS_A_THREAD = 4, 32
_LEAST_ASPECT = 8  # The least height of a partition, in multiples of the short side.
_LEAST_ROWS = 16


def cut_to_fit(method: Method, resources: Resources) -> Plan | int:
    """The quickest plan for a method or, if none fits, the least memory that one would need."""
    plans, least = [], math.inf
    for threads in _halvings(resources.threads, 1):
        for partitioning in _partitionings(method, threads, resources.workers):
            need = footprint(method, partitioning)
            least = min(least, peak := _peak(need, resources))
            if peak <= resources.memory and _driver_fits(need, resources):
                plans.append(_plan(method, partitioning, peak, resources))
                break
        if plans and plans[-1].partitioning.block_rows >= _preferred_rows(
            method, resources.workers * threads
        ):
            break
    return min(plans, key=lambda plan: plan.seconds) if plans else int(least)


def _partitionings(method: Method, threads: int, workers: int) -> Iterator[Partitioning]:
    """From the quickest to the leanest."""
    all_threads, chunk = threads * workers, method.chunk_rows
    chunks_a_block = max(_preferred_rows(method, all_threads) // chunk, 1)
    heights = [count * chunk for count in _halvings(chunks_a_block, -(-_LEAST_ROWS // chunk))]
    heights += list(_halvings(chunk, _LEAST_ROWS))[1:]
    for rows in heights:
        n_blocks = -(-method.long // rows)
        fewest_tasks = -(-n_blocks // all_threads)
        for partition_blocks in dict.fromkeys(
            [_balanced_partition(method, n_blocks, all_threads), fewest_tasks]
        ):
            yield Partitioning(
                method.samples_long, method.long, method.short, rows, partition_blocks, threads
            )


def _preferred_rows(method: Method, all_threads: int) -> int:
    chunk, row_bytes = method.chunk_rows, _row_bytes(method)
    whole = method.long * row_bytes
    if whole <= _ONE_TASK_BYTES:
        return -(-method.long // chunk) * chunk
    rows = _BLOCK_BYTES / row_bytes
    if method.solver in ("gram", "tsqr"):
        rows = max(rows, 2 * method.short)  # Each block also costs a sweep of short x short.
    elif method.krylov:
        rows = max(rows, 8 * method.krylov.width)
    spread = max(method.long / _tasks(method, all_threads), _LEAST_BLOCK_BYTES / row_bytes)
    return max(math.ceil(min(rows, spread)) // chunk, 1) * chunk


def _row_bytes(method: Method) -> float:
    source, size = method.source, method.dtype.itemsize
    cell = size if source.density is None else source.density * (size + 4)
    return method.short * max(cell, source.bytes_per_cell) + method.components * size + 8


def _tasks(method: Method, all_threads: int) -> int:
    by_size = math.ceil(method.long * _row_bytes(method) / _PARTITION_BYTES)
    tasks = min(
        max(_LEAST_PARTITIONS, 2 * all_threads, by_size), _MOST_PARTITIONS_A_THREAD * all_threads
    )
    if method.solver in ("gram", "tsqr"):
        # Each task also costs a short x short result, which takes many rows to outweigh.
        return min(tasks, max(all_threads, method.long // (_LEAST_ASPECT * method.short)))
    return tasks


def _balanced_partition(method: Method, n_blocks: int, all_threads: int) -> int:
    """Blocks a task: enough tasks for every thread, and the last round of them well filled."""
    tasks = _tasks(method, all_threads)
    options = {-(-n_blocks // count) for count in range(tasks, tasks + min(tasks, 16))}
    return min(
        options,
        key=lambda partition: (
            cost.busiest_thread(n_blocks, partition, max(all_threads, 2)),
            -partition,
        ),
    )


def _halvings(start: int, least: int) -> Iterator[int]:
    yield start
    while start > least:
        yield (start := max(-(-start // 2), least))


def _peak(need: Footprint, resources: Resources) -> int:
    return resources.held + (need.local if resources.driver_free is None else need.worker)


def _driver_fits(need: Footprint, resources: Resources) -> bool:
    return resources.driver_free is None or need.driver + need.persistent <= resources.driver_free


def _worth_sampling(partitioning: Partitioning, width: int) -> bool:
    """Where passes mean reading, and a sample has rows enough to tell something."""
    enough = (
        partitioning.n_blocks >= 2 * SAMPLE_EVERY and partitioning.long >= 8 * SAMPLE_EVERY * width
    )
    return enough and partitioning.copy.share < 0.5


def _plan(method: Method, partitioning: Partitioning, peak: int, resources: Resources) -> Plan:
    """The plan for a partitioning. The working copy gets the memory that it leaves free."""
    workers = resources.workers
    copy = _copy_plan(method, partitioning, int(0.95 * (resources.memory - peak)), workers)
    partitioning = replace(partitioning, copy=copy)
    if method.krylov and _worth_sampling(partitioning, method.krylov.width):
        method = replace(method, krylov=method.krylov._replace(sampled=True))
    seconds = cost.seconds(method, partitioning, workers)
    peak += copy.in_memory // workers
    passes = math.ceil(cost.expected_passes(method)) + method.rechunked
    return Plan(method, partitioning, workers, passes, peak, resources.memory, seconds)


def _copy_plan(method: Method, partitioning: Partitioning, spare: int, workers: int) -> CopyPlan:
    """Whole blocks go into each worker's memory, and then onto its disk."""
    source, count = method.source, partitioning.n_blocks
    at_hand = source.in_memory and source.density is None
    if method.solver == STATISTICS or (at_hand and not method.krylov):
        return CopyPlan(spare)
    block = kept_block_bytes(method, partitioning.block_rows)
    in_memory = min(spare // block * workers, count)
    on_disk = min(method.disk // block * workers, count - in_memory)
    size = block * method.long // partitioning.block_rows  # The last block may be short.
    in_memory, kept = size * in_memory // count, size * (in_memory + on_disk) // count
    return CopyPlan(spare, size, in_memory, kept - in_memory)
