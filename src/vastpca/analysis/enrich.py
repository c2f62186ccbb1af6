"""Gene sets against the loadings, and each set's activity in each sample."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr

from vastpca.analysis.associate import false_discovery_rates
from vastpca.analysis.lookup import Components, by_gene, component_indices, is_transposed, symbols
from vastpca.analysis.variance import n_nonzero, reciprocal
from vastpca.collection.columns import label_index
from vastpca.collection.tables import read_gmt
from vastpca.errors import BudgetError, InputError, listing
from vastpca.store.files import FilePath
from vastpca.store.record import Record

GeneSets = FilePath | Mapping[str, Iterable[object]]

_MAX_ACTIVITIES = 100_000_000


class _MatchedSets(NamedTuple):
    """The sets that have enough members among a result's genes. Each gene is listed once."""

    names: pd.Index
    membership: csr_array  # sets x genes, of ones
    weights: pd.DataFrame  # genes x components
    notes: list[str]


def enrich(
    record: Record,
    sets: GeneSets,
    components: Components = None,
    min_size: int = 3,
    signed: bool = True,
    label_by: str | None = None,
) -> pd.DataFrame:
    """A rank-sum test of each set's loadings against the other genes', the strongest first.

    `z` is positive where the members lie towards the positive end. Without `signed` the test is
    of the loadings' sizes, which finds a set that has members at both ends. `q` is the false
    discovery rate over the whole table.
    """
    chosen = [index for index in component_indices(record, components) if index < n_nonzero(record)]
    names, membership, weights, notes = _match(record, _read(sets), min_size, label_by)
    weights = weights.iloc[:, chosen]
    sizes = membership.sum(axis=1)
    ranks = (weights if signed else weights.abs()).rank().to_numpy() - (len(weights) + 1) / 2
    # The exact variance of a sum drawn without replacement, which allows for ties.
    variances = np.outer(sizes * (len(ranks) - sizes) / max(len(ranks) - 1, 1), ranks.var(axis=0))
    z = ((membership @ ranks) * reciprocal(np.sqrt(variances))).ravel()
    p = 2 * ndtr(-np.abs(z)) if signed else ndtr(-z)
    table = pd.DataFrame(
        {
            "component": np.tile(weights.columns, len(names)),
            "set": names.repeat(len(chosen)),
            "size": sizes.astype(int).repeat(len(chosen)),
            "mean_loading": (membership @ weights.to_numpy() / sizes[:, None]).ravel(),
            "z": z,
            "p": p,
            "q": false_discovery_rates(p),
        }
    )
    table = table.take(np.argsort(-np.abs(z) if signed else -z, kind="stable"))
    table.attrs["notes"] = notes
    return table.reset_index(drop=True)


def set_activity(
    record: Record,
    sets: GeneSets,
    components: Components = None,
    min_size: int = 3,
    only: Iterable[str] = (),
    label_by: str | None = None,
) -> pd.DataFrame:
    """Samples x sets: the members' mean preprocessed value, as the components reconstruct it."""
    chosen, members = component_indices(record, components), _read(sets)
    if only:
        known, only = pd.Index(members), [only] if isinstance(only, str) else only
        members = {name: members[known[label_index(known, name, "set")]] for name in only}
    names, membership, weights, notes = _match(record, members, min_size, label_by)
    samples = record.loadings if is_transposed(record) else record.scores
    if len(samples) * len(names) > _MAX_ACTIVITIES:
        raise BudgetError(
            f"{len(samples):,} samples x {len(names):,} sets is more than the limit of "
            f"{_MAX_ACTIVITIES:,} activities. Name the sets that you need with --only."
        )
    means = membership @ weights.to_numpy() / membership.sum(axis=1)[:, None]
    means *= np.isin(np.arange(record.n_components), chosen)
    values = samples.to_numpy()
    activity = values @ means.T.astype(values.dtype)
    table = pd.DataFrame(activity, samples.index.rename("sample"), names, copy=False)
    table.attrs["notes"] = notes
    return table


def _read(sets: GeneSets) -> Mapping[str, list[str]]:
    if not isinstance(sets, Mapping):
        return read_gmt(sets)
    return {name: [str(member) for member in members] for name, members in sets.items()}


def _gene_weights(record: Record, members: pd.Index, label_by: str | None) -> pd.DataFrame:
    """Loadings by gene, each once and no constant one.

    Without `label_by`, genes go by their ids or their symbols: whichever the sets have more of.
    """
    if is_transposed(record):
        weights, spread, sheet = record.scores, "squared_norm", record.sheet
    else:
        weights, spread, sheet = record.loadings, "feature_variance", record.feature_sheet
    varies, names = record.vector(spread).to_numpy() > 0, symbols(sheet, label_by)
    weights = weights[varies].astype(np.float64)
    candidates = [by_gene(weights, None)] if names is None or label_by is None else []
    candidates += [] if names is None else [by_gene(weights, names[varies])]
    return max(candidates, key=lambda genes: genes.index.isin(members).sum())


def _match(
    record: Record, sets: Mapping[str, list[str]], min_size: int, label_by: str | None
) -> _MatchedSets:
    members = pd.Index(chain.from_iterable(sets.values()), dtype=object)
    weights = _gene_weights(record, members, label_by)
    set_of_member = np.repeat(np.arange(len(sets)), [len(ids) for ids in sets.values()])
    genes = weights.index.get_indexer(members)
    found = genes >= 0
    membership = csr_array(
        (np.ones(found.sum()), (set_of_member[found], genes[found])),
        shape=(len(sets), len(weights)),
    ).sign()  # csr_array sums duplicates, but an id that a set lists twice counts once.
    kept = np.flatnonzero(membership.sum(axis=1) >= max(min_size, 1))
    if not kept.size:
        raise InputError(
            f"No set has {min_size} members among the features. The sets list ids such as "
            f"{', '.join(members[:3])}; the features are {listing(weights.index, 3)}. Use sets "
            "with the same kind of id, name a column of --feature-sheet with --label-by, or lower "
            "--min-size."
        )
    note = (
        f"{len(np.unique(genes[found])):,} of the {members.nunique():,} ids in the sets are "
        f"features that vary; {kept.size:,} of {len(sets):,} sets have at least {min_size} of them."
    )
    return _MatchedSets(pd.Index(sets, name="set")[kept], membership[kept], weights, [note])
