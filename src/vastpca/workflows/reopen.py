"""Data opened as a fit opened its own, and taken through the same steps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.collection.inputs import Input
from vastpca.collection.open import open_dataset
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import SPECS, Options
from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.sequence import positions
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import FILLING
from vastpca.preprocessing.steps.scores import Scores, scores_of
from vastpca.preprocessing.steps.standardize import Standardize
from vastpca.sources.locations import redacted
from vastpca.store import publishing
from vastpca.store.publishing import OutputTransaction
from vastpca.store.record import Record
from vastpca.workflows.adapt import on_scale, with_missing
from vastpca.workflows.copying import with_working_copy
from vastpca.workflows.job import Job, Scratch, open_job

_ALWAYS_REPEATED = ("join", "duplicates", "match_by", "transpose")
_LAYOUT = ("dataset", "sample_labels", "feature_labels", "prefix_ids", "columns", "ignore_columns")


@contextmanager
def new_data(
    record: Record, data: Any, given: dict[str, Any], client: Any
) -> Iterator[tuple[Job, Preprocessing]]:
    """A job on any data, and the steps that it needs, as `log` and `missing` amend them."""
    given, preprocessing = dict(given), Preprocessing.of(record)
    log = given.pop("log", None)
    given["log"] = None if log == "none" else log or record.attrs.get("options", {}).get("log")
    if last := preprocessing.find(Standardize):  # A converted store has none.
        given["missing"] = given.get("missing") or last.missing
    with _job(record, preprocessing, data, given, client, False, log is not None) as job:
        steps = on_scale(job, preprocessing, log)
        yield job, with_missing(steps, record, job.options.missing) if last else steps


@contextmanager
def fitted_data(
    record: Record, data: Any, given: dict[str, Any], client: Any, point: int | None = None
) -> Iterator[tuple[Job, Stage]]:
    """A job on the data that was fitted, and that data before its missing values are filled.

    It lies where the result says, unless `data` tells otherwise. `point` takes one sample only.
    """
    locations, preprocessing = record.attrs["input_locations"], Preprocessing.of(record)
    if data is None and locations is None:
        raise OptionError(
            "This result was fitted on objects in memory, which it cannot open again. Give them "
            "as data=, or as INPUT after saving them."
        )
    given = given | {"log": record.attrs["options"]["log"]}
    inputs = locations if data is None else data
    with _job(record, preprocessing, inputs, given, client, copies=point is None) as job:
        now, then = json.loads(json.dumps([job.fingerprints, record.attrs["fingerprints"]]))
        if data is None and (changed := [name for name in then if now.get(name) != then[name]]):
            raise InputError(
                f"{listing(changed)} changed after the fit. Fit again or, if the values are the "
                "same, give it as INPUT (data= in Python)."
            )
        points = slice(None) if point is None else slice(point, point + 1)
        stage = _fitted_stage(job, record, preprocessing, points)
        if data is not None:
            _check_scores(stage, record, preprocessing, points)
        yield job, stage


def stored_scores(
    stage: Stage,
    record: Record,
    preprocessing: Preprocessing,
    k: int,
    transaction: OutputTransaction | None = None,
) -> Scores:
    """Of data that has had every step, on the first k components."""
    rank = int(np.count_nonzero(record.arrays["explained_variance"][:k]))
    loadings = record.arrays["loadings"][:, :k]
    return scores_of(stage, preprocessing.standardize, loadings, rank, transaction)


def filled(stage: Stage, preprocessing: Preprocessing) -> Stage:
    """After the steps that `fitted_data` leaves out, as the solver saw it."""
    for step in preprocessing.only(lambda step: step.order >= FILLING).steps:
        stage = step.apply(stage)
    return stage


def protect_result(job: Job, record: Record) -> None:
    """The result and what it was fitted on are inputs too, and no output may replace them."""
    if (output := job.options.output) and not job.options.append:
        read = [entry["path"] for entry in record.attrs["input_locations"] or ()]
        read += [record.location] if record.location else []
        check = partial(publishing.check, inputs=read, overwrite=job.options.overwrite)
        job.runtime.call(check, output)


def _fitted_stage(job: Job, record: Record, preprocessing: Preprocessing, points: slice) -> Stage:
    dataset, transposed = replace(job.dataset, notes=()), preprocessing.transposed
    if not transposed:
        wanted = record.samples[points]
        found, _ = positions(dataset.samples, wanted, preprocessing.n_samples)
        _refuse_absent(wanted[found < 0])
        dataset = replace(dataset.take(found), sheet=record.sheet[points], pending_where=None)
    stage = preprocessing.before_filling().apply(dataset, job.passes(), as_fitted=True)
    _refuse_absent(record.features.delete(stage.present))
    if transposed:
        _refuse_absent(preprocessing.features[np.setdiff1d(preprocessing.kept, stage.columns)])
        return stage.take(np.arange(record.n_samples)[points])
    return stage.relabelled(feature_sheet=record.feature_sheet)


def _refuse_absent(labels: pd.Index) -> None:
    if len(labels):
        raise InputError(
            f"The data lacks {listing(labels)}, so it is not what was fitted. Give all the inputs "
            "of the fit."
        )


def _check_scores(
    stage: Stage, record: Record, preprocessing: Preprocessing, points: slice
) -> None:
    """Every sample must give its stored scores and length: ids say nothing of the values."""
    found = stored_scores(filled(stage, preprocessing), record, preprocessing, record.n_components)
    norms, scores = record.arrays["squared_norm"][points], record.arrays["scores"][points]
    errors = np.linalg.norm(found.values - scores, axis=1)
    errors += np.abs(np.sqrt(found.squared_norms) - np.sqrt(norms))
    # Far above the rounding of float32, so that the same values in that type pass.
    if (differs := errors > 1e-4 * np.sqrt(norms + record.total_variance)).any():
        raise InputError(
            f"{stage.base.parts[0].name} does not give the stored scores of "
            f"{listing(record.samples[points][differs])}, so it is not the data that was fitted. "
            "Give that data, or fit this one."
        )


@contextmanager
def _job(
    record: Record,
    preprocessing: Preprocessing,
    data: Any,
    given: dict[str, Any],
    client: Any,
    own: bool = True,
    log_is_given: bool = False,
    copies: bool = True,
) -> Iterator[Job]:
    fitted: Any = record.attrs["options"]
    repeated = {name: fitted.get(name) for name in _ALWAYS_REPEATED}
    options = Options.of(**repeated | {k: v for k, v in given.items() if v is not None})
    samples = (record.features if options.transpose else record.samples) if own else pd.Index([])
    opener = _Opener(record.attrs, preprocessing.features, samples, own, log_is_given)
    with open_job(data, options, client, opener) as job:
        protect_result(job, record)
        # Scores alone take one pass, and need no working copy.
        steps = (step for each in preprocessing.chain for step in each.steps)
        measures = any(step.needs_pass for step in steps) or options.missing in ("drop", "lowrank")
        yield with_working_copy(job) if copies and (own or measures) else job


@dataclass(frozen=True)
class _Opener:
    """Adds what the fit knew of its files to what the user said of these."""

    attrs: Any
    features: pd.Index
    samples: pd.Index
    own: bool
    log_is_given: bool

    def __call__(
        self, inputs: list[Input], options: Options, scratch: Scratch, memory: int, threads: int
    ) -> Dataset:
        fitted, labelled = self.attrs["options"], self.features.dtype.kind != "i"
        known = self.attrs.get("input_locations") or [{}] * len(self.attrs["inputs"])
        counterparts = self._counterparts(inputs, known)
        if all(counterparts) and fitted["absent_chunks"] == "fill":
            options = replace(options, absent_chunks="fill")
        names: tuple[str, ...] = ("feature_sheet",) if options.match_by else ()
        if self.own or {_kind(given.as_json() or {}) for given in inputs} <= set(map(_kind, known)):
            names += _LAYOUT if labelled else (*_LAYOUT, "samples")
        inherited = {n: fitted[n] for n in names if fitted.get(n) and not getattr(options, n)}
        for name in (name for name in inherited if SPECS[name].repeats):
            inherited[name] = tuple(filter(None, inherited[name]))  # Objects were not stored.
        options = replace(options, **inherited)
        inputs = [
            given if entry is None else self._as_fitted(given, options, *entry)
            for given, entry in zip(inputs, counterparts, strict=True)
        ]
        features = self.features if labelled else None
        return open_dataset(
            inputs,
            options,
            scratch,
            memory,
            threads,
            features,
            self.samples,
            inherited,
            self.attrs.get("chosen_copies", ()),
        )

    def _counterparts(self, inputs: list[Input], known: list[dict[str, str]]) -> list[Any]:
        """For each input, how the fit was given it and understood it; None for a new one."""
        entries = list(zip(known, self.attrs["inputs"], strict=True))
        by_path = {
            (entry.get("path"), entry.get("dataset")): (entry, part) for entry, part in entries
        }
        by_path |= {(entry.get("path"), None): (entry, part) for entry, part in entries}
        found = [
            by_path.get((redacted(given.item), given.dataset)) if given.is_location else None
            for given in inputs
        ]
        moved = self.own and len(inputs) == len(entries) and not any(found)
        return entries if moved else found

    def _as_fitted(self, given: Input, options: Options, entry: dict[str, str], part: Any) -> Input:
        own_sheet = bool(options.feature_sheet) and not self.own
        same_file = given.is_location and redacted(given.item) == entry.get("path")
        return replace(
            given,
            log=given.log or (None if self.log_is_given else part["log"]),
            samples=given.samples or options.samples or (part["samples"] if same_file else None),
            dataset=given.dataset or entry.get("dataset"),
            feature_sheet=given.feature_sheet
            or (None if own_sheet else entry.get("feature_sheet")),
        )


def _kind(entry: dict[str, str]) -> str | None:
    """Files with one suffix are taken to be laid out alike, and so are objects in memory."""
    return PurePosixPath(redacted(entry["path"])).suffix if entry else None
