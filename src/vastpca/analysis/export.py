"""A result in the forms that other tools take: tables, xarray and AnnData."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vastpca.analysis import vectors
from vastpca.analysis.variance import variance_table
from vastpca.errors import InputError, OptionError, listing
from vastpca.store.files import FilePath, protect_inputs, writing
from vastpca.store.record import DIMENSIONS, Record

if TYPE_CHECKING:
    from anndata import AnnData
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
    "whitened-scores": vectors.whitened_scores,
    "eigengenes": vectors.eigengenes,
    "eigenarrays": vectors.eigenarrays,
    "feature-correlations": vectors.feature_correlations,
    "sample-correlations": vectors.sample_correlations,
    "feature-contributions": partial(vectors.contributions, axis="features"),
    "sample-contributions": partial(vectors.contributions, axis="samples"),
    "feature-cos2": partial(vectors.squared_cosines, axis="features"),
    "sample-cos2": partial(vectors.squared_cosines, axis="samples"),
}


def named_table(record: Record, name: str) -> pd.DataFrame:
    if name not in TABLES:
        raise OptionError(f"--table is {name!r}, but must be one of {', '.join(TABLES)}.")
    return TABLES[name](record)


def export(record: Record, path: FilePath, table: str = "scores", overwrite: bool = False) -> None:
    """Write one of `TABLES`, or the whole result if the path ends in .h5ad."""
    protect_inputs(path, record)
    if Path(path).suffix.lower() == ".h5ad":
        with writing(path, overwrite) as temporary:
            to_anndata(record).write_h5ad(temporary)
    else:
        from vastpca.store.files import write_table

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


def to_anndata(record: Record) -> "AnnData":
    """An AnnData without X, with the sheet as obs and the PCA where scanpy keeps its own."""
    from anndata import AnnData

    obs = pd.DataFrame(
        {str(name).replace("/", "_"): _storable(column) for name, column in record.sheet.items()},
        _names(record.samples),
    )
    var = pd.DataFrame(
        {name: record.vector(name).to_numpy() for name in ("mean", "scale")},
        _names(record.features),
    )
    adata = AnnData(obs=obs, var=var)
    _add_pca(adata, record, np.arange(record.n_samples), np.arange(record.n_features))
    return adata


def annotate(record: Record, adata: "AnnData") -> None:
    """Add the PCA by id. Every cell needs scores; genes that were left out get zero loadings."""
    cells = _positions(record.samples, adata.obs_names, "obs")
    if (cells < 0).any():
        raise InputError(
            f"The result has no scores for {(cells < 0).sum():,} of the AnnData's {len(cells):,} "
            f"cells ({listing(adata.obs_names[cells < 0], 3)}). Keep only the cells that were "
            "fitted, or place the others with `project`."
        )
    genes = _positions(record.features, adata.var_names, "var")
    if (genes < 0).all() and "gene_ids" in adata.var:  # scanpy names the genes of 10x by symbol
        genes = _positions(record.features, pd.Index(adata.var["gene_ids"]), "var")
    if (genes < 0).all():
        raise InputError(
            f"None of the result's features ({listing(record.features, 3)}) is among the AnnData's "
            f"var_names ({listing(adata.var_names, 3)}). Give both the same kind of id."
        )
    _add_pca(adata, record, cells, genes)


def _positions(labels: pd.Index, names: pd.Index, axis: str) -> np.ndarray:
    """Where in the result each of an AnnData's names is, or -1."""
    if labels.dtype.kind in "iu":  # An array without ids was fitted, so these are positions.
        if labels.max() >= len(names):
            raise InputError(
                f"The result has no ids, and more rows than the AnnData's {axis} ({len(names):,}). "
                "Fit the AnnData itself."
            )
        return labels.get_indexer(np.arange(len(names)))
    if len(labels) == len(names) and (labels == names).all():
        return np.arange(len(names))
    repeated = labels[labels.duplicated()].union(names[names.duplicated() & names.isin(labels)])
    if len(repeated):
        raise InputError(
            f"Some ids repeat ({listing(repeated, 3)}), so they cannot be matched. "
            f"Call adata.{axis}_names_make_unique() before fitting."
        )
    return labels.get_indexer(names)


def _add_pca(adata: "AnnData", record: Record, cells: np.ndarray, genes: np.ndarray) -> None:
    loadings = np.asarray(record.arrays["loadings"][:])[genes]
    loadings[genes < 0] = 0
    adata.obsm["X_pca"] = np.asarray(record.arrays["scores"][:])[cells]
    adata.varm["PCs"] = loadings
    center = record.attrs["options"].get("center", "features")
    adata.uns["pca"] = {
        "params": {"zero_center": center in ("features", "both")},
        "variance": np.array(record.arrays["explained_variance"][:]),
        "variance_ratio": np.array(record.arrays["explained_variance_ratio"][:]),
    }


def _names(labels: pd.Index) -> pd.Index:
    return pd.Index(labels.astype(str).to_numpy(object), dtype=object)


def _storable(column: pd.Series) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """A column in a type that every release of anndata can write: numbers, or categories."""
    if column.dtype.kind == "f":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "biu":
        return column.array if column.hasnans else np.array(column.tolist())
    values = pd.Categorical(column)
    return pd.Categorical.from_codes(values.codes, _names(values.categories), values.ordered)
