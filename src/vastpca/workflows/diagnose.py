"""Questions about a result that only its data can answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.standardize import Prepared
from vastpca.sources.views.low_rank import LowRank, Subtracted
from vastpca.sources.views.shuffled import Shuffled
from vastpca.store.record import Record
from vastpca.workflows.job import Job
from vastpca.workflows.reopen import filled
from vastpca.workflows.solve import solve

# A bound: the eigenvalues come out far closer, since their errors go with a residual's square.
_PERMUTATION_TOL = 1e-2


def times_preprocessed(
    stage: Stage, record: Record, title: str, directions: np.ndarray
) -> np.ndarray:
    """`P.T @ directions`, where P is the matrix that the solver saw."""
    preprocessing = Preprocessing.of(record)
    stage = filled(stage, preprocessing)
    standardization = preprocessing.standardize.standardization(stage)
    with stage.naming_cells():
        return stage.passes.multiply(title, stage.source, standardization, directions, 1).values


def shuffled_eigenvalues(job: Job, stage: Stage, record: Record, count: int) -> np.ndarray:
    """One row a permutation of each feature's values, centred and scaled as the fit was."""
    (n, p), source, last = stage.source.shape, stage.source, Preprocessing.of(record).standardize
    if last.sample_mean is not None:
        # Shuffled in with the values, the samples' means would pass for noise.
        levels = last.sample_mean[:, None]
        source = Subtracted(source, LowRank(levels - levels.mean(), np.ones((p, 1))))
    settings: Any = {"center": last.center, "scale": last.scaled, "tol": _PERMUTATION_TOL}
    job = replace(job, options=replace(job.options, n_components=record.n_components, **settings))
    rows = []
    for number in range(count):
        shuffled = stage.with_source(Shuffled(source, last.fill, (job.options.seed, number)))
        solution = solve(job, Prepared.of(shuffled, job.options), revisited=True)
        rows.append(solution.components.triplets.singular_values**2 / (n - 1))
    job.check_unchanged()
    return np.array(rows)
