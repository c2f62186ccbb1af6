"""A preprocessed matrix as a store or a frame, with the samples in its rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset, Part
from vastpca.errors import BudgetError
from vastpca.kernels.buffers import Buffers
from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.stage import Stage
from vastpca.runtime import machine
from vastpca.runtime.progress import size_text
from vastpca.sources.base import Source
from vastpca.sources.locations import redacted
from vastpca.streaming.rechunk import Tiling
from vastpca.workflows.job import Job
from vastpca.workflows.provenance import provenance
from vastpca.workflows.writing import write_matrix


@dataclass(frozen=True, repr=False)
class Conversion:
    """What was written. It is a path too, so `fit` takes it."""

    output: str
    n_samples: int
    n_features: int
    dtype: str
    inputs: tuple[Part, ...]
    notes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        """The same, for JSON."""
        return asdict(self) | {"output": redacted(self.output)}

    def __fspath__(self) -> str:
        return self.output

    def __repr__(self) -> str:
        shown = [str(part) for part in self.inputs[:10]]
        if more := len(self.inputs) - len(shown):
            shown.append(f"and {more:,} more inputs")
        shape = f"{self.n_samples:,} samples x {self.n_features:,} features, {self.dtype}"
        return "\n".join([*shown, *self.notes, f"Wrote {redacted(self.output)}: {shape}"])


def deliver(
    job: Job, stage: Stage, preprocessing: Preprocessing, recorded: Sequence[str] = ()
) -> pd.DataFrame | Conversion:
    """Write to the job's output, with the options named, or else gather the values."""
    stage = replace(stage, transposed=False)
    dataset, source = stage.dataset, stage.source
    samples, features = dataset.samples, dataset.features
    machine.return_freed_memory()
    with stage.naming_cells():
        if job.options.output:
            steps, arrays = preprocessing.stored()
            attrs = origin(job, dataset, recorded) | {"preprocessing": steps}
            attrs |= {"grid": list(dataset.grid), "chosen_copies": list(dataset.chosen_copies)}
            attrs["filters"] = list(dataset.filters)
            write_matrix(
                source, samples, features, dataset.sheet, attrs, job, arrays, dataset.feature_sheet
            )
            return written(job, dataset, source.shape, source.dtype)
        values = gathered(job, source)
    job.check_unchanged()
    frame = pd.DataFrame(values, samples.rename("sample"), features.rename("feature"), copy=False)
    frame.attrs = frame_attrs(dataset)
    return frame


def frame_attrs(dataset: Dataset) -> dict[str, Any]:
    return {"inputs": [part.name for part in dataset.parts], "notes": list(dataset.notes)}


def origin(job: Job, dataset: Dataset, recorded: Sequence[str] = ()) -> dict[str, Any]:
    """The attributes of a store that is not a fit."""
    known = provenance(job)
    attrs = {key: known[key] for key in ("inputs", "input_locations", "fingerprints", "versions")}
    options = {name: value for name, value in known["options"].items() if name in recorded}
    return attrs | {"options": options, "notes": list(dataset.notes)}


def written(job: Job, dataset: Dataset, shape: tuple[int, int], dtype: np.dtype) -> Conversion:
    n, p = map(int, shape)
    return Conversion(job.options.output or "", n, p, dtype.name, dataset.parts, dataset.notes)


def gathered(job: Job, source: Source) -> np.ndarray:
    resources = job.runtime.resources()
    size = source.shape[0] * source.shape[1] * source.dtype.itemsize
    if 3 * size > min(job.free_memory, resources.driver_free or job.free_memory):
        raise BudgetError(
            f"The matrix takes {size_text(size)}, too much to hold as a table. Give an output that "
            "ends in .zarr."
        )
    tiling = Tiling.on_chunks(source, job.free_memory // 3, resources.threads, 0)
    values = np.empty(source.shape, source.dtype)
    for number, tile in enumerate(tiling.map("reading", _dense_copy, job.runtime)):
        values[tiling.rectangle(number)] = tile
    return values


def _dense_copy(source: Source, rows: slice, columns: slice, buffers: Buffers) -> np.ndarray:
    values = source.read(rows, columns, buffers)
    return values.copy() if isinstance(values, np.ndarray) else values.toarray()
