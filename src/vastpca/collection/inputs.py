"""What users pass as data, as a list of single inputs with their own settings."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vastpca.collection.tables import read_table
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import AXES, LOGS, Options
from vastpca.sources import locations

_CHOICES = {"log": (*LOGS, "none"), "samples": AXES}
_KEYS = ("path", "log", "samples", "dataset", "feature_sheet")


@dataclass(frozen=True)
class Input:
    """An absolute location or an object. Its settings take the place of the job's options."""

    item: Any
    log: str | None = None
    samples: str | None = None
    dataset: str | None = None
    feature_sheet: str | None = None

    @property
    def is_location(self) -> bool:
        return isinstance(self.item, str)

    def as_json(self) -> dict[str, str] | None:
        """The form in which it can be passed as data again; None for an object."""
        if not self.is_location:
            return None
        return {
            key: value for key, value in zip(_KEYS, asdict(self).values(), strict=True) if value
        }


def resolve_inputs(data: Any, options: Options) -> list[Input]:
    """Every input of a job, in order, with globs expanded. Resolved inputs pass through."""
    entries = _entries(data)
    if options.manifest and not any(isinstance(entry, Input) for entry in entries):
        entries += _manifest(options.manifest)
    inputs = [each for entry in entries for each in _expanded(entry)]
    if not inputs:
        raise OptionError("There is no input. Give a file, a glob, an array or --manifest.")
    if len(inputs) > 1:
        _refuse_repeats(inputs)
    return inputs


def _entries(data: Any) -> list[Any]:
    if not isinstance(data, list | tuple):
        return [] if data is None else [data]
    if not (data and _is_row(data[0])):
        return list(data)
    try:
        return [np.array(data, dtype=float)]
    except (TypeError, ValueError):
        raise InputError(
            "The nested list is not a matrix. Give rows of numbers, all of one length."
        ) from None


def _is_row(entry: Any) -> bool:
    return isinstance(entry, list | tuple) or getattr(entry, "ndim", None) == 1


def _expanded(entry: Any) -> list[Input]:
    if isinstance(entry, Input):
        return [entry]
    given = _described(entry) if type(entry) is dict else Input(entry)  # SciPy's DOK is a dict too.
    if isinstance(given.item, str | os.PathLike):
        return [replace(given, item=location) for location in locations.expand(given.item)]
    return [given]


def _described(entry: Mapping[str, Any]) -> Input:
    if entry.keys() - set(_KEYS) or entry.get("path") is None:
        raise OptionError(
            f"An input has the keys {listing(entry) or '(none)'}. It needs path, and may have "
            "log, samples, dataset and feature_sheet."
        )
    path = entry["path"]
    for key, choices in _CHOICES.items():
        if entry.get(key) not in (None, *choices):
            name = locations.redacted(path) if isinstance(path, str | os.PathLike) else "an input"
            raise OptionError(
                f"The {key} setting of {name} is {entry[key]!r}, but must be one of "
                f"{', '.join(choices)}."
            )
    sheet = entry.get("feature_sheet")
    if not isinstance(sheet, str | os.PathLike | None):
        raise OptionError("The feature_sheet of an input must be the path of a file.")
    given = Input(*map(entry.get, _KEYS))
    return replace(given, feature_sheet=locations.absolute(sheet) if sheet else None)


def _manifest(location: str) -> list[dict[str, str]]:
    table = read_table(location).rename(columns=lambda name: re.sub(r"[ -]", "_", name.lower()))
    name = locations.redacted(location)
    if "path" not in table or set(table) - set(_KEYS):
        raise InputError(
            f"The manifest {name} has the columns {listing(table)}. It needs path, and may have "
            "log, samples, dataset and feature_sheet. Annotations of samples go in --sheet."
        )
    folder = locations.absolute(location).rpartition("/")[0]
    entries: list[dict[str, str]] = []
    for row in table.fillna("").to_dict("records"):
        entry = {key: cell.strip() for key, cell in row.items() if cell.strip()}
        if "path" not in entry:
            raise InputError(f"Row {len(entries) + 1} of {name} has no path. Fill it in.")
        for key in {"path", "feature_sheet"} & set(entry):
            if not (locations.is_url(entry[key]) or Path(entry[key]).expanduser().is_absolute()):
                entry[key] = f"{folder}/{entry[key]}"
        entries.append(entry)
    return entries


def _refuse_repeats(inputs: list[Input]) -> None:
    """Overlapping globs would count samples twice, and unlabelled ones would not show it."""
    seen = set()
    for each in inputs:
        if each.is_location:
            path = each.item if locations.is_url(each.item) else os.path.realpath(each.item)
            if (path, each.dataset) in seen:
                raise InputError(f"{locations.redacted(each.item)} is given twice. Give it once.")
            seen.add((path, each.dataset))
