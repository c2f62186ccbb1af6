"""What was understood of the inputs, and the plan that a fit would follow."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import listing
from vastpca.planning.plan import Plan
from vastpca.planning.planner import Problem, plan_fit, plan_statistics
from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.selection import Selection
from vastpca.preprocessing.steps.standardize import needs_moments
from vastpca.streaming.statistics import SampleRanges
from vastpca.workflows.fit import check_shape
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import step_options

_FILES_SHOWN = 50


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    plan: Plan
    values: pd.DataFrame | None = None  # per file: min, max and missing

    def rows(self) -> list[tuple[str, str]]:
        """What is printed, as pairs of a heading and a text."""
        dataset, parts = self.dataset, self.dataset.parts
        rows = [("input", str(part)) for part in parts[:_FILES_SHOWN]]
        if len(parts) > _FILES_SHOWN:
            rows.append(("input", f"and {len(parts) - _FILES_SHOWN:,} more; --json lists all"))
        if self.values is not None:
            for name, low, high, missing in self.values[:_FILES_SHOWN].itertuples():
                rows.append(("values", f"{name}: {low:g} to {high:g}; {missing:,} missing"))
        n, p = dataset.source.shape
        storage = "" if dataset.source.density is None else f", {dataset.source.density:.1%} stored"
        rows.append(("matrix", f"{n:,} samples x {p:,} features, {dataset.source.dtype}{storage}"))
        if len(dataset.sheet.columns):
            rows.append(("sheet", listing(dataset.sheet.columns, 20)))
        return rows + [("note", note) for note in dataset.notes] + self.plan.rows()

    def summary(self) -> dict[str, Any]:
        """The same, for JSON."""
        plan, (n, p) = self.plan, self.dataset.source.shape
        values = self.values
        if values is not None:
            values = values.astype(object).where(np.isfinite(values), None)
        return {
            "inputs": [asdict(part) for part in self.dataset.parts],
            "n_samples": n,
            "n_features": p,
            "notes": list(self.dataset.notes),
            "values": None if values is None else values.to_dict("index"),
            "solver": plan.solver,
            "precision": plan.method.dtype.name,
            "n_components": plan.method.components,
            "passes": plan.passes,
            "tasks": plan.partitioning.n_partitions,
            "memory": plan.memory,
            "budget": plan.budget,
            "working_copy": plan.partitioning.copy._asdict(),
            "source_reads": plan.source_reads,
        }

    def __str__(self) -> str:
        return "\n".join(f"{name + ':':16}{text}" for name, text in self.rows())


def inspect(job: Job, values: bool) -> Inspection:
    """Only `values` costs a pass over the data."""
    options = step_options(job)
    opened = Stage.of(job.dataset, job.passes())
    planned, passes = Preprocessing.preview(opened, options)
    check_shape(planned)
    problem = replace(Problem.of(planned.source.shape, options), stored=True)
    plan = plan_fit(planned.source, problem, job.resources)
    plan = replace(plan, passes=plan.passes + passes + _standardizing_passes(job, plan))
    listed = Selection.preview(opened, options)[0].dataset
    return Inspection(listed, plan, _values(job, listed) if values else None)


def _standardizing_passes(job: Job, plan: Plan) -> int:
    """Those of `Prepared.of`, and the one that a Krylov step cannot share."""
    options = job.options
    selects = (options.top_variable or np.inf) < len(job.dataset.features)
    known = selects and options.variable_by == "variance" and not options.transpose
    scales_first = options.scale and plan.method.krylov and plan.partitioning.samples_long
    measures = bool(needs_moments(options) or scales_first) and not known
    return measures + 2 * (options.center in ("samples", "both"))


def _values(job: Job, dataset: Dataset) -> pd.DataFrame:
    source, partitioning = (
        dataset.source,
        plan_statistics(dataset.source, job.resources).partitioning,
    )
    task = SampleRanges(source, partitioning)
    size = partitioning.short * source.bytes_per_cell
    low, high, missing = job.runtime.fold(
        "value ranges",
        task,
        partitioning.partitions,
        task.merge,
        bytes_per_row=size,
        threads=partitioning.threads,
    )
    files = np.array([part.name for part in dataset.parts], object)[dataset.part_index]
    table = pd.DataFrame({"file": files, "min": low, "max": high, "missing": missing.astype(int)})
    return table.groupby("file", sort=False).agg({"min": "min", "max": "max", "missing": "sum"})
