"""A result in the forms that other tools take: tables, xarray and AnnData."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vastpca.analysis import vectors
from vastpca.analysis.lookup import labelled, without_names
from vastpca.analysis.variance import variance_table
from vastpca.errors import InputError, OptionError, listing
from vastpca.store.files import FilePath, protect_inputs, write_h5ad, write_table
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
    "feature-sheet": lambda record: record.feature_sheet,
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


def named_table(record: Record, name: str, label_by: str | None = None) -> pd.DataFrame:
    """One of `TABLES`. One that has a row a gene is led by the symbols, if there are any."""
    if name not in TABLES:
        raise OptionError(f"--table is {name!r}, but must be one of {', '.join(TABLES)}.")
    table = TABLES[name](record)
    if name.endswith("sheet") or name == "annotated-scores":  # These show every annotation.
        return without_names(table, label_by)
    return labelled(record, table, label_by)


def export(
    record: Record,
    path: FilePath,
    table: str | None = None,
    overwrite: bool = False,
    label_by: str | None = None,
) -> None:
    """Write one of `TABLES`, or the whole result if the path ends in .h5ad."""
    protect_inputs(path, record)
    if Path(path).suffix.lower() != ".h5ad":
        write_table(named_table(record, table or "scores", label_by), path, overwrite)
    elif table or label_by:
        raise OptionError(
            "An .h5ad file holds the whole result and all its annotations. Leave out --table and "
            "--label-by, or end -o in .tsv, .csv or .xlsx."
        )
    else:
        write_h5ad(to_anndata(record), path, overwrite)


def to_xarray(record: Record) -> "Dataset":
    """Every array of the result, with the sheets' columns as coordinates.

    The features of a field are put back on its grid, with NaN where the fit left one out.
    """
    import xarray as xr

    labels = {"sample": record.samples, "feature": record.features, "component": record.components}
    coordinates = {name: (name, index.to_numpy()) for name, index in labels.items()}
    grid = list(record.attrs.get("grid") or ())
    if not set(grid) <= set(record.feature_sheet):
        grid = []
    for dimension, sheet, prefix in (
        ("sample", record.sheet, "sheet"),
        ("feature", record.feature_sheet.drop(columns=grid), "feature"),
    ):
        for name, column in sheet.items():
            taken = name in DIMENSIONS or name in coordinates or name in grid
            coordinates[f"{prefix}_{name}" if taken else name] = (dimension, column.to_numpy())
    variables = {
        name: (dimensions, record.arrays[name][:])
        for name, dimensions in DIMENSIONS.items()
        if name not in labels
    }
    dataset = xr.Dataset(variables, coordinates, record.attrs)
    return _on_grid(dataset, record.feature_sheet[grid]) if grid else dataset


def _on_grid(dataset: "Dataset", cells: pd.DataFrame) -> "Dataset":
    """`cells` has a column for each dimension of the grid, and a row for each feature."""
    import xarray as xr

    # The index is built here, since `set_index` makes none of a single level.
    index = pd.MultiIndex.from_arrays(
        [cells[name].to_numpy() for name in cells], names=cells.columns
    )
    dataset = dataset.drop_vars("feature")
    dataset = dataset.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "feature"))
    # Unstacking sorts each axis upwards, but many files run from north to south.
    steps = {
        name: np.sign(np.diff(codes)).sum() for name, codes in zip(cells, index.codes, strict=True)
    }
    backwards = {name: slice(None, None, -1) for name, step in steps.items() if step < 0}
    return dataset.unstack("feature").isel(backwards)


def to_anndata(record: Record) -> "AnnData":
    """An AnnData without X, with the sheet as obs and the PCA where scanpy keeps its own."""
    from anndata import AnnData

    scaling = {name: record.vector(name).to_numpy() for name in ("mean", "scale")}
    adata = AnnData(obs=_frame(record.sheet), var=_frame(record.feature_sheet).assign(**scaling))
    _add_pca(adata, record, np.arange(record.n_samples), np.arange(record.n_features))
    return adata


def annotate(record: Record, adata: "AnnData") -> None:
    """Add the PCA by id. See `Result.annotate`."""
    cells = _positions(record.samples, adata.obs_names, "obs")
    absent, options = cells < 0, record.attrs["options"]
    if absent.all() or (absent.any() and not options.get("where")):
        raise InputError(
            f"The result has no scores for {absent.sum():,} of the AnnData's {len(cells):,} "
            f"cells ({listing(adata.obs_names[absent], 3)}). Keep only the cells that were "
            "fitted, or place the others with `project`."
        )
    _add_pca(adata, record, cells, _gene_positions(record, adata))
    if options.get("where") or "in_pca" in adata.obs:
        adata.obs["in_pca"] = ~absent


def _gene_positions(record: Record, adata: "AnnData") -> np.ndarray:
    """By `var_names`, or by `gene_ids` if more match: scanpy names the genes of 10x by symbol."""
    candidates = [adata.var_names]
    if "gene_ids" in adata.var:
        candidates.append(pd.Index(adata.var["gene_ids"]))
    names = max(candidates, key=lambda ids: ids.isin(record.features).sum())
    genes = _positions(record.features, names, "var")
    if (genes < 0).all():
        raise InputError(
            f"None of the result's features ({listing(record.features, 3)}) is among the AnnData's "
            f"var_names ({listing(adata.var_names, 3)}). Give both the same kind of id."
        )
    return genes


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
    options, used = record.attrs["options"], genes >= 0
    scores = np.asarray(record.arrays["scores"][:])[cells]
    loadings = np.asarray(record.arrays["loadings"][:])[genes]
    scores[cells < 0], loadings[~used] = np.nan, 0
    adata.obsm["X_pca"], adata.varm["PCs"], adata.var["in_pca"] = scores, loadings, used
    if variable := bool(options.get("top_variable")):
        adata.var["highly_variable"] = used
    adata.uns["pca"] = {
        "params": {
            "zero_center": options["center"] in ("features", "both"),
            # Newer releases of scanpy's `ingest` read the first, and older ones the second.
            "mask_var": "highly_variable" if variable else "in_pca",
            "use_highly_variable": variable,
        },
        "variance": np.array(record.arrays["explained_variance"][:]),
        "variance_ratio": np.array(record.arrays["explained_variance_ratio"][:]),
    }


def _frame(sheet: pd.DataFrame) -> pd.DataFrame:
    columns = {str(name).replace("/", "_"): _storable(column) for name, column in sheet.items()}
    return pd.DataFrame(columns, _names(sheet.index))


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
