"""The main job: preprocess, solve, and put the result together."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError
from vastpca.preprocessing import Preprocessing, quality
from vastpca.preprocessing.sequence import positions
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.batch import Batch
from vastpca.preprocessing.steps.imputation import Imputation
from vastpca.preprocessing.steps.standardize import Prepared, Standardize
from vastpca.store.publishing import OutputTransaction
from vastpca.store.record import Record
from vastpca.store.result import load_record, open_record, write_record
from vastpca.workflows.copying import copy_report, with_working_copy
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import preprocess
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
        runtime.call(
            write_record,
            transaction,
            record.arrays,
            record.attrs,
            record.sheet,
            record.feature_sheet,
        )
    try:
        return open_record(output, transaction.run)
    except InputError:
        # The workers can see the store, and this machine sees none, or another by that name.
        return runtime.call(load_record, output, transaction.run)


def _fitted(job: Job, transaction: OutputTransaction | None) -> Record:
    start, options, job = time.perf_counter(), job.options, with_working_copy(job)
    preprocessing, solution = _solved(job, transaction)
    record, stage = _record(job, solution, transaction), solution.prepared.stage
    preprocessing, missing = preprocessing.narrowed(stage), record.attrs["missing_values"]
    if missing and options.missing == "lowrank":
        imputation, note = Imputation.learn(stage, record)
        preprocessing, stage = (
            preprocessing.then(imputation),
            imputation.apply(stage).with_note(note),
        )
        solution = solve(job, Prepared.of(stage, options), transaction)
        record = _record(job, solution, transaction)
    filled = record.attrs["missing_values"]
    standardize = Standardize.of(solution.components.profile, filled, options)
    steps, arrays = preprocessing.then(standardize).stored(in_root=True)
    attrs: dict[str, Any] = {
        **record.attrs,
        "preprocessing": steps,
        "value_scales": preprocessing.value_scales,
        "missing_values": missing,
        "working_copy": copy_report(job),
        "passes": job.runtime.progress.passes,
        "seconds": round(time.perf_counter() - start, 3),
    }
    if batch := preprocessing.find(Batch):
        attrs["batch_variance"] = batch.shares
    dataset = stage.dataset
    attrs |= {
        "filters": list(dataset.filters),
        "grid": list(() if stage.transposed else dataset.grid),
    }
    attrs["chosen_copies"] = list(dataset.chosen_copies)
    arrays |= record.arrays
    return Record(arrays, attrs, dataset.sheet, feature_sheet=dataset.feature_sheet)


def _solved(
    job: Job, transaction: OutputTransaction | None, empty: np.ndarray | None = None
) -> tuple[Preprocessing, Solution]:
    """Only a pass tells which points of an array are empty. It then starts again without them."""
    preprocessing, stage = preprocess(job, transaction, empty)
    check_shape(stage)
    try:
        solution = solve(job, Prepared.of(stage, job.options), transaction)
    except InputError:
        if job.options.missing not in ("drop", "error") or not len(quality.empty_points(stage)):
            raise
    else:
        observed, n = solution.components.profile.moments.observed, stage.source.shape[0]
        if observed.min() == n:
            return preprocessing, solution
        if observed.max() == n or not len(quality.empty_points(stage)):
            return preprocessing, _with_missingness(job, solution, stage)
    if empty is not None:
        raise InputError("Leaving out empty samples leaves others without values. Check the input.")
    points = stage.columns if stage.transposed else stage.rows
    assert points is not None
    return _solved(job, transaction, points[quality.empty_points(stage)])


def _with_missingness(job: Job, solution: Solution, stage: Stage) -> Solution:
    """With the measured columns in the sheet, to show whether a component follows the gaps."""
    last = solution.prepared.stage
    if last.transposed or "missing" in last.base.sheet:
        return solution
    if stage.source is not job.dataset.source:
        found, _ = positions(job.dataset.samples, last.base.samples, len(job.dataset.samples))
        stage = Stage.of(job.dataset.take(found), last.passes)
    sheet = quality.joined(last.base.sheet, stage.measures[0], len(job.dataset.features))
    return replace(
        solution, prepared=replace(solution.prepared, stage=last.relabelled(sheet=sheet))
    )


def check_shape(stage: Stage) -> None:
    n, p = stage.source.shape
    if n < 2:
        point = "feature" if stage.transposed else "sample"
        raise InputError(
            f"{stage.base.parts[0].name} gives {n} {point} (n_samples = {n}) of {p:,} values, and "
            "a PCA needs at least two. Add more inputs, or check --samples and --where."
        )


def _record(job: Job, solution: Solution, transaction: OutputTransaction | None) -> Record:
    dataset, components = solution.prepared.stage.dataset, solution.components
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
    if missing := int(n * p - moments.observed.sum()):
        dataset = dataset.with_note(f"Filled {missing:,} missing values with their feature's mean.")
    attrs = provenance(job) | {
        "total_variance": total,
        "solver": solution.plan.solver,
        "precision": solution.plan.method.dtype.name,
        "missing_values": missing,
        "notes": list(dataset.notes),
    }
    return Record(arrays, attrs, dataset.sheet)
