"""Which axis of each input holds the samples. The shape is never evidence."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from vastpca.collection import names
from vastpca.collection.inputs import Input
from vastpca.errors import InputError, listing
from vastpca.formats.stored import Axis, Stored
from vastpca.formats.text.cells import FEATURE_ID, SAMPLE_ID, plain
from vastpca.sources.base import Source
from vastpca.sources.views.selected import transpose

if TYPE_CHECKING:
    from vastpca.collection.sheets import Sheet

Decision = tuple[str, str]  # the axis of the samples, and the evidence
_OTHER = {"rows": "columns", "columns": "rows"}
# The weights of clues. A weak one decides nothing, but two can cast doubt on a fair one.
WEAK, FAIR, STRONG, DECISIVE = 1, 2, 3, 4


class Clue(NamedTuple):
    axis: str  # where it puts the samples
    weight: int
    evidence: str


@dataclass(frozen=True)
class Member:
    """One input of a collection, as samples x features."""

    given: Input
    stored: Stored
    axis: str
    evidence: str

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def source(self) -> Source:
        return self.stored.source if self.axis == "rows" else transpose(self.stored.source)

    @property
    def samples(self) -> Axis:
        return getattr(self.stored, self.axis)

    @property
    def features(self) -> pd.Index | None:
        return self.feature_axis.labels

    @property
    def feature_axis(self) -> Axis:
        return getattr(self.stored, _OTHER[self.axis])


def oriented(
    inputs: Sequence[Input],
    opened: Sequence[Stored],
    flag: str | None,
    sheet: "Sheet | None",
    known: pd.Index | None = None,
    count_features: Callable[[pd.Index], int] | None = None,
) -> list[Member]:
    """Orient each input by the first of these rules that applies. `known` are ids of features."""
    members: dict[int, Member] = {}

    def decide(rule: Callable[[Input, Stored], Decision | None]) -> None:
        for index, (given, stored) in enumerate(zip(inputs, opened, strict=True)):
            if index not in members and (decision := rule(given, stored)):
                members[index] = Member(given, stored, *decision)

    def follow_the_others() -> None:
        count = 0
        while count < len(members) < len(inputs):
            count = len(members)
            decide(_by_features([member.features for member in members.values()]))

    in_sheet = None if sheet is None else _Matches(sheet.matches)
    clues = cache(lambda index: _clues(opened[index], in_sheet))

    def weigh(least: int) -> None:
        for index in set(range(len(inputs))) - members.keys():
            if decision := _by_weight(clues(index), least):
                members[index] = Member(inputs[index], opened[index], *decision)
        follow_the_others()

    decide(lambda given, stored: _declared(given, stored, flag))
    if known is not None:
        decide(_by_features([known], "the result"))
    if count_features is not None:
        decide(_by_matches(_Matches(count_features), "the feature sheet"))
    weigh(STRONG)
    weigh(FAIR)
    for index in sorted(set(range(len(inputs))) - members.keys()):
        if max((clue.weight for clue in clues(index)), default=0) >= FAIR:
            raise _conflict(opened[index], clues(index), len(inputs) == 1, known is not None)
    if in_sheet is not None:
        decide(lambda _, stored: _by_sheet(in_sheet, stored, in_sheet.only))
    decide(_by_convention)
    follow_the_others()
    if undecided := [stored for index, stored in enumerate(opened) if index not in members]:
        raise _no_evidence(undecided, len(inputs) == 1, sheet is not None, known is not None)
    return [members[index] for index in range(len(inputs))]


class _Matches:
    """Counts the labels of an axis that are in some set, once for an index that files share."""

    def __init__(self, count: Callable[[pd.Index], int]) -> None:
        self._count = count
        self._counts: dict[int, int] = {}

    def __call__(self, stored: Stored, axis: str) -> tuple[int, int]:
        """The labels that match, and all labels."""
        labels = getattr(stored, axis).labels
        if labels is None:
            return 0, 1
        if id(labels) not in self._counts:
            self._counts[id(labels)] = self._count(labels)
        return self._counts[id(labels)], len(labels)

    def mostly(self, stored: Stored, axis: str) -> bool:
        """Whether most of this axis matches, and far more than the other does by chance."""
        (found, length), (others, across) = self(stored, axis), self(stored, _OTHER[axis])
        return found / length >= 0.5 and found / length > 2 * others / across

    def only(self, stored: Stored, axis: str) -> bool:
        return self(stored, axis)[0] > 0 and not self(stored, _OTHER[axis])[0]


def _declared(given: Input, stored: Stored, flag: str | None) -> Decision | None:
    if given.samples:
        return given.samples, "its own setting"
    if flag:
        return flag, "--samples"
    return (stored.samples, stored.evidence) if stored.samples else None


def _clues(stored: Stored, in_sheet: _Matches | None) -> list[Clue]:
    """What the sheet, the corner cell and the look of the ids each suggest."""
    clues = []
    if in_sheet is not None and (found := _by_sheet(in_sheet, stored, in_sheet.mostly)):
        by_chance = getattr(stored, found[0]).labels[0].isdecimal()
        clues.append(Clue(found[0], FAIR if by_chance else DECISIVE, found[1]))
    corner = f"the id column is named {stored.corner!r}"
    if FEATURE_ID.fullmatch(plain(stored.corner or "")):
        clues.append(Clue("columns", STRONG, corner))
    elif SAMPLE_ID.fullmatch(plain(stored.corner or "")):
        # This is also how some writers, such as UCSC Xena, title the header row.
        clues.append(Clue("rows", FAIR, corner))
    for axis, other in _OTHER.items():
        labels = getattr(stored, axis).labels
        if labels is not None and (look := names.look_of(labels)):
            evidence = f"{axis[:-1]} labels such as {look.example!r} look like {look.what}"
            weight = STRONG if look.is_sure else WEAK
            clues.append(Clue(axis if look.of_samples else other, weight, evidence))
    return clues


def _by_weight(clues: list[Clue], least: int) -> Decision | None:
    """The axis that has a clue of this weight, and at least twice the other's total."""
    for axis in _OTHER:
        favour = sorted((c for c in clues if c.axis == axis), key=lambda clue: -clue.weight)
        against = [clue.weight for clue in clues if clue.axis != axis]
        if not favour or favour[0].weight < least:
            continue
        is_unopposed = favour[0].weight >= STRONG and max(against, default=0) == WEAK
        if is_unopposed or sum(clue.weight for clue in favour) >= 2 * sum(against):
            return axis, favour[0].evidence
    return None


def _by_sheet(
    matches: _Matches, stored: Stored, test: Callable[[Stored, str], bool]
) -> Decision | None:
    for axis in _OTHER:
        if test(stored, axis):
            found, length = matches(stored, axis)
            return axis, f"{found:,} of {length:,} {axis[:-1]} labels are in the sheet"
    return None


def _by_features(
    features: list[pd.Index | None], whose: str = "other files"
) -> Callable[[Input, Stored], Decision | None]:
    distinct = list({id(labels): labels for labels in features if labels is not None}.values())
    known = distinct[0].append(distinct[1:]).unique() if distinct else pd.Index([])
    return _by_matches(_Matches(lambda labels: int((known.get_indexer(labels) >= 0).sum())), whose)


def _by_matches(matches: _Matches, whose: str) -> Callable[[Input, Stored], Decision | None]:
    def rule(_: Input, stored: Stored) -> Decision | None:
        for axis in _OTHER:
            if matches.mostly(stored, axis) or matches.only(stored, axis):
                found, length = matches(stored, axis)
                labels = f"{found:,} of {length:,} {axis[:-1]} labels"
                return _OTHER[axis], f"{labels} are features of {whose}"
        return None

    return rule


def _by_convention(given: Input, stored: Stored) -> Decision | None:
    if stored.rows.labels is None and stored.columns.labels is None:
        return "rows", "no labels, so as in NumPy"
    return None if given.is_location else ("rows", "in memory, so as in NumPy")


def command(stored: Stored, alone: bool, projecting: bool) -> str:
    """The start of a command that settles a doubt about this input."""
    target = shlex.quote(stored.name) if alone else "INPUT..."
    return f"vastpca {'project RESULT' if projecting else 'fit'} {target}"


def _choices(stored: Stored, alone: bool, projecting: bool) -> list[str]:
    lines = []
    for axis, length in zip(_OTHER, stored.source.shape, strict=True):
        labels = getattr(stored, axis).labels
        examples = "" if labels is None else ": " + ", ".join(map(repr, labels[:3]))
        start = command(stored, alone, projecting)
        lines.append(f"  {start} --samples {axis:<7}  # {length:,} samples{examples}")
    if not alone:
        lines.append("If the files differ, give each its samples setting in a --manifest.")
    return lines


def _conflict(stored: Stored, clues: list[Clue], alone: bool, projecting: bool) -> InputError:
    sides = (
        f"For {axis}: {'; '.join(clue.evidence for clue in clues if clue.axis == axis)}."
        for axis in _OTHER
    )
    doubt = f"The samples of {stored.name} could be in rows or in columns. {' '.join(sides)}"
    return InputError("\n".join([f"{doubt} Say which:", *_choices(stored, alone, projecting)]))


def _no_evidence(
    undecided: list[Stored], alone: bool, has_sheet: bool, projecting: bool
) -> InputError:
    lines = [
        f"Cannot tell whether the samples of {listing((s.name for s in undecided), 3)} are in "
        f"rows or in columns{', and the sheet does not settle it' if has_sheet else ''}. "
        "Say which:",
        *_choices(undecided[0], alone, projecting),
    ]
    if not has_sheet:
        lines.append("A --sheet that lists the sample ids also settles it.")
    return InputError("\n".join(lines))
