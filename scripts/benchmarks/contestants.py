"""Runs one contestant on one file in this process, and prints what it measured as JSON.

The clock starts after the imports, which every contestant gets in advance. It stops when vastpca
has written scores and loadings, and when a peer has the scores in memory.
"""

import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

K = 50
OUR_LIBRARIES = ["vastpca.api.jobs", "dask.threaded", "h5py", "numba", "scipy.linalg", "zarr"]
# Settings of the randomized peers: power iterations, and vectors beyond K.
RANDOMIZED = list(product(range(2, 9), (10, 30, 50, 100)))
Run = Callable[[], Any]


def vastpca(
    path: Path,
    workers: int = 0,
    worker_memory: str = "auto",
    forecast: bool = False,
    url: str | None = None,
    **options: Any,
) -> Run:
    import vastpca

    fit, output = vastpca.fit, tempfile.TemporaryDirectory(dir=path.parent)
    _import(OUR_LIBRARIES + ["aiohttp"] * bool(url))
    options = {"n_components": K, "output": f"{output.name}/pca.zarr", "quiet": True} | options
    if path.stem == "archive":
        options["samples"] = "columns"
    if workers:
        from distributed import Client

        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        limits = {"threads_per_worker": 1, "memory_limit": worker_memory}
        options["client"] = Client(n_workers=workers, **limits, **loopback)
        options["client"].run(_import, OUR_LIBRARIES)

    plan = vastpca.inspect(path, **options).plan if forecast else None

    def run() -> Any:
        with output:
            result = fit(url or path, **options)
            found = {"end": time.perf_counter(), "passes": result.passes, "solver": result.solver}
            found["copy"] = result.attrs["working_copy"]
            found["reads"] = found["copy"]["source_reads"]
            found["bytes_read"] = proc_field("io", "rchar")
            if plan:
                found |= {"planned_passes": plan.passes, "planned_peak": plan.memory}
                found["width"] = plan.method.krylov.width if plan.method.krylov else 0
            if workers:
                found["peak"] = max(options["client"].run(peak_memory).values())
            return found | {"eigenvalues": result.explained_variance}

    return run


def _import(modules: list[str]) -> None:
    for module in modules:
        import_module(module)


def _reader(path: Path, lazy: bool) -> Run:
    import anndata
    import dask.array
    import h5py
    import zarr

    def read() -> Any:
        if path.suffix == ".h5ad" and lazy:
            return anndata.experimental.read_elem_lazy(h5py.File(path)["X"], chunks=(20_000, -1))
        if path.suffix == ".h5ad":
            return anndata.read_h5ad(path).X
        stored = zarr.open(path, mode="r") if path.suffix == ".zarr" else h5py.File(path)["X"]
        (n, p), (height, width) = stored.shape, stored.chunks
        if lazy:
            return dask.array.from_array(stored, (height, p) if n >= p else (n, 5 * width))
        return stored[:].T.astype("f4") if path.stem == "archive" else stored[:]

    return read


def sklearn(path: Path, **settings: Any) -> Run:
    from sklearn.decomposition import PCA

    read, model = _reader(path, lazy=False), PCA(K, copy=False, random_state=0, **settings)
    return lambda: (model.fit_transform(read()), model.explained_variance_)[1]


def scranpy(path: Path) -> Run:
    import scranpy

    from vastpca.runtime.machine import cores

    read = _reader(path, lazy=False)

    def run() -> Any:
        genes = read().T
        # It takes only native dtypes, and 64-bit pointers.
        if isinstance(genes, np.ndarray):
            genes = genes.view("f4")
        else:
            genes.data, genes.indices = genes.data.view("f4"), genes.indices.view("i4")
            genes.indptr = genes.indptr.astype("i8")
        return scranpy.run_pca(genes, number=K, num_threads=cores())["variance_explained"]

    return run


def dask_ml(path: Path, **settings: Any) -> Run:
    from dask_ml.decomposition import PCA

    read, model = _reader(path, lazy=True), PCA(K, random_state=0, **settings)
    return lambda: (model.fit_transform(read()).compute(), model.explained_variance_)[1]


def dask_qr(path: Path, **settings: Any) -> Run:
    import dask.array

    read = _reader(path, lazy=True)

    def run() -> Any:
        matrix = read()
        matrix = matrix - matrix.mean(axis=0, dtype="f8").astype("f4").compute()
        svd = dask.array.linalg.svd_compressed
        left, singular_values, _ = svd(matrix, K, iterator="QR", seed=0, **settings)
        return dask.compute(left * singular_values, singular_values**2 / (len(matrix) - 1))[1]

    return run


def scanpy_dask(path: Path) -> Run:
    import scanpy

    read = _reader(path, lazy=True)

    def run() -> Any:
        cells = scanpy.AnnData(read())
        scanpy.pp.pca(cells, K, svd_solver="covariance_eigh")
        cells.obsm["X_pca"].compute()
        return cells.uns["pca"]["variance"]

    return run


CONTESTANTS: dict[str, tuple[Callable[..., Run], dict[str, Any]]] = {
    "vastpca": (vastpca, {}),
    "vastpca-1GB": (vastpca, {"memory": "1GB"}),
    "vastpca-2-workers": (vastpca, {"workers": 2}),
    "sklearn": (sklearn, {}),
    "sklearn-gram": (sklearn, {"svd_solver": "covariance_eigh"}),
    **{
        f"sklearn-{steps}+{extra}": (sklearn, {"iterated_power": steps, "n_oversamples": extra})
        for steps, extra in RANDOMIZED
    },
    "scranpy": (scranpy, {}),
    "scanpy-dask": (scanpy_dask, {}),
    **{
        f"dask-qr-{steps}+{extra}": (dask_qr, {"n_power_iter": steps, "n_oversamples": extra})
        for steps, extra in RANDOMIZED
    },
    "dask-ml": (dask_ml, {}),
    "dask-ml-exact": (dask_ml, {"svd_solver": "full"}),
}


def proc_field(file: str, name: str) -> int:
    fields = dict(line.split(":") for line in Path("/proc/self", file).read_text().splitlines())
    return int(fields[name].split()[0])


def peak_memory() -> int:
    """Unlike `ru_maxrss`, this does not start from the peak of the process that started us."""
    return proc_field("status", "VmHWM") * 1024


def main(name: str, path: str, extra: str = "{}") -> None:
    warnings.simplefilter("ignore")
    prepare, settings = CONTESTANTS[name]
    run = prepare(Path(path), **settings, **json.loads(extra))
    start = time.perf_counter()
    found = run()
    found = found if prepare is vastpca else {"eigenvalues": found, "end": time.perf_counter()}
    found["eigenvalues"] = np.asarray(found["eigenvalues"], float).tolist()
    measured = {"seconds": found.pop("end") - start, "peak": peak_memory(), "passes": None}
    print(json.dumps(measured | found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
