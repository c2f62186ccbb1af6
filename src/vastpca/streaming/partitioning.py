"""How the long axis is cut: into partitions, one a task, and those into blocks, read in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import cut

# The long-side results that a task gathers before it writes them.
OUTPUT_BYTES = 16_000_000


class CopyPlan(NamedTuple):
    """Where the working copy is expected to hold a solver's tiles. Bytes are over all workers."""

    memory_limit: int = 0  # of each worker
    size: int = 0  # of all tiles; 0 if none is to be kept
    in_memory: int = 0
    on_disk: int = 0

    @property
    def share(self) -> float:
        return (self.in_memory + self.on_disk) / (self.size or 1)


@dataclass(frozen=True)
class Partitioning:
    samples_long: bool
    long: int
    short: int
    block_rows: int
    partition_blocks: int
    threads: int  # at work at once on each worker
    copy: CopyPlan = CopyPlan()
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
        return 1 + (passes - 1) * (1 - self.copy.share)

    def sampled(self, every: int) -> "Partitioning":
        """Short partitions all along the axis, because samples often come sorted by group."""
        return replace(self, partition_blocks=max(self.partition_blocks // every, 1), every=every)

    def blocks(self, partition: slice) -> list[slice]:
        return cut(partition, self.block_rows)

    def read(self, source: Source, partition: slice, buffers: Buffers) -> Iterator[Values]:
        """The values of each block in turn, while the next ones are being fetched."""
        rectangles = [self.rectangle(rows) for rows in self.blocks(partition)]
        for index, (rows, columns) in enumerate(rectangles, 1):
            if index < len(rectangles):
                source.prefetch(*rectangles[index])
            yield source.read(rows, columns, buffers)

    def rectangle(self, rows: slice) -> tuple[slice, slice]:
        """The samples and the features of a block."""
        across = slice(0, self.short)
        return (rows, across) if self.samples_long else (across, rows)

    def output_rows(self, row_bytes: int) -> int:
        """The height of output chunks. It divides a partition, so a chunk has one writer."""
        most = min(self.partition_blocks, max(OUTPUT_BYTES // (row_bytes * self.block_rows), 1))
        blocks = next(count for count in range(most, 0, -1) if self.partition_blocks % count == 0)
        return min(blocks * self.block_rows, self.long)
