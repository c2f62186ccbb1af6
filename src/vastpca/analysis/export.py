"""A result in the forms that other tools take: tables, xarray and AnnData."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from vastpca.analysis import contributions as correlations
from vastpca.analysis import patterns
from vastpca.analysis.variance import variance_table
from vastpca.errors import OptionError
from vastpca.store.files import FilePath, protect_inputs, writing
from vastpca.store.record import DIMENSIONS, Record

if TYPE_CHECKING:
    from xarray import Dataset


def _per_feature(record: Record) -> pd.DataFrame:
    names = ("mean", "scale", "fill", "feature_variance")
    return pd.DataFrame({name: record.arrays[name][:] for name in names}, record.features)


TABLES: dict[str, Callable[[Record], pd.DataFrame]] = {
    "scores": lambda record: record.scores,
    "annotated-scores": lambda record: pd.concat([record.sheet, record.scores], axis="columns"),
    "loadings": lambda record: record.loadings,
    "variance": variance_table,
    "features": _per_feature,
    "sheet": lambda record: record.sheet,
    "whitened-scores": patterns.whitened_scores,
    "eigengenes": patterns.eigengenes,
    "eigenarrays": patterns.eigenarrays,
    "feature-correlations": correlations.feature_correlations,
    "sample-correlations": correlations.sample_correlations,
    "feature-contributions": partial(correlations.contributions, axis="features"),
    "sample-contributions": partial(correlations.contributions, axis="samples"),
    "feature-cos2": partial(correlations.squared_cosines, axis="features"),
    "sample-cos2": partial(correlations.squared_cosines, axis="samples"),
}


def named_table(record: Record, name: str) -> pd.DataFrame:
    if name not in TABLES:
        raise OptionError(f"--table is {name!r}, but must be one of {', '.join(TABLES)}.")
    return TABLES[name](record)


def export(record: Record, path: FilePath, table: str = "scores", overwrite: bool = False) -> None:
    """Write one of `TABLES`, or the whole result if the path ends in .h5ad."""
    protect_inputs(path, record)
    if Path(path).suffix.lower() == ".h5ad":
        from vastpca.analysis.scanpy_slots import to_anndata

        with writing(path, overwrite) as temporary:
            to_anndata(record).write_h5ad(temporary)
    else:
        from vastpca.store.tables import write_table

        write_table(named_table(record, table), path, overwrite)


def to_xarray(record: Record) -> "Dataset":
    """Every array of the result, with the sheet's columns as coordinates along `sample`."""
    import xarray as xr

    labels = {"sample": record.samples, "feature": record.features, "component": record.components}
    coordinates = {name: (name, index.to_numpy()) for name, index in labels.items()}
    for name, column in record.sheet.items():
        unambiguous = f"sheet_{name}" if name in DIMENSIONS else name
        coordinates[unambiguous] = ("sample", column.to_numpy())
    variables = {
        name: (dimensions, record.arrays[name][:])
        for name, dimensions in DIMENSIONS.items()
        if name not in labels
    }
    return xr.Dataset(variables, coordinates, record.attrs)
