"""Matching the features of several inputs by id, and merging repeated ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vastpca.collection.orientation import Member
from vastpca.collection.scales import apply_log
from vastpca.errors import InputError, listing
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
    sources: list[Source]  # of each member, with exactly those features
    kept: list[int]  # how many of them each member has
    notes: list[str]


class _Platform(NamedTuple):
    """The members that have the same feature ids in the same order."""

    members: list[Member]
    codes: np.ndarray  # each feature's position among all ids of the collection


def joined(members: Sequence[Member], options: Options) -> Joined:
    """The members over one list of features, in the order in which the ids first appear."""
    if any(member.features is None for member in members):
        return _by_position(members)
    if len(members) == 1 and not options.duplicates:
        (only,) = members
        return Joined(only.features, [only.source], [only.source.shape[1]], [])

    ids, platforms = _platforms(members)
    n_platforms = np.zeros(len(ids), np.intp)
    for platform in platforms:
        n_platforms[platform.codes] += 1
    common = n_platforms == len(platforms)
    wanted = common if options.join == "intersection" else n_platforms > 0
    _require_overlap(platforms, common if options.join == "intersection" else n_platforms > 1)
    features = ids[wanted]
    positions = np.where(wanted, np.cumsum(wanted) - 1, -1)

    sources, kept, merged = {}, {}, 0
    for platform in platforms:
        targets = positions[platform.codes]
        copies = np.bincount(targets[targets >= 0], minlength=len(features))
        merged = max(merged, int(np.count_nonzero(copies > 1)))
        if copies.max() > 1 and not options.duplicates:
            raise InputError(
                f"{platform.members[0].name} repeats the feature ids "
                f"{listing(features[copies > 1])}, so they cannot be matched across files. "
                "Merge them with --duplicates mean, first or most-variable."
            )
        aligned = _aligned(platform.members, targets, copies, options)
        for member, source in zip(platform.members, aligned, strict=True):
            sources[id(member)], kept[id(member)] = source, int(np.count_nonzero(copies))

    notes = [_overlap_note(ids, common, options.join)] if not common.all() else []
    if merged:
        each = "" if len(members) == 1 else " a file, at most,"
        notes.append(f"{merged:,} repeated feature ids{each} were merged ({options.duplicates}).")
    order = [id(member) for member in members]
    return Joined(features, [sources[key] for key in order], [kept[key] for key in order], notes)


def _by_position(members: Sequence[Member]) -> Joined:
    unlabelled = next(member for member in members if member.features is None)
    width = unlabelled.source.shape[1]
    for member in members:
        if member.features is not None:
            raise InputError(
                f"{unlabelled.name} has no feature ids, so it cannot be matched with "
                f"{member.name}. Name its ids with --feature-labels, or save it in a format that "
                "has them."
            )
        if member.source.shape[1] != width:
            raise InputError(
                f"{unlabelled.name} has {width:,} features and {member.name} has "
                f"{member.source.shape[1]:,}, with no ids to match them by. Check --samples, or "
                "save them in a format that has ids."
            )
    note = "The inputs have no feature ids, so their features were matched by position."
    sources = [member.source for member in members]
    return Joined(
        pd.RangeIndex(width), sources, [width] * len(members), [note] if members[1:] else []
    )


def _platforms(members: Sequence[Member]) -> tuple[pd.Index, list[_Platform]]:
    """All feature ids, once each, and the members grouped by the index that they share."""
    ids = pd.Index([], dtype=str)
    platforms: dict[int, _Platform] = {}
    for member in members:
        labels: pd.Index = member.features
        if id(labels) not in platforms:
            codes = ids.get_indexer(labels)
            if (unknown := codes < 0).any():
                new_codes, new_ids = labels[unknown].factorize(use_na_sentinel=False)
                codes[unknown] = len(ids) + new_codes
                ids = ids.append(new_ids) if len(ids) else new_ids
            platforms[id(labels)] = _Platform([], codes.astype(np.int32))
        platforms[id(labels)].members.append(member)
    return ids, list(platforms.values())


def _require_overlap(platforms: list[_Platform], shared: np.ndarray) -> None:
    if len(platforms) == 1 or all(shared[platform.codes].any() for platform in platforms):
        return
    # Blame the first platform that shares no id with those before it, nor with any other.
    common, odd = platforms[0].codes, platforms[-1]
    for platform in platforms[1:]:
        common = np.intersect1d(common, platform.codes)
        if not len(common) and not shared[platform.codes].any():
            odd = platform
            break
    one, other = odd.members[0], platforms[0].members[0]
    examples = [listing(member.features[:3]) for member in (one, other)]  # type: ignore[index]
    raise InputError(
        f"No feature is common to {one.name} and the other inputs: its ids are like "
        f"{examples[0]}, and those of {other.name} like {examples[1]}. Check where each has its "
        "samples (--samples), and that all use the same kind of id."
    )


def _aligned(
    members: list[Member], targets: np.ndarray, copies: np.ndarray, options: Options
) -> list[Source]:
    """Each member with feature i at column `targets[i]` (-1: left out), `copies` to a column."""
    used = np.flatnonzero(targets >= 0)
    rule = options.duplicates if copies.max() > 1 else None
    preference = np.zeros(len(used))
    if rule == "most-variable":
        # All files keep the same probe: different probes would differ like batches do.
        repeated = copies[targets[used]] > 1
        preference[repeated] = -_sums_of_squares(members, used[repeated], options.log)
    grouped = used[np.lexsort((preference, targets[used]))]
    starts = np.cumsum(copies) - copies
    positions = np.insert(grouped, starts[copies == 0], -1)
    bounds = np.append(0, np.cumsum(np.maximum(copies, 1)))
    if rule == "mean":
        return [Averaged(select(member.source, None, positions), bounds) for member in members]
    chosen = positions[bounds[:-1]]
    return [select(member.source, None, chosen) for member in members]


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


def _sums_of_squares(
    members: Sequence[Member], features: np.ndarray, log: str | None
) -> np.ndarray:
    """Some features' sums of squared deviations over all these members' samples, once logged."""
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
    return total.squares


def _moments(values: np.ndarray) -> Moments:
    present = np.isfinite(values)
    observed = present.sum(axis=0)
    mean = values.sum(axis=0, where=present) / np.maximum(observed, 1)
    squares = np.square(values - mean).sum(axis=0, where=present)
    return Moments(observed, mean, squares, squares > 0)
