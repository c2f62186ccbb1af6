"""Finds the rows or columns of a table that are not samples, or not features.

There are four kinds of clue: a name, the structure of the header, the values beside those of the
others, and an exact formula such as a mean. A finding needs two. Samples are called lines here,
since they may be rows or columns; `values` has one row for each, over a few of the features.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, takewhile

import numpy as np
import pandas as pd

from vastpca.collection import names as vocabulary
from vastpca.collection.names import (
    CENTRES,
    LETTERS,
    MEASURES,
    P_VALUES,
    STATISTICS,
    SUMMARIES,
    Family,
    is_numbered,
    is_only,
    skeleton,
    words,
)

FEWEST_VALUES = 8  # of a line, for its values to be evidence
ROWS_FOR_FORMULAS = 64
MOST_AT_EDGE = 6  # lines without a telling name that are tried as summaries, at each end
MOST_GROUPS = 12


@dataclass
class Findings:
    """By position along the axis."""

    aside: dict[int, str] = field(default_factory=dict)  # and as what
    doubtful: dict[int, str] = field(default_factory=dict)  # and why
    measures: list[Family] = field(default_factory=list)  # that the user has to choose among
    renamed: dict[int, str] = field(default_factory=dict)
    odd: dict[int, str] = field(default_factory=dict)  # kept, but worth a note, and why

    def keep(self, position: int) -> None:
        self.aside.pop(position, None)
        self.doubtful.pop(position, None)
        self.odd.pop(position, None)

    def add(self, more: "Findings", lines: Sequence[int] | np.ndarray) -> None:
        """Take in findings whose positions count only these lines."""
        for name in ("aside", "doubtful", "renamed", "odd"):
            new = {int(lines[n]): text for n, text in getattr(more, name).items()}
            getattr(self, name).update({n: t for n, t in new.items() if n not in self.aside})
        self.measures += [
            family._replace(members={stem: int(lines[n]) for stem, n in family.members.items()})
            for family in more.measures
        ]


class Values:
    """Summaries of each line, to compare it with the others."""

    def __init__(self, values: np.ndarray) -> None:
        self.all, present = values, np.isfinite(values)
        self.count = present.sum(axis=1)
        self.low, self.high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        filled = np.where(present, values, 0)
        # Square roots keep one abundant feature from setting the size.
        self.size = (np.sqrt(np.abs(filled)).sum(axis=1) / np.maximum(self.count, 1)) ** 2
        self.whole = (filled == np.rint(filled)).all(axis=1)
        self.bounded = (self.low >= 0) & (self.high <= 1)
        self.fractions = self.bounded & ~self.whole

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Centred, and of length 1."""
        ranks = pd.DataFrame(self.all).rank(axis=1).to_numpy()
        ranks = np.nan_to_num(ranks - (self.count[:, None] + 1) / 2)
        return ranks / np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1)

    def agreement(self, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which lines rank the features as the usual ones do, and which plainly do not.

        Both are false throughout where the usual lines do not agree either, as with log ratios.
        """
        total = self._ranks[usual].sum(axis=0)
        others = total - self._ranks * usual[:, None]
        correlation = (self._ranks * others).sum(axis=1)
        correlation /= np.maximum(np.linalg.norm(others, axis=1), 1e-9)
        typical = np.median(correlation[usual])
        follows = correlation > typical / 2
        return follows & (typical > 0.4), ~follows & (correlation < 0.3) & (typical > 0.4)

    def other_numbers(self, usual: np.ndarray) -> np.ndarray:
        """Which lines have another kind of number than the usual ones. All zeros is no kind."""
        differs = self.fractions & (self.bounded[usual].mean() < 0.5)
        if (share := self.whole[usual].mean()) > 0.7:
            differs |= ~self.whole
        elif share < 0.3:
            differs |= self.whole
        return (differs | (self.low == self.high)) & (self.size > 0)

    def times_usual(self, usual: np.ndarray) -> np.ndarray:
        return self.size / max(float(np.median(self.size[usual])), 1e-300)


def has_clue(names: Sequence[str], values: Values | None) -> bool:
    """Whether a closer look could find anything. This is all that most tables cost."""
    if values is None:
        return any(is_only(n, STATISTICS) or words(n) & P_VALUES for n in names)
    if any(words(name) & (STATISTICS | MEASURES) for name in set(map(skeleton, names))):
        return True
    if not all(vocabulary.follow_pattern(names)) or len(set(values.whole.tolist())) > 1:
        return True
    return bool(values.bounded.any()) and values.size.max() > 3 * values.size.min()


def among_samples(names: Sequence[str], values: Values, breaks: Sequence[int]) -> Findings:
    """`breaks` are the lines that follow a column of text."""
    found = Findings()
    found.aside = dict.fromkeys(_p_values(names, values), "p-values")
    stems = _choose_family(names, values, found)
    rest = [n for n in range(len(names)) if n not in found.aside and values.count[n]]
    if rest and not found.measures:
        runs = np.searchsorted(sorted(breaks), rest, "right")
        accompanied = _beside(np.isin(np.arange(len(names)), list(found.aside)))
        by_text = np.isin(rest, breaks) | np.isin(np.add(rest, 1), breaks)
        rest_names = [stems.get(n, names[n]) for n in rest]
        rest_values = Values(values.all[rest])
        found.add(_single_lines(rest_names, rest_values, runs, by_text, accompanied[rest]), rest)
    return found


def _p_values(names: Sequence[str], values: Values) -> list[int]:
    """Lines between 0 and 1 that are named so, or that the header pairs with the samples."""
    named = np.array(
        [bool(words(name) & P_VALUES) or words(name) >= {"p", "val"} for name in names]
    )
    named |= [words(name) >= {"p", "value"} for name in names]
    lettered = np.array([bool(words(name) & {"p", "q"}) for name in names])
    usual = ~named & (values.count > 0)
    if not usual.any():
        return []
    found = named & values.bounded
    if (unbounded := usual & ~values.bounded).sum() >= 2:
        found |= lettered & values.fractions & (2 * unbounded.sum() >= usual.sum())
        candidates = usual & values.bounded
    else:
        # Among proportions, p-values are those that crowd at 0 and do not follow the others.
        near_zero = (values.all < 0.01).sum(axis=1) > 0.4 * values.count
        candidates = usual & values.bounded & near_zero
        if (usual & ~candidates).sum() > 1:
            follows = values.agreement(usual & ~candidates)[0]
            found, candidates = found & ~follows, candidates & ~follows
    if not found.any() and candidates.sum() > 1 and values.fractions[candidates].any():
        others = [name for name, other in zip(names, usual & ~candidates, strict=True) if other]
        own = [names[n] for n in np.flatnonzero(candidates).tolist()]
        mark = frozenset.intersection(*map(words, own)).difference(*map(words, others))
        if (mark or len(set(own)) == 1) and len(own) in (
            len(others),
            sum(vocabulary.follow_pattern(others)),
        ):
            found = candidates
    return np.flatnonzero(found).tolist()


def _choose_family(names: Sequence[str], values: Values, found: Findings) -> dict[int, str]:
    """Where each sample has several columns, keep its one measure, or ask which is meant."""
    groups = vocabulary.families(names)
    if not groups:
        return {}
    common = frozenset.intersection(*(family.words for family in groups))
    masks = {id(f): np.isin(np.arange(len(names)), list(f.members.values())) for f in groups}

    def differ(one: Family, other: Family, factor: float) -> bool:
        lines, usual = masks[id(one)], masks[id(other)]
        ratio = np.median(values.times_usual(usual)[lines])
        return bool(values.other_numbers(usual)[lines].all()) or not 1 / factor < ratio < factor

    left = [f for f in groups if not found.aside.keys() >= set(f.members.values())]
    qualities = [
        family
        for family in left
        if family.words & vocabulary.QUALITIES and is_only(family.before + family.after, _ANY_WORD)
    ]
    others = [family for family in left if family not in qualities]
    for family in qualities:
        if others and all(
            differ(family, f, 2) or family.words & f.words & MEASURES for f in others
        ):
            found.aside |= dict.fromkeys(family.members.values(), "measures of quality")
            left.remove(family)
    if len(left) == 1:
        if left[0].words & MEASURES:
            found.renamed = {position: stem for stem, position in left[0].members.items()}
        return found.renamed
    own = [family.words - common for family in left]
    named = {each & MEASURES for each in own} - {frozenset()}
    is_paired = bool(left) and not all(map(str.isdecimal, left[0].members))
    factor = 10 if named else np.inf
    unlike = (named or is_paired) and any(differ(family, left[0], factor) for family in left[1:])
    if len(named) > 1 or (named and not all(own)) or unlike:
        found.measures = left
    return {}


_ANY_WORD = STATISTICS | MEASURES | vocabulary.QUALITIES | {"bead", "array"}


def _single_lines(
    names: list[str], values: Values, runs: np.ndarray, by_text: np.ndarray, accompanied: np.ndarray
) -> Findings:
    """The statistics and annotations among the samples, and the lines that may be such.

    Columns of text divide the lines into `runs`. Those `by_text` are next to such a column, and
    those `accompanied` are next to p-values.
    """
    patterned = np.array(vocabulary.follow_pattern(names), bool)
    telling = np.array([is_only(name, STATISTICS | MEASURES) for name in names], bool)
    hinting = np.array([bool(words(name) & STATISTICS) for name in names], bool)
    if (letters := {name.lower() for name in names if len(name) == 1}) <= LETTERS:
        hinting |= [name.lower() in letters for name in names]
    summary = np.array([bool(words(name) & (SUMMARIES | MEASURES)) for name in names], bool)
    usual = next(
        (m for m in (~telling & ~hinting & patterned, ~telling & ~hinting) if m.sum() > 1), ~telling
    )
    if not usual.any():
        several = range(len(names) * (len(names) > 1))
        return Findings(doubtful=dict.fromkeys(several, "named like a statistic"))
    stands_out = ~patterned & (2 * patterned[~telling].sum() >= (~telling).sum())
    if values.count[usual].max() < FEWEST_VALUES:
        aside = telling & stands_out
        sums = [n for n in np.flatnonzero(telling & ~aside).tolist() if words(names[n]) & CENTRES]
        return Findings(
            dict.fromkeys(np.flatnonzero(aside).tolist(), "annotations"),
            dict.fromkeys(sums, "named like a statistic"),
        )

    if not (free := telling | hinting | ~patterned).any():
        return Findings()
    derived = _derived(names, values, usual, free)
    follows, unrelated = values.agreement(usual & ~derived if (usual & ~derived).any() else usual)
    other_numbers, times = values.other_numbers(usual), values.times_usual(usual)
    signed = (values.low < 0) & (values.low[usual] >= 0).all()
    foreign = ~follows & (other_numbers | signed | (times > 30))
    off_scale = (times > 3) | (times < 1 / 3)
    odd = other_numbers | signed | unrelated
    # Where the samples' names say what was measured, a name that does not is no sample's.
    measure = frozenset.intersection(*(words(names[n]) for n in np.flatnonzero(usual))) & MEASURES
    unmeasured = np.array([bool(measure) and not words(name) >= measure for name in names])

    aside = derived | (telling & (odd | (off_scale & (summary | (stands_out & ~follows)))))
    aside |= ~patterned & ((hinting & foreign) | (unmeasured & (odd | (times < 0.1))))
    aside |= stands_out & (hinting | summary) & ((times > 100) | (times < 0.01)) & (times > 0)
    apart = runs != np.bincount(runs[usual]).argmax()
    in_company = (telling & (summary | ~follows)) | (foreign & (hinting | ~patterned))
    in_company |= ~patterned & (((hinting | apart) & odd) | (hinting & ~follows) | other_numbers)
    alien = foreign & ~patterned & (other_numbers | (times > 1000))
    aside |= alien & (_beside(alien) | by_text)
    while (more := in_company & ~aside & (apart | accompanied | _beside(aside))).any():
        aside |= more
    aside |= ~patterned & ~follows & np.r_[False, aside[:-1]] & np.r_[aside[1:], False]

    found = Findings()
    for n, name in enumerate(names):
        if aside[n]:
            found.aside[n] = "summaries of the samples" if derived[n] else "annotations"
        elif telling[n] and (stands_out[n] or words(name) & CENTRES):
            found.doubtful[n] = "named like a statistic, with values like a sample's"
        elif alien[n] and stands_out[n]:
            found.doubtful[n] = "unlike the samples in both name and kind of number"
        elif stands_out[n] and (unrelated[n] or foreign[n]):
            found.odd[n] = "unlike the others in name and values"
    return found


def _beside(mask: np.ndarray) -> np.ndarray:
    return np.r_[False, mask[:-1]] | np.r_[mask[1:], False]


def _derived(names: list[str], values: Values, usual: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Which `free` lines are a mean, a sum or the like of other lines, to their last digit."""
    found = np.zeros(len(names), bool)
    some = values.all[:, :: max(1, values.all.shape[1] // ROWS_FOR_FORMULAS)]
    if usual.sum() > MOST_GROUPS:
        # To save time: a summary is much nearer to the middle than a sample, or much farther.
        filled = np.nan_to_num(some)
        distance = np.abs(filled - np.median(filled[usual], axis=0)).mean(axis=1)
        typical = np.median(distance[usual])
        free = free & ((distance < 0.6 * typical) | (distance > 1.6 * typical) | ~usual)
    for group in _groups(names, usual, free) if free.any() else ():
        candidates = np.setdiff1d(np.flatnonzero(free & ~found), group)
        candidates = candidates[: 4 * MOST_GROUPS] if len(group) > 1 else candidates[:0]
        if len(candidates):
            found[candidates] = is_formula(some[candidates], some[group], FEWEST_VALUES)
    return found


def _groups(names: list[str], usual: np.ndarray, free: np.ndarray) -> Iterator[np.ndarray]:
    """The sets of samples that a summary is likely to be of."""
    lines = np.flatnonzero(usual)
    yield lines
    if (free & ~usual).any():
        yield np.flatnonzero(usual | [is_numbered(name) for name in names])
        alike = defaultdict(list)
        for n in lines:
            alike[skeleton(names[n])].append(n)
            alike[names[n].replace(" ", "_").partition("_")[0]].append(n)
        groups = {tuple(group) for group in alike.values() if 1 < len(group) < len(lines)}
        yield from map(np.array, sorted(groups)[:MOST_GROUPS])
    # Where the samples' names have no pattern, summaries of unknown name are among the usual.
    for count in range(1, min(MOST_AT_EDGE, len(lines) - 2) + 1):
        if free[lines[-count:]].all():
            yield lines[:-count]
        if free[lines[:count]].all():
            yield lines[count:]


def is_formula(lines: np.ndarray, group: np.ndarray, least: int) -> np.ndarray:
    """Whether each line is a summary of the group, in at least `least` places that can show it."""
    step = _steps(lines)[:, None, None]
    # The summary may have been taken before the group was rounded, unless it holds counts.
    rounding = float(_steps(group).min()) % 1
    with np.errstate(all="ignore"):
        count, ordered = np.isfinite(group).sum(axis=0), np.sort(group, axis=0)
        total, places = np.nansum(group, axis=0), np.arange(group.shape[1])
        mean = total / count
        squares = np.nansum((group - mean) ** 2, axis=0)
        sd, low, high = np.sqrt(squares / (count - 1)), ordered[0], ordered[count - 1, places]
        median = (ordered[(count - 1) // 2, places] + ordered[count // 2, places]) / 2
        spreads = [sd, np.sqrt(squares / count), sd**2, squares / count, sd / np.sqrt(count)]
        spreads += [sd / mean, 100 * sd / mean, high - low]
        formulas = np.array([mean, total, median, low, high, *spreads])
        scales = np.abs([sd, sd, sd, sd, sd, *spreads])
        errors = np.minimum(1e-3 * np.abs(formulas), 0.02 * scales) + rounding
        errors[1] += rounding * np.sqrt(count)
        errors[5:] += 0.01 * scales[5:]
        allowed = 0.51 * step + errors
        # Where the samples are nearly equal or zero, any of them would pass for their summary.
        shows = (scales > 3 * allowed) & (formulas != 0) & np.isfinite(lines[:, None])
        agrees = np.abs(lines[:, None] - formulas) <= allowed
    shown = shows.sum(axis=2)
    is_varied = np.fmax.reduce(lines, axis=1) > np.fmin.reduce(lines, axis=1)
    return ((shown >= least) & ((agrees & shows).sum(axis=2) >= 0.95 * shown)).any(1) & is_varied


def _steps(lines: np.ndarray) -> np.ndarray:
    """The unit of the last digit that each line was written with; 0 beyond six decimals."""
    shifted = np.nan_to_num(lines) * 10.0 ** np.arange(7)[:, None, None]
    fits = (np.abs(shifted - np.rint(shifted)) < 1e-3).all(axis=2)
    return np.where(fits.any(axis=0), 0.1 ** fits.argmax(axis=0), 0)


def outsiders(names: Sequence[str]) -> list[int]:
    """The features at either end whose names are those of covariates, or are unlike the others'."""
    skeletons = list(map(skeleton, names))
    counts = Counter(skeletons)
    if len(counts) == 1:
        return []
    in_series = [counts[key] > 2 for key in skeletons]
    is_series = sum(in_series) >= 0.7 * len(names)
    forms = Counter(map(_form, names))
    are_codes = sum(map(_is_code, names)) >= 0.7 * len(names)

    def stands_out(n: int) -> bool:
        if is_series:
            return not in_series[n]
        is_rare = are_codes and not _is_code(names[n]) and forms[_form(names[n])] < len(names) / 3
        return is_rare or _is_covariate(names[n])

    ends = (takewhile(stands_out, order) for order in (range(len(names)), range(len(names))[::-1]))
    ids = (n for n, name in enumerate(names) if _ID.search(name))
    return sorted({*chain(*ends), *ids})


_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|(no|nr|number|code))\.?$|^id[\W_])|[a-z](?:ID|Id)$")


def _is_code(name: str) -> bool:
    return name.isupper() or (name[:1].isupper() and skeleton(name) != name)


def _form(name: str) -> tuple[bool, bool]:
    """The same for mouse genes such as Actb and Sox2."""
    return name.isupper(), name[:1].isupper() and name.isalnum()


def _is_covariate(name: str) -> bool:
    """BMI1 and Rin1 are genes."""
    is_gene = is_numbered(name) and name[:1].isupper() and name.isalnum()
    return bool(_ID.search(name) or (words(name) & vocabulary.COVARIATES and not is_gene))


def among_features(names: Sequence[str], values: Values, suspects: list[int]) -> Findings:
    """Which `outsiders` are ids or covariates of the samples. `values` has a row for each feature.

    Features may be in any units, so only ids are found unless the others are of one kind.
    """
    found = Findings()
    for n in suspects if 2 * len(suspects) <= len(names) else ():
        # A leaf number or a copy number is a measurement, and repeats.
        is_distinct = len(np.unique(values.all[n])) == values.all.shape[1] >= FEWEST_VALUES
        if (is_id := _ID.search(names[n])) and values.whole[n] and (not is_id[1] or is_distinct):
            found.aside[n] = "ids"
    usual = values.count > 0
    usual[suspects] = False
    others, sizes = [names[n] for n in np.flatnonzero(usual).tolist()], values.size[usual]
    if len(others) < 4:
        return found
    is_series = len(set(map(skeleton, others))) <= len(others) / 4
    is_coded = is_series or sum(map(_is_code, others)) >= 0.7 * len(others)
    one_unit = sizes.max() <= 5 * sizes.min() or values.whole[usual].all()
    if not (is_series or sum([is_coded, one_unit, len(others) >= 20]) >= 2):
        return found
    large = values.size > 5 * sizes.max()
    unlike = values.whole & (large | (values.whole[usual].mean() < 0.1))
    unlike |= ~values.whole & values.whole[usual].all()
    unlike &= (values.low < values.high) & (values.count >= FEWEST_VALUES)
    for n in suspects:
        if n in found.aside:
            continue
        if _is_covariate(names[n]):
            if unlike[n] or large[n] or (is_coded and usual.mean() >= 0.7):
                found.aside[n] = "annotations"
        elif unlike[n]:
            found.doubtful[n] = "unlike the features in both name and values"
        elif not names[n].isupper():
            found.odd[n] = "unlike the others in name"
    return found
