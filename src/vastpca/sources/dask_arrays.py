"""Dask arrays, dense or sparse. A read computes the chunks that it needs in its own thread."""

import itertools
import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten, get, literal, reverse_dict, toposort
from dask.optimization import cull
from dask.sizeof import sizeof
from scipy.sparse import csr_array, issparse

from vastpca.errors import ClusterError, InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating, native
from vastpca.sources.base import Source, Values
from vastpca.sources.chunked import within
from vastpca.sources.pieces import concatenated
from vastpca.sources.sparse import BYTES_IN_USE, SparseArraySource

COPIES = 3  # of a chunk while it is computed: a guess, since the graph is the user's
SAMPLED_CHUNKS = 8


class DaskSource(Source):
    """`memory` bounds the results that are computed now because many chunks depend on them."""

    def __init__(self, array: da.Array, memory: int) -> None:
        self.shape, self.name = array.shape, array.name
        self.dtype = (floating if np.ma.isMA(array._meta) else native)(array.dtype)
        self.chunks = (max(array.chunks[0]), max(array.chunks[1]))
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        graph = dict(array.__dask_graph__())
        # Chunks that were persisted on a cluster stay there, and are fetched when needed.
        future = getattr(sys.modules.get("distributed"), "Future", ())
        self.futures = {key: value for key, value in graph.items() if isinstance(value, future)}
        if self.futures:
            _wait(list(self.futures.values()))
        graph.update(dict.fromkeys(self.futures))
        self.graph, needs = cull(graph, list(flatten(array.__dask_keys__())))
        self._precompute_shared(needs, memory)
        self.chunk_bytes = math.prod(self.chunks) * array.dtype.itemsize

    def _precompute_shared(self, needs: dict[Any, Any], memory: int) -> None:
        """Compute now what many chunks need and many went into, such as the mean in `x - mean`."""
        users = reverse_dict(needs)
        inputs: dict[Hashable, int] = {}
        for key in toposort(self.graph, needs):
            inputs[key] = min(sum(inputs[need] for need in needs[key]) or 1, 1 << 30)
            if inputs[key] > 4 and len(users[key]) > 2 and memory > 0:
                value = self._compute(key)
                memory -= sizeof(value)
                self.graph[key], inputs[key] = (literal(value),), 0

    def _compute(self, key: Any) -> Any:
        graph, _ = cull(self.graph, [key])
        for name in graph.keys() & self.futures.keys():
            graph[name] = (partial(_fetch, self.futures[name]),)
        return get(graph, [key])[0]

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        box = (rows, columns)
        out = buffers.array((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        ranges = [
            range(bisect_right(edges, side.start) - 1, bisect_left(edges, side.stop))
            for edges, side in zip(self.edges, box, strict=True)
        ]
        for position in itertools.product(*ranges):
            chunk = tuple(slice(*e[i : i + 2]) for e, i in zip(self.edges, position, strict=True))
            part = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(chunk, box, strict=True)
            )
            values = self._compute((self.name, *position))
            if np.shape(values) != tuple(side.stop - side.start for side in chunk):
                raise InputError(
                    f"Chunk {position} of the Dask array has shape {np.shape(values)}, which is "
                    "not the declared one. Correct the array's chunks."
                )
            values = values[within(part, chunk)]
            if np.ma.is_masked(values):
                values = values.astype(floating(values.dtype)).filled(np.nan)
            np.copyto(
                out[within(part, box)], values.toarray() if hasattr(values, "toarray") else values
            )
        return out

    def overhead(self, height: int, width: int) -> int:
        return COPIES * self.chunk_bytes


def _wait(futures: list[Any]) -> None:
    """Reads that waited for these on the workers could take every thread that computes them."""
    from distributed import as_completed

    list(as_completed(futures, loop=futures[0].client.loop))


def _fetch(future: Any) -> Any:
    from distributed import get_worker
    from distributed.utils import sync
    from distributed.worker import get_data_from_worker

    if future.client is not None:
        return future.result()
    # A future that travelled to a worker has lost its client, so its holder is asked directly.
    worker, key = get_worker(), future.key
    with suppress(KeyError):
        return worker.data[key]
    for holder in sync(worker.loop, worker.scheduler.who_has, keys=[key]).get(key, ()):
        found: Any = sync(worker.loop, get_data_from_worker, worker.rpc, [key], holder).get(
            "data", {}
        )
        if key in found:
            return found[key]
    raise ClusterError(
        "No worker of this cluster has a chunk of the persisted Dask array. "
        "Persist it again, on the cluster that runs the job."
    )


class SparseDaskSource(DaskSource):
    """The density is that of a few chunks, because counting all would compute the whole array."""

    def __init__(self, array: da.Array, memory: int) -> None:
        super().__init__(array, memory)
        grid = itertools.product(*(np.flatnonzero(sizes).tolist() for sizes in array.chunks))
        positions = list(grid)
        sampled = np.unique(np.linspace(0, len(positions) - 1, SAMPLED_CHUNKS).astype(int))
        densities = [self._chunk(*positions[at]).density or 0.0 for at in sampled]
        self.density, self.fullest = float(np.mean(densities)), max(densities)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        down, across = map(_overlaps, self.edges, (rows, columns))
        if not (down and across):
            return csr_array(
                (rows.stop - rows.start, columns.stop - columns.start), dtype=self.dtype
            )
        strips = [
            concatenated([self._chunk(i, j).read(tall, wide, Buffers()) for j, wide in across], 1)
            for i, tall in down
        ]
        return concatenated(strips, 0).astype(self.dtype, copy=False)

    def _chunk(self, *position: int) -> Source:
        chunk = self._compute((self.name, *position))
        if not issparse(chunk):  # It may be dense, or from the `sparse` package.
            chunk = (
                chunk.to_scipy_sparse() if hasattr(chunk, "to_scipy_sparse") else csr_array(chunk)
            )
        declared = tuple(e[at + 1] - e[at] for e, at in zip(self.edges, position, strict=True))
        if chunk.shape != declared:
            raise InputError(
                f"Chunk {position} of the Dask array is {chunk.shape}, not {declared} as declared. "
                "Correct the array's chunks."
            )
        return SparseArraySource(chunk)

    def overhead(self, height: int, width: int) -> int:
        held = (COPIES * math.prod(self.chunks) + 2 * height * width) * self.fullest
        excess = height * width * (self.fullest - (self.density or 0))
        return int(held * (self.dtype.itemsize + 8) + excess * BYTES_IN_USE)


def _overlaps(edges: list[int], wanted: slice) -> list[tuple[int, slice]]:
    """Each chunk that has a part of a range, and that part, counted from the chunk's start."""
    found = []
    for at in range(bisect_right(edges, wanted.start) - 1, bisect_left(edges, wanted.stop)):
        start, stop = max(wanted.start, edges[at]), min(wanted.stop, edges[at + 1])
        if start < stop:
            found.append((at, slice(start - edges[at], stop - edges[at])))
    return found
