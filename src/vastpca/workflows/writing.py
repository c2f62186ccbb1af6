"""Any matrix as a labelled, checksummed Zarr store that is cheap to read along either axis."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numcodecs import Blosc

from vastpca.errors import BudgetError
from vastpca.kernels.buffers import Buffers
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.pieces import along, cut
from vastpca.sources.scratch import tile_bytes
from vastpca.store.arrays import array_metadata, checksum
from vastpca.store.completion import ROOT
from vastpca.store.paths import StorePath, write_errors
from vastpca.store.result import write_record
from vastpca.streaming.rechunk import LEAST_TILE_BYTES, Tiling, staged
from vastpca.workflows.job import Job

CHUNK_SIDE = 512
# How many times over the input may be decoded before a copy to scratch is the cheaper way.
MOST_REREADS = 4


def write_matrix(
    source: Source,
    samples: pd.Index,
    features: pd.Index,
    sheet: pd.DataFrame | None,
    attrs: dict[str, Any],
    job: Job,
) -> None:
    """Write samples x features to the job's output, which appears only once it is complete."""
    runtime, chunks = job.runtime, chunk_shape(source.shape)
    # The rest is for the labels and the sheet, and for memory that is freed but not returned.
    room, threads = int(0.7 * job.room), runtime.resources().threads
    with job.publishing() as transaction:
        tiling = _tiling(source, chunks, room, threads)
        if tiling is None or _rereads(source, tiling.tile) > MOST_REREADS:
            source = staged(source, runtime, job.scratch, room, threads)
            tiling = _tiling(source, chunks, room, threads)
        if tiling is None:
            least = size_text(_task_bytes(source, chunks, chunks))
            raise BudgetError(
                f"Writing one chunk takes {least}, and {size_text(room)} is free. Raise --memory."
            )
        # Whole numbers and zeros shrink enough to repay the slower codec; measurements do not.
        codec = "lz4" if source.density is None and source.dtype.kind == "f" else "zstd"
        array = _Array(
            transaction.store / "X", source.shape, source.dtype, chunks, codec, transaction.output
        )
        runtime.call(array.create)
        tiling.map("writing", array.write, runtime)
        runtime.call(
            write_record, transaction, {"sample": samples, "feature": features}, attrs, sheet
        )


def chunk_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Nearly square unless the matrix is thin, and evened out so that edge chunks waste little."""
    axis = int(shape[1] < shape[0])
    short, long = along(axis, *shape)
    across = _evened(short, CHUNK_SIDE)
    return along(axis, across, _evened(long, CHUNK_SIDE**2 // across))


def _evened(length: int, most: int) -> int:
    return math.ceil(length / math.ceil(length / most))


def _tiling(source: Source, chunks: tuple[int, int], room: int, threads: int) -> Tiling | None:
    """Tiles of whole output chunks, so each has one writer, grown to cover the input's chunks."""
    threads = min(threads, room // _task_bytes(source, chunks, chunks))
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
            if shape != tile and _task_bytes(source, shape, chunks) <= room / threads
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


@dataclass(frozen=True)
class _Array:
    """The matrix in the store. Its chunks are encoded here, outside zarr-python's event loop."""

    place: StorePath
    shape: tuple[int, int]
    dtype: np.dtype
    chunks: tuple[int, int]
    codec: str
    output: StorePath  # what the user calls the store

    def create(self) -> None:
        blosc = {"cname": self.codec, "clevel": 1, "shuffle": "shuffle", "blocksize": 0}
        codecs = [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": blosc | {"typesize": self.dtype.itemsize}},
            {"name": "crc32c"},
        ]
        fill = "NaN" if self.dtype.kind == "f" else 0
        shape, dimensions = [int(length) for length in self.shape], ("sample", "feature")
        metadata = array_metadata(shape, self.chunks, self.dtype.name, fill, codecs, dimensions)
        with write_errors(self.output):
            self.place.make()
            (self.place / ROOT).write_json(metadata)

    def write(self, source: Source, rows: slice, columns: slice, buffers: Buffers) -> None:
        """Every chunk of a tile, even one of zeros: an absent chunk must mean a damaged store."""
        values: Any = source.read(rows, columns, buffers["tile"])
        is_dense = isinstance(values, np.ndarray)
        values = values if is_dense else values.tocsr()
        chunk = buffers.array(self.chunks, self.dtype.newbyteorder("<"))
        blosc, (tall, wide) = Blosc(self.codec, 1, Blosc.SHUFFLE), self.chunks
        for row, down in enumerate(cut(slice(0, values.shape[0]), tall), rows.start // tall):
            band = values[down] if is_dense else values[down].tocsc()
            for column, across in enumerate(
                cut(slice(0, band.shape[1]), wide), columns.start // wide
            ):
                piece = band[:, across] if is_dense else band[:, across].toarray()
                if piece.shape != self.chunks:
                    chunk.fill(0)
                chunk[: piece.shape[0], : piece.shape[1]] = piece
                content = blosc.encode(chunk)
                content += checksum(np.frombuffer(content, np.uint8)).tobytes()
                with write_errors(self.output):
                    (self.place / f"c.{row}.{column}").write(content)
