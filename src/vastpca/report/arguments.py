"""Resolves a figure's arguments to components, features and columns, and supplies the defaults."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from vastpca.analysis.lookup import Components, component_indices, sheet_of
from vastpca.analysis.variance import eigenvalues, n_nonzero
from vastpca.collection.columns import label_index
from vastpca.errors import OptionError
from vastpca.store.record import Record

Column = Any
"""The name of a sheet column, a Series indexed by sample, or one value a sample."""


def annotated(record: Record, sheet: Any = None, categorical: Iterable[str] = ()) -> Record:
    """The record with the columns of another sheet, and with codes turned into categories."""
    table = sheet_of(record, sheet)
    codes = table.columns[positions(table.columns, categorical, "sheet column")]
    if sheet is None and codes.empty:
        return record
    table = table.astype(dict.fromkeys(codes, "category"))
    return Record(record.arrays, record.attrs, table, record.location)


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
        return list(range(min(default, max(n_nonzero(record), 1))))
    chosen = component_indices(record, components)
    check_count(len(chosen), "The number of --components", most)
    return chosen


def chosen_features(record: Record, features: Any, components: list[int], top: int) -> list[int]:
    """Those named, or else the `top` strongest, taken from each component in turn."""
    if features is not None:
        chosen = positions(record.features, features, "feature")
        check_count(len(chosen), "The number of --features", 100)
        return chosen
    check_count(top, "--top", 100)
    varied = [index for index in components if eigenvalues(record)[index] > 0] or components
    sizes = np.abs(columns_of(record, "loadings", varied))
    ranked = np.argsort(-sizes, axis=0, kind="stable")[:top]
    return list(dict.fromkeys(ranked.ravel().tolist()))[:top]


def columns_of(record: Record, name: str, components: list[int]) -> np.ndarray:
    """These components of `scores` or `loadings`, without reading the others."""
    return np.column_stack([record.column(name, index) for index in components]).astype(np.float64)


def check_count(count: int, what: str, most: int) -> None:
    if not isinstance(count, int | np.integer) or not 1 <= count <= most:
        raise OptionError(f"{what} is {count!r}, but this figure takes from 1 to {most}.")
