"""Matrices made from a result: its data corrected, completed or reconstructed.

Each comes with the steps that made it, so that a fit of it can take new data the same way.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.errors import listing
from vastpca.options import Options
from vastpca.preprocessing import Preprocessing, design
from vastpca.preprocessing.stage import Stage, transposed
from vastpca.preprocessing.step import Described, Step
from vastpca.preprocessing.steps.batch import Batch
from vastpca.preprocessing.steps.components import RemoveComponents
from vastpca.preprocessing.steps.imputation import Imputation
from vastpca.sources.views.low_rank import LowRank
from vastpca.store.record import Record

if TYPE_CHECKING:
    import dask.array

Made = tuple[Stage, Preprocessing]


def without_components(stage: Stage, record: Record, components: Sequence[int]) -> Made:
    scores, loadings = (
        np.column_stack([record.column(name, index) for index in components]).astype(np.float64)
        for name in ("scores", "loadings")
    )
    names, last = list(record.components[components]), Preprocessing.of(record).standardize
    step = RemoveComponents(names, loadings, last.fill, last.mean, last.scale, last.center)
    return step.subtract(stage, scores).with_note(f"Removed {listing(names)}."), _after(
        record, step
    )


def without_batch(stage: Stage, record: Record, options: Options) -> Made:
    step = Batch.fit(stage, options)
    assert step, "the options name a batch"
    removed, kept = (
        design.names(t, with_kinds=True) or "nothing" for t in (step.batch, step.protect)
    )
    how = "Regressed out {}" if step.method == "regress" else f"Removed {{}} by {step.method}"
    note = f"{how.format(removed)}, and protected {kept}."
    return step.apply(stage).with_note(note), _after(record, step)


def imputed(stage: Stage, record: Record) -> Made:
    """A fit with `--missing lowrank` has its model already, and gives the values that it used."""
    if not (missing := record.attrs["missing_values"]):
        return stage.with_note("No value is missing among the result's features."), _after(record)
    if step := Preprocessing.of(record).find(Imputation):
        note = f"Estimated {missing:,} missing values as the fit did."
    else:
        step, note = Imputation.learn(stage, record)
    complete = stage.with_source(step.apply(stage).source).with_note(note)
    return complete, _after(record, *map(Described, step.describe("sample", "feature")))


def reconstruction(record: Record, k: int) -> tuple[Dataset, Preprocessing]:
    """Samples x features, normalised and logged, with the centring and scaling undone."""
    error = f"its relative error is {reconstruction_error(record, k):.4g}"
    notes = (f"Reconstructed from {k} components: {error}.",)
    dataset = Dataset(
        _restored(record, k),
        record.samples,
        record.features,
        record.sheet,
        (),
        notes,
        feature_sheet=record.feature_sheet,
    )
    if record.attrs["options"]["transpose"]:
        dataset = transposed(dataset)
    return dataset, _after(record, Described(f"The values were rebuilt from {k} components."))


def reconstruction_error(record: Record, k: int) -> float:
    """The norm of what is left out, over that of the preprocessed matrix."""
    kept, total = record.arrays["explained_variance"][:k].sum(), record.total_variance
    return float(np.sqrt(max(1 - kept / total, 0))) if total else 0.0


def lazy_reconstruction(record: Record, k: int) -> "dask.array.Array":
    """Samples x features as they were opened, so also after `--transpose`."""
    import dask.array as da

    term = _restored(record, k)
    rows, columns = da.core.normalize_chunks("auto", term.shape, 32_000_000, term.dtype)
    left = da.from_array(term.left, (rows, -1), name=False)
    right = da.from_array(term.right.T, (-1, columns), name=False)
    offset = da.from_array(term.offset.astype(term.dtype), (columns,), name=False)
    whole = da.blockwise(
        np.matmul, "ij", left, "ik", right, "kj", concatenate=True, dtype=term.dtype
    )
    return (whole + offset).T if record.attrs["options"]["transpose"] else whole + offset


def _restored(record: Record, k: int) -> LowRank:
    scores, loadings = (record.arrays[name][:, :k] for name in ("scores", "loadings"))
    return Preprocessing.of(record).restore(scores, loadings)


def _after(record: Record, *steps: Step) -> Preprocessing:
    """The fit's steps that change the values themselves, and then these."""
    preprocessing = Preprocessing.of(record).before_filling().then(*steps)
    if not preprocessing.earlier:
        names = listing(part["name"] for part in record.attrs["inputs"])
        origin = Described(f"The data was read from {names}.")
        preprocessing = replace(preprocessing, steps=(origin, *preprocessing.steps))
    if not preprocessing.transposed:
        return preprocessing
    # Its steps were fitted across the other axis, so they can be told but not repeated.
    told = preprocessing.only(lambda step: step.name != "transpose").describe()
    return Preprocessing(record.samples, np.arange(record.n_samples), tuple(map(Described, told)))
