"""The samples of a collection: their ids, and all that is known about each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.annotations import as_text, compact, stacked, with_one_spelling_each
from vastpca.collection.dataset import Dataset
from vastpca.collection.orientation import Member
from vastpca.collection.sheets import Sheet
from vastpca.collection.spelling import case_note, folded
from vastpca.errors import InputError, listing
from vastpca.formats.text.cells import TEXT
from vastpca.sources.pieces import cut


def without_empty(member: Member, transposed: bool) -> Member:
    """Drop samples with an id and no value: filled with means, they would shrink every variance.

    If `transposed`, features are the observations of the PCA, so empty ones are dropped too.
    """
    stored = member.stored
    for axis, empty in stored.empty.items():
        labels = getattr(stored, axis).labels
        is_observations = transposed or axis == member.axis
        if is_observations and labels is not None and 0 < len(empty) < len(labels):
            stored = stored.without(axis, empty, "for having no value")
    return replace(member, stored=stored)


def without_empty_samples(dataset: Dataset, empty: np.ndarray) -> Dataset:
    """Less the samples at these positions: filled with means, they would shrink every variance."""
    if not len(empty):
        return dataset
    kept = np.delete(np.arange(len(dataset.samples)), empty)
    if not len(kept):
        raise InputError(f"Every value of {dataset.parts[0].name} is missing. Check the input.")
    ids = listing(dataset.samples[empty])
    note = f"Samples left out for having no value ({len(empty):,}): {ids}."
    return dataset.filtered("samples", kept, "no value").with_note(note)


def sample_ids(members: Sequence[Member], prefixed: bool) -> pd.Index:
    """One unique id a sample. Unlabelled samples beside labelled ones are `file:position`."""
    lengths = [member.source.shape[0] for member in members]
    if not prefixed and all(member.samples.labels is None for member in members):
        return pd.RangeIndex(sum(lengths))
    labels = []
    for member, name, length in zip(members, _file_names(members), lengths, strict=True):
        own = member.samples.labels
        plain = as_text(pd.RangeIndex(length)) if own is None else own
        labels.append(f"{name}:" + plain if prefixed or own is None else plain)
    ids = labels[0].append(labels[1:]) if labels[1:] else labels[0]
    if (repeated := _repeated(ids)).any():
        files = np.unique(np.repeat(np.arange(len(members)), lengths)[repeated])
        remedy = "Give each sample one id of its own"
        if all(labels[file].is_unique for file in files):
            remedy = "If they are different samples, as in separate 10x runs, pass --prefix-ids"
        raise InputError(
            f"The sample ids {listing(map(repr, ids[repeated].unique()))} appear more than once "
            f"in {listing(members[file].name for file in files)}. {remedy}. "
            "If they are features, check --samples."
        )
    return ids


def _repeated(ids: pd.Index) -> np.ndarray:
    """Which ids occur more than once. Hashes go first: a hash table of text takes far more."""
    hashes = np.empty(len(ids), np.uint64)
    for span in cut(slice(0, len(ids)), 50_000):
        hashes[span] = pd.util.hash_array(ids[span].to_numpy(object), categorize=False)
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():
        return np.zeros(len(ids), bool)
    return ids.duplicated(keep=False)


def sample_sheet(
    members: Sequence[Member], ids: pd.Index, sheet: Sheet | None
) -> tuple[pd.DataFrame, list[str]]:
    """The user's sheets, over the files' own annotations and each sample's file."""
    lengths = [member.source.shape[0] for member in members]
    table, notes = stacked([member.samples.annotations for member in members], lengths)
    if len(members) > 1:
        own = next((name for name in table if folded(name) == "file"), "file")
        columns = {name: column for name, column in table.items() if name != own}
        table = pd.DataFrame(columns | {"file": _files(members, table.get(own))}, copy=False)
    table, more = with_one_spelling_each(table) if sheet is None else sheet.joined(ids, table)
    cases = filter(None, (case_note(column) for name, column in table.items() if name != "file"))
    table.index = ids
    return table, [*more, *notes, *cases]


def _files(members: Sequence[Member], own: pd.Series | None) -> Any:
    """Each sample's file. A converted store names the files that it was made of."""
    names = _file_names(members)
    inputs = np.repeat(np.arange(len(members)), [member.source.shape[0] for member in members])
    if own is None:
        return compact(pd.array(names, TEXT), inputs)
    inner, inner_names = as_text(own).factorize()
    codes, pairs = pd.factorize(inputs * (len(inner_names) + 1) + inner + 1)
    files = [divmod(pair, len(inner_names) + 1) for pair in pairs]
    short = [inner_names[file - 1] if file else names[number] for number, file in files]
    uses = Counter(short)
    distinct = [
        f"{names[number]}/{name}" if file and uses[name] > 1 else name
        for name, (number, file) in zip(short, files, strict=True)
    ]
    return compact(pd.array(distinct, TEXT), codes)


def _file_names(members: Sequence[Member]) -> list[str]:
    """Short names that tell the inputs apart."""
    folders = [member.name.split("/")[:-1] for member in members if member.given.is_location]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    folder = "".join(f"{names[0]}/" for names in levels)
    names = [member.name.removeprefix(folder) for member in members]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} {member.stored.dataset or number}"
        for number, (name, member) in enumerate(zip(names, members, strict=True), 1)
    ]
