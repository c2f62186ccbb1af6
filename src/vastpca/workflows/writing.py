"""Any matrix as a labelled, checksummed Zarr store that is cheap to read along either axis."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vastpca.errors import BudgetError
from vastpca.kernels.buffers import Buffers
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.pieces import along, cut
from vastpca.sources.scratch import tile_bytes
from vastpca.sources.views.selected import select
from vastpca.store.arrays import StoredArray
from vastpca.store.result import VersionedArray, write_record
from vastpca.streaming.rechunk import LEAST_TILE_BYTES, Tiling, staged
from vastpca.workflows.job import Job

CHUNK_SIDE = 512
# How many times over the input may be decoded before a copy to scratch is the cheaper way.
MOST_REREADS = 4


class Extended(NamedTuple):
    """The matrix at the output, whose rows are the first of the one that replaces it."""

    matrix: VersionedArray
    has_same_features: bool

    def reusable(self, source: Source) -> StoredArray | None:
        """Its array, unless the type must widen or its chunks suit only a tiny matrix."""
        array = self.matrix.stored
        is_small = 16 * math.prod(array.block) < math.prod(chunk_shape(source.shape))
        fits = self.has_same_features and array.dtype == source.dtype and not is_small
        return array if fits else None


def write_matrix(
    source: Source,
    samples: pd.Index,
    features: pd.Index,
    sheet: pd.DataFrame | None,
    attrs: Mapping[str, Any],
    job: Job,
    arrays: Mapping[str, Any] | None = None,
    feature_sheet: pd.DataFrame | None = None,
    extended: Extended | None = None,
) -> None:
    """Write samples x features to the job's output, which appears only once it is complete.

    `arrays` are those of the preprocessing steps.
    """
    runtime, shape = job.runtime, source.shape
    kept = extended.reusable(source) if extended else None
    chunks = (kept.block[0], kept.block[1]) if kept else chunk_shape(shape)
    first_row = len(kept) - len(kept) % chunks[0] if kept else 0
    source = select(source, np.arange(first_row, shape[0]), None) if first_row else source
    # The rest is for the labels and the sheet, and for memory that is freed but not returned.
    budget, threads = int(0.7 * job.free_memory), runtime.resources().threads
    with job.publishing() as transaction:
        tiling = _tiling(source, chunks, budget, threads)
        if tiling is None or _rereads(source, tiling.tile) > MOST_REREADS:
            source = staged(source, runtime, job.scratch, budget, threads)
            tiling = _tiling(source, chunks, budget, threads)
        if tiling is None:
            least = size_text(_task_bytes(source, chunks, chunks))
            raise BudgetError(
                f"Writing one chunk takes {least}, and {size_text(budget)} is free. Raise --memory."
            )
        path = transaction.store / "X"
        if kept:
            array = runtime.call(kept.lengthened, path, shape[0])
        else:
            create = partial(StoredArray.create, compressor=_blosc(source))
            layout = shape, source.dtype, chunks, ("sample", "feature")
            array = runtime.call(create, path, transaction.output, *layout)
        tiling.map("writing", partial(_write_tile, array, first_row), runtime)
        arrays = {"X": array, "sample": samples, "feature": features, **(arrays or {})}
        runtime.call(write_record, transaction, arrays, attrs, sheet, feature_sheet)
        if extended:
            # Of two runs that append at once, the slower fails, or it would drop the other's rows.
            extended.matrix.version.check()


def _blosc(source: Source) -> dict[str, Any]:
    # Integers and zeros shrink enough to repay the slower codec; measurements do not.
    name = "lz4" if source.density is None and source.dtype.kind == "f" else "zstd"
    settings = {"cname": name, "clevel": 1, "shuffle": "shuffle", "typesize": source.dtype.itemsize}
    return {"name": "blosc", "configuration": settings | {"blocksize": 0}}


def chunk_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Nearly square unless the matrix is thin, and evened out so that edge chunks waste little."""
    axis = int(shape[1] < shape[0])
    short, long = along(axis, *shape)
    across = _evened(short, CHUNK_SIDE)
    return along(axis, across, _evened(long, CHUNK_SIDE**2 // across))


def _evened(length: int, most: int) -> int:
    return math.ceil(length / math.ceil(length / most))


def _tiling(source: Source, chunks: tuple[int, int], budget: int, threads: int) -> Tiling | None:
    """Tiles of whole output chunks, so each has one writer, grown to cover the input's chunks."""
    threads = min(threads, budget // _task_bytes(source, chunks, chunks))
    if not threads:
        return None
    tile = chunks
    while (
        _rereads(source, tile) > 1.25 or math.prod(tile) * source.bytes_per_cell < LEAST_TILE_BYTES
    ):
        (tall, wide), (height, width) = tile, source.shape
        larger = [(tall, min(2 * wide, width)), (min(2 * tall, height), wide)]
        larger = [
            shape
            for shape in larger
            if shape != tile and _task_bytes(source, shape, chunks) <= budget / threads
        ]
        if not larger:
            break
        tile = min(larger, key=lambda shape: _rereads(source, shape))
    return Tiling(source, tile, threads)


def _rereads(source: Source, tile: tuple[int, int]) -> float:
    """How many times a pass in such tiles decodes each chunk of the input."""
    return math.prod(
        1 if side % chunk == 0 else min(1 + chunk / side, math.ceil(length / side))
        for side, chunk, length in zip(tile, source.chunks, source.shape, strict=True)
    )


def _task_bytes(source: Source, tile: tuple[int, int], chunks: tuple[int, int]) -> int:
    return tile_bytes(source, *tile) + 4 * math.prod(chunks) * source.dtype.itemsize


def _write_tile(
    array: StoredArray,
    first_row: int,
    source: Source,
    rows: slice,
    columns: slice,
    buffers: Buffers,
) -> None:
    """One chunk at a time, so that a sparse tile is never dense as a whole."""
    values: Any = source.read(rows, columns, buffers["tile"])
    is_dense = isinstance(values, np.ndarray)
    values = values if is_dense else values.tocsr()
    for down in cut(rows, array.block[0]):
        band = values[down.start - rows.start : down.stop - rows.start]
        band = band if is_dense else band.tocsc()
        target = slice(first_row + down.start, first_row + down.stop)
        for across in cut(columns, array.block[1]):
            chunk = band[:, across.start - columns.start : across.stop - columns.start]
            array.write((target, across), chunk if is_dense else chunk.toarray())
