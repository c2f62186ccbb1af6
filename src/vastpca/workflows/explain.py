"""One sample of the fit, as the solver saw it."""

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.store.record import Record
from vastpca.workflows.delivery import gathered
from vastpca.workflows.job import Job
from vastpca.workflows.project import filled
from vastpca.workflows.replay import Replayed


def preprocessed_row(job: Job, record: Record, sample: Dataset, position: int) -> np.ndarray:
    arrays = record.arrays
    source = filled(job, record, Replayed(sample, np.arange(record.n_features))).source
    (row,) = gathered(job, source).astype(np.float64)
    row = np.where(np.isnan(row), arrays["fill"][:], row) - arrays["mean"][:]
    if "sample_mean" in arrays:
        row -= arrays["sample_mean"][position : position + 1]
    return row / arrays["scale"][:]
