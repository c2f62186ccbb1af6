"""The eigenvalues that the fitted data has once its features are shuffled apart."""

from dataclasses import replace

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.sources.views.low_rank import LowRank, Subtracted
from vastpca.sources.views.shuffled import Shuffled
from vastpca.store.record import Record
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Preprocessor
from vastpca.workflows.solve import solve

# A bound: the eigenvalues come out far closer, since their errors go with a residual's square.
_LOOSE = 1e-2


def shuffled_eigenvalues(job: Job, record: Record, dataset: Dataset, count: int) -> np.ndarray:
    """One row a permutation, each centred and scaled as the fit was."""
    (n, p), fitted, source = dataset.source.shape, record.attrs["options"], dataset.source
    if "sample_mean" in record.arrays:
        # Shuffled in with the values, the samples' means would pass for noise.
        levels = record.arrays["sample_mean"][:][:, None]
        source = Subtracted(source, LowRank(levels - levels.mean(), np.ones((p, 1))))
    settings = {name: fitted[name] for name in ("center", "scale")}
    options = replace(
        job.options, **settings, missing="mean", n_components=record.n_components, tol=_LOOSE
    )
    job, rows = replace(job, options=options), []
    for number in range(count):
        shuffled = Shuffled(source, record.arrays["fill"][:], (options.seed, number))
        prepared = Preprocessor(job).ready(replace(dataset, source=shuffled))
        solution = solve(job, prepared, Checkpoints(job.runtime), None)
        rows.append(solution.components.triplets.singular_values**2 / (n - 1))
    job.check_unchanged()
    return np.array(rows)
