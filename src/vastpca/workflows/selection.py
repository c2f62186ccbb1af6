"""Choosing features: by a list, by how much they vary, or by how complete they are."""

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import InputError, listing
from vastpca.kernels.moments import Moments


def listed(dataset: Dataset, ids: list[str]) -> Dataset:
    """The features with these ids, in the data's order."""
    have, wanted = dataset.features.astype(str), pd.Index(ids).unique()
    keep = np.flatnonzero(have.isin(wanted))
    if not keep.size:
        raise InputError(
            f"None of the --features ({listing(wanted, 3)}) is in the data, whose features are "
            f"{listing(have, 3)}. List them by the same kind of id."
        )
    dataset = dataset.take(features=keep).noting(f"Kept the {keep.size:,} listed features.")
    if len(unknown := wanted[~wanted.isin(have)]):
        return dataset.noting(
            f"{len(unknown):,} listed features are not in the data: {listing(unknown)}."
        )
    return dataset


def most_variable(moments: Moments, count: int, by: str) -> np.ndarray:
    """Positions, in the data's order."""
    ranks = moments.squares / np.maximum(moments.observed - 1, 1)
    if by == "dispersion":
        from vastpca.kernels.dispersion import dispersion_rank

        ranks = np.nan_to_num(dispersion_rank(moments.mean, ranks), nan=-np.inf)
    return np.sort(np.argsort(-ranks, kind="stable")[:count])


def with_values(dataset: Dataset, moments: Moments, complete: bool) -> tuple[Dataset, Moments]:
    """Without the features that have no value or, if `complete`, any missing one."""
    keep = np.flatnonzero(moments.observed >= (len(dataset.samples) if complete else 1))
    dropped, lack = len(dataset.features) - keep.size, "missing values" if complete else "no value"
    if not keep.size:
        remedy = "Use --missing mean instead." if complete else "Check the input and --dataset."
        raise InputError(f"Every feature has {lack}, so nothing is left. {remedy}")
    if not dropped:
        return dataset, moments
    note = f"Dropped {dropped:,} features with {lack}."
    return dataset.take(features=keep).noting(note), moments.take(keep)
