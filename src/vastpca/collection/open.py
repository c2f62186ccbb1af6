"""Opening all inputs of a job, in bounded memory, as one `Dataset`."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.collection.conditions import needs_measures, selected_where
from vastpca.collection.dataset import Dataset, Filter, Part
from vastpca.collection.features import FeatureSheets
from vastpca.collection.guard import guarded
from vastpca.collection.inputs import Input, resolve_inputs
from vastpca.collection.joining import joined
from vastpca.collection.orientation import Member, oriented
from vastpca.collection.samples import sample_ids, sample_sheet, without_empty
from vastpca.collection.scales import check_scales, input_scales, refuse_second_log
from vastpca.collection.sheets import read_sheet
from vastpca.errors import InputError
from vastpca.formats.registry import open_stored
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.kernels.buffers import Buffers
from vastpca.options import Options
from vastpca.sources import locations
from vastpca.sources.scratch import stage_tile
from vastpca.sources.views.stacked import stack

T = TypeVar("T")
U = TypeVar("U")

MAX_FILE_NOTES = 10
SHEET_SHARE = 1.5
# Parsed files that stay in memory are pickled to the workers in every pass, so most go to scratch.
MAX_IN_MEMORY_BYTES = 8_000_000
MIN_BYTES_PER_THREAD = 100_000_000


def open_dataset(
    data: Any,
    options: Options,
    scratch: Callable[[], str],
    memory: int,
    threads: int,
    known: pd.Index | None = None,
    known_samples: Sequence[str] | pd.Index = (),
    inherited: Collection[str] = (),
    chosen_copies: Sequence[str] = (),
) -> Dataset:
    """Open, orient and join the inputs, attach the sheet, and keep the samples asked for.

    `scratch` gives fresh file paths, and `memory` is the bytes that all the opening may use.
    `known` are a fit's feature ids: the axis of an input that has them holds its features.
    `known_samples` are its sample ids: a column of numbers that has them holds ids, not values.
    `inherited` names the options that come from the fit, and `chosen_copies` are its dataset's.
    """
    inputs = resolve_inputs(data, options)
    # Sheets are read before the inputs and joined after them, so they can use more of the memory.
    sheet = read_sheet(*options.sheet, memory=SHEET_SHARE * memory) if options.sheet else None
    feature_sheets = FeatureSheets(inputs, options, memory, "feature_sheet" in inherited)

    def count_samples(ids: pd.Index) -> int:
        fitted = int(ids.isin(known_samples).sum()) if len(known_samples) else 0
        return max(sheet.matches(ids) if sheet else 0, fitted)

    opened = _open_inputs(inputs, options, count_samples, scratch, memory, threads)
    members = oriented(inputs, opened, options.samples, sheet, known, feature_sheets.count)
    members = guarded(members, options, count_samples, known, inherited)
    n_samples = sum(member.source.shape[0] for member in members)
    members = [without_empty(member, options.transpose) for member in members]
    samples = sample_ids(members, options.prefix_ids)
    described, feature_notes = feature_sheets.features(members, known)
    join = joined(members, described, options, chosen_copies)
    table, sheet_notes = sample_sheet(members, samples, sheet)
    sheet = None
    pa.default_memory_pool().release_unused()

    lengths = [source.shape[0] for source in join.sources]
    part_index = np.repeat(np.arange(len(members), dtype=np.int32), lengths)
    logs = [given.log or "" for given in inputs]
    grid = () if options.match_by else members[0].stored.grid
    empty = Filter(
        axis="samples", rule="no value", kept=len(samples), left_out=n_samples - len(samples)
    )
    dataset = Dataset(
        source=stack(join.sources, axis=0),
        samples=samples,
        features=join.features,
        sheet=table,
        parts=tuple(map(_part, members, join.kept)),
        notes=(*_file_notes(members), *feature_notes, *join.notes, *sheet_notes),
        logs=np.array(logs)[part_index] if any(logs) else None,
        part_index=part_index,
        feature_sheet=join.sheet,
        grid=grid if all({*member.stored.grid} == {*grid} for member in members) else (),
        filters=(*join.filters, *([empty] if empty["left_out"] else [])),
        chosen_copies=join.chosen_copies,
        logged=tuple(
            f"{m.name} ({m.stored.logged})" for m in members if m.stored.logged and not m.given.log
        ),
    )
    refuse_second_log(dataset, options.log)
    if len(members) > 1:
        pairs = zip(members, join.sources, strict=True)
        check_scales(_map(lambda pair: input_scales(*pair, options.log), pairs, threads), options)
    if options.where is None or needs_measures(options.where, table):
        return replace(dataset, pending_where=options.where)
    return selected_where(dataset, options.where)


def _part(member: Member, features_kept: int) -> Part:
    stored, (n_samples, n_features) = member.stored, member.source.shape
    return Part(
        name=stored.name,
        format=stored.format,
        dataset=stored.dataset,
        n_samples=int(n_samples),
        n_features=int(n_features),
        samples=member.axis,
        evidence=member.evidence,
        features_kept=int(features_kept),
        log=member.given.log,
    )


def _file_notes(members: Sequence[Member]) -> list[str]:
    notes = list(dict.fromkeys(note for member in members for note in member.stored.notes))
    if len(notes) > MAX_FILE_NOTES:
        more = f"{len(notes) - MAX_FILE_NOTES:,} more notes like these are not shown."
        notes[MAX_FILE_NOTES:] = [more]
    return notes


def _open_inputs(
    inputs: list[Input],
    options: Options,
    count_samples: Callable[[pd.Index], int],
    scratch: Callable[[], str],
    memory: int,
    threads: int,
) -> list[Stored]:
    threads = max(1, min(threads, len(inputs), memory // MIN_BYTES_PER_THREAD))
    max_in_memory = min(memory / 16, MAX_IN_MEMORY_BYTES) / len(inputs)
    shared = _SharedAxes()

    def open_one(given: Input) -> Stored:
        request = Request(
            dataset=given.dataset or options.dataset,
            samples=given.samples or options.samples,
            sample_labels=options.sample_labels,
            feature_labels=options.feature_labels,
            columns=options.columns,
            ignore_columns=options.ignore_columns,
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
        if given.is_location and source.in_memory and size > max_in_memory:
            source = stage_tile(source, slice(0, height), slice(0, width), scratch(), Buffers())
        return replace(
            stored, source=source, rows=shared(stored.rows), columns=shared(stored.columns)
        )

    return _map(open_one, inputs, threads)


def _map(function: Callable[[T], U], items: Iterable[T], threads: int) -> list[U]:
    """`map` on threads. The first failure is raised, and nothing more is started."""
    if threads == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(locations.carrying(function), items))


class _SharedAxes:
    """One copy of the feature ids and annotations that the files of a platform all repeat."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[tuple[object, ...], list[Axis]] = {}

    def __call__(self, axis: Axis) -> Axis:
        labels, table = axis.labels, axis.annotations
        if labels is None:
            return axis
        some_labels = labels[:: -(-len(labels) // 16)]  # a cheap hash key
        with self._lock:
            alike = self._seen.setdefault((len(labels), *some_labels), [])
            known = next((other for other in alike if labels.equals(other.labels)), None)
            if known is None:
                alike.append(axis)
                return axis
        same = table is not None and table.equals(known.annotations)
        return known if same else Axis(known.labels, table)
