"""`convert --append`: more samples for a converted store, taken through the store's own steps.

The longer store is built beside the old one and then replaces it, as any output does. The old
chunks become part of it without being read.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from vastpca.collection.annotations import as_text, overlaid, stacked, with_one_spelling_each
from vastpca.collection.dataset import Dataset, Part
from vastpca.collection.inputs import Input, resolve_inputs
from vastpca.errors import InputError, OptionError, OutputError, listing
from vastpca.options import SPECS, Options, flag
from vastpca.preprocessing import Preprocessing, quality
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Described
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select
from vastpca.sources.views.stacked import stack
from vastpca.store import publishing
from vastpca.store.paths import StorePath, write_errors
from vastpca.store.record import Record
from vastpca.store.result import open_store
from vastpca.workflows.delivery import Conversion, origin
from vastpca.workflows.job import Job
from vastpca.workflows.provenance import recorded_options
from vastpca.workflows.reopen import new_data
from vastpca.workflows.writing import Extended, write_matrix

# The options that tell how to read a file, and so may differ from study to study.
_OF_A_STUDY = ("input", "resources", "writing", "appending")
# Steps that know nothing of single features, so that features can join after them.
_FEATURELESS_STEPS = ("described", "floor", "log")


def append(data: Any, options: Options, given: Mapping[str, Any], client: Any) -> Conversion | None:
    """None if there is no store yet. The options that are not `given` are as in the store."""
    if options.overwrite:
        raise OptionError("--append and --overwrite exclude each other. Give one of them.")
    with locations.using(options.storage_options):
        output = StorePath.resolved(options.output or "")
        publishing.recover_stopped(output)
        with write_errors(output):
            if not publishing.read_marker(output):
                return None
        return _append(open_store(output.location), data, options, given, client)


def _append(
    record: Record, data: Any, options: Options, given: Mapping[str, Any], client: Any
) -> Conversion:
    _check_repeatable(record, options, given)
    inputs, known = _new_inputs(record, resolve_inputs(data, options))
    notes = [f"Inputs already in the store ({len(known):,}): {listing(known)}."] * bool(known)
    if not inputs:
        return _conversion(record, (), notes)
    stored: Any = record.attrs["options"]
    own = {k: v for k, v in given.items() if SPECS[k].group in _OF_A_STUDY or k == "log"}
    own = {"where": stored.get("where")} | own | {"overwrite": True}
    if own.get("log") == stored.get("log"):
        own.pop("log", None)  # Only a log that differs turns off the check of the values' scale.
    with new_data(record, inputs, own, client) as (job, repeated):
        preprocessing = Preprocessing.of(record)
        if job.options.join == "union" and (features := _more_features(job, preprocessing)):
            preprocessing, repeated = (replace(p, **features) for p in (preprocessing, repeated))
        stage = repeated.apply(_selected(job, record), job.passes())
        stage = stage.take(dimensions=np.argsort(stage.columns))
        # Where each feature of the longer store is in the old one, and in the new samples.
        in_old, in_new = np.arange(len(preprocessing.kept)), np.full(len(preprocessing.kept), -1)
        in_old[len(record.features) :], in_new[stage.present] = -1, np.arange(len(stage.present))
        added = _feature_notes(job, record, preprocessing, in_new, "join" in given)
        if (in_new < 0).any() and job.options.join == "intersection":
            preprocessing = preprocessing.narrowed(stage)
            in_old, in_new = stage.present, np.arange(len(stage.present))
        if (where := job.options.where) != stored.get("where"):
            preprocessing = preprocessing.then(
                Described(f"Appended samples were kept where {where}.")
            )
        new = replace(stage.dataset, notes=(*stage.dataset.notes, *added))
        with stage.naming_cells():
            notes += _write(job, record, new, preprocessing, in_old, in_new)
    notes.append(f"Appended {len(new.samples):,} samples.")
    return _conversion(open_store(record.location or ""), new.parts, notes)


def _check_repeatable(record: Record, options: Options, given: Mapping[str, Any]) -> None:
    name, stored = locations.redacted(record.location or ""), dict(record.attrs.get("options", {}))
    if "X" not in record.arrays or not stored:
        raise OutputError(f"convert did not write {name}, so it cannot append to it. Change -o.")
    steps = {step.name for step in Preprocessing.of(record).steps}
    if stored.get("normalize") and record.attrs["format_version"] == 1 and "normalize" not in steps:
        raise OutputError(
            f"{name} was normalised by an older vastpca, which did not store what is needed to "
            "repeat that. Convert all the inputs again, without --append."
        )
    for option, value in recorded_options(options).items():
        is_fixed = option == "match_by" or SPECS[option].group not in _OF_A_STUDY
        if option in given and is_fixed and option != "log" and value != stored.get(option):
            had = f"{flag(option)} {stored[option]}" if stored.get(option) else f"no {flag(option)}"
            raise OptionError(
                f"{name} was written with {had}, and new samples get the same steps. Leave out "
                f"{flag(option)}, or convert all the inputs again without --append."
            )


def _new_inputs(record: Record, inputs: list[Input]) -> tuple[list[Input], list[str]]:
    """Those that the store lacks, and the names of the others: a glob matches the old ones too."""
    new, known = [], []
    datasets = {(part["name"], part["dataset"]) for part in record.attrs["inputs"]}
    names = {name for name, _ in datasets}
    for given in inputs:
        name = locations.redacted(given.item) if given.is_location else None
        if name not in names or (given.dataset and (name, given.dataset) not in datasets):
            new.append(given)
        elif _has_changed(given.item, record.attrs["fingerprints"]):
            raise InputError(
                f"{name} is in the store, and has changed since. Leave it out, or convert all the "
                "inputs again without --append. If it is another study, give it another name."
            )
        else:
            known.append(name)
    return new, known


def _has_changed(location: str, fingerprints: Mapping[str, Any]) -> bool:
    """A file has one fingerprint, and a folder one for each Zarr array or file that was read."""
    name = locations.redacted(location)
    for key, then in fingerprints.items():
        if key == name or key.startswith(f"{name}/"):
            inside = key.removeprefix(name)
            if "digest" in then:
                (now,) = _zarr_source(location, inside, "fill").fingerprints().values()
            else:
                now = locations.fingerprint(location + inside)
            if now != then:
                return True
    return False


def _zarr_source(location: str, path: str, absent_chunks: str = "error") -> Source:
    import zarr

    from vastpca.sources.zarr import ZarrSource

    with locations.reading(location):
        array = zarr.open_array(locations.zarr_store(location), path=path.strip("/"), mode="r")
    return ZarrSource(array, location, absent_chunks)


def _selected(job: Job, record: Record) -> Dataset:
    """The new samples that `--where` keeps, with the columns that vastpca gave the old ones."""
    dataset, sheet = job.dataset, job.dataset.sheet
    if "file" not in sheet or len(dataset.parts) > 1:
        name = PurePosixPath(dataset.parts[0].name).name
        files = as_text(sheet["file"] if "file" in sheet else pd.Index([name]).repeat(len(sheet)))
        # A name that the store has would make two files one batch.
        taken = files.isin(_old_sheet(record)["file"].unique())
        files = files.where(~taken, files + f" {len(record.attrs['inputs']) + 1}")
        dataset = replace(dataset, sheet=sheet.assign(file=files.array))
    stage = quality.filter_samples(Stage.of(dataset, job.passes()))
    if {"total", "detected", "missing"} <= set(record.sheet):
        stage = quality.with_measured_columns(stage)
    return stage.base


def _old_sheet(record: Record) -> pd.DataFrame:
    name = PurePosixPath(record.attrs["inputs"][0]["name"]).name
    return record.sheet if "file" in record.sheet else record.sheet.assign(file=name)


def _more_features(job: Job, preprocessing: Preprocessing) -> dict[str, Any]:
    """The fields of a preprocessing that takes the new samples' further features too, if it can."""
    have, features = job.dataset.features, preprocessing.features
    if (
        "i" in (have.dtype.kind, features.dtype.kind)
        or preprocessing.earlier
        or any(step.name not in _FEATURELESS_STEPS for step in preprocessing.steps)
        or job.options.features is not None
    ):
        return {}
    features = features.append(have[~have.isin(features)].unique())
    return {"features": features, "kept": np.arange(len(features))}


def _feature_notes(
    job: Job, record: Record, preprocessing: Preprocessing, in_new: np.ndarray, may_drop: bool
) -> list[str]:
    """What becomes of features that one side lacks. Stored values go only on request."""
    features, notes = preprocessing.features[preprocessing.kept], []
    if len(lacking := features[in_new < 0]):
        cause = (
            f"The new samples lack {len(lacking):,} of the store's features ({listing(lacking)})"
        )
        if job.options.join == "intersection" and not may_drop:
            raise InputError(
                f"{cause}. Add --join union to keep them, as missing values in the new samples, "
                "or --join intersection to remove them from the whole store."
            )
        fate = "are missing values there" if job.options.join == "union" else "were removed"
        notes.append(f"{cause}, which {fate}.")
    if count := len(features) - len(record.features):
        notes.append(f"{count:,} new features are missing values in the earlier samples.")
    have, opened = job.dataset.features, preprocessing.chain[0].features
    if "i" not in (have.dtype.kind, opened.dtype.kind) and len(extra := have[~have.isin(opened)]):
        notes.append(f"Left out {len(extra):,} features that the store lacks: {listing(extra)}.")
    return notes


def _write(
    job: Job,
    record: Record,
    new: Dataset,
    preprocessing: Preprocessing,
    in_old: np.ndarray,
    in_new: np.ndarray,
) -> list[str]:
    """Replace the store by one with the new samples below the old. Returns this run's notes."""
    old, matrix = record.attrs, record.arrays["X"]
    is_same = np.array_equal(in_old, np.arange(matrix.shape[1]))
    upper = _zarr_source(record.location or "", "X")
    upper = upper if is_same else select(upper, None, in_old)
    source = stack([upper, select(new.source, None, in_new)], axis=0)
    samples, features = _sample_ids(record, new), preprocessing.features[preprocessing.kept]
    sheet, rare = stacked([_old_sheet(record), new.sheet], [len(matrix), len(new.samples)])
    sheet, mended = with_one_spelling_each(sheet)
    layers = [
        (table.reset_index(drop=True).reindex(positions), positions >= 0)
        for table, positions in ((record.feature_sheet, in_old), (new.feature_sheet, in_new))
    ]
    steps, arrays = preprocessing.stored()
    added, notes = origin(job, new), [*new.notes, *rare, *mended]
    paths = old.get("input_locations"), added.get("input_locations")
    attrs = {
        **old,
        "inputs": old["inputs"] + added["inputs"],
        "input_locations": paths[0] + paths[1] if paths[0] and paths[1] else None,
        "fingerprints": old["fingerprints"] | added["fingerprints"],
        "versions": added["versions"],
        "notes": old["notes"] + notes,
        "filters": [*old.get("filters", ()), *new.filters],
        "preprocessing": steps,
    }
    feature_sheet, earlier = overlaid(layers, 2), Extended(matrix, is_same)
    write_matrix(source, samples, features, sheet, attrs, job, arrays, feature_sheet, earlier)
    return notes


def _sample_ids(record: Record, new: Dataset) -> pd.Index:
    """Positions go on counting. Beside ids they become `file:position`, as in a collection."""
    old, added = record.samples, new.samples
    if old.dtype.kind == added.dtype.kind == "i":
        return old.append(added + sum(part["n_samples"] for part in record.attrs["inputs"]))
    names = record.attrs["inputs"][0]["name"], new.parts[0].name
    old, added = (
        f"{PurePosixPath(name).name}:" + as_text(ids) if ids.dtype.kind == "i" else as_text(ids)
        for ids, name in zip((old, added), names, strict=True)
    )
    if len(repeated := added[added.isin(old)]):
        raise InputError(
            f"The store has the samples {listing(repeated)} already. Leave them out or, if they "
            "are different samples, as in separate 10x runs, pass --prefix-ids."
        )
    return old.append(added)


def _conversion(record: Record, parts: tuple[Part, ...], notes: list[str]) -> Conversion:
    (n, p), dtype = record.arrays["X"].shape, record.arrays["X"].dtype
    return Conversion(record.location or "", n, p, dtype.name, parts, tuple(notes))
