"""A matrix made from a result, as a store or a frame, with the samples back in its rows."""

from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import BudgetError
from vastpca.kernels.buffers import Buffers
from vastpca.runtime import machine
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.views.selected import transpose
from vastpca.streaming.rechunk import Tiling
from vastpca.workflows.convert import Conversion
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import naming_cells
from vastpca.workflows.provenance import provenance
from vastpca.workflows.writing import write_matrix


def deliver(job: Job, dataset: Dataset) -> pd.DataFrame | Conversion:
    """Write to the job's output or, if it has none, gather the values."""
    source, samples, features = dataset.source, dataset.samples, dataset.features
    if swapped := job.options.transpose:
        source, samples, features = transpose(source), features, samples
    machine.return_freed_memory()
    with naming_cells(dataset, swapped):
        if job.options.output:
            write_matrix(source, samples, features, dataset.sheet, origin(job, dataset), job)
            return written(job, dataset, source.shape, source.dtype)
        values = gathered(job, source)
    job.check_unchanged()
    frame = pd.DataFrame(values, samples.rename("sample"), features.rename("feature"), copy=False)
    frame.attrs = frame_attrs(dataset)
    return frame


def frame_attrs(dataset: Dataset) -> dict[str, Any]:
    return {"inputs": [part.name for part in dataset.parts], "notes": list(dataset.notes)}


def origin(job: Job, dataset: Dataset) -> dict[str, Any]:
    """The attributes of a store that was made from data and a result."""
    known = provenance(job)
    attrs = {key: known[key] for key in ("inputs", "fingerprints", "versions")}
    return attrs | {"notes": list(dataset.notes)}


def written(job: Job, dataset: Dataset, shape: tuple[int, int], dtype: np.dtype) -> Conversion:
    n, p = map(int, shape)
    return Conversion(job.options.output or "", n, p, dtype.name, dataset.parts, dataset.notes)


def gathered(job: Job, source: Source) -> np.ndarray:
    resources = job.runtime.resources()
    size = source.shape[0] * source.shape[1] * source.dtype.itemsize
    if 3 * size > min(job.room, resources.driver_free or job.room):
        raise BudgetError(
            f"The matrix takes {size_text(size)}, too much to hold as a table. Give an output that "
            "ends in .zarr."
        )
    tiling = Tiling.on_chunks(source, job.room // 3, resources.threads, 0)
    values = np.empty(source.shape, source.dtype)
    for number, tile in enumerate(tiling.map("reading", _dense_copy, job.runtime)):
        values[tiling.rectangle(number)] = tile
    return values


def _dense_copy(source: Source, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
    values = source.read(rows, columns, buffers)
    return values.copy() if isinstance(values, np.ndarray) else values.toarray()
