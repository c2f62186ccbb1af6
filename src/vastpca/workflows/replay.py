"""Data opened as a fit opened its own, and taken through the same steps up to the log."""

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
from vastpca.collection.scales import check_same_scale, value_scales
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import Options
from vastpca.sources.locations import redacted
from vastpca.store import publishing
from vastpca.store.record import Record
from vastpca.workflows.job import Job, Scratch, open_job
from vastpca.workflows.matching import opened_features, positions
from vastpca.workflows.preprocess import Preprocessor, transformed, transposed

_ALWAYS_REPEATED = ("normalize", "log", "join", "duplicates", "transpose", "missing")
_LAYOUT = ("dataset", "sample_labels", "feature_labels", "prefix_ids")


@dataclass(frozen=True)
class Replayed:
    """Points x those of the result's features that the data has."""

    dataset: Dataset
    present: np.ndarray  # their positions in the result


@contextmanager
def new_job(record: Record, data: Any, given: dict[str, Any], client: Any) -> Iterator[Job]:
    """A job on any data. `log="none"` takes it as normalised and logged already."""
    with _job(record, data, given, client, own=False) as job:
        yield job


@contextmanager
def own_job(record: Record, data: Any, given: dict[str, Any], client: Any) -> Iterator[Job]:
    """A job on the data that was fitted: where the result says, unless `data` tells otherwise."""
    locations = record.attrs["input_locations"]
    if data is None and locations is None:
        raise OptionError(
            "This result was fitted on objects in memory, which it cannot open again. Give them "
            "as data=, or as INPUT after saving them."
        )
    with _job(record, locations if data is None else data, given, client, own=True) as job:
        now, then = json.loads(json.dumps([job.fingerprints, record.attrs["fingerprints"]]))
        if data is None and (changed := [name for name in then if now.get(name) != then[name]]):
            raise InputError(
                f"{listing(changed)} changed after the fit. Fit again or, if the values are the "
                "same, give it as INPUT (data= in Python)."
            )
        yield job


def protect_result(job: Job, record: Record) -> None:
    """The result and what it was fitted on are inputs too, and no output may replace them."""
    if output := job.options.output:
        read = [entry["path"] for entry in record.attrs["input_locations"] or ()]
        read += [record.location] if record.location else []
        check = partial(publishing.check, inputs=read, overwrite=job.options.overwrite)
        job.runtime.call(check, output)


def replay(job: Job, record: Record, points: np.ndarray | None = None) -> Replayed:
    """All that the job opened or, with `points`, just those samples of the result."""
    dataset, options = job.dataset, job.options
    opened, kept = opened_features(record)
    if options.transpose:
        if points is not None:
            places, _ = positions(dataset.features, opened, len(opened))
            dataset = dataset.take(features=_found(places[kept][points], record.samples[points]))
        places, notes = positions(dataset.samples, record.features, _samples_opened(record))
        present = np.flatnonzero(places >= 0)
        factors = record.arrays["factor"][:][present] if options.normalize else None
        dataset = transposed(transformed(dataset.take(places[present]), factors, options.log))
    else:
        if points is not None:
            places, _ = positions(dataset.samples, record.samples[points], _samples_opened(record))
            dataset = dataset.take(_found(places, record.samples[points]))
        if not options.normalize and _is_bare_selection(dataset.features, record):
            opened, kept = pd.RangeIndex(record.n_features), np.arange(record.n_features)
        places, notes = positions(dataset.features, opened, len(opened))
        factors = _factors(job, record, dataset, places) if options.normalize else None
        places = places[kept]
        present = np.flatnonzero(places >= 0)
        if points is None:
            present = present[np.argsort(places[present])]  # the order that reads quickest
        dataset = transformed(dataset.take(features=places[present]), factors, options.log)
    if points is not None:
        _found(places, record.features)
    return Replayed(replace(dataset, notes=(*job.dataset.notes, *notes)), present)


def _factors(job: Job, record: Record, dataset: Dataset, places: np.ndarray) -> np.ndarray | None:
    """Totals run over the features that the fit counted. Absent ones keep their share of it."""
    counts, counted = record.arrays["input_total"][:], places >= 0
    factors = Preprocessor(job).factors(dataset.take(features=np.sort(places[counted])))
    return factors if counted.all() else factors * counts[counted].sum() / counts.sum()


def _is_bare_selection(features: pd.Index, record: Record) -> bool:
    bare = "i" in (features.dtype.kind, record.features.dtype.kind)
    return bare and len(features) == record.n_features


def _samples_opened(record: Record) -> int:
    return sum(part["n_samples"] for part in record.attrs["inputs"])


def _found(places: np.ndarray, labels: pd.Index) -> np.ndarray:
    if (places < 0).any():
        raise InputError(
            f"The data lacks {listing(labels[places < 0])}, so it is not what was fitted. Give "
            "all the inputs of the fit."
        )
    return places


@contextmanager
def _job(record: Record, data: Any, given: dict[str, Any], client: Any, own: bool) -> Iterator[Job]:
    fitted, given = record.attrs["options"], dict(given)
    log = given.pop("log", None)
    repeated = {name: fitted[name] for name in _ALWAYS_REPEATED}
    if log is not None:
        repeated |= {"log": None, "normalize": None} if log == "none" else {"log": log}
    options = Options.of(**repeated | {k: v for k, v in given.items() if v is not None})
    samples = (record.features if options.transpose else record.samples) if own else pd.Index([])
    opener = _Opener(record.attrs, opened_features(record)[0], samples, own, log is not None)
    with open_job(data, options, client, opener) as job:
        protect_result(job, record)
        yield job


@dataclass(frozen=True)
class _Opener:
    """Adds what the fit knew of its files to what the user said of these."""

    attrs: dict[str, Any]
    features: pd.Index
    samples: pd.Index
    own: bool
    log_is_given: bool

    def __call__(
        self, inputs: list[Input], options: Options, scratch: Scratch, memory: int, threads: int
    ) -> Dataset:
        fitted, labelled = self.attrs["options"], self.features.dtype.kind != "i"
        known = self.attrs["input_locations"] or [{}] * len(self.attrs["inputs"])
        counterparts = self._counterparts(inputs, known)
        if all(counterparts) and fitted["absent_chunks"] == "fill":
            options = replace(options, absent_chunks="fill")
        if self.own or {_kind(given.as_json() or {}) for given in inputs} <= set(map(_kind, known)):
            names = _LAYOUT if labelled else (*_LAYOUT, "samples")
            options = replace(options, **{n: getattr(options, n) or fitted.get(n) for n in names})
        inputs = [
            given if entry is None else self._as_fitted(given, options, *entry)
            for given, entry in zip(inputs, counterparts, strict=True)
        ]
        features = self.features if labelled else None
        dataset = open_dataset(inputs, options, scratch, memory, threads, features, self.samples)
        if not (self.own or self.log_is_given or inputs[0].log):
            scales = value_scales(dataset.source, "", options.log)
            check_same_scale(dataset.parts[0].name, scales, self.attrs["value_scales"])
        return dataset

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

    def _as_fitted(
        self, given: Input, options: Options, entry: dict[str, str], part: dict[str, Any]
    ) -> Input:
        same_file = given.is_location and redacted(given.item) == entry.get("path")
        return replace(
            given,
            log=given.log or (None if self.log_is_given else part["log"]),
            samples=given.samples or options.samples or (part["samples"] if same_file else None),
            dataset=given.dataset or entry.get("dataset"),
        )


def _kind(entry: dict[str, str]) -> str | None:
    """Files with one suffix are taken to be laid out alike, and so are objects in memory."""
    return PurePosixPath(redacted(entry["path"])).suffix if entry else None
