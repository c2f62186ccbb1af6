"""Matching the features of several inputs by id, and merging repeated ids."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vastpca.collection.annotations import as_text, overlaid
from vastpca.collection.dataset import Filter
from vastpca.collection.features import Features
from vastpca.collection.orientation import Member
from vastpca.collection.scales import apply_log
from vastpca.errors import InputError, OptionError, listing
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.options import Options
from vastpca.sources.base import Source
from vastpca.sources.pieces import cut, piece_shape
from vastpca.sources.views.averaged import Averaged
from vastpca.sources.views.selected import select

_BLOCK_CELLS = 500_000


class Joined(NamedTuple):
    features: pd.Index
    sheet: pd.DataFrame  # one row a feature
    sources: list[Source]  # of each member, with exactly those features
    kept: list[int]  # how many of them each member has
    notes: tuple[str, ...] = ()
    filters: tuple[Filter, ...] = ()
    chosen_copies: tuple[str, ...] = ()


class _Platform(NamedTuple):
    """The members that have the same features in the same order."""

    members: list[Member]
    features: Features
    targets: np.ndarray  # each feature's position in the collection, or -1


def joined(
    members: Sequence[Member],
    features: Sequence[Features],
    options: Options,
    chosen_copies: Sequence[str] = (),
) -> Joined:
    """The members over one list of features, in the order in which the ids first appear.

    `chosen_copies` are those that --duplicates most-variable kept in a fit, and keeps again.
    """
    rule = options.duplicates or ("mean" if options.match_by else None)
    if any(each.keys is None for each in features) or (len(members) == 1 and not rule):
        return _by_position(members, features)
    ids, platforms, notes, filters = _common(*_platforms(members, features), options)
    copies = [np.bincount(p.targets[p.targets >= 0], minlength=len(ids)) for p in platforms]
    for platform, counts in zip(platforms, copies, strict=True):
        if counts.max() > 1 and not rule:
            raise InputError(
                f"{platform.members[0].name} repeats the feature ids {listing(ids[counts > 1])}, "
                "so they cannot be matched across files. Merge them with --duplicates mean, first "
                "or most-variable."
            )
    if merged := max(int(np.count_nonzero(counts > 1)) for counts in copies):
        each = "" if len(members) == 1 else " a file, at most,"
        notes.append(f"{merged:,} repeated feature ids{each} were merged ({rule}).")
    chosen: tuple[str, ...] = ()
    if merged and rule != "mean":
        ranks = [np.arange(len(platform.targets)) for platform in platforms]
        if rule == "most-variable":
            ranks, chosen = _by_variance(platforms, copies, options, chosen_copies)
        platforms = list(map(_with_best_copies, platforms, ranks))
    sources, kept = {}, {}
    for platform, counts in zip(platforms, copies, strict=True):
        for member, source in zip(platform.members, _aligned(platform, len(ids)), strict=True):
            sources[id(member)], kept[id(member)] = source, int(np.count_nonzero(counts))
    order = [id(member) for member in members]
    return Joined(
        ids,
        _sheet(platforms, len(ids)).set_axis(ids),
        [sources[key] for key in order],
        [kept[key] for key in order],
        tuple(notes),
        tuple(filters),
        chosen,
    )


def _by_position(members: Sequence[Member], features: Sequence[Features]) -> Joined:
    """One input as it is, or several that have no ids."""
    pairs = list(zip(members, features, strict=True))
    first = next((member for member, each in pairs if each.keys is None), members[0])
    width = first.source.shape[1]
    for member, each in pairs if len(members) > 1 else ():
        if each.keys is not None:
            raise InputError(
                f"{first.name} has no feature ids, so it cannot be matched with {member.name}. "
                "Name its ids with --feature-labels, or save it in a format that has them."
            )
        if member.source.shape[1] != width:
            raise InputError(
                f"{first.name} has {width:,} features and {member.name} has "
                f"{member.source.shape[1]:,}, with no ids to match them by. Check --samples, or "
                "save them in a format that has ids."
            )
        if (theirs := member.stored.grid) and first.stored.grid not in ((), theirs):
            raise InputError(
                f"{first.name} has the dimensions {listing(first.stored.grid)} and {member.name} "
                f"has {listing(theirs)}, with no coordinates to match them by. Give both the same "
                "order of dimensions, or coordinates."
            )
    ids = pd.RangeIndex(width) if features[0].keys is None else features[0].keys
    table = features[0].table()
    note = "The inputs have no feature ids, so their features were matched by position."
    return Joined(
        ids,
        pd.DataFrame(index=ids) if table is None else table.set_axis(ids),
        [member.source for member in members],
        [width] * len(members),
        (note,) if members[1:] else (),
    )


def _platforms(
    members: Sequence[Member], features: Sequence[Features]
) -> tuple[pd.Index, list[_Platform]]:
    """All feature ids, once each, and the members grouped by their features. A blank is no id."""
    ids = as_text(pd.Index([], dtype=str))
    platforms: dict[Features, _Platform] = {}
    for member, each in zip(members, features, strict=True):
        if each not in platforms:
            keys = as_text(each.keys)
            targets = ids.get_indexer(keys)
            if (unknown := (targets < 0) & keys.notna() & (keys != "")).any():
                codes, new_ids = keys[unknown].factorize()
                targets[unknown] = len(ids) + codes
                ids = ids.append(new_ids)
            platforms[each] = _Platform([], each, targets.astype(np.int32))
        platforms[each].members.append(member)
    return ids, list(platforms.values())


def _common(
    ids: pd.Index, platforms: list[_Platform], options: Options
) -> tuple[pd.Index, list[_Platform], list[str], list[Filter]]:
    """The ids that --join keeps, the platforms with targets among those, and what was left out."""
    notes, filters = [], []
    lists = {id(p.features.ids): p for p in platforms}.values()
    if options.match_by or any((platform.targets < 0).any() for platform in lists):
        kept, left_out = _counts_of_features([*lists])
        rule = f"--match-by {options.match_by}" if options.match_by else "no id"
        filters.append(Filter(axis="features", rule=rule, kept=kept, left_out=left_out))
        notes += [] if options.match_by else [f"Left out {left_out:,} features that have no id."]
    # One more entry, which is never kept, stands for target -1.
    n_platforms = np.zeros(len(ids) + 1, np.intp)
    for platform in platforms:
        n_platforms[platform.targets] += 1
    n_platforms[-1] = 0
    common = n_platforms == len(platforms)
    wanted = common if options.join == "intersection" else n_platforms > 0
    _require_overlap(platforms, common if options.join == "intersection" else n_platforms > 1)
    if not common[:-1].all():
        notes.append(_overlap_note(ids, common[:-1], options.join))
    if left_out := len(ids) - (kept := int(wanted.sum())):
        rule = "--join intersection"
        filters.append(Filter(axis="features", rule=rule, kept=kept, left_out=left_out))
    positions = np.where(wanted, np.cumsum(wanted) - 1, -1).astype(np.int32)
    moved = [platform._replace(targets=positions[platform.targets]) for platform in platforms]
    return ids[wanted[:-1]], moved, notes, filters


def _counts_of_features(platforms: list[_Platform]) -> tuple[int, int]:
    """How many different features have a key in some input, and how many have none."""
    kept: set[object] = set()
    left_out: set[object] = set()
    for platform in platforms:
        ids, has_key = platform.features.ids, platform.targets >= 0
        names = np.arange(len(has_key)) if ids is None or not ids.is_unique else ids.to_numpy()
        kept.update(names[has_key])
        left_out.update(names[~has_key])
    return len(kept), len(left_out - kept)


def _require_overlap(platforms: list[_Platform], shared: np.ndarray) -> None:
    if all(shared[platform.targets].any() for platform in platforms):
        return
    if len(platforms) == 1:
        if (platforms[0].targets >= 0).any():
            return
        raise OptionError(
            f"Every feature id of {platforms[0].members[0].name} is blank. Name them."
        )
    # Blame the first platform that shares no id with those before it, nor with any other.
    common, odd = platforms[0].targets[platforms[0].targets >= 0], platforms[-1]
    for platform in platforms[1:]:
        common = np.intersect1d(common, platform.targets)
        if not len(common) and not shared[platform.targets].any():
            odd = platform
            break
    one, other = odd.members[0], platforms[0].members[0]
    examples = [listing(as_text(p.features.keys).dropna()[:3]) for p in (odd, platforms[0])]
    raise InputError(
        f"No feature is common to {one.name} and the other inputs: its ids are like "
        f"{examples[0]}, and those of {other.name} like {examples[1]}. Check where each has its "
        "samples (--samples). If they use different ids, give each a --feature-sheet, and "
        "--match-by a column that those share."
    )


def _overlap_note(ids: pd.Index, common: np.ndarray, join: str) -> str:
    partial = ids[~common]
    fate = (
        "were left out (--join union keeps them)"
        if join == "intersection"
        else "are missing values in the files that lack them"
    )
    return (
        f"{np.count_nonzero(common):,} features are in every file. The other {len(partial):,} "
        f"{fate}: {listing(partial[:3], 3)}{', ...' if len(partial) > 3 else '.'}"
    )


def _aligned(platform: _Platform, width: int) -> list[Source]:
    """Each member with its features at their targets. Those with one target are averaged."""
    used = np.flatnonzero(platform.targets >= 0)
    grouped = used[np.argsort(platform.targets[used], kind="stable")].astype(np.int32)
    copies = np.bincount(platform.targets[used], minlength=width)
    positions = np.full(width, -1)
    if copies.max() == 1:
        positions[copies > 0] = grouped
        return [select(member.source, None, positions) for member in platform.members]
    positions[copies > 0] = np.arange(np.count_nonzero(copies))
    bounds = np.append(0, np.cumsum(copies[copies > 0])).astype(np.int32)
    means = [Averaged(member.source, grouped, bounds) for member in platform.members]
    return [select(source, None, positions) for source in means]


def _with_best_copies(platform: _Platform, ranks: np.ndarray) -> _Platform:
    """With only the feature of the lowest rank left at each target."""
    order = np.argsort(ranks, kind="stable")
    _, firsts = np.unique(platform.targets[order], return_index=True)
    targets = np.full_like(platform.targets, -1)
    targets[order[firsts]] = platform.targets[order[firsts]]
    return platform._replace(targets=targets)


def _by_variance(
    platforms: list[_Platform], copies: list[np.ndarray], options: Options, earlier: Sequence[str]
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Each platform's ranks for its repeated features, and the names of those that win.

    There is one order for all files, because different probes would differ like batches do. It
    prefers what an earlier fit chose, then what most files have, and then the larger variance.
    """
    pairs = zip(platforms, copies, strict=True)
    repeated = [np.flatnonzero(np.append(counts, 0)[p.targets] > 1) for p, counts in pairs]
    own_names = [_copy_names(p.features)[at] for p, at in zip(platforms, repeated, strict=True)]
    names = own_names[0].append(own_names[1:]).unique()
    total, n_files = _moments(np.empty((0, len(names)))), np.zeros(len(names), int)
    for platform, at, own in zip(platforms, repeated, own_names, strict=True):
        places = names.get_indexer(own)
        n_files[places] += len(platform.members)
        targets = platform.targets[at]
        if not np.isin(targets, targets[own.isin(earlier)]).all():
            pooled = total.take(places).pooled(_moments_of(platform.members, at, options.log))
            for column, values in zip(total, pooled, strict=True):
                column[places] = values
    before = pd.Index(earlier, dtype=names.dtype).get_indexer(names) % (len(earlier) + 1)
    variance = total.squares / np.maximum(total.observed - 1, 1)
    rank = np.argsort(np.lexsort((-variance, -n_files, before)))
    ranks, wins = [np.zeros(len(p.targets), int) for p in platforms], np.zeros(len(names), bool)
    for platform, at, own, own_ranks in zip(platforms, repeated, own_names, ranks, strict=True):
        own_ranks[at] = rank[places := names.get_indexer(own)]
        wins[places] |= _with_best_copies(platform, own_ranks).targets[at] >= 0
    return ranks, tuple(names[wins][np.argsort(rank[wins])])


def _copy_names(features: Features) -> pd.Index:
    """Names that tell repeated features apart: their own ids, or their places in this list."""
    if features.ids is not None and features.ids.is_unique:
        return as_text(features.ids)
    keys = as_text(features.keys).fillna("")
    digest = hashlib.sha256("\n".join(keys).encode()).hexdigest()[:8]
    return f"{digest}:" + as_text(pd.RangeIndex(len(keys)))


def _sheet(platforms: list[_Platform], width: int) -> pd.DataFrame:
    """One row a feature, from the first platform that describes it."""
    layers: list[tuple[pd.DataFrame, np.ndarray]] = []
    described: dict[tuple[str, ...], np.ndarray] = {}
    for platform in platforms:
        has = np.bincount(platform.targets[platform.targets >= 0], minlength=width) > 0
        seen = described.setdefault(platform.features.names, np.zeros(width, bool))
        if (has & ~seen).any() and (table := platform.features.table()) is not None:
            shared = {n: _shared(column, platform.targets, width) for n, column in table.items()}
            layers.append((pd.DataFrame(shared), has))
            seen |= has
    return overlaid(layers, len(layers)) if layers else pd.DataFrame(index=pd.RangeIndex(width))


def _shared(column: pd.Series, targets: np.ndarray, width: int) -> pd.Series:
    """At each target, the value of its features. It is missing if they have different ones."""
    codes = column.factorize()[0]
    used = np.flatnonzero((targets >= 0) & (codes >= 0))
    rows = np.full(width, -1)
    rows[targets[used]] = used
    rows[targets[used][codes[used] != codes[rows[targets[used]]]]] = -1
    return column.reindex(rows).reset_index(drop=True)


def _moments_of(members: Sequence[Member], features: np.ndarray, log: str | None) -> Moments:
    """Of some features, over all these members' samples, once logged."""
    total = _moments(np.empty((0, len(features))))
    buffers = Buffers()
    for member in members:
        source = select(member.source, None, features)
        height, width = source.shape
        tall, wide = piece_shape(source, height, width, int(_BLOCK_CELLS * source.bytes_per_cell))
        wide = min(wide, max(1, 8 * _BLOCK_CELLS // min(tall, height)))
        for rows in cut(slice(0, height), tall):
            blocks = (source.read(rows, columns, buffers) for columns in cut(slice(0, width), wide))
            dense = (b if isinstance(b, np.ndarray) else b.toarray() for b in blocks)
            own_log = member.given.log or log
            parts = [_moments(apply_log(block.astype(np.float64), own_log)) for block in dense]
            total = total.pooled(Moments.joined(parts))
    return total


def _moments(values: np.ndarray) -> Moments:
    present = np.isfinite(values)
    observed = present.sum(axis=0)
    mean = values.sum(axis=0, where=present) / np.maximum(observed, 1)
    squares = np.square(values - mean).sum(axis=0, where=present)
    return Moments(observed, mean, squares, squares > 0)
