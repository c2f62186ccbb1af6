"""Dask arrays, dense or sparse. Each read has Dask compute the chunks that it needs.

That happens on the cluster that runs the job or holds persisted chunks. Without one it happens in
the reading thread, since a pass already runs on every core.
"""

import itertools
import math
import pkgutil
import sys
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.core import flatten, reverse_dict, toposort
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from scipy.sparse import csr_array, issparse

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import floating, native
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import concatenated
from vastpca.sources.sparse import BYTES_IN_USE, SparseArraySource

COPIES = 3  # of a chunk while it is computed: a guess, since the graph is the user's
SAMPLED_CHUNKS = 8


class DaskSource(Source):
    """`memory` bounds the results that are computed now because many chunks depend on them."""

    submits_tasks = True  # A worker must not read this in a thread that those tasks need.

    def __init__(self, array: da.Array, memory: int) -> None:
        self.shape, self.name = array.shape, array.name
        self.dtype = (floating if np.ma.isMA(array._meta) else native)(array.dtype)
        self.chunks = (max(array.chunks[0]), max(array.chunks[1]))
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        self.chunk_bytes = math.prod(self.chunks) * array.dtype.itemsize
        self.client = _client_of(array)
        self.on_cluster = self.client is not None
        if self.client:  # Threads that import dask.array at once can leave it half loaded.
            self.client.run(pkgutil.resolve_name, f"{__name__}:__name__", on_error="ignore")
        self.graph = HighLevelGraph.merge(array.__dask_graph__())
        self._persist_shared(list(flatten(array.__dask_keys__())), memory)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}  # A worker has its own.

    def _persist_shared(self, chunks: list[Any], memory: int) -> None:
        """Compute now what many chunks need and many went into, such as the mean in `x - mean`."""
        tasks, needs = cull(dict(self.graph), chunks)
        needs = {key: set(those) - {key} for key, those in needs.items()}  # A future names itself.
        users, shared = reverse_dict(needs), []
        inputs: dict[Hashable, int] = {}
        for key in toposort(tasks, needs):
            inputs[key] = min(sum(inputs[need] for need in needs[key]) or 1, 1 << 30)
            if inputs[key] > 4 and len(users[key]) > 2:
                shared.append(key)
                inputs[key] = 0
        if self.on_cluster:  # Data inside the graph would be sent again with every read.
            held = [key for key, task in tasks.items() if _is_data(task)]
            self._persist(held)
        # Their sizes are not known beforehand, so only one at a time can respect the memory.
        for key in shared:
            if memory > 0:
                memory -= self._persist([key])

    def _persist(self, keys: list[Any]) -> int:
        """Replace these tasks by their results, and return the bytes that those take here."""
        if not keys:
            return 0
        if self.client:
            results = self.client.get(self.graph.cull(keys), keys, sync=False)
        else:
            values = dask.threaded.get(self.graph.cull(keys), keys, num_workers=1)
            results = [DataNode(key, value) for key, value in zip(keys, values, strict=True)]
        known, layers = dict(zip(keys, results, strict=True)), dict(self.graph.layers)
        for name, layer in layers.items():
            if found := {key: known[key] for key in layer.get_output_keys() & known.keys()}:
                layers[name] = MaterializedLayer(dict(layer) | found, layer.annotations)
        if self.client:  # Threads that import dask.array at once can leave it half loaded.
            self.client.run(pkgutil.resolve_name, f"{__name__}:__name__", on_error="ignore")
        self.graph = HighLevelGraph(layers, self.graph.dependencies)
        return 0 if self.client else sum(map(sizeof, values))

    def _parts(
        self,
        down: list[tuple[int, slice]],
        across: list[tuple[int, slice]],
        cut: Callable[..., Any],
    ) -> list[list[Any]]:
        """`cut(chunk, rows, columns)` for each part of a grid, where its chunk is computed."""
        name = f"vastpca-read-{uuid.uuid4().hex}"
        tasks: dict[Any, Task] = {}
        for (i, rows), (j, columns) in itertools.product(down, across):
            shape = tuple(e[at + 1] - e[at] for e, at in zip(self.edges, (i, j), strict=True))
            function = partial(_checked, cut, (i, j), shape, rows, columns)
            tasks[name, i, j] = Task((name, i, j), function, TaskRef((self.name, i, j)))
        needed = self.graph.cull([(self.name, *key[1:]) for key in tasks])
        graph = HighLevelGraph(
            {**needed.layers, name: tasks}, {**needed.dependencies, name: set(needed.layers)}
        )
        keys: list[Any] = [[(name, i, j) for j, _ in across] for i, _ in down]
        if self.client:
            return self.client.get(graph, keys)
        if self.on_cluster:
            from distributed import get_client

            return get_client().get(graph, keys)
        return dask.get(graph, keys)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
        out = buffers.array((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        down, across = map(_overlaps, self.edges, (rows, columns))
        top = 0
        for strip in self._parts(down, across, _dense_part) if out.size else ():
            np.concatenate(strip, axis=1, out=out[top : (top := top + len(strip[0]))])
        return out

    def overhead(self, height: int, width: int) -> int:
        return COPIES * self.chunk_bytes + height * width * self.dtype.itemsize


class SparseDaskSource(DaskSource):
    """The density is that of a few chunks, because counting all would compute the whole array."""

    def __init__(self, array: da.Array, memory: int) -> None:
        super().__init__(array, memory)
        grid = list(itertools.product(*map(_overlaps, self.edges, map(slice, (0, 0), self.shape))))
        sampled = np.unique(np.linspace(0, len(grid) - 1, SAMPLED_CHUNKS).astype(int))
        densities = [self._parts([grid[at][0]], [grid[at][1]], _density)[0][0] for at in sampled]
        self.density, self.fullest = float(np.mean(densities)), max(densities)

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        down, across = map(_overlaps, self.edges, (rows, columns))
        if not (down and across):
            shape = (rows.stop - rows.start, columns.stop - columns.start)
            return csr_array(shape, dtype=self.dtype)
        strips = [concatenated(strip, 1) for strip in self._parts(down, across, _sparse_part)]
        return concatenated(strips, 0).astype(self.dtype, copy=False)

    def overhead(self, height: int, width: int) -> int:
        held = (COPIES * math.prod(self.chunks) + 2 * height * width) * self.fullest
        excess = height * width * (self.fullest - (self.density or 0))
        return int(held * (self.dtype.itemsize + 8) + excess * BYTES_IN_USE)


def _client_of(array: da.Array) -> Any:
    """The client that runs the job, or else the one that holds the array's persisted chunks."""
    if not (distributed := sys.modules.get("distributed")):
        return None
    with suppress(ValueError):
        return distributed.Client.current(allow_global=False)
    for future in distributed.futures_of(array):
        if future.client is not None:
            return future.client
        # The array was sent to a task, which must now leave its thread to the array's own tasks.
        with suppress(KeyError):
            distributed.secede()
        return distributed.get_client()
    return None


def _is_data(task: Any) -> bool:
    value = task.value if isinstance(task, DataNode) else task
    return isinstance(value, np.ndarray) or issparse(value)


def _overlaps(edges: list[int], wanted: slice) -> list[tuple[int, slice]]:
    """Each chunk that has a part of a range, and that part, counted from the chunk's start."""
    found = []
    for at in range(bisect_right(edges, wanted.start) - 1, bisect_left(edges, wanted.stop)):
        start, stop = max(wanted.start, edges[at]), min(wanted.stop, edges[at + 1])
        if start < stop:
            found.append((at, slice(start - edges[at], stop - edges[at])))
    return found


def _checked(
    cut: Callable[..., Any], position: Any, declared: Any, rows: slice, columns: slice, chunk: Any
) -> Any:
    if np.shape(chunk) != declared:
        raise InputError(
            f"Chunk {position} of the Dask array has shape {np.shape(chunk)}, not {declared} as "
            "declared. Correct the array's chunks."
        )
    return cut(chunk, rows, columns)


def _dense_part(chunk: Any, rows: slice, columns: slice) -> np.ndarray:
    part = chunk[rows, columns]
    if np.ma.is_masked(part):
        part = part.astype(floating(part.dtype)).filled(np.nan)
    part = np.asarray(part.toarray() if hasattr(part, "toarray") else part)
    return part if part.shape == chunk.shape else part.copy()  # A view would hold the whole chunk.


def _sparse_source(chunk: Any) -> Source:
    if not issparse(chunk):  # It may be dense, or from the `sparse` package.
        chunk = chunk.to_scipy_sparse() if hasattr(chunk, "to_scipy_sparse") else csr_array(chunk)
    return SparseArraySource(chunk)


def _sparse_part(chunk: Any, rows: slice, columns: slice) -> Values:
    return _sparse_source(chunk).read(rows, columns, Buffers())


def _density(chunk: Any, *_: slice) -> float:
    return _sparse_source(chunk).density or 0.0
