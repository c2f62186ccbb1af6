"""Whole jobs, from stored values to components, beside the same steps in memory.

`arrays` is a microarray collection that was converted once: probes averaged by gene, failed arrays
left out, quantile normalisation, ComBat by study, and variable genes. `cells` is scanpy's standard
recipe on counts. Each run has a process of its own, and its clock starts after the imports and
after a run on a small input, so that nobody is charged for compiling.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse

import vastpca
from benchmarks.collection import PROBES, write_table
from benchmarks.contestants import K, peak_memory
from benchmarks.measuring import header, line, warm
from benchmarks.workloads import WORKLOADS, Workload

STUDIES, GENES, VARIABLE_GENES = 200, 21_000, {"arrays": 5_000, "cells": 2_000}
Found = dict[str, Any]


def write_arrays(folder: Path, size: int, seed: int) -> None:
    """Studies with a shift and a scale for each probe, and one failed array in a hundred."""
    rng, per_study = np.random.default_rng(seed), max(size // STUDIES, 10)
    probes, tissues = [f"{number}_at" for number in range(PROBES)], rng.integers(0, 8, size)
    symbols = np.where(rng.random(PROBES) < 0.2, "", rng.integers(0, GENES, PROBES).astype(str))
    platform = pd.DataFrame({"ID": probes, "Gene symbol": [s and f"G{s}" for s in symbols]})
    platform.to_csv(folder / "platform.csv", index=False)
    sheet = pd.DataFrame({"sample": [f"GSM{at}" for at in range(size)], "tissue": tissues})
    sheet.assign(tissue="t" + sheet.tissue.astype(str)).to_csv(folder / "samples.csv", index=False)

    matrix = np.vstack(list(Workload("", size, PROBES).rows(seed)))
    profiles = rng.standard_normal((8, PROBES), "f4")
    with tempfile.TemporaryDirectory(dir=folder) as studies:
        for first in range(0, size, per_study):
            rows = slice(first, first + per_study)
            values = matrix[rows] + profiles[tissues[rows]] + rng.normal(0, 0.7, PROBES)
            values += (values - values.mean(axis=0)) * rng.normal(0, 0.15, PROBES)
            values[rng.random(len(values)) < 0.01, : PROBES // 2] = np.nan
            write_table(Path(studies, f"{first:06}.csv"), values, first)
        del matrix
        sheet_file, store = folder / "samples.csv", folder / "data.zarr"
        vastpca.convert(f"{studies}/*.csv", store, sheet=sheet_file, quiet=True, overwrite=True)


def write_cells(folder: Path, size: int, seed: int) -> None:
    rows = replace(WORKLOADS["genome"], samples=size).rows(seed)
    counts = scipy.sparse.vstack([scipy.sparse.csr_matrix(block) for block in rows])
    donors = pd.Categorical([f"d{at * 8 // size}" for at in range(size)])
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(counts, {"donor": donors}).write_h5ad(folder / "data.h5ad")


def ours(path: Path, **options: Any) -> Found:
    with tempfile.TemporaryDirectory(dir=path.parent) as output:
        result = vastpca.fit(path, K, output=f"{output}/pca.zarr", quiet=True, **options)
        return {
            "eigenvalues": result.explained_variance.to_numpy(),
            "genes": list(result.features),
            "reads": result.attrs.get("working_copy", {}).get("source_reads"),
        }


def our_arrays(folder: Path) -> Found:
    return ours(
        folder / "data.zarr",
        feature_sheet=folder / "platform.csv",
        match_by="Gene symbol",
        where="missing < 0.1",
        normalize="quantile",
        batch="file",
        protect="tissue",
        batch_method="combat",
        top_variable=VARIABLE_GENES["arrays"],
        memory="2GB",
    )


def our_cells(folder: Path) -> Found:
    return ours(
        folder / "data.h5ad",
        where="detected >= 200",
        where_features="detected >= 3",
        normalize="median",
        log="log1p",
        top_variable=VARIABLE_GENES["cells"],
        variable_by="dispersion",
        variable_within="donor",
        scale=True,
        clip=10,
    )


def pandas_arrays(folder: Path, combat: Callable[[pd.DataFrame, pd.DataFrame], Any]) -> Found:
    import xarray
    from sklearn.decomposition import PCA

    from vastpca.store.result import open_store

    store = folder / "data.zarr"
    table = xarray.open_zarr(store, chunks=None).X.to_pandas()
    sheet = open_store(str(store)).sheet[["file", "tissue"]]
    symbols = pd.read_csv(folder / "platform.csv", index_col=0)["Gene symbol"]
    table = table.T.groupby(symbols).mean().T
    table = table[table.isna().mean(axis=1) < 0.1]
    # This ignores ties, which is quicker than what limma and vastpca do.
    values = np.ascontiguousarray(table)
    order = values.argsort(axis=1)
    reference = np.take_along_axis(values, order, axis=1).mean(axis=0)
    np.put_along_axis(values, order, reference[None], axis=1)
    table = pd.DataFrame(values, table.index, table.columns)
    values = np.asarray(combat(table, sheet.loc[table.index].astype(str)))
    genes = np.argsort(-values.var(axis=0))[: VARIABLE_GENES["arrays"]]
    pca = PCA(K, svd_solver="randomized", random_state=0)
    pca.fit_transform(values[:, genes])
    return {"eigenvalues": pca.explained_variance_, "genes": list(table.columns[genes])}


def scanpy_combat(table: pd.DataFrame, sheet: pd.DataFrame) -> np.ndarray:
    import scanpy as sc

    adata = anndata.AnnData(table.to_numpy(), sheet.astype("category"))
    sc.pp.combat(adata, "file", covariates=["tissue"])
    return adata.X


def inmoose_combat(table: pd.DataFrame, sheet: pd.DataFrame) -> np.ndarray:
    from inmoose.pycombat import pycombat_norm

    return pycombat_norm(table.to_numpy().T, list(sheet.file), sheet[["tissue"]]).T


def scanpy_cells(folder: Path, **pca: Any) -> Found:
    import scanpy as sc

    adata = sc.read_h5ad(folder / "data.h5ad")
    sc.pp.filter_cells(adata, min_genes=200)
    sc.pp.filter_genes(adata, min_cells=3)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=VARIABLE_GENES["cells"], batch_key="donor")
    adata = adata[:, adata.var.highly_variable].copy()
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, K, **pca)
    return {"eigenvalues": adata.uns["pca"]["variance"], "genes": list(adata.var_names)}


# The writer, the usual and the small number of samples, and the contestants, with vastpca first.
JOBS: dict[str, tuple[Callable[..., None], int, int, dict[str, Callable[[Path], Found]]]] = {
    "arrays": (
        write_arrays,
        10_000,
        80,
        {
            "vastpca": our_arrays,
            "inmoose": partial(pandas_arrays, combat=inmoose_combat),
            "scanpy": partial(pandas_arrays, combat=scanpy_combat),
        },
    ),
    "cells": (
        write_cells,
        WORKLOADS["genome"].samples,
        2_500,
        {
            "vastpca": our_cells,
            "scanpy": scanpy_cells,
            "scanpy-gram": partial(scanpy_cells, svd_solver="covariance_eigh"),
        },
    ),
}


def prepared(job: str, size: int, arguments: argparse.Namespace) -> Path:
    folder = arguments.folder / f"seed-{arguments.seed}" / f"{job}-{size}"
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        JOBS[job][0](folder, size, arguments.seed)
        (folder / "complete").touch()
    return folder


def timed(contestant: Callable[[Path], Found], small: Path, folder: Path) -> Found:
    warnings.simplefilter("ignore")
    contestant(small)
    start = time.perf_counter()
    found = contestant(folder)
    return found | {"seconds": time.perf_counter() - start, "peak": peak_memory()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--samples", type=int, help="default: 10,000 arrays or 100,000 cells")
    parser.add_argument("--only", nargs="+", metavar="CONTESTANT", help="default: all")


def main(arguments: argparse.Namespace) -> None:
    _, usual, few, contestants = JOBS[arguments.job]
    small, folder = (
        prepared(arguments.job, n, arguments) for n in (few, arguments.samples or usual)
    )
    runs: dict[str, list[Found]] = {name: [] for name in arguments.only or contestants}
    for _ in range(arguments.repeats):
        for name, found in runs.items():
            warm(folder)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found.append(process.submit(timed, contestants[name], small, folder).result())

    header("Contestant", "Seconds", "Peak GB", "Reads", "Same genes", "Eigenvalue difference")
    first = next(iter(runs.values()))[0]
    for name, (one, *others) in runs.items():
        line(
            name,
            f"{statistics.median(run['seconds'] for run in (one, *others)):.1f}",
            f"{max(run['peak'] for run in (one, *others)) / 1e9:.1f}",
            one.get("reads") or "",
            f"{len(set(one['genes']) & set(first['genes'])):,} of {len(one['genes']):,}",
            f"{np.abs(one['eigenvalues'] / first['eigenvalues'] - 1).max():.0e}",
        )
