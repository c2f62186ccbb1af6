"""Opening any number of inputs in bounded memory."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import pandas as pd

from vastpca.errors import InputError
from vastpca.formats.inputs import Input
from vastpca.formats.model import Axis, Stored
from vastpca.formats.registry import open_stored
from vastpca.formats.request import Request
from vastpca.kernels.buffers import Buffers
from vastpca.options import Options
from vastpca.sources.staged import stage_tile

T = TypeVar("T")
U = TypeVar("U")

# The files of a collection that stay in memory travel to workers with every pass.
MOST_KEPT_BYTES = 8_000_000
LEAST_BYTES_A_THREAD = 100_000_000


def open_inputs(
    inputs: list[Input],
    options: Options,
    count_samples: Callable[[pd.Index], int],
    scratch: Callable[[], str],
    memory: int,
    threads: int,
) -> list[Stored]:
    threads = max(1, min(threads, len(inputs), memory // LEAST_BYTES_A_THREAD))
    most_kept = min(memory / 16, MOST_KEPT_BYTES) / len(inputs)
    shared = _SharedAxes()

    def open_one(given: Input) -> Stored:
        request = Request(
            dataset=given.dataset or options.dataset,
            samples=given.samples or options.samples,
            sample_labels=options.sample_labels,
            feature_labels=options.feature_labels,
            absent_chunks=options.absent_chunks,
            count_samples=count_samples,
            scratch=scratch,
            memory=memory // threads,
        )
        stored = open_stored(given.item, request)
        source = stored.source
        height, width = source.shape
        if not height * width:
            raise InputError(f"{stored.name} is empty ({height:,} x {width:,}). Check the input.")
        if len(inputs) == 1:
            return stored
        size = height * width * source.bytes_per_cell
        if given.is_location and source.in_memory and size > most_kept:
            source = stage_tile(source, slice(0, height), slice(0, width), scratch(), Buffers())
        return replace(
            stored, source=source, rows=shared(stored.rows), columns=shared(stored.columns)
        )

    return on_threads(open_one, inputs, threads)


def on_threads(function: Callable[[T], U], items: Iterable[T], threads: int) -> list[U]:
    """The results in order. The first failure is raised, and nothing more is started."""
    if threads == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class _SharedAxes:
    """One copy of the feature ids and annotations that the files of a platform all repeat."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[tuple[object, ...], list[Axis]] = {}

    def __call__(self, axis: Axis) -> Axis:
        labels, notes = axis.labels, axis.annotations
        if labels is None:
            return axis
        landmarks = labels[:: -(-len(labels) // 16)]
        with self._lock:
            alike = self._seen.setdefault((len(labels), *landmarks), [])
            known = next((other for other in alike if labels.equals(other.labels)), None)
            if known is None:
                alike.append(axis)
                return axis
        same = notes is not None and notes.equals(known.annotations)
        return known if same else Axis(known.labels, notes)
