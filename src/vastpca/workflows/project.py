"""New samples on a fit: their scores, and how far they lie from what the components describe."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.samples import without_empty_samples
from vastpca.errors import listing
from vastpca.preprocessing import Preprocessing, quality
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.scores import Scores
from vastpca.sources.locations import redacted
from vastpca.sources.pieces import cut
from vastpca.store.publishing import OutputTransaction
from vastpca.store.record import DIMENSIONS, Record
from vastpca.store.result import write_record
from vastpca.workflows.delivery import Conversion, frame_attrs, origin, written
from vastpca.workflows.job import Job
from vastpca.workflows.provenance import provenance
from vastpca.workflows.reopen import stored_scores

_ROWS_AT_ONCE = 1 << 16
_QUANTILE, _NORMAL_QUANTILE = 0.999, 3.09
_MARGIN = 1.25  # The quantile is itself uncertain, and a sample just past it is no news.


def project(
    job: Job, record: Record, preprocessing: Preprocessing, k: int
) -> pd.DataFrame | Conversion:
    """A frame of scores or, with an output, a result that has the fit's loadings."""
    if job.options.output is None:
        scores = _projected(job, record, preprocessing, k, None)
        job.check_unchanged()
        dataset = scores.stage.dataset
        samples = dataset.samples.rename("sample")
        frame = pd.DataFrame(scores.values, samples, record.components[:k], copy=False)
        frame.attrs = frame_attrs(dataset) | {"coverage": scores.coverage}
        return frame
    with job.publishing() as transaction:
        scores = _projected(job, record, preprocessing, k, transaction)
        dataset, (arrays, attrs) = scores.stage.dataset, _contents(job, record, scores, k)
        job.runtime.call(
            write_record, transaction, arrays, attrs, dataset.sheet, record.feature_sheet
        )
    return written(job, dataset, (len(dataset.samples), k), record.arrays["loadings"].dtype)


def _projected(
    job: Job,
    record: Record,
    preprocessing: Preprocessing,
    k: int,
    transaction: OutputTransaction | None,
) -> Scores:
    opened = quality.filter_samples(Stage.of(job.dataset, job.passes())).base
    stage = preprocessing.apply(opened, job.passes())
    scores = stored_scores(stage, record, preprocessing, k, transaction)
    if scores.stage.base.notes != opened.notes:  # Something was filled in, or may have been.
        raw = preprocessing.chain[0].match(opened, job.passes())
        if len(empty := quality.empty_points(replace(raw, transposed=preprocessing.transposed))):
            if preprocessing.transposed:
                dataset = opened.take(None, np.delete(np.arange(len(opened.features)), empty))
                dataset = dataset.with_note(
                    f"Left out, as empty: {listing(opened.features[empty])}."
                )
            else:
                dataset = without_empty_samples(opened, empty)
            return _projected(replace(job, dataset=dataset), record, preprocessing, k, transaction)
    judged = _judged(record, k)
    arguments = scores.values, scores.squared_norms, scores.overlap, judged
    found = job.runtime.call(_distances, *arguments) if transaction else _distances(*arguments)
    distance = found / np.sqrt(scores.coverage)
    outside = distance > _limit(record, judged)
    stage, name = scores.stage, "feature_sheet" if scores.stage.transposed else "sheet"
    sheet = stage.dataset.sheet.drop(columns=["distance", "outside"], errors="ignore")
    stage = stage.relabelled(**{name: sheet.assign(distance=distance, outside=outside)})
    if outside.any():
        note = (
            f"{outside.sum():,} of {len(outside):,} lie farther from the components than the "
            "fitted ones do, so their scores leave out much of them: "
            f"{listing(stage.dataset.samples[outside])}."
        )
        stage = stage.relabelled(notes=(note, *stage.base.notes))
    return scores._replace(stage=stage)


def _judged(record: Record, k: int) -> int:
    """The components that distances are from. With nearly all, fitted samples would have none."""
    n = (record.attrs.get("projected_from") or {"n_samples": record.n_samples})["n_samples"]
    rank = int(np.count_nonzero(record.arrays["explained_variance"][:k]))
    return min(rank, max((n - 1) // 2, 1))


def _distances(scores: Any, norms: np.ndarray, overlap: np.ndarray, k: int) -> np.ndarray:
    """From the span of the first k components, over the features present."""
    squares = norms.astype(np.float64)
    for rows in cut(slice(0, len(norms)), _ROWS_AT_ONCE):
        products = scores[rows].astype(np.float64) @ overlap[:, :k]
        squares[rows] -= (np.linalg.solve(overlap[:k, :k], products.T).T * products).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0))


def _limit(record: Record, k: int) -> float:
    """Somewhat above the distance that one new sample in a thousand would pass.

    A fitted sample drew the components towards itself, which dividing by one less its leverage
    undoes. Distances to the power 2/3 are nearly normal (Wilson and Hilferty 1931).
    """
    if fit := record.attrs.get("projected_from"):
        return fit["distance_limit"]
    squares, leverage = record.arrays["squared_norm"][:].copy(), 1 / record.n_samples
    for index, size in enumerate(record.arrays["singular_values"][:k]):
        along = record.column("scores", index).astype(np.float64) ** 2
        squares, leverage = squares - along, leverage + along / size**2
    distances = np.sqrt(np.maximum(squares, 0)) / np.maximum(1 - leverage, 0.2)
    powers = distances ** (2 / 3)
    spread = 1.4826 * np.median(np.abs(powers - np.median(powers)))
    robust = (np.median(powers) + _NORMAL_QUANTILE * spread) ** 1.5
    rounding = 1e-2 * np.sqrt(record.total_variance)
    usual = max(robust, np.quantile(distances, _QUANTILE, method="lower"))
    return float(max(_MARGIN * usual, rounding))


def _contents(
    job: Job, record: Record, scores: Scores, k: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fit's arrays and attributes, with the new samples in place of its own."""
    dataset, fitted = scores.stage.dataset, Preprocessing.of(record)
    last = replace(fitted.standardize, sample_mean=scores.sample_mean)
    steps, arrays = fitted.with_step(last).stored()
    for name, dimensions in DIMENSIONS.items():
        if "sample" not in dimensions:
            arrays[name] = np.asarray(record.arrays[name][:])[
                ..., : k if "component" in dimensions else None
            ]
    arrays |= {"sample": dataset.samples, "squared_norm": scores.squared_norms}
    own = origin(job, dataset) | {"options": record.attrs["options"], "preprocessing": steps}
    own |= {"input_locations": provenance(job)["input_locations"], "command": None}
    own |= {"filters": list(dataset.filters), "coverage": scores.coverage}
    fit = record.attrs.get("projected_from") or {
        "location": record.location and redacted(record.location),
        "n_samples": record.n_samples,
        "distance_limit": _limit(record, _judged(record, k)),
    }
    attrs = {**record.attrs, **own, "projected_from": fit}
    attrs.pop("working_copy", None)
    return arrays, attrs
