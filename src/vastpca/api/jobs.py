"""The functions that read data: fit, inspect and convert."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from vastpca import config as configuration
from vastpca.api.keywords import with_options
from vastpca.api.result import Result
from vastpca.errors import OptionError, listing
from vastpca.options import CONVERT_OPTIONS, Options, flag
from vastpca.workflows import convert as converting
from vastpca.workflows import fit as fitting
from vastpca.workflows import inspect as inspecting
from vastpca.workflows.delivery import Conversion
from vastpca.workflows.job import open_job

if TYPE_CHECKING:
    from vastpca.option_types import ConvertOptions, FitOptions

Config = str | os.PathLike | None


@with_options
def fit(
    data: Any = None,
    n_components: int | None = None,
    *,
    client: Any = None,
    config: Config = None,
    **options: "Unpack[FitOptions]",
) -> Result:
    """Run a PCA, in bounded memory, on this machine's threads or on a Dask cluster.

    `data` is a path, glob or URL; a NumPy, SciPy sparse, Dask, Zarr, h5py, xarray, pandas or
    AnnData object; or a list of them, whose samples are stacked. `n_components` is 50 by
    default, or all that exist. Options, such as `output="pca.zarr"` or `memory="1GB"`, win over
    those in the TOML file `config`. Without `client`, the active Dask client is used, if any.
    """
    data, given = _settings(data, config, n_components=n_components, **options)
    with open_job(data, _fit_options(given), client) as job:
        record = fitting.fit(job)
    # The store names inputs on disk; objects in memory can only be remembered here.
    return Result(record, data if record.attrs["input_locations"] is None else None)


class Inspection(inspecting.Inspection):
    """What `inspect` found. Print it, or see its `plan`, `values` and `summary()`."""

    __repr__ = inspecting.Inspection.__str__

    def _repr_html_(self) -> str:
        from vastpca.report.html.notebook import table_html

        return table_html(self.rows())


@with_options
def inspect(
    data: Any = None,
    n_components: int | None = None,
    *,
    values: bool = False,
    client: Any = None,
    config: Config = None,
    **options: "Unpack[FitOptions]",
) -> Inspection:
    """What `fit` would understand and do, with the same arguments. Nothing is written.

    `values` reads the data once, for each file's range and count of missing values.
    """
    data, given = _settings(data, config, n_components=n_components, **options)
    with open_job(data, replace(_fit_options(given), output=None), client) as job:
        return Inspection(**vars(inspecting.inspect(job, values)))


@with_options
def convert(
    data: Any = None,
    output: str | os.PathLike | None = None,
    *,
    client: Any = None,
    config: Config = None,
    **options: "Unpack[ConvertOptions]",
) -> Conversion:
    """Write any input or collection as one labelled Zarr store, in bounded memory.

    With `append=True`, the inputs that the store at `output` lacks are added to it, through the
    steps that it was written with. Options in the TOML file `config` that only a fit takes are
    ignored.
    """
    data, given = _settings(data, config, output=output, **options)
    # As for `project`, "none" says that the new samples are on the store's scale already.
    log = given.pop("log") if given.get("append") and given.get("log") == "none" else None
    Options.of(**given)  # A misspelt name gets its hint.
    if unused := [flag(name) for name in options if name not in CONVERT_OPTIONS]:
        raise OptionError(f"convert does not take {listing(unused)}. Give that to fit.")
    given = {name: value for name, value in given.items() if name in CONVERT_OPTIONS}
    checked = Options.of(**given)
    if checked.output is None:
        raise OptionError("There is nowhere to write. Add -o NAME.zarr.")
    if checked.append:
        from vastpca.workflows.append import append

        if appended := append(data, checked, given | ({"log": log} if log else {}), client):
            return appended
    with open_job(data, replace(checked, append=False), client) as job:
        return converting.convert(job)


def _settings(data: Any, config: Config, **given: Any) -> tuple[Any, dict[str, Any]]:
    inputs, configured = ([], {}) if config is None else configuration.load_config(config)
    return inputs or None if data is None else data, configuration.merged(configured, given)


def _fit_options(given: dict[str, Any]) -> Options:
    if (options := Options.of(**given)).append:
        raise OptionError("A fit cannot be appended to. Give --append to convert, and fit again.")
    return options
