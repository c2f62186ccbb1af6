"""Preprocessing in a store: a JSON list of steps, whose entries name their arrays.

An entry `input` starts each sequence, and the earliest comes first.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vastpca.store.record import Record

Fields = dict[str, Any]


def write(sequences: Sequence[Fields], in_root: bool) -> tuple[list[Fields], dict[str, Any]]:
    """With `in_root`, the last sequence uses the documented arrays of a result."""
    entries: list[Fields] = []
    arrays: dict[str, Any] = {}

    def add(name: str, fields: Fields, stored_as: Mapping[str, str]) -> None:
        entry: Fields = {"step": name, "arrays": {}}
        for field, value in fields.items():
            if isinstance(value, np.ndarray | pd.Index):
                path = stored_as.get(field, f"preprocessing/{len(entries)}_{name}/{field}")
                entry["arrays"][field], arrays[path] = path, value
            elif field not in ("notes", "moments"):
                entry[field] = value
        entries.append(entry)

    for sequence in sequences:
        root = in_root and sequence is sequences[-1]
        head = {name: value for name, value in sequence.items() if name not in ("steps", "earlier")}
        head["kept"] = np.zeros(len(head["features"]), np.uint8)
        head["kept"][sequence["kept"]] = 1
        names = {"features": "input_feature", "kept": "input_kept", "samples": "feature"}
        if head["kept"].all() and not any(step.name == "normalize" for step in sequence["steps"]):
            head["kept"], names["features"] = (
                None,
                "feature" if head["samples"] is None else "sample",
            )
        add("input", head, names if root else {})
        for step in sequence["steps"]:
            add(step.name, vars(step), step.stored_as if root else {})
    return entries, arrays


def read(record: Record) -> list[tuple[Fields, list[tuple[str, Fields]]]]:
    """The fields of each sequence, with the name and the fields of each of its steps."""
    sequences: list[Any] = []
    for entry in record.attrs.get("preprocessing") or _format_1(record):
        fields = {name: value for name, value in entry.items() if name not in ("step", "arrays")}
        for field, path in entry["arrays"].items():
            is_labels = entry["step"] == "input" and field != "kept"
            fields[field] = record.labels(path) if is_labels else np.asarray(record.arrays[path])
        if entry["step"] == "input":
            kept = fields.get("kept")
            fields["kept"] = (
                np.arange(len(fields["features"])) if kept is None else np.flatnonzero(kept)
            )
            sequences.append((fields, []))
        else:
            sequences[-1][1].append((entry["step"], fields))
    return sequences


def _format_1(record: Record) -> Iterator[Fields]:
    """Format 1 has the same arrays in its root, and its options tell the steps."""
    attrs: Any = record.attrs
    options, is_result = attrs.get("options", {}), "loadings" in record.arrays

    def entry(step: str, arrays: Mapping[str, str] | None = None, **fields: Any) -> Fields:
        named = {field: path for field, path in (arrays or {}).items() if path in record.arrays}
        return {"step": step, "arrays": named, **fields}

    transposed, selected = options.get("transpose"), "input_feature" in record.arrays
    names = {"features": "input_feature" if selected else "sample" if transposed else "feature"}
    names |= {"kept": "input_kept"} | ({"samples": "feature"} if transposed else {})
    n_samples = sum(part["n_samples"] for part in attrs["inputs"])
    yield entry("input", names, n_samples=n_samples, value_scales=attrs.get("value_scales"))
    if where := options.get("where"):
        yield entry("described", sentence=f"Samples were kept where {where}.")
    if total := options.get("normalize"):
        if is_result:
            arrays = {"feature_totals": "input_total", "factors": "factor"}
            yield entry("normalize", arrays, total=total)
        else:
            yield entry("described", sentence=f"Each sample was scaled to a total of {total:,g}.")
    own = sorted({part["log"] for part in attrs["inputs"] if part["log"]})
    if options.get("log") or own:
        yield entry("log", log=options.get("log"), own=own)
    if listed := options.get("features"):
        yield entry("described", sentence=f"The features listed in {listed} were kept.")
    if count := options.get("top_variable"):
        sentence = f"The {count:,} features of highest {options['variable_by']} were kept."
        yield entry("described", sentence=sentence)
    if not is_result:
        for note in attrs["notes"]:
            if note.startswith(("Regressed out ", "Removed PC")):
                yield entry("described", sentence=note, needed=note.startswith("Regressed"))
        return
    if selected:
        yield entry("selection", {"keep": "input_kept"}, sentence="")
    if transposed:
        yield entry("transpose")
    if imputed := "gap_loadings" in record.arrays:
        arrays = {field: f"gap_{field}" for field in ("mean", "scale", "loadings")}
        yield entry("imputation", arrays, n_missing=attrs["missing_values"])
    yield entry(
        "standardize",
        {field: field for field in ("fill", "mean", "scale", "sample_mean")},
        center=options["center"],
        scaled=options["scale"],
        missing=options["missing"],
        n_filled=0 if imputed else attrs["missing_values"],
    )
