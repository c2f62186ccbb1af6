"""All inputs of a job as one labelled samples x features matrix."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vastpca.formats.inputs import resolve_inputs
from vastpca.formats.joining import joined
from vastpca.formats.model import Dataset, Part
from vastpca.formats.opening import on_threads, open_inputs
from vastpca.formats.orientation import Member, oriented
from vastpca.formats.samples import sample_ids, sample_sheet, without_empty
from vastpca.formats.values import check_scales, glance
from vastpca.formats.where import selected_where
from vastpca.options import Options
from vastpca.sources.stacked import stack

MOST_FILE_NOTES = 10


def open_dataset(
    data: Any,
    options: Options,
    scratch: Callable[[], str],
    memory: int,
    threads: int,
    known: pd.Index | None = None,
    known_samples: Sequence[str] | pd.Index = (),
) -> Dataset:
    """Open, orient and join the inputs, attach the sheet, and keep the samples asked for.

    `scratch` gives fresh file paths, and `memory` is the bytes that all the opening may use.
    `known` are ids of features, which tell the orientation of an input that has them.
    `known_samples` tell numeric ids from data, as a sheet does.
    """
    inputs = resolve_inputs(data, options)
    sheet = None
    if options.sheet is not None:
        from vastpca.formats.sheets import read_sheet

        sheet = read_sheet(options.sheet)

    def count_samples(ids: pd.Index) -> int:
        return max(sheet.matches(ids) if sheet else 0, int(ids.isin(known_samples).sum()))

    opened = open_inputs(inputs, options, count_samples, scratch, memory, threads)
    members = oriented(inputs, opened, options.samples, sheet, known)
    members = [without_empty(member, options.transpose) for member in members]
    samples = sample_ids(members, options.prefix_ids)
    features, sources, kept, join_notes = joined(members, options)
    table, sheet_notes = sample_sheet(members, samples, sheet)
    if len(members) > 1:
        pairs = zip(members, sources, strict=True)
        glances = on_threads(lambda pair: glance(*pair, options.log), pairs, threads)
        check_scales(glances, options.log)

    origins = np.repeat(np.arange(len(members)), [source.shape[0] for source in sources])
    logs = [given.log or "" for given in inputs]
    dataset = Dataset(
        source=stack(sources, axis=0),
        samples=samples,
        features=features,
        sheet=table,
        parts=tuple(map(_part, members, kept)),
        notes=(*_file_notes(members), *join_notes, *sheet_notes),
        logs=np.array(logs)[origins] if any(logs) else None,
        origins=origins,
    )
    return dataset if options.where is None else selected_where(dataset, options.where)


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
    if len(notes) > MOST_FILE_NOTES:
        more = f"{len(notes) - MOST_FILE_NOTES:,} more notes like these are not shown."
        notes[MOST_FILE_NOTES:] = [more]
    return notes
