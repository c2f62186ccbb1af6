"""The fitted data less some of its components, or less what a batch explains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.sources.views.low_rank import LowRank, Subtracted
from vastpca.store.record import Record
from vastpca.streaming.products import Standardised
from vastpca.workflows.gaps import regress
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import naming_cells
from vastpca.workflows.products import multiply


def without_components(record: Record, dataset: Dataset, components: Sequence[int]) -> Dataset:
    scores, loadings = (
        np.column_stack([record.column(name, index) for index in components]).astype(np.float64)
        for name in ("scores", "loadings")
    )
    term = LowRank(scores, loadings * record.arrays["scale"][:][:, None])
    return replace(dataset, source=Subtracted(dataset.source, term))


def without_batch(
    job: Job, record: Record, dataset: Dataset, protected: np.ndarray, batch: np.ndarray
) -> Dataset:
    """Regress each feature on both sets of centred columns, and take off the batch's part."""
    n, p = dataset.source.shape
    basis, triangle = np.linalg.qr(np.column_stack([np.ones(n), protected, batch]))
    matrix = Standardised(dataset.source, record.arrays["fill"][:], np.ones(p))
    with naming_cells(dataset):
        coordinates, _ = regress(job, "batch effects", matrix, basis, axis=1)
    effects = np.linalg.solve(triangle, coordinates.T)[-batch.shape[1] :]
    return replace(dataset, source=Subtracted(dataset.source, LowRank(batch, effects.T)))


def squares_along(job: Job, record: Record, dataset: Dataset, directions: np.ndarray) -> np.ndarray:
    """The preprocessed matrix's sum of squares along each centred direction over the samples."""
    scale = record.arrays["scale"][:]
    matrix = Standardised(dataset.source, record.arrays["fill"][:], scale)
    with naming_cells(dataset, job.options.transpose):
        product = multiply(job, "signal of the sheet's columns", matrix, directions, axis=1).values
    if "sample_mean" in record.arrays:
        product -= np.outer(1 / scale, record.arrays["sample_mean"][:] @ directions)
    return np.einsum("ij,ij->j", product, product)
