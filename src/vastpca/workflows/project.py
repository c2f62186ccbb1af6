"""Scores of new samples: the stored preprocessing, then the loadings."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import InputError
from vastpca.store.publishing import OutputTransaction
from vastpca.store.record import Record
from vastpca.store.result import write_record
from vastpca.streaming.products import Standardised
from vastpca.workflows.convert import Conversion
from vastpca.workflows.delivery import frame_attrs, origin, written
from vastpca.workflows.gaps import GapModel
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Preprocessor, naming_cells
from vastpca.workflows.products import multiply
from vastpca.workflows.replay import Replayed, replay

# A combination of components with less of its weight on the features present would come out
# with over ten times the noise.
LEAST_COVERAGE = 0.01
_CHECKED_SAMPLES = 8


class Projected(NamedTuple):
    dataset: Dataset  # for its samples, sheet and notes
    coverage: float  # the share of the result's features that were used
    scores: np.ndarray | None  # None if they went to a store


def project(job: Job, record: Record, k: int) -> pd.DataFrame | Conversion:
    replayed, components = replay(job, record), record.components[:k]
    if job.options.missing == "drop":
        replayed = _complete(job, replayed)
    if job.options.output is None:
        dataset, coverage, scores = _projected(job, record, replayed, k)
        job.check_unchanged()
        frame = pd.DataFrame(scores, dataset.samples.rename("sample"), components, copy=False)
        frame.attrs = frame_attrs(dataset) | {"coverage": coverage}
        return frame
    with job.publishing() as transaction:
        dataset, coverage, _ = _projected(job, record, replayed, k, transaction)
        attrs = origin(job, dataset) | {"coverage": coverage}
        labels = {"sample": dataset.samples, "component": components}
        job.runtime.call(write_record, transaction, labels, attrs, dataset.sheet)
    return written(job, dataset, (len(dataset.samples), k), record.arrays["loadings"].dtype)


def fitted_data(job: Job, record: Record, points: np.ndarray | None = None) -> Dataset:
    """The fit's own matrix, normalised and logged: all of it, or some of its samples.

    A few samples are projected first, since other values under the same ids would pass unseen.
    """
    n = record.n_samples
    few = np.arange(min(n, _CHECKED_SAMPLES)) if points is None else points
    replayed = replay(job, record, few)
    partition = slice(few[0], few[-1] + 1)
    found = _projected(job, record, replayed, record.n_components).scores
    size = np.sqrt(record.arrays["squared_norm"][partition].sum() + record.total_variance)
    if np.linalg.norm(found - record.arrays["scores"][partition]) > 1e-3 * size:
        raise InputError(
            f"{job.dataset.parts[0].name} does not give the stored scores, so it is not the data "
            "that was fitted. Give that data, or fit this one."
        )
    if points is not None:
        return replayed.dataset
    return replace(replay(job, record, np.arange(n)).dataset, sheet=record.sheet, notes=())


def filled(job: Job, record: Record, replayed: Replayed) -> Dataset:
    """With low-rank estimates in the gaps, if that is what the fit did."""
    dataset = replayed.dataset
    if job.options.missing != "lowrank":
        return dataset
    with naming_cells(dataset, job.options.transpose):
        source, missing = GapModel.of(record).within(replayed.present).fill(job, dataset.source)
    dataset = replace(dataset, source=source)
    return dataset.noting(f"Estimated {missing:,} missing values.") if missing else dataset


def _projected(
    job: Job,
    record: Record,
    replayed: Replayed,
    k: int,
    transaction: OutputTransaction | None = None,
) -> Projected:
    present, p = replayed.present, record.n_features
    fill, mean, scale = (record.arrays[name][:][present] for name in ("fill", "mean", "scale"))
    weights = _weights(record, present, scale, k)
    dataset = filled(job, record, replayed)
    matrix = Standardised(dataset.source, fill, scale, job.options.missing == "error")
    offset = ((fill - mean) / scale) @ weights
    if len(present) == p and _centres_samples(record):
        # Taking off a sample's mean is linear too, so it becomes part of the weights.
        level = (1 / scale) @ weights
        weights, offset = weights - np.outer(scale, level / p), offset - fill.mean() * level
    with naming_cells(dataset, job.options.transpose):
        product = multiply(job, "scores", matrix, weights, offset=offset, transaction=transaction)
    if product.missing:
        dataset = dataset.noting(f"Filled {product.missing:,} missing values with the fit's means.")
    if len(present) < p:
        dataset = dataset.noting(
            f"Coverage: {len(present):,} of the result's {p:,} features ({len(present) / p:.2%}). "
            "The scores are least squares on those."
        )
    scores = None if transaction else product.values.astype(weights.dtype, copy=False)
    return Projected(dataset, len(present) / p, scores)


def _weights(record: Record, present: np.ndarray, scale: np.ndarray, k: int) -> np.ndarray:
    """The loadings or, on some of the features, their least-squares inverse."""
    loadings = record.arrays["loadings"][:, :k][present]
    by_sample = _centres_samples(record)
    if len(present) == record.n_features:
        return loadings.astype(np.float64) if by_sample else loadings
    rank = int(np.count_nonzero(record.arrays["explained_variance"][:k]))
    basis = loadings[:, :rank].astype(np.float64)
    if by_sample:
        # A sample's mean over all features is unknown, so it is one more thing to fit.
        level = 1 / scale / np.linalg.norm(1 / scale)
        basis -= np.outer(level, level @ basis)
    overlap = basis.T @ basis
    if (rank and np.linalg.eigvalsh(overlap)[0] < LEAST_COVERAGE) or not len(present):
        least = (np.linalg.eigvalsh(overlap[:j, :j])[0] for j in range(1, rank + 1))
        usable = sum(value >= LEAST_COVERAGE for value in least)
        raise InputError(
            f"The data has {len(present):,} of the result's {record.n_features:,} features, too "
            f"few to place samples on {k} components. "
            + (f"Use -k {usable}, or fit" if usable else "Fit")
            + " again with --features set to those that the data has."
        )
    weights = np.linalg.solve(overlap, basis.T).T
    return np.pad(weights, ((0, 0), (0, k - rank)))


def _centres_samples(record: Record) -> bool:
    return record.attrs["options"]["center"] in ("samples", "both")


def _complete(job: Job, replayed: Replayed) -> Replayed:
    """Without the features that any sample lacks."""
    dataset = replayed.dataset
    with Preprocessor(job).survey(dataset, swapped=job.options.transpose) as matrix:
        keep = np.flatnonzero(matrix.moments().observed == len(dataset.samples))
    if dropped := len(dataset.features) - len(keep):
        note = f"Dropped {dropped:,} features with missing values; --missing mean keeps them."
        dataset = dataset.take(features=keep).noting(note)
    return Replayed(dataset, replayed.present[keep])
