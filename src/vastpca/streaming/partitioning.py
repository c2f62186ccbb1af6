"""How the long axis is cut: into partitions, one a task, and those into blocks, read in turn."""

import math
from dataclasses import dataclass, replace

from vastpca.sources.pieces import cut

# The long-side results that a task gathers before it writes them.
OUTPUT_BYTES = 16_000_000


@dataclass(frozen=True)
class Partitioning:
    samples_long: bool
    long: int
    short: int
    block_rows: int
    partition_blocks: int
    threads: int  # at work at once on each worker
    kept_blocks: int = 0  # stay decoded between passes, in all
    kept_block_bytes: int = 0
    reuses: float = math.inf  # of a kept block, as expected
    every: int = 1  # a sample has only one partition in so many

    @property
    def n_blocks(self) -> int:
        return -(-self.long // self.block_rows)

    @property
    def n_partitions(self) -> int:
        return -(-self.n_blocks // self.partition_blocks)

    @property
    def partitions(self) -> list[slice]:
        partitions = cut(slice(0, self.long), self.block_rows * self.partition_blocks)
        return partitions[self.every // 2 :: self.every]

    def reads(self, passes: float) -> float:
        """How many times the source is read in so many passes."""
        return 1 + (passes - 1) * (1 - self.kept_blocks / self.n_blocks)

    def sampled(self, every: int) -> "Partitioning":
        """Short partitions all along the axis, because samples often come sorted by group."""
        sample = replace(self, partition_blocks=max(self.partition_blocks // every, 1), every=every)
        size = len(sample.partitions) * sample.partition_blocks
        return replace(sample, kept_blocks=min(self.kept_blocks, size))

    def blocks(self, partition: slice) -> list[slice]:
        return cut(partition, self.block_rows)

    def rectangle(self, rows: slice) -> tuple[slice, slice]:
        """The samples and the features of a block."""
        across = slice(0, self.short)
        return (rows, across) if self.samples_long else (across, rows)

    def cache_sizes(self) -> list[int]:
        """The kept blocks are dealt out evenly, so that every task takes about as long."""
        if not self.kept_blocks:
            return []
        *whole, rest = self.partitions
        last = min(len(self.blocks(rest)), self.kept_blocks // (len(whole) + 1))
        each, more = divmod(self.kept_blocks - last, max(len(whole), 1))
        counts = [each + (index < more) for index in range(len(whole))] + [last]
        return [count * self.kept_block_bytes for count in counts]

    def output_rows(self, row_bytes: int) -> int:
        """The height of output chunks. It divides a partition, so a chunk has one writer."""
        most = min(self.partition_blocks, max(OUTPUT_BYTES // (row_bytes * self.block_rows), 1))
        blocks = next(count for count in range(most, 0, -1) if self.partition_blocks % count == 0)
        return min(blocks * self.block_rows, self.long)
