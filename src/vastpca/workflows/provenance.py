"""How a result came about, in JSON: enough to resume it, repeat it and project onto it."""

import hashlib
import shlex
import sys
from dataclasses import asdict
from typing import Any

from vastpca import __version__
from vastpca.collection.inputs import resolve_inputs
from vastpca.options import READ_OPTIONS, SPECS, Options, flag
from vastpca.sources.locations import expand, fingerprint, redacted
from vastpca.workflows.job import Job

# The options that decide the result, as opposed to where and how fast it is computed.
RECORDED_OPTIONS = [
    name
    for name, spec in SPECS.items()
    if spec.group in ("input", "preprocessing", "batch correction", "solver")
]
_PUBLIC_SETTINGS = ("anon", "endpoint_url", "requester_pays")
_LIBRARIES = ("numpy", "scipy", "pandas", "dask", "distributed", "zarr", "h5py", "numba", "pyarrow")


def identity(job: Job) -> dict[str, Any] | None:
    """What must be the same for a stopped run's passes to be reused."""
    if _locations(job) is None:
        return None  # Nothing tells whether an object in memory is still the same.
    options = job.options
    if any(not isinstance(sheet, str) for sheet in (*options.sheet, *options.feature_sheet)):
        return None
    # A sheet or a list of features may have changed under the same name.
    tables = options.paths(*READ_OPTIONS)
    tables += [given.feature_sheet for given in job.inputs if given.feature_sheet]
    chosen = repr((job.feature_ids, _locations(job)))
    return {
        "options": recorded_options(options),
        "inputs": job.fingerprints | job.runtime.call(_fingerprints, tables),
        "the selection of samples and features": hashlib.sha256(chosen.encode()).hexdigest(),
    }


def _fingerprints(tables: list[str]) -> dict[str, Any]:
    return {redacted(file): fingerprint(file) for table in set(tables) for file in expand(table)}


def provenance(job: Job) -> dict[str, Any]:
    loaded = [name for name in _LIBRARIES if name in sys.modules]
    return {
        "options": recorded_options(job.options),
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


def recorded_options(options: Options) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, str):
            return redacted(value) if "://" in value else value
        return value if isinstance(value, bool | int | float) else None

    return {name: plain(getattr(options, name)) for name in RECORDED_OPTIONS}


def _command(job: Job) -> str | None:
    """One that repeats the fit beside its output.

    None where part of the job was an object in memory, or a setting that has no flag.
    """
    options, inputs = job.options, _locations(job)
    values = recorded_options(options)
    is_object = (values[name] is None and getattr(options, name) is not None for name in values)
    if inputs is None or any(is_object):
        return None
    if any(isinstance(value, list) and None in value for value in values.values()):
        return None
    if options.manifest:  # It lists its own inputs, after those that were given beside it.
        listed = job.runtime.call(resolve_inputs, None, options)
        inputs = inputs[: len(inputs) - len(listed)]
    if any(len(entry) > 1 for entry in inputs):
        return None
    words = ["vastpca", "fit", *(entry["path"] for entry in inputs)]
    for name, value in (values | {"storage_options": _public_settings(options)}).items():
        for item in value if isinstance(value, list) else [value]:
            if item != getattr(Options, name):
                words += _spelled(flag(name), item)
    stem = redacted(options.output or "result").removesuffix(".zarr")
    return shlex.join([*words, "-o", f"{stem}-again.zarr"])


def _public_settings(options: Options) -> list[str]:
    """The storage options that are known to be no secret."""
    settings = (options.storage_options or {}).items()
    return [f"{key}={redacted(str(value))}" for key, value in settings if key in _PUBLIC_SETTINGS]


def _spelled(name: str, value: Any) -> list[str]:
    if value is True:
        return [name]
    # argparse would take a value such as -1e-05 for a flag.
    return [f"{name}={value}"] if str(value).startswith("-") else [name, str(value)]
