"""The main job: preprocess, solve, and put the result together."""

import time
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError
from vastpca.results.publishing import Staging
from vastpca.results.record import Record
from vastpca.results.store import load_record, open_record, write_record
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Preprocessor
from vastpca.workflows.provenance import identity, provenance
from vastpca.workflows.solve import solve


def fit(job: Job) -> Record:
    output, runtime = job.options.output, job.runtime
    if output is None:
        record = _fitted(job, None)
        job.check_unchanged()
        return record
    with job.publishing(identity(job)) as staging:
        record = _fitted(job, staging)
        runtime.call(write_record, staging, record.arrays, record.attrs, record.sheet)
    try:
        return open_record(output, staging.run)
    except InputError:
        # The workers can see the store, and this machine sees none, or another by that name.
        return runtime.call(load_record, output, staging.run)


def _fitted(job: Job, staging: Staging | None) -> Record:
    start = time.perf_counter()
    checkpoints = Checkpoints(job.runtime, staging, job.options.resume)
    solution = solve(job, Preprocessor(job, checkpoints).prepare(), checkpoints, staging)
    dataset, components = solution.prepared.dataset, solution.components
    scores, loadings = components.scores_and_loadings(job.runtime, staging)

    n, p = dataset.source.shape
    (moments, standard, squares), triplets = components.profile, components.triplets
    variance = triplets.singular_values**2 / (n - 1)
    total = float(squares.sum() / (n - 1))
    arrays: dict[str, Any] = {
        "scores": scores,
        "loadings": loadings,
        "explained_variance": variance,
        "explained_variance_ratio": variance / (total or 1),
        "singular_values": triplets.singular_values,
        "residual": triplets.residuals,
        "mean": standard.mean,
        "scale": np.ones(p) if standard.weight is None else 1 / standard.weight,
        "fill": standard.fill,
        "feature_variance": squares / (n - 1),
        "squared_norm": components.squared_norm,
        "sample": dataset.samples,
        "feature": dataset.features,
        "component": pd.Index([f"PC{number + 1}" for number in range(len(variance))]),
    }
    if missing := int(n * p - moments.observed.sum()):
        dataset = dataset.noting(f"Filled {missing:,} missing values with their feature's mean.")
    attrs = provenance(job) | {
        "total_variance": total,
        "solver": solution.plan.solver,
        "precision": solution.plan.method.dtype.name,
        "passes": job.runtime.progress.passes,
        "seconds": round(time.perf_counter() - start, 3),
        "missing_values": missing,
        "notes": list(dataset.notes),
    }
    return Record(arrays, attrs, dataset.sheet)
