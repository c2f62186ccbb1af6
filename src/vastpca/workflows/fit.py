"""The main job: preprocess, solve, and put the result together."""

import operator
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.scales import value_scales
from vastpca.errors import InputError
from vastpca.store.publishing import OutputTransaction
from vastpca.store.record import Record
from vastpca.store.result import load_record, open_record, write_record
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.workflows.gaps import learn
from vastpca.workflows.job import Job
from vastpca.workflows.matching import remembered
from vastpca.workflows.preprocess import Preprocessor
from vastpca.workflows.provenance import identity, provenance
from vastpca.workflows.solve import Solution, solve


def fit(job: Job) -> Record:
    output, runtime = job.options.output, job.runtime
    if output is None:
        record = _fitted(job, None)
        job.check_unchanged()
        return record
    with job.publishing(identity(job)) as transaction:
        record = _fitted(job, transaction)
        runtime.call(write_record, transaction, record.arrays, record.attrs, record.sheet)
    try:
        return open_record(output, transaction.run)
    except InputError:
        # The workers can see the store, and this machine sees none, or another by that name.
        return runtime.call(load_record, output, transaction.run)


def _fitted(job: Job, transaction: OutputTransaction | None) -> Record:
    start = time.perf_counter()
    checkpoints = Checkpoints(job.runtime, transaction, job.options.resume)
    steps = Preprocessor(job, checkpoints)
    solution = solve(job, steps.prepare(), checkpoints, transaction)
    record, dataset = _record(job, solution, transaction), solution.prepared.dataset
    missing, more = record.attrs["missing_values"], remembered(job, dataset, steps.normalization)
    if missing and job.options.missing == "lowrank":
        model, note = learn(job, dataset.source, record)
        dataset = replace(dataset, source=model.fill(job, dataset.source)[0]).noting(note)
        record = _record(
            job, solve(job, steps.ready(dataset), checkpoints, transaction), transaction
        )
        more |= model.arrays()
    attrs = record.attrs | {
        "value_scales": _value_scales(job),
        "missing_values": missing,
        "passes": job.runtime.progress.passes,
        "seconds": round(time.perf_counter() - start, 3),
    }
    return Record({**record.arrays, **more}, attrs, dataset.sheet)


def _value_scales(job: Job) -> list[Any]:
    """So that `project` can tell data on another scale."""
    dataset = job.dataset
    first_log = "" if dataset.logs is None else dataset.logs[0]
    call = operator.call if dataset.source.in_memory else job.runtime.call
    return call(value_scales, dataset.source, first_log, job.options.log)


def _record(job: Job, solution: Solution, transaction: OutputTransaction | None) -> Record:
    dataset, components = solution.prepared.dataset, solution.components
    scores, loadings = components.scores_and_loadings(job.runtime, transaction)

    n, p = dataset.source.shape
    (moments, standardization, squares), triplets = components.profile, components.triplets
    variance = triplets.singular_values**2 / (n - 1)
    total = float(squares.sum() / (n - 1))
    arrays: dict[str, Any] = {
        "scores": scores,
        "loadings": loadings,
        "explained_variance": variance,
        "explained_variance_ratio": variance / (total or 1),
        "singular_values": triplets.singular_values,
        "residual": triplets.residuals,
        "mean": standardization.mean,
        "scale": np.ones(p) if standardization.weight is None else 1 / standardization.weight,
        "fill": standardization.fill,
        "feature_variance": squares / (n - 1),
        "squared_norm": components.squared_norm,
        "sample": dataset.samples,
        "feature": dataset.features,
        "component": pd.Index([f"PC{number + 1}" for number in range(len(variance))]),
    }
    if standardization.sample_mean is not None:
        arrays["sample_mean"] = standardization.sample_mean
    if missing := int(n * p - moments.observed.sum()):
        dataset = dataset.noting(f"Filled {missing:,} missing values with their feature's mean.")
    attrs = provenance(job) | {
        "total_variance": total,
        "solver": solution.plan.solver,
        "precision": solution.plan.method.dtype.name,
        "missing_values": missing,
        "notes": list(dataset.notes),
    }
    return Record(arrays, attrs, dataset.sheet)
