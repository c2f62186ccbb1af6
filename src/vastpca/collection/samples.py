"""The samples of a collection: their ids, and all that is known about each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.collection.orientation import Member
from vastpca.errors import InputError, listing

if TYPE_CHECKING:
    from vastpca.collection.sheets import Sheet

# Each study names its own annotations, so keeping all would take memory quadratic in the studies.
MAX_ANNOTATIONS = 200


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
        plain = pd.RangeIndex(length).astype(str) if own is None else own
        labels.append(f"{name}:" + plain if prefixed or own is None else plain)
    ids = labels[0].append(labels[1:])
    # Index.duplicated would cache a hash table of all ids; Series.duplicated frees its own.
    if (repeated := pd.Series(ids).duplicated(keep=False).to_numpy()).any():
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


def sample_sheet(
    members: Sequence[Member], ids: pd.Index, sheet: "Sheet | None"
) -> tuple[pd.DataFrame, list[str]]:
    """The files' own annotations, each sample's file, and the user's sheet, which wins a clash."""
    table, notes = _annotations(members, ids)
    if len(members) > 1:
        lengths = [member.source.shape[0] for member in members]
        table["file"] = pd.Index(_file_names(members)).repeat(lengths)
    if sheet is None:
        return table, notes
    given, unmatched = sheet.joined(ids)
    others = table.drop(columns=given.columns, errors="ignore")
    return pd.concat([given, others], axis=1), unmatched + notes


def _annotations(members: Sequence[Member], ids: pd.Index) -> tuple[pd.DataFrame, list[str]]:
    tables = [member.samples.annotations for member in members]
    if all(table is None for table in tables):
        return pd.DataFrame(index=ids), []
    if len(tables) == 1:
        return tables[0].set_axis(ids), []  # type: ignore[union-attr]

    pieces: dict[str, list[pd.Series]] = {}
    start = 0
    for member, table in zip(members, tables, strict=True):
        rows = pd.RangeIndex(start, start := start + member.source.shape[0])
        if table is not None:
            for name, column in table.set_axis(rows).items():
                pieces.setdefault(name, []).append(column)
    coverage = Counter({name: sum(map(len, columns)) for name, columns in pieces.items()})
    widest = max(len(table.columns) for table in tables if table is not None)
    kept = dict(coverage.most_common(max(MAX_ANNOTATIONS, widest)))
    columns = {name: _one_column(pieces[name]) for name in pieces if name in kept}
    notes = []
    if rare := [name for name in pieces if name not in kept]:
        notes.append(f"The {len(rare):,} rarest annotations were left out: {listing(rare)}.")
    return pd.DataFrame(columns, index=pd.RangeIndex(len(ids))).set_axis(ids), notes


def _one_column(pieces: list[pd.Series]) -> pd.Series:
    """Numbers if every file has numbers there, and text if the files disagree."""
    pieces = [piece for piece in pieces if piece.notna().any()] or pieces[:1]
    kinds = {piece.dtype.kind for piece in pieces}
    if kinds <= set("iuf") or kinds == {"M"}:
        return pd.concat(pieces)
    if kinds == {"b"}:
        return pd.concat(pieces).astype("boolean")
    return pd.concat([piece.dropna().astype(str) for piece in pieces])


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
