"""Which columns of a table hold ids, annotations and values, whether it is text or a frame.

This is a proposal from the header and the first rows. `collection.guard` checks it by the values.
"""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text.cells import SAMPLE_ID, names_ids, plain, texts
from vastpca.formats.text.numeric_ids import (
    Hints,
    Table,
    are_whole_and_distinct,
    is_distinct,
    numbers_rows,
    old_row_numbers,
)
from vastpca.sources.base import Source

WORDS, NUMBERS, BOOLEANS = "words", "numbers", "booleans"  # the kinds of columns
EDGE = 30  # only so many columns at each end are known by name, since a gene may have any name
MOST_UNCHOSEN = 32  # more numeric columns than this are not kept as annotations
# Annotations of features whose first rows can be all numbers or all blank, and later ones words.
_ANNOTATION = re.compile(
    r"(gene)?(chr|chrom|chromosome|strand|description|(bio)?type)|chromosomename|seqnames"
)


class Producer(NamedTuple):
    """A program's documented table, which is known by names that its header always has."""

    format: str
    header: str  # without case or punctuation
    samples: str = "columns"
    ids: str | None = None  # by default, the first column
    values: str | None = None  # by default, all columns after those of `header`


_PRODUCERS = (
    Producer("salmon", "name length effectivelength tpm numreads", ids="name", values="numreads"),
    Producer(
        "kallisto", "targetid length efflength estcounts tpm", ids="targetid", values="estcounts"
    ),
    Producer("RSEM", "length effectivelength expectedcount tpm fpkm", values="expectedcount"),
    Producer("STAR", "unstranded strandedfirst strandedsecond", values="unstranded"),
    Producer("PLINK raw", "fid iid pat mat sex phenotype", "rows", ids="iid"),
    Producer("PLINK traw", "chr snp cm pos counted alt", ids="snp"),
    Producer("PCL", "gweight gorder"),
    Producer("PCL", "gweight"),
)


@dataclass(frozen=True)
class Columns:
    """What each column of a table holds."""

    names: list[str]  # blank without a header
    ids: int | None
    annotations: list[int]
    skipped: list[int] = field(default_factory=list)  # neither values nor kept
    renamed: list[str] | None = None  # the ids of the value columns, if not their names
    producer: Producer | None = None
    applied: frozenset[str] = frozenset()  # as in `Stored`

    @cached_property
    def text(self) -> list[int]:
        return self.annotations if self.ids is None else [self.ids, *self.annotations]

    @cached_property
    def numeric(self) -> np.ndarray:
        return np.delete(np.arange(len(self.names)), [*self.text, *self.skipped])

    @cached_property
    def labels(self) -> pd.Index:
        return pd.Index(texts(self.renamed or [self.names[position] for position in self.numeric]))

    def describe(self, position: int) -> str:
        name = self.names[position]
        return f"column {position + 1:,}" + (f" ({name})" if name else "")

    def stored(
        self, name: str, format: str, source: Source, rows: Axis, request: Request
    ) -> Stored:
        """The table that was read by this proposal, with notes on what it set aside."""
        corner = "" if self.ids is None else self.names[self.ids]
        notes = []
        others = sorted([*self.annotations, *self.skipped])
        if aside := [self.names[n] for n in others if self.names[n]]:
            notes.append(f"Columns of {name} set aside as annotations: {listing(aside, 10)}.")
        stored = Stored(name, format, source, rows, Axis(self.labels), notes=tuple(notes))
        stored = replace(stored, applied=self.applied)
        if self.producer:
            format, samples = self.producer.format, self.producer.samples
            evidence = f"{format} has samples in {samples}"
            if self.producer.values:
                # The same sentence for every file, so that a collection shows it once.
                note = f"The values of {format} files are their column {listing(self.labels)}."
                stored = replace(stored, notes=(f"{note} --columns chooses another.",))
            rows = _plink_samples(rows) if format == "PLINK raw" else rows
            return replace(stored, format=format, rows=rows, samples=samples, evidence=evidence)
        breaks = tuple(np.searchsorted(self.numeric, self.annotations).tolist())
        stored = replace(stored, corner=corner, breaks=breaks)
        if samples := Hints(request).named.get(corner, ""):
            return replace(stored, samples=samples, evidence=f"the id column is named {corner!r}")
        return stored


def _plink_samples(rows: Axis) -> Axis:
    """PLINK's ids are unique only within a family, and a phenotype of -9 is unknown."""
    ids, table = rows.labels, rows.annotations
    if ids is None or table is None:
        return rows
    if not ids.is_unique and "FID" in table:
        ids = pd.Index(texts(table["FID"].astype(str) + "_" + ids.to_numpy()))
    return Axis(ids, table.replace({"PHENOTYPE": {-9: np.nan}}))


class Choice(NamedTuple):
    """What --columns and --ignore-columns say of some names."""

    wanted: dict[int, str]  # the id of each column that --columns matches, by position
    unwanted: set[int]
    applied: frozenset[str]  # as in `Stored`

    def labels(
        self, names: Sequence[str], kept: Sequence[int], count_samples: Callable[[pd.Index], int]
    ) -> list[str]:
        """What a * matched, unless that repeats or the sheet knows the whole names better."""
        whole, parts = [names[n] for n in kept], [self.wanted.get(n, names[n]) for n in kept]
        if parts == whole or not all(parts) or not is_distinct(parts):
            return whole
        listed = count_samples(pd.Index(whole))
        return whole if listed and listed >= count_samples(pd.Index(parts)) else parts


def choose(names: Sequence[str], columns: Sequence[str], ignore_columns: Sequence[str]) -> Choice:
    wanted: dict[int, str] = {}
    unwanted: set[int] = set()
    applied = set()
    for option, patterns in (("columns", columns), ("ignore_columns", ignore_columns)):
        for pattern in patterns:
            if found := _matching(names, pattern):
                applied.add(f"{option}={pattern}")
            if option == "columns":
                wanted = found | wanted
            else:
                unwanted |= found.keys()
    if wanted:
        unwanted |= set(range(len(names))) - wanted.keys()
    return Choice(wanted, unwanted, frozenset(applied))


def _matching(names: Sequence[str], pattern: str) -> dict[int, str]:
    """A column's exact name is never a pattern, so that `Mass [kDa]` needs no escape."""
    if exact := {n: name for n, name in enumerate(names) if name == pattern}:
        return exact
    matches = re.compile(fnmatch.translate(pattern)).match
    # A ? or a [set] stands for one character.
    before, *after = re.sub(r"\[!?.[^]]*\]", "?", pattern).split("*")
    head, tail = (len(before), len(after[0])) if len(after) == 1 else (0, 0)
    return {n: name[head : len(name) - tail] for n, name in enumerate(names) if matches(name)}


def named_annotations(names: Sequence[str]) -> set[int]:
    """The columns whose names say that they hold ids, or describe the features."""
    ends = {*range(len(names))[:EDGE], *range(len(names))[-EDGE:]}
    found = {n for n in ends if names_ids(names[n])}
    if not SAMPLE_ID.fullmatch(plain(names[0])):
        found |= {n for n in ends if _ANNOTATION.fullmatch(plain(names[n]))}
    return found


def producer_of(names: Sequence[str]) -> Producer | None:
    keys = set(map(plain, names[:EDGE]))
    return next((each for each in _PRODUCERS if keys.issuperset(each.header.split())), None)


def propose(
    name: str, names: list[str], kinds: list[str], table: Table, request: Request
) -> Columns:
    """`table` has the first cells of each column, as text. Few of its columns are looked at."""
    choice, producer = choose(names, *request.patterns), producer_of(names)
    copies = old_row_numbers(names, table)
    named = named_annotations(names)
    others = {n for n, kind in enumerate(kinds) if kind == WORDS} | named
    applied, ids = set(choice.applied), None
    for option in ("sample_labels", "feature_labels"):
        if ids is None and getattr(request, option) in names:
            ids = names.index(getattr(request, option))
            applied.add(option)
    if 0 in choice.unwanted and are_whole_and_distinct(table[0]):
        others.add(0)
    if producer:
        first, others = _producer_columns(producer, names, others)
        ids = first if ids is None else ids
    elif ids is None:
        ids = _id_column(names, table, sorted(others - copies))
    others |= copies
    # A few Boolean columns describe the samples. Many are the data, as in a table of mutations.
    if kinds.count(BOOLEANS) <= sum(k == NUMBERS and n not in others for n, k in enumerate(kinds)):
        others |= {n for n, kind in enumerate(kinds) if kind == BOOLEANS}

    chosen = {
        n
        for n in choice.wanted
        if n not in others or names[n] in request.columns or (kinds[n] != WORDS and any(table[n]))
    }
    everything = set(range(len(names))) - {ids}
    values = sorted((chosen if choice.wanted else everything - others) - choice.unwanted - {ids})
    if not values and choice.applied:
        numbers = listing((repr(names[n]) for n in sorted(everything - others)), 10)
        raise InputError(
            f"--columns and --ignore-columns leave {name} no column of numbers. It has {numbers}."
        )
    unchosen = everything - others - set(values)
    skipped = unchosen if len(unchosen) > MOST_UNCHOSEN else set()
    if len(values) == 1 and (choice.wanted or (producer and producer.values)):
        # The other numbers in a file of one sample, such as its TPM, are not true of the rest.
        skipped = {n for n in everything - {*values} if kinds[n] == NUMBERS and n not in named}
    if producer and producer.samples == "rows":  # PLINK's --recode AD adds one for each variant.
        skipped |= {n for n in values if names[n].endswith("_HET") and not choice.wanted}
        values = [n for n in values if n not in skipped]
    annotations = sorted(everything - skipped - set(values))
    labels = choice.labels(names, values, request.count_samples)
    return Columns(names, ids, annotations, sorted(skipped), labels, producer, frozenset(applied))


def _producer_columns(producer: Producer, names: list[str], text: set[int]) -> tuple[int, set[int]]:
    """The column of ids, and the columns that are not values unless --columns says so."""
    keys = [plain(name) for name in names[:EDGE]]
    # Cluster 3.0 puts the name of each row's tree node first.
    ids = keys.index(producer.ids) if producer.ids else int(keys[0] == "gid")
    if producer.values:
        return ids, set(range(len(names))) - {keys.index(producer.values)}
    return ids, text | set(range(1 + max(map(keys.index, producer.header.split()))))


def _id_column(names: list[str], table: Table, text: list[int]) -> int | None:
    """The first column, unless it numbers the rows or describes them; else the likeliest other."""
    second = 1 + len(old_row_numbers(names, table) - {0})
    pair = [0, second]
    if text[:2] == pair and numbers_rows([names[n] for n in pair], [table[n] for n in pair]):
        return second
    usable = [n for n in text if not _ANNOTATION.fullmatch(plain(names[n]))]
    first = [0] if usable[:1] == [0] else []
    if first and (not names[0] or is_distinct(table[0])):
        return 0
    named = [n for n in usable if names_ids(names[n])]
    return next(iter(named or [n for n in usable if is_distinct(table[n])] or first), None)
