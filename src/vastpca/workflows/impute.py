"""The fitted data with low-rank estimates in its gaps."""

from dataclasses import replace

from vastpca.collection.dataset import Dataset
from vastpca.store.record import Record
from vastpca.workflows.gaps import GapModel, learn
from vastpca.workflows.job import Job


def imputed(job: Job, record: Record, dataset: Dataset) -> Dataset:
    """A fit with `--missing lowrank` has its model already, and gives the values that it used."""
    if not (missing := record.attrs["missing_values"]):
        return dataset.noting("No value is missing among the result's features.")
    if job.options.missing == "lowrank":
        model, note = GapModel.of(record), f"Estimated {missing:,} missing values as the fit did."
    else:
        model, note = learn(job, dataset.source, record)
    return replace(dataset, source=model.fill(job, dataset.source)[0]).noting(note)
