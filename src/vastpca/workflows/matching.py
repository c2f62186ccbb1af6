"""Finding the features that a fit opened in other data, and what the fit keeps for that."""

from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import InputError, listing
from vastpca.store.record import Record
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Normalization


def remembered(job: Job, fitted: Dataset, normalization: Normalization | None) -> dict[str, Any]:
    """The arrays that tell how the fitted matrix came from the opened one, where it differs."""
    opened, swapped = job.dataset, job.options.transpose
    kept, arrays = fitted.places[not swapped], {}
    if normalization and swapped:
        arrays["factor"] = normalization.factors[opened.samples.get_indexer(fitted.features)]
    elif normalization:
        arrays["input_total"] = normalization.feature_totals
    if kept is not None or "input_total" in arrays:
        mask = np.zeros(len(opened.features), np.uint8)
        mask[slice(None) if kept is None else kept] = 1
        arrays |= {"input_feature": opened.features, "input_kept": mask}
    return arrays


def opened_features(record: Record) -> tuple[pd.Index, np.ndarray]:
    """The features as the fit opened them, and the positions of those that it kept."""
    if "input_feature" in record.arrays:
        return record.labels("input_feature"), np.flatnonzero(record.arrays["input_kept"][:])
    features = record.samples if record.attrs["options"]["transpose"] else record.features
    return features, np.arange(len(features))


def positions(have: pd.Index, wanted: pd.Index, length: int) -> tuple[np.ndarray, list[str]]:
    """Where each wanted label is, or -1, with notes. Without ids, `have` must be `length` long."""
    numbered = wanted.dtype.kind == "i"
    if numbered or have.dtype.kind == "i":
        if len(have) != length or not (numbered or len(wanted) == length):
            raise InputError(
                f"The data has {len(have):,} values where the fit had {length:,}, and "
                f"{'the fit' if numbered else 'the data'} has no ids to match them by. Check "
                "--samples, or give both the same ids."
            )
        return wanted.to_numpy() if numbered else np.arange(length), []
    have, wanted = have.astype(object), wanted.astype(object)
    if have.equals(wanted):
        return np.arange(len(wanted)), []
    single = np.flatnonzero(~have.duplicated(keep=False))
    places = np.append(single, -1)[have[single].get_indexer(wanted)]
    places[wanted.duplicated(keep=False)] = -1
    ambiguous = wanted[(places < 0) & wanted.isin(have)].unique()
    if (places < 0).all() and not len(ambiguous):
        raise InputError(
            f"The data has none of the fit's ids: its own are like {listing(have[:3])}, and the "
            f"fit's like {listing(wanted[:3])}. Check --samples, and use the same kind of id."
        )
    note = f"Left out ids that repeat, unless --duplicates merges them: {listing(ambiguous)}."
    return places, [note] if len(ambiguous) else []
