"""The one check, for every format, that what was read is what the user means.

It follows the options that a reader had no use for, or refuses them. It sets aside the rows and
columns that `evidence` finds are not data, and stops where the clues conflict.
"""

import glob
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.collection import evidence, names
from vastpca.collection.evidence import Findings, Values
from vastpca.collection.orientation import Member, command
from vastpca.errors import InputError, OptionError, listing
from vastpca.formats.stored import Axis, Stored
from vastpca.formats.text.cells import TEXT, distinct_names, texts
from vastpca.formats.text.columns import MOST_UNCHOSEN, choose
from vastpca.formats.text.numeric_ids import NO_IDS
from vastpca.kernels.buffers import Buffers
from vastpca.options import Options, flag
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select, transpose

EDGE = 48  # the lines at each end of a long axis that are examined first
MOST_LINES = 20_000  # a longer axis is examined only at its ends
STRIPS, STRIP = 4, 48  # the values examined: so many strips of so many consecutive places
MOST_KEPT_BYTES = 32_000_000  # of numbers that are set aside, and kept as annotations
_TOTALS = {
    spell(name.replace(" ", joint))
    for name in ("total", "totals", "grand total", "sum", "total counts", "total reads", "mean")
    for joint in (" ", "_", ".")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
}
_NOT_FEATURES = pa.array(names.COUNTERS | _TOTALS, pa.large_string())
_CONTROL_SPOTS = {"blank", "empty", "buffer", "spike"}
_MEASURES = "other measures"
_OTHER = {"rows": "columns", "columns": "rows"}


def guarded(
    members: Sequence[Member],
    options: Options,
    count_samples: Callable[[pd.Index], int],
    known: pd.Index | None = None,
    inherited: Collection[str] = (),
) -> list[Member]:
    """The members with only their samples and features.

    `count_samples` counts the ids that a sheet lists, and `known` are a fit's features: neither
    is set aside. `inherited` options come from that fit, and need not apply to these inputs.
    """
    guard = _Guard(options, count_samples, known, len(members))
    members = [guard.follow_options(member) for member in members]
    members = _check_options(members, options, inherited)
    members = [guard.check_samples(guard.check_features(member)) for member in members]
    guard.check_repeated_header(members)
    return _named_by_files(members)


@dataclass
class _Guard:
    options: Options
    count_samples: Callable[[pd.Index], int]
    known: pd.Index | None
    n_inputs: int
    # The files of a platform share one index of features, and must go on sharing it. Each entry
    # holds its original, so that the id is not used again.
    _shared: dict[tuple[object, ...], tuple[object, object]] = field(default_factory=dict)

    @property
    def alone(self) -> bool:
        return self.n_inputs == 1

    def _once(self, original: object, key: object, make: Callable[[], Any]) -> Any:
        if (id(original), key) not in self._shared:
            self._shared[id(original), key] = original, make()
        return self._shared[id(original), key][1]

    def follow_options(self, member: Member) -> Member:
        """Apply the options that name rows and columns, where the reader has not."""
        stored, options = member.stored, self.options
        axes = {"sample_labels": member.axis, "feature_labels": _OTHER[member.axis]}
        for option, axis in axes.items():
            name, old = getattr(options, option), getattr(stored, axis)
            if option not in stored.applied and name in getattr(old.annotations, "columns", ()):
                new = self._once(old, name, partial(_relabelled, old, name))
                stored = replace(stored, **{axis: new}, applied=stored.applied | {option})
        labels, patterns = stored.columns.labels, (options.columns, options.ignore_columns)
        if labels is not None and any(patterns) and not any("=" in a for a in stored.applied):
            choice = choose(labels.tolist(), *patterns)
            kept = np.delete(np.arange(len(labels)), list(choice.unwanted)).tolist()
            if not kept:
                raise InputError(f"--columns and --ignore-columns leave {stored.name} no column.")
            ids = choice.labels(labels.tolist(), kept, self.count_samples)
            stored = self._without(stored, "columns", dict.fromkeys(choice.unwanted, "asked"))
            stored = replace(stored, applied=stored.applied | choice.applied)
            stored = _with_labels(stored, "columns", ids)
        return replace(member, stored=stored)

    def _is_chosen(self, member: Member, axis: str) -> bool:
        """Whether --columns has said which lines of this axis are data."""
        return axis == "columns" and any(a.startswith("columns=") for a in member.stored.applied)

    def check_features(self, member: Member) -> Member:
        axis, labels = _OTHER[member.axis], member.features
        if labels is None or self._is_chosen(member, axis):
            return member
        counters, totals = self._once(labels, "suspects", partial(_counters_and_totals, labels))
        found = Findings(dict.fromkeys(counters, "read counters"))
        if member.stored.is_parsed:
            _check_totals(member, totals, found)
        if member.stored.corner is not None:
            lines = _ends(len(labels))
            some = labels[lines].tolist()
            if suspects := evidence.outsiders(some):
                values = Values(_examined(transpose(member.source), lines))
                found.add(evidence.among_features(some, values, suspects), lines)
            # Among genes, a word is a covariate more often than not, even if its values pass.
            # Unless the words are those of an array's control spots, which are features.
            spots = any(names.words(labels[n]) & _CONTROL_SPOTS for n in found.odd)
            look = names.look_of(labels) if found.odd and not spots and axis == "columns" else None
            if look and not look.of_samples and look.what != names.NUMBERED_FEATURES:
                found.doubtful |= dict.fromkeys(found.odd, "not named like the genes")
                found.odd = {}
        if self.known is not None:
            # The fit has settled it: what it lacks plays no part.
            found.aside |= dict.fromkeys(found.doubtful, "annotations")
            found.doubtful, found.odd = {}, {}
            found.aside = {
                n: what for n, what in found.aside.items() if labels[n] not in self.known
            }
        return self._settled(member, axis, found)

    def check_samples(self, member: Member) -> Member:
        labels, is_table = member.samples.labels, member.stored.corner is not None
        if labels is None or len(labels) < 2 or self._is_chosen(member, member.axis):
            return member
        if not member.stored.is_parsed and member.axis == "rows":
            return member
        lines = _ends(len(labels))
        some = labels[lines].tolist()
        # Reading a container can mean decoding large chunks, so there a name must prompt it.
        values = Values(_examined(member.source, lines)) if is_table else None
        inner = labels[EDGE:-EDGE] if len(labels) <= MOST_LINES else labels[:0]
        if not (evidence.has_clue(some, values) or _has_statistic(inner)):
            return member
        if values is None or len(lines) < len(labels) <= MOST_LINES:
            lines = np.arange(len(labels)) if len(labels) <= MOST_LINES else lines
            some, values = labels[lines].tolist(), Values(_examined(member.source, lines))
        if all(names.is_only(name, names.STATISTICS | names.MEASURES) for name in some):
            return self._one_sample(member, some)
        breaks = member.stored.breaks if member.axis == "columns" else ()
        found = Findings()
        found.add(
            evidence.among_samples(some, values, np.searchsorted(lines, breaks).tolist()), lines
        )
        self._consult_sheet(labels, found)
        return self._settled(member, member.axis, found)

    def _consult_sheet(self, labels: pd.Index, found: Findings) -> None:
        """What it lists is a sample. A doubtful line is none if it lists all the others."""
        suspects = [*found.aside, *found.doubtful, *found.odd]
        if not suspects:
            return
        if self.count_samples(labels[suspects]):
            for position in suspects:
                if self.count_samples(labels[[position]]):
                    found.keep(position)
        others = labels.delete([*found.aside, *found.doubtful])
        if found.doubtful and 0 < len(others) == self.count_samples(others):
            found.aside |= dict.fromkeys(found.doubtful, "annotations that the sheet does not list")
            found.doubtful = {}
        if found.renamed and self.count_samples(labels[list(found.renamed)]):
            found.renamed = {}

    def _one_sample(self, member: Member, header: list[str]) -> Member:
        """Every column is a measure or a statistic, so the file holds one sample at most."""
        measures = [name for name in header if names.words(name) & names.MEASURES]
        counts = [name for name in measures if names.words(name) & names.COUNTS]
        if len(chosen := counts or measures) != 1:
            raise self._which_column(member, measures or header)
        others = [n for n, name in enumerate(header) if name not in chosen]
        return self._settled(member, member.axis, Findings(dict.fromkeys(others, _MEASURES)))

    def check_repeated_header(self, members: Sequence[Member]) -> None:
        """Files with the same few unlike columns hold one sample each, whatever the names are."""
        first, labels = members[0], members[0].samples.labels
        if self.alone or labels is None or not 1 < len(labels) <= 12 or first.axis != "columns":
            return
        if first.stored.corner is None or any(names.follow_pattern(labels.tolist())):
            return
        if self._is_chosen(first, "columns"):
            return
        if all(labels.equals(member.samples.labels) for member in members):
            values = Values(_examined(first.source, np.arange(len(labels))))
            is_mixed = len(set(values.whole.tolist())) > 1
            if is_mixed or values.size.max() > 10 * values.size.min():
                raise self._which_column(first, labels.tolist())

    def _settled(self, member: Member, axis: str, found: Findings) -> Member:
        stored, labels = member.stored, getattr(member.stored, axis).labels
        if axis == "columns" and self.options.sample_labels == NO_IDS:  # Column one is data.
            found.keep(0)
        if found.measures:
            raise self._which_measure(member, found)
        if found.doubtful:
            raise self._doubt(member, axis, found)
        if found.odd:
            role = "samples" if axis == member.axis else "features"
            note = (
                f"{axis.title()} of {stored.name} kept as {role}, though "
                f"{next(iter(found.odd.values()))}: {listing(labels[list(found.odd)])}."
            )
            stored = replace(stored, notes=(*stored.notes, note))
        if found.renamed:
            ids = [found.renamed.get(n, name) for n, name in enumerate(labels.tolist())]
            stored = _with_labels(stored, axis, ids)
        return replace(member, stored=self._without(stored, axis, found.aside))

    def _without(self, stored: Stored, axis: str, aside: dict[int, str]) -> Stored:
        """A few lines that are set aside become annotations of the other axis."""
        if not aside:
            return stored
        positions, other = np.array(sorted(aside)), _OTHER[axis]
        old, across = getattr(stored, axis), getattr(stored, other)
        lines = stored.source if axis == "rows" else transpose(stored.source)
        # What is there for each sample says nothing about the features.
        per_sample = {"measures of quality", _MEASURES}
        per_sample |= {"p-values"} if list(aside.values()).count("p-values") > 2 else set()
        kept = [n for n in positions if aside[n] not in per_sample]
        size = 8 * len(kept) * lines.shape[1] * self.n_inputs
        is_small = len(kept) <= MOST_UNCHOSEN and size <= MOST_KEPT_BYTES
        # Only a table has been read already; elsewhere this would be a pass over the data.
        if kept and is_small and stored.is_parsed:
            columns = _read(lines, np.array(kept), None)
            table = pd.DataFrame(dict(enumerate(map(_narrowed, columns))))
            table = pd.concat([across.annotations, table], axis=1)
            titles = [*table.columns[: -len(kept)], *old.labels[kept]]
            across = Axis(across.labels, table.set_axis(distinct_names(titles), axis=1))
        reasons: dict[str, dict[str, None]] = defaultdict(dict)
        for position in positions:
            reasons[aside[position]][old.labels[position]] = None
        notes = [
            f"{axis.title()} of {stored.name} set aside as {what}: {listing(ids, 10)}."
            for what, ids in reasons.items()
        ]
        new = stored.without(axis, positions, "")
        labels = self._once(old.labels, positions.tobytes(), lambda: getattr(new, axis).labels)
        breaks = np.array(stored.breaks, int)
        breaks -= np.searchsorted(positions, breaks) * (axis == "columns")
        axes = {axis: replace(getattr(new, axis), labels=labels), other: across}
        return replace(new, notes=(*stored.notes, *notes), breaks=tuple(breaks), **axes)

    def _command(self, member: Member, comment: str, **patterns: Sequence[str]) -> str:
        patterns["ignore_columns"] = [
            *self.options.ignore_columns,
            *patterns.get("ignore_columns", ()),
        ]
        given = {name: list(dict.fromkeys(each)) for name, each in patterns.items() if each}
        if not member.given.is_location:
            settings = ", ".join(f"{name}={each!r}" for name, each in given.items())
            return f"  vastpca.fit(data, samples={member.axis!r}, {settings})  # {comment}"
        flags = [f"--samples {member.axis}"] * (self.alone or bool(self.options.samples))
        for name, each in given.items():
            # argparse would take a separate value that starts with a dash for a flag.
            flags += [f"{flag(name)}{'=' if p[:1] == '-' else ' '}{shlex.quote(p)}" for p in each]
        start = command(member.stored, self.alone, self.known is not None)
        return f"  {start} {' '.join(flags)}  # {comment}"

    def _doubt(self, member: Member, axis: str, found: Findings) -> InputError:
        labels = getattr(member.stored, axis).labels
        doubtful, why = labels[list(found.doubtful)].tolist(), set(found.doubtful.values())
        what = "samples" if axis == member.axis else "features"
        problem = (
            f"Cannot tell whether the {axis} {listing(map(repr, doubtful), 10)} of {member.name} "
            f"are {what}: they are {', or '.join(sorted(why))}."
        )
        if axis == "rows":
            return InputError(f"{problem} Remove them, or name them like the others if they are.")
        # The pattern * also takes in the numbers that are annotations already.
        table = member.stored.rows.annotations
        numbers = () if table is None else table.select_dtypes(["number", "bool"]).columns
        aside = [*labels[list(found.aside)], *numbers]
        return InputError(
            f"{problem} Say which, with any other options that you gave:\n"
            f"{self._command(member, 'if they are not', ignore_columns=doubtful)}\n"
            f"{self._command(member, 'if they are', columns=['*'], ignore_columns=aside)}"
        )

    def _which_measure(self, member: Member, found: Findings) -> InputError:
        labels = member.samples.labels
        assert labels is not None
        commands = []
        for family in found.measures:
            pattern = f"{glob.escape(family.before)}*{glob.escape(family.after)}"
            own = labels[sorted(family.members.values())].tolist()
            matched = choose(labels.tolist(), [pattern], []).wanted
            strays = sorted(matched.keys() - family.members.values())
            patterns = {"columns": [pattern], "ignore_columns": labels[strays].tolist()}
            if pattern == "*":
                patterns = {"columns": own}
            commands.append(self._command(member, listing(own, 2), **patterns))
        commands.append(self._command(member, "if every column is a sample", columns=["*"]))
        problem = f"{member.name} has several measures of each sample, and a PCA takes one."
        if member.axis == "rows":
            examples = listing(repr(labels[min(f.members.values())]) for f in found.measures)
            return InputError(f"{problem} Keep the rows of one of these: {examples}.")
        return InputError("\n".join([f"{problem} Say which:", *commands]))

    def _which_column(self, member: Member, candidates: list[str]) -> InputError:
        problem = (
            f"The {member.axis} of {member.name} look like measures of one sample, and not like "
            f"samples: {listing(candidates, 10)}."
        )
        if member.axis == "rows":
            return InputError(f"{problem} Check --samples.")
        commands = [self._command(member, "each file is a sample", columns=[c]) for c in candidates]
        commands[12:] = [self._command(member, "if every column is a sample", columns=["*"])]
        return InputError("\n".join([f"{problem} Say which holds the values:", *commands]))


def _check_options(
    members: list[Member], options: Options, inherited: Collection[str]
) -> list[Member]:
    """Refuse an option that no input has used. One that only some have used gets a note."""
    for member in members:
        if member.given.dataset and member.stored.dataset is None:
            raise OptionError(
                f"{member.name} holds one matrix, so its dataset setting "
                f"({member.given.dataset!r}) names nothing. Leave it out."
            )
    used = [m.stored.applied | ({"dataset"} if m.stored.dataset else set()) for m in members]
    first = members[0].stored
    place = first.name if len(members) == 1 else f"any input, such as {first.name}"
    for option in ("dataset", "sample_labels", "feature_labels", "columns", "ignore_columns"):
        value = getattr(options, option)
        if not value or option in inherited:
            continue
        keys = {option: value} if isinstance(value, str) else {f"{option}={p}": p for p in value}
        for key, text in keys.items():
            if not any(key in each for each in used):
                raise OptionError(
                    f"{flag(option)} {text!r} names nothing in {place} ({first.format}). "
                    + _alternatives(members[0], option)
                )
        for number, (member, each) in enumerate(zip(members, used, strict=True)):
            if option == "columns" and not each & keys.keys():
                raise OptionError(
                    f"--columns matches no column of {member.name}. Add a pattern for its columns, "
                    "or leave the file out."
                )
            if option.endswith("labels") and option not in each:
                note = f"{member.name} has no {value!r} for {flag(option)}, and keeps its own ids."
                stored = replace(member.stored, notes=(*member.stored.notes, note))
                members[number] = replace(member, stored=stored)
    return members


def _alternatives(member: Member, option: str) -> str:
    if option == "dataset":
        return "It holds one matrix: leave the option out."
    stored = member.stored
    axis = {"sample_labels": member.samples, "feature_labels": member.feature_axis}.get(option)
    found = stored.columns.labels if axis is None else getattr(axis.annotations, "columns", None)
    choices = (
        f"Give one of {listing(map(repr, found), 10)}, or leave" if found is not None else "Leave"
    )
    return f"{choices} the option out."


def _relabelled(axis: Axis, name: str) -> Axis:
    """A line with no value in that annotation keeps its id. The old ids become an annotation."""
    assert axis.annotations is not None
    column, table = axis.annotations[name], axis.annotations.drop(columns=name)
    ids = column.astype(TEXT)
    ids = ids.str.removesuffix(".0") if column.dtype.kind == "f" else ids
    if axis.labels is not None:
        ids = ids.where(ids.notna(), axis.labels.to_numpy())
        table[distinct_names([*map(str, table.columns), "id"])[-1]] = axis.labels
    return Axis(pd.Index(ids.fillna("")).rename(None), table)


def _with_labels(stored: Stored, axis: str, ids: list[str]) -> Stored:
    old = getattr(stored, axis)
    if old.labels is not None and ids == old.labels.tolist():
        return stored
    return replace(stored, **{axis: replace(old, labels=pd.Index(texts(ids)))})


def _ends(length: int) -> np.ndarray:
    return np.arange(length) if length <= 2 * EDGE else np.r_[:EDGE, length - EDGE : length]


def _read(source: Source, rows: np.ndarray | None, columns: np.ndarray | None) -> np.ndarray:
    part = select(source, rows, columns)
    block = part.read(slice(0, part.shape[0]), slice(0, part.shape[1]), Buffers())
    return np.array(block if isinstance(block, np.ndarray) else block.toarray(), np.float64)


def _examined(source: Source, rows: np.ndarray) -> np.ndarray:
    """These rows, in a few strips of columns from the first to the last."""
    strip = min(STRIP, source.shape[1], max(8, 250_000 // len(rows)))
    starts = np.linspace(0, source.shape[1] - strip, STRIPS).astype(int)
    return _moderate(_read(source, rows, np.unique(starts[:, None] + np.arange(strip))))


def _moderate(values: np.ndarray) -> np.ndarray:
    """Without the values whose squares would overflow."""
    return np.where(np.abs(values) < 1e150, values, np.nan)


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    is_whole = (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all()
    return numbers.astype(np.int64) if is_whole else numbers


def _has_statistic(labels: pd.Index) -> bool:
    pattern = r"mean|avg|averag|median|total|sum|p.?val|padj|fdr|logfc|length|start"
    return len(labels) > 0 and bool(labels.str.contains(pattern, case=False).any())


def _counters_and_totals(labels: pd.Index) -> tuple[list[int], list[int]]:
    ids = pa.array(labels.astype(TEXT, copy=False))
    named = pc.indices_nonzero(pc.is_in(ids, _NOT_FEATURES)).to_pylist()
    counters = [n for n in named if labels[n] in names.COUNTERS]
    totals = [n for n in named if n not in counters]
    if [labels[n] for n in counters] == ["ambiguous"]:
        counters = []
    near = {n + step for n in (0, len(ids), *counters) for step in range(-10, 11)}
    near = {n for n in near if 0 <= n < len(ids)}
    counters += [n for n in near if str(ids[n]).startswith(names.COUNTER_PREFIXES)]
    return (sorted(set(counters)) if len(set(counters)) < len(labels) else []), totals


def _check_totals(member: Member, totals: list[int], found: Findings) -> None:
    """A feature named Total is set aside if it is the sum of the others, as a few samples show."""
    if not totals:
        return
    axis, labels = _OTHER[member.axis], member.features
    assert labels is not None
    samples = np.arange(min(member.source.shape[0], max(4, 500_000 // len(labels)), 32))
    values = _moderate(_read(member.source, samples, None)).T
    others = np.delete(values, totals, axis=0), np.delete(values, [*totals, *found.aside], axis=0)
    last = np.delete(np.arange(len(labels)), member.stored.empty.get(axis, []))[-1:]
    for n in totals:
        if any(len(o) > 1 and evidence.is_formula(values[[n]], o, 2)[0] for o in others):
            found.aside[n] = "summaries of the features"
        elif n in last and labels[n].lower() != "mean":
            found.doubtful[n] = "named like totals, but are not the sums of the others"


def _named_by_files(members: list[Member]) -> list[Member]:
    """The one sample of a file is named after it, unless its column has a name of its own."""
    singles = [
        number
        for number, member in enumerate(members)
        if member.given.is_location and member.axis == "columns" and member.source.shape[0] == 1
    ]
    titles = {
        n: "".join(labels) for n in singles if (labels := members[n].samples.labels) is not None
    }
    uses = Counter(titles.values())
    unnamed = [
        n
        for n in singles
        if n not in titles
        or uses[titles[n]] > 1
        or names.is_only(titles[n], names.MEASURES | {"unstranded", "stranded", "first", "second"})
    ]
    for number, name in zip(
        unnamed, _sample_names([members[n].name for n in unnamed]), strict=True
    ):
        members[number] = replace(
            members[number], stored=_with_labels(members[number].stored, "columns", [name])
        )
    return members


# What programs call their output, or add to the name that they are given.
_PROGRAM_NAME = re.compile(
    r"(?i)[._-]?(quant|abundance|ReadsPerGene|(genes|isoforms)(?=\.results))?(\.[a-z]\w*)*$"
)


def _sample_names(paths: list[str]) -> list[str]:
    """A file's name without its endings, or else its folder's. Failing that, what differs."""
    parts = [path.split("/") for path in paths]
    stems = [_PROGRAM_NAME.sub("", file, count=1) or folder for *_, folder, file in parts]
    if len(set(stems)) == len(stems):
        return stems
    start, end = (
        sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*each, strict=False)))
        for each in (parts, [part[::-1] for part in parts])
    )
    return ["/".join(part[start : len(part) - end]) for part in parts]
