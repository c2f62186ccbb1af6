"""Scores of new samples: the stored preprocessing, then the loadings."""

import pandas as pd

from vastpca.preprocessing import Preprocessing
from vastpca.store.record import Record
from vastpca.store.result import write_record
from vastpca.workflows.delivery import Conversion, frame_attrs, origin, written
from vastpca.workflows.job import Job
from vastpca.workflows.reopen import stored_scores


def project(
    job: Job, record: Record, preprocessing: Preprocessing, k: int
) -> pd.DataFrame | Conversion:
    stage, components = preprocessing.apply(job.dataset, job.passes()), record.components[:k]
    if job.options.output is None:
        scores = stored_scores(stage, record, preprocessing, k)
        job.check_unchanged()
        dataset = scores.stage.dataset
        frame = pd.DataFrame(
            scores.values, dataset.samples.rename("sample"), components, copy=False
        )
        frame.attrs = frame_attrs(dataset) | {"coverage": scores.coverage}
        return frame
    with job.publishing() as transaction:
        scores = stored_scores(stage, record, preprocessing, k, transaction)
        dataset = scores.stage.dataset
        attrs = origin(job, dataset) | {"coverage": scores.coverage}
        labels = {"sample": dataset.samples, "component": components}
        job.runtime.call(write_record, transaction, labels, attrs, dataset.sheet)
    return written(job, dataset, (len(dataset.samples), k), record.arrays["loadings"].dtype)
