"""What is known of each input's features, and the ids by which they are matched."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vastpca.collection.annotations import as_text, overlaid
from vastpca.collection.inputs import Input
from vastpca.collection.orientation import Member
from vastpca.collection.sheets import Match, Table, read_one
from vastpca.errors import InputError, OptionError, listing
from vastpca.formats.text.cells import plain
from vastpca.options import Options

SEVERAL = "///"  # as in GEO's "DDR1 /// MIR4640"
_NO_VALUE = ("", "---")  # Affymetrix writes the dashes.


class _Joined(NamedTuple):
    """A sheet, and where it has the features of an input."""

    table: Table
    match: Match

    @property
    def names(self) -> list[str]:
        return self.table.annotations(self.match)

    def column(self, name: str) -> pd.Series:
        """One value a feature. An id with several rows, as BioMart writes, has all their values."""
        table, match = self.table, self.match
        column = pd.Series(table.column(name, match.rows))
        if not len(rows := table.repeated_rows(match)):
            return column
        keys = table.keys[match.column].cells
        cells = {"id": keys.take(rows).to_numpy(), "value": as_text(table.column(name, rows))}
        values = pd.DataFrame(cells).dropna().drop_duplicates()
        ids = pd.Series(keys.take(np.maximum(match.rows, 0)).to_numpy()).where(match.rows >= 0)
        if values["id"].is_unique and column[ids.isin(values["id"])].notna().all():
            return column
        joined = ids.map(values.groupby("id")["value"].agg(f" {SEVERAL} ".join))
        return pd.Series(as_text(joined)).fillna(pd.Series(as_text(column)))


@dataclass(frozen=True, eq=False)
class Features:
    """The features of all inputs that have the same ids, annotations and sheets."""

    ids: pd.Index | None
    keys: pd.Index | None  # what they are matched by; missing for those that are left out
    own: pd.DataFrame | None  # what the input says of them
    sheets: tuple[_Joined, ...]  # the first to have a feature and a column gives the value

    @property
    def names(self) -> tuple[str, ...]:
        own = () if self.own is None else self.own.columns
        return tuple(dict.fromkeys([*(name for each in self.sheets for name in each.names), *own]))

    def table(self, names: Sequence[str] | None = None) -> pd.DataFrame | None:
        """Their annotations, or those of them that have these names."""
        layers = []
        for sheet in self.sheets:
            columns = {n: sheet.column(n) for n in sheet.names if names is None or n in names}
            layers.append((pd.DataFrame(columns), sheet.match.rows >= 0))
        if self.own is not None:
            own = self.own if names is None else self.own.filter(items=names)
            layers.append((own, np.ones(len(own), bool)))
        return overlaid(layers) if layers else None


class FeatureSheets:
    """The feature sheets of a job: those of --feature-sheet, and those of single inputs."""

    def __init__(
        self, inputs: Sequence[Input], options: Options, memory: float, inherited: bool = False
    ) -> None:
        """If `inherited`, --feature-sheet is a fit's: its files may be gone, or of no concern."""
        own = dict.fromkeys(given.feature_sheet for given in inputs if given.feature_sheet)
        self._shared, self._all_wanted = [], not inherited
        for sheet in options.feature_sheet:
            with suppress(InputError) if inherited else nullcontext():
                self._shared.append(read_one(sheet, "feature", memory))
        self._own = {path: read_one(path, "feature", memory) for path in own}
        self._match_by = options.match_by

    def count(self, ids: pd.Index) -> int:
        """How many of these ids the best of the sheets has."""
        return max((table.count(ids) for table in [*self._shared, *self._own.values()]), default=0)

    def features(
        self, members: Sequence[Member], known: pd.Index | None
    ) -> tuple[list[Features], list[str]]:
        """Each member's features, and notes on the sheets. `known` are those of a fit."""
        found: dict[tuple[Any, ...], tuple[Features, list[Member]]] = {}
        in_order = []
        for member in members:
            axis, sheet = member.feature_axis, member.given.feature_sheet
            key = id(axis.labels), id(axis.annotations), member.stored.platform, sheet
            if key not in found:
                sheets = self._sheets_of(member)
                found[key] = Features(axis.labels, axis.labels, axis.annotations, sheets), []
            found[key][1].append(member)
            in_order.append(key)
        notes = self._sheet_notes(list(found.values()))
        features = {key: each for key, (each, _) in found.items()}
        if self._match_by:
            keyed = _matched_by(self._match_by, list(found.values()), known, notes)
            features = dict(zip(found, keyed, strict=True))
        return [features[key] for key in in_order], notes

    def _sheets_of(self, member: Member) -> tuple[_Joined, ...]:
        """Its own sheet, or else its platform's and those that hold its ids, the best first."""
        ids, platform = _ids(member), member.stored.platform
        if path := member.given.feature_sheet:
            if (match := self._own[path].match(ids)) is None:
                raise self._own[path].no_match(ids)
            return (_Joined(self._own[path], match),)
        has_own = platform and any(table.platform == platform for table in self._shared)
        sheets = []
        for table in self._shared:
            is_other = bool(platform and table.platform and table.platform != platform)
            if (is_other and has_own) or (match := table.match(ids)) is None:
                continue
            keys = table.keys[match.column]
            # Many platforms number their probes from 1, and most share a few control probes.
            if is_other and keys.is_whole and keys.high <= 2 * table.n_rows:
                continue
            enough = (0.5 if keys.is_whole else 0.1) * min(len(ids), table.n_rows)
            if match.found >= enough or (has_own and table.platform == platform):
                sheets.append(_Joined(table, match))

        def merit(sheet: _Joined) -> tuple[bool, bool, bool]:
            complete = sheet.match.found == len(ids)
            is_own = bool(has_own) and sheet.table.platform == platform
            return is_own, complete, complete and sheet.table.n_rows == len(ids)

        sheets.sort(key=lambda sheet: (*merit(sheet), sheet.match.found), reverse=True)
        rivals = [sheet for sheet in sheets[1:] if _contradict(sheets[0], sheet)]
        if rivals and merit(rivals[0]) == merit(sheets[0]):
            raise InputError(
                f"{sheets[0].table.name} and {rivals[0].table.name} both hold the numbers that "
                f"{member.name} has as feature ids, for different features. Name each file's "
                "sheet in the feature_sheet column of a --manifest."
            )
        return tuple(sheet for sheet in sheets if not any(sheet is rival for rival in rivals))

    def _sheet_notes(self, found: list[tuple[Features, list[Member]]]) -> list[str]:
        notes = []
        for table in [*self._shared, *self._own.values()]:
            uses = [(s.match, ms) for f, ms in found for s in f.sheets if s.table is table]
            if uses:
                match, names = uses[0][0], [member.name for _, ms in uses for member in ms]
                others = f", and serves {len(names) - 1:,} more inputs" if names[1:] else ""
                notes.append(
                    f"{table.name} has {match.found:,} of the {len(match.rows):,} features of "
                    f"{names[0]}{others}."
                )
            elif self._all_wanted and any(features.sheets for features, _ in found):
                notes.append(f"{table.name} holds the features of no input, and was not used.")
            elif self._all_wanted:
                member = found[0][1][0]
                if member.stored.platform and table.platform not in (None, member.stored.platform):
                    raise InputError(
                        f"{table.name} describes {table.platform}, and {member.name} is on "
                        f"{member.stored.platform}. Give that platform's file as --feature-sheet."
                    )
                raise table.no_match(_ids(member))
        return notes


def _ids(member: Member) -> pd.Index:
    return pd.RangeIndex(member.source.shape[1]) if member.features is None else member.features


def _contradict(one: _Joined, other: _Joined) -> bool:
    """Whether two sheets use the same numbers for different features."""
    if not one.table.keys[one.match.column].is_whole:
        return False
    theirs, agreements = {plain(name): name for name in other.names}, []
    for name in one.names:
        if plain(name) in theirs:
            a, b = as_text(one.column(name)), as_text(other.column(theirs[plain(name)]))
            both = a.notna() & b.notna()
            if 10 * a[both].nunique() > both.sum():  # A column such as the species always agrees.
                agreements.append((a[both] == b[both]).mean())
    return bool(agreements and np.mean(agreements) < 0.5)


def _matched_by(
    name: str, found: list[tuple[Features, list[Member]]], known: pd.Index | None, notes: list[str]
) -> list[Features]:
    """With the values of a column as keys. An input whose ids are such values keeps them."""
    keys: list[pd.Index | None] = []
    counts: dict[str, list[str]] = {}
    for features, members in found:
        if (values := _values(features, name)) is None:
            keys.append(None)
            continue
        blank = values.isna() | values.isin(_NO_VALUE)
        several = np.asarray(values.str.contains(SEVERAL, regex=False, na=False), bool)
        keys.append(single := values.where(~(blank | several)))
        if (blank | several).all():
            raise InputError(
                f"No feature of {members[0].name} has one value of {name!r}. Check its "
                "--feature-sheet, or match by another column."
            )
        summary = (
            f"--match-by {name!r} left out {blank.sum():,} features with no value and "
            f"{several.sum():,} with several; the other {single.notna().sum():,} have "
            f"{single.nunique():,} values"
        )
        counts.setdefault(summary, []).extend(member.name for member in members)
    notes += [f"In {listing(names, 1)}, {summary}." for summary, names in list(counts.items())[:5]]
    if len(counts) > 5:
        notes.append(f"{len(counts) - 5:,} more notes on --match-by are not shown.")
    mapped = [each for each in [*keys, known] if each is not None]
    for (features, members), own in zip(found, keys, strict=True):
        by_position = features.ids is None and known is not None
        if own is None and not by_position and not _are_among(features.ids, mapped):
            platform = members[0].stored.platform
            remedy = f"that of {platform}" if platform else "a table with that column and its ids"
            raise OptionError(
                f"--match-by {name!r} is no column of the features of {members[0].name}, whose ids "
                f"are like {listing(_ids(members[0])[:3])}. They have the columns: "
                f"{listing(features.names, 30) or 'none'}. Name one, or give as --feature-sheet "
                f"{remedy}."
            )
    return [
        features if own is None else replace(features, keys=own)
        for (features, _), own in zip(found, keys, strict=True)
    ]


def _values(features: Features, name: str) -> pd.Index | None:
    """A column as text. Platforms spell its name in many ways: Gene Symbol, GENE_SYMBOL."""
    if any(plain(sheet.match.column) == plain(name) for sheet in features.sheets):
        return features.ids
    names = (
        [name] if name in features.names else [n for n in features.names if plain(n) == plain(name)]
    )
    table = features.table(names) if names else None
    return None if table is None else as_text(table.iloc[:, 0]).str.strip().rename(None)


def _are_among(ids: pd.Index | None, others: list[pd.Index]) -> bool:
    """Whether these are plainly ids of the same kind as some of the others."""
    if ids is None:
        return False
    enough = 0.5 if as_text(ids).str.isdecimal().all() else 0.1
    return any(ids.isin(other).sum() >= enough * min(len(ids), other.nunique()) for other in others)
