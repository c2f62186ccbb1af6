"""A job's data through the steps that its options ask for."""

import operator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from vastpca.collection.samples import without_empty_samples
from vastpca.collection.scales import value_scales
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import Options
from vastpca.preprocessing import Preprocessing, quality
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Described
from vastpca.preprocessing.steps.batch import Batch
from vastpca.preprocessing.steps.selection import Selection
from vastpca.store.publishing import OutputTransaction
from vastpca.store.result import open_store
from vastpca.workflows.job import Job


def preprocess(
    job: Job, transaction: OutputTransaction | None = None, empty: np.ndarray | None = None
) -> tuple[Preprocessing, Stage]:
    """Fit the steps up to the filling of missing values, and note how the data was made.

    `empty` are the positions of points that have no value, if a pass has found some.
    """
    dataset, options = job.dataset, step_options(job)
    if empty is not None and not options.transpose:
        dataset = without_empty_samples(dataset, empty)
    stage, first = quality.filter_samples(Stage.of(dataset, job.passes(transaction))), None
    if empty is not None and options.transpose:
        note = f"Left out features with no value: {listing(dataset.features[empty])}."
        first = Selection.of(stage, np.delete(stage.columns, empty), "", note)
    # Measuring costs a pass, so it is done where a step needs one anyway.
    asked = dataset.pending_where or quality.is_measured(
        options.where_features, dataset.feature_sheet
    )
    if asked or options.normalize not in (None, "quantile"):
        stage = quality.with_measured_columns(stage)
    preprocessing, stage = Preprocessing.fit(stage, options, first)
    if (batch := preprocessing.find(Batch)) and batch.shares:
        shares = "{before:.1%} of the variance before the correction, and {after:.1%} after"
        stage = stage.with_note(f"The batches held {shares.format(**batch.shares)}.")
    written = written_by_vastpca(job)
    earlier = written[0] if len(job.inputs) == len(written) == 1 else None
    before = [] if earlier else _histories(written)
    if options.match_by:
        merging = f"merged by {options.duplicates or 'mean'}"
        before.append(Described(f"Features were matched by {options.match_by}, and {merging}."))
    if options.where:
        before.append(Described(f"Samples were kept where {options.where}."))
    steps = (*before, *preprocessing.steps)
    scales = scales_of(job, "" if dataset.logs is None else dataset.logs[0], options.log)
    return replace(preprocessing, steps=steps, earlier=earlier, value_scales=scales), stage


def step_options(job: Job) -> Options:
    """With `features` as ids, or as a Boolean array over the dataset's features."""
    given, features = job.options.features, job.dataset.features
    if given is None or isinstance(given, str) or infer_dtype(given) != "boolean":
        return replace(job.options, features=job.feature_ids)
    has_ids = isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)
    if has_ids and not given.index.equals(features):
        return replace(job.options, features=list(given.index[given].astype(str)))
    if len(given) != len(features):
        raise OptionError(
            f"features= is a mask of {len(given):,} values, and the data has {len(features):,} "
            "features. Give a Series indexed by id, or a list of ids."
        )
    return replace(job.options, features=np.asarray(given, bool))


def scales_of(job: Job, own_log: str, log: str | None) -> list[Any]:
    source = job.dataset.source
    call = operator.call if source.in_memory else job.runtime.call
    return call(value_scales, source, own_log, log)


def written_by_vastpca(job: Job) -> list[Preprocessing]:
    """The steps behind each input that `convert`, `correct` or their kin wrote."""
    pairs = zip(job.inputs, job.dataset.parts, strict=False)
    stores = [given.item for given, part in pairs if given.is_location and part.dataset == "X"]
    return job.runtime.call(_stored_steps, stores) if stores else []


def _stored_steps(locations: list[str]) -> list[Preprocessing]:
    records = []
    for location in locations:
        with suppress(InputError):  # It is somebody else's.
            records.append(open_store(location))
    return [Preprocessing.of(record) for record in records]


def _histories(written: list[Preprocessing]) -> list[Described]:
    """Inputs with several histories: new data could follow any of them, so none is repeated."""
    steps = [step for each in written for link in each.chain for step in link.steps]
    sentences = {
        text: step.corrects for step in steps for text in step.describe("sample", "feature")
    }
    return [Described(f"In some inputs: {text}", needed) for text, needed in sentences.items()]
