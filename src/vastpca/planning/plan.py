"""The plan: how a job will run, decided from metadata before any pass."""

from dataclasses import dataclass

import numpy as np

from vastpca.runtime.progress import size_text
from vastpca.solvers.randomized import Krylov
from vastpca.sources.base import Source
from vastpca.streaming.partitioning import Partitioning

STATISTICS = "statistics"  # In place of a solver: a pass that only measures samples or features.


def copy_text(in_memory: int, on_disk: int, folder: str | None) -> str:
    places = {"in memory": in_memory, f"on disk in {folder}": on_disk}
    return " and ".join(f"{size_text(size)} {place}" for place, size in places.items() if size)


@dataclass(frozen=True)
class Method:
    """What is computed, before it is cut to fit the memory."""

    source: Source
    solver: str
    dtype: np.dtype
    samples_long: bool
    components: int = 0
    krylov: Krylov | None = None
    rechunked: bool = False  # copied to scratch first, because its chunks lie the other way
    stored: bool = True  # the long side of the result goes to a store, not to the driver
    tiled: bool = True  # False for a pass that looks only at the values as they are read
    narrow: bool = False  # dense tiles are rounded to 16 bits
    wide_registers: bool = False  # and multiplied by our own loops, not by BLAS
    disk: int = 0  # the bytes that each worker may write to the working copy's file
    folder: str | None = None  # of that file

    @property
    def compiled(self) -> bool:
        return self.narrow or (self.tiled and self.source.density is not None)

    @property
    def long(self) -> int:
        return self.source.shape[0 if self.samples_long else 1]

    @property
    def short(self) -> int:
        return self.source.shape[1 if self.samples_long else 0]

    @property
    def chunk_rows(self) -> int:
        """The fewest rows of the long axis that can be read without waste."""
        stored = self.source.chunks[0 if self.samples_long else 1]
        return 1 if self.rechunked else max(min(stored, self.long), 1)


@dataclass(frozen=True)
class Plan:
    method: Method
    partitioning: Partitioning
    workers: int
    passes: int  # expected, if the spectrum decays
    memory: int  # the most that a worker is expected to hold
    budget: int
    seconds: float  # by the cost model: good for comparing plans, not for scheduling

    @property
    def solver(self) -> str:
        return self.method.solver

    @property
    def source_reads(self) -> float:
        """How many times the source is expected to be read, from the solver's first pass on."""
        return self.partitioning.reads(self.passes - self.method.rechunked)

    def _copy_text(self) -> str:
        copy, method = self.partitioning.copy, self.method
        if not copy.share:
            return "none"
        kind = "16-bit" if method.narrow else method.dtype.name
        rest = ", and the rest is read again" if copy.share < 1 else ""
        where = copy_text(copy.in_memory, copy.on_disk, method.folder)
        return f"{size_text(copy.size)} of {kind} values: {where}{rest}"

    def rows(self) -> list[tuple[str, str]]:
        method, partitioning = self.method, self.partitioning
        axis = "samples" if partitioning.samples_long else "features"
        width = f", block width {method.krylov.width}" if method.krylov else ""
        block = partitioning.block_rows * partitioning.short * method.source.bytes_per_cell
        rereads = -(-method.chunk_rows // partitioning.block_rows)
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        each = " a worker" if self.workers > 1 else ""
        blocks = f"{partitioning.n_blocks:,} of {partitioning.block_rows:,} {axis}"
        rows = [
            ("solver", f"{self.solver} in {method.dtype.name}{width}"),
            ("components", f"{method.components}"),
            ("passes", f"about {self.passes}" if method.krylov else f"{self.passes}"),
            ("blocks", f"{blocks} ({size_text(block)})"),
            (
                "tasks",
                f"{partitioning.n_partitions:,} a pass, on {workers}{partitioning.threads} threads",
            ),
            ("working copy", self._copy_text()),
            ("source reads", f"{self.source_reads:.2g}"),
            ("peak memory", f"{size_text(self.memory)} of {size_text(self.budget)}{each}"),
        ]
        if method.rechunked:
            rows.append(("chunks", "lie across the blocks, so the data is copied to scratch first"))
        elif rereads > 1:
            rows.append(("chunks", f"are taller than a block, so each is read {rereads} times"))
        return rows

    def __str__(self) -> str:
        return "\n".join(f"{name + ':':16}{text}" for name, text in self.rows())
