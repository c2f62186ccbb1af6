"""Resolves a figure's arguments to components, features and columns, and supplies the defaults."""

from collections.abc import Container, Iterable
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from vastpca.analysis.lookup import (
    Components,
    component_indices,
    feature_index,
    feature_names,
    sheet_of,
)
from vastpca.analysis.variance import eigenvalues, n_nonzero
from vastpca.collection.columns import label_index
from vastpca.errors import InputError, OptionError
from vastpca.preprocessing import Preprocessing
from vastpca.store.record import Record
from vastpca.store.result import open_record

Column = Any
"""The name of a sheet column, a Series indexed by sample, or one value a sample."""


def annotated(record: Record, sheet: Any = None, categorical: Iterable[str] = ()) -> Record:
    """The record with the columns of another sheet, and with codes turned into categories."""
    table = sheet_of(record, sheet)
    names = split([categorical] if isinstance(categorical, str) else categorical, table.columns)
    codes = table.columns[positions(table.columns, names, "sheet column")]
    if sheet is None and codes.empty:
        return record
    return record.with_sheet(table.astype(dict.fromkeys(codes, "category")))


def split(words: Iterable[str], names: Container[str]) -> list[str]:
    """Items are separated by spaces or by commas, but a name may hold a comma."""
    return [item for word in words for item in ([word] if word in names else str(word).split(","))]


def projection_onto(record: Record, overlay: Any) -> Record:
    """The result of `project`, given as such or as a path, if it lies in this fit's space."""
    found = open_record(overlay) if isinstance(overlay, str | PathLike) else overlay
    found = getattr(found, "record", found)
    if not isinstance(found, Record):
        raise OptionError("overlay= must be the path of a store that `project` wrote, or a Result.")
    is_same = found.n_components == record.n_components
    if is_same and "loadings" in found.arrays:  # A projection in format 1 has none.
        ours, theirs = record.column("loadings", 0), found.column("loadings", 0)
        is_same = ours.shape == theirs.shape and np.allclose(ours, theirs)
    if not is_same:
        raise InputError(
            f"{found.location or 'The overlay'} has other components than this result. Give "
            "--overlay what `vastpca project` wrote from this result."
        )
    return found


def joined(record: Record, overlay: Record, components: list[int]) -> Record:
    """The samples of a fit and then those of a projection, with these components only."""
    both = record, overlay
    arrays = {
        "scores": np.vstack([columns_of(each, "scores", components) for each in both]),
        "sample": record.samples.append(overlay.samples),
    }
    sheet = pd.concat([each.sheet for each in both], ignore_index=True)
    codes = record.sheet.select_dtypes("category").columns
    return Record(arrays, record.attrs, sheet.astype(dict.fromkeys(codes, "category")))


def reconstructed(record: Record, features: list[int]) -> np.ndarray:
    """Samples x these features, as the components rebuild them."""
    loadings = columns_of(record, "loadings", list(range(record.n_components)))[features]
    restored = Preprocessing.of(record).restore(record.arrays["scores"][:], loadings, features)
    return restored.left @ restored.right.T + restored.offset


def shown_names(record: Record, features: list[int], label_by: str | None) -> list[str]:
    """The names of these features. Those that share a symbol also get their ids."""
    names, ids = feature_names(record, label_by)[features], record.features[features]
    repeats = names.duplicated(keep=False) & (names != ids)
    named = zip(names, ids, repeats, strict=True)
    return [f"{name} ({id})" if repeated else str(name) for name, id, repeated in named]


def color_column(record: Record, color: Column, label_by: str | None = None) -> Column:
    """The values of a feature, if `color` names one and no sheet column; otherwise `color`."""
    if color is None or is_list_like(color) or color in record.sheet.columns:
        return color
    try:
        at = feature_index(record, color, label_by)
    except OptionError:
        return color  # It is more likely a misspelt column, and the error will say so.
    name = f"{shown_names(record, [at], label_by)[0]}, reconstructed"
    return pd.Series(reconstructed(record, [at])[:, 0], record.samples, name=name)


def column_of(record: Record, column: Column) -> pd.Series:
    if not is_list_like(column):
        if record.sheet.columns.empty:
            raise OptionError(f"This result has no sheet to find {column!r} in. Give --sheet.")
        return record.sheet.iloc[:, label_index(record.sheet.columns, column, "sheet column")]
    if isinstance(column, pd.Series) and not column.index.equals(record.samples):
        if not (column.index.is_unique and column.index.isin(record.samples).any()):
            raise OptionError("A Series must be indexed by the samples' ids, each at most once.")
        column = column.reindex(record.samples)
    if np.shape(column) != (record.n_samples,):
        raise OptionError(
            f"Values of shape {np.shape(column)} were given for {record.n_samples:,} samples. "
            "Give one value a sample, or the name of a sheet column."
        )
    values = pd.Series(column)
    return values.rename("") if values.name is None else values


def positions(labels: pd.Index, wanted: Any, noun: str) -> list[int]:
    """The positions of one label or of several."""
    names = wanted if is_list_like(wanted) else [wanted]
    return list(dict.fromkeys(label_index(labels, name, noun) for name in names))


def chosen_components(record: Record, components: Components, default: int, most: int) -> list[int]:
    """Those named, or else the first `default` that have any variance."""
    if components is None:
        varied = n_nonzero(record) if "explained_variance" in record.arrays else record.n_components
        return list(range(min(default, max(varied, 1))))
    chosen = component_indices(record, components)
    check_count(len(chosen), "The number of --components", most)
    return chosen


def chosen_features(
    record: Record, features: Any, components: list[int], top: int, label_by: str | None
) -> list[int]:
    """Those named, or else the `top` strongest, taken from each component in turn."""
    if features is not None:
        names = features if is_list_like(features) else [features]
        chosen = list(dict.fromkeys(feature_index(record, name, label_by) for name in names))
        check_count(len(chosen), "The number of --features", 100)
        return chosen
    check_count(top, "--top", 100)
    varied = [index for index in components if eigenvalues(record)[index] > 0] or components
    sizes = np.abs(columns_of(record, "loadings", varied))
    ranked = np.argsort(-sizes, axis=0, kind="stable")[:top]
    return list(dict.fromkeys(ranked.ravel().tolist()))[:top]


def columns_of(record: Record, name: str, components: list[int]) -> np.ndarray:
    """These components of `scores` or `loadings`, without reading the others."""
    return np.stack([record.column(name, index) for index in components], 1, dtype=np.float64)


def check_count(count: int, what: str, most: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise OptionError(f"{what} is {count!r}, but this figure takes from 1 to {most}.")
