"""The working copy of a job that makes more than one pass."""

from dataclasses import replace
from typing import Any

from vastpca.streaming.copying import copied, copy_usage, start_copy
from vastpca.workflows.job import Job


def with_working_copy(job: Job) -> Job:
    """The job, with a source that is read once however many passes follow. Call it once."""
    start_copy(job.runtime, job.options.scratch)
    source = copied(job.dataset.source, job.runtime, counted=True)
    return replace(job, dataset=replace(job.dataset, source=source))


def copy_report(job: Job) -> dict[str, Any]:
    """The copy's `memory` and `disk` bytes, its `folder`, and the `source_reads`, for JSON."""
    n, p = job.dataset.source.shape
    return copy_usage(job.runtime, n * p)
