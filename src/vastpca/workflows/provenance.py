"""How a result came about, in JSON: enough to resume it, repeat it and project onto it."""

import hashlib
import shlex
import sys
from dataclasses import asdict
from typing import Any

from vastpca import __version__
from vastpca.options import SPECS, Options, flag
from vastpca.sources.locations import redacted
from vastpca.workflows.job import Job

# The options that decide the result, as opposed to where and how fast it is computed.
RECORDED_OPTIONS = [
    name
    for name, spec in SPECS.items()
    if spec.group in ("input", "preprocessing", "batch correction", "solver")
]
_LIBRARIES = ("numpy", "scipy", "pandas", "dask", "distributed", "zarr", "h5py", "numba", "pyarrow")


def identity(job: Job) -> dict[str, Any] | None:
    """What must be the same for a stopped run's passes to be reused."""
    if _locations(job) is None:
        return None  # Nothing tells whether an object in memory is still the same.
    # A sheet or a list of features may have changed under the same name.
    samples = list(job.dataset.samples) if job.options.where else None
    chosen = repr((samples, job.feature_ids, [(i.log, i.samples, i.dataset) for i in job.inputs]))
    return {
        "options": _options(job.options),
        "inputs": job.fingerprints,
        "the selection of samples and features": hashlib.sha256(chosen.encode()).hexdigest(),
    }


def provenance(job: Job) -> dict[str, Any]:
    loaded = [name for name in _LIBRARIES if name in sys.modules]
    return {
        "options": _options(job.options),
        "inputs": [asdict(part) for part in job.dataset.parts],
        "input_locations": _locations(job),
        "fingerprints": job.fingerprints,
        "command": _command(job),
        "versions": {"vastpca": __version__}
        | {name: sys.modules[name].__version__ for name in loaded},
    }


def _locations(job: Job) -> list[dict[str, str]] | None:
    """The inputs without credentials, or None if one was an object in memory."""
    described = [described for given in job.inputs if (described := given.as_json())]
    if len(described) < len(job.inputs):
        return None
    return [entry | {"path": redacted(entry["path"])} for entry in described]


def _options(options: Options) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, str):
            return redacted(value) if "://" in value else value
        return value if isinstance(value, bool | int | float) else None

    return {name: plain(getattr(options, name)) for name in RECORDED_OPTIONS}


def _command(job: Job) -> str | None:
    """None where part of the job was an object in memory, or a setting that has no flag."""
    options, inputs = job.options, _locations(job)
    objects = any(
        not isinstance(x, str | None)
        for x in (*options.sheet, *options.feature_sheet, options.features)
    )
    if objects or inputs is None:
        return None
    words = ["vastpca", "fit"]
    if not options.manifest:
        if any(len(entry) > 1 for entry in inputs):
            return None
        words += [entry["path"] for entry in inputs]
    for name, value in _options(options).items():
        if isinstance(value, list):
            words += [word for item in value for word in (flag(name), item)]
        elif value != getattr(Options, name):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join([*words, "-o", redacted(options.output or "result.zarr")])
