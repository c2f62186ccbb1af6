"""Every option, declared once: flags, keyword arguments and config keys all come from here."""

import difflib
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import reduce
from typing import Any

from vastpca.errors import OptionError

DEFAULT_COMPONENTS = 50
LOGS = ("log2", "log2p1", "log1p", "logit")
AXES = ("rows", "columns")


def _integer(least: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not (whole or str(value).isdecimal()) or int(value) < least:
            raise ValueError(f"a whole number of at least {least}")
        return int(value)

    return parse


def _number(above: float = -math.inf, up_to: float = math.inf) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if isinstance(value, bool) or not (above < number <= up_to and math.isfinite(number)):
            limit = f" and at most {up_to:g}" if up_to < math.inf else ""
            least = f" above {above:g}" if above > -math.inf else ""
            raise ValueError(f"a number{least}{limit}")
        return number

    return parse


def _size(value: Any) -> int:
    found = re.fullmatch(r"([\d.]+(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not found or found[1].count(".") > 1 or not found[1].strip(".0"):
        raise ValueError("a size such as 700MB or 4GiB")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text")
    return os.fspath(value)


def _path_or_object(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _total(value: Any) -> float | str:
    try:
        return value if value in ("median", "quantile") else _number(0)(value)
    except ValueError as expected:
        raise ValueError(f"{expected}, median or quantile") from None


def _each(parse: Callable[[Any], Any]) -> Callable[[Any], tuple]:
    """For an option that may be given once or several times."""
    return lambda value: tuple(map(parse, value if isinstance(value, list | tuple) else [value]))


def _settings(value: Any) -> dict[str, Any]:
    """A table, or KEY=VALUE words in which a dot in the key nests."""
    if isinstance(value, Mapping):
        return dict(value)
    table: dict[str, Any] = {}
    for word in _each(_text)(value):
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise ValueError("KEY=VALUE")
        *outer, last = key.split(".")
        inner = reduce(lambda level, name: level.setdefault(name, {}), outer, table)
        switch = {"true": True, "false": False}.get(text.lower(), text)
        inner[last] = json.loads(text) if text.startswith(("{", "[")) else switch
    return table


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a table of settings")
    return dict(value)


@dataclass(frozen=True)
class Spec:
    """How one option is checked and shown. Without a metavar or choices it is a switch."""

    group: str
    help: str
    parse: Callable[[Any], Any] = _text
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    short: str | None = None
    on_command_line: bool = True
    # Filling, centring and scaling belong to a fit: converted values must stand alone.
    converts: bool = True
    repeats: bool = False
    common: bool = False  # It leads the help.
    needs: str | None = None  # the option without which it would do nothing
    flag: str | None = None  # if that is not its name
    secret: bool = False  # Its value is never shown.


def _option(default: Any, group: str, help: str, *args: Any, **kwargs: Any) -> Any:
    spec = Spec(group, help, *args, **kwargs)
    return field(default=default, repr=not spec.secret, metadata={"spec": spec})


@dataclass(frozen=True)
class Options:
    """The checked options of one job. Build it with `Options.of`."""

    # fmt: off
    dataset: str | None = _option(
        None, "input", "which array, layer or genome in the file", metavar="PATH")
    samples: str | None = _option(
        None, "input", "where the samples lie, as h5py, zarr or a text editor shows the matrix",
        choices=AXES, common=True)
    columns: tuple[str, ...] = _option(
        (), "input", "the columns of a table that hold values; what one * matches is the id",
        _each(_text), "GLOB", repeats=True)
    ignore_columns: tuple[str, ...] = _option(
        (), "input", "the columns of a table that hold no values", _each(_text), "GLOB",
        repeats=True)
    sample_labels: str | None = _option(
        None, "input", "the array or column that holds the sample ids", metavar="NAME")
    feature_labels: str | None = _option(
        None, "input", "the array or column that holds the feature ids", metavar="NAME")
    prefix_ids: bool = _option(
        False, "input", "put each file's name before its sample ids, as in run1.h5:AAAC-1", _switch)
    sheet: tuple[Any, ...] = _option(
        (), "input", "sample annotations (CSV, TSV or xlsx), joined by sample id",
        _each(_path_or_object), "FILE", repeats=True, common=True)
    feature_sheet: tuple[Any, ...] = _option(
        (), "input", "feature annotations, such as a GEO platform file, joined by feature id",
        _each(_path_or_object), "FILE", repeats=True)
    match_by: str | None = _option(
        None, "input", "match features by this column of the feature sheets, such as symbols",
        metavar="COLUMN")
    manifest: str | None = _option(
        None, "input", "a table of inputs: path, and log, samples, dataset or feature_sheet",
        metavar="FILE")
    join: str = _option(
        "intersection", "input", "which features a collection keeps",
        choices=("intersection", "union"))
    duplicates: str | None = _option(
        None, "input", "how to merge repeated feature ids",
        choices=("mean", "first", "most-variable"))
    absent_chunks: str = _option(
        "error", "input", "stop at a chunk that was never written, or read its fill value",
        choices=("error", "fill"))
    where: str | None = _option(
        None, "input", "keep the samples whose sheet row meets this condition", metavar="EXPR")

    where_features: str | None = _option(
        None, "preprocessing", "keep the features that meet this condition, such as detected >= 3",
        metavar="EXPR")
    normalize: float | str | None = _option(
        None, "preprocessing", "give each sample this total, the median one, or the same quantiles",
        _total, "TOTAL|median|quantile", common=True)
    floor: float | None = _option(
        None, "preprocessing", "raise smaller values to this one, before the log", _number(), "X")
    log: str | None = _option(None, "preprocessing", "take logarithms", choices=LOGS, common=True)
    batch: tuple[str, ...] = _option(
        (), "batch correction", "the sheet column whose effect is removed", _each(_text), "COLUMN",
        repeats=True)
    protect: tuple[str, ...] = _option(
        (), "batch correction", "a sheet column whose effect stays", _each(_text), "COLUMN",
        repeats=True, needs="batch")
    batch_method: str = _option(
        "regress", "batch correction", "as limma's removeBatchEffect, sva's ComBat, or z-scores",
        choices=("regress", "combat", "standardize"), needs="batch")
    categorical: tuple[str, ...] = _option(
        (), "batch correction", "a column of numbers that are codes for categories", _each(_text),
        "COLUMN", repeats=True, needs="batch")
    numeric: tuple[str, ...] = _option(
        (), "batch correction", "a column of whole numbers that are quantities", _each(_text),
        "COLUMN", repeats=True, needs="batch")
    features: Any = _option(
        None, "preprocessing", "keep the features listed in this file", _path_or_object, "FILE")
    top_variable: int | None = _option(
        None, "preprocessing", "keep the N most variable features", _integer(1), "N",
        common=True)
    variable_by: str = _option(
        "variance", "preprocessing", "rank features by variance, or as scanpy does for counts",
        choices=("variance", "dispersion", "seurat_v3"), needs="top_variable")
    variable_within: str | None = _option(
        None, "preprocessing", "rank features within each group of this sheet column",
        metavar="COLUMN", needs="top_variable")
    transpose: bool = _option(
        False, "preprocessing", "take features as the points and samples as the dimensions",
        _switch, converts=False)
    missing: str = _option(
        "mean", "preprocessing", "what to do with missing values",
        choices=("mean", "drop", "lowrank", "error"), converts=False)
    center: str = _option(
        "features", "preprocessing", "whose means to subtract",
        choices=("features", "samples", "both", "none"), converts=False)
    scale: bool = _option(
        False, "preprocessing", "divide each feature by its standard deviation", _switch,
        converts=False, common=True)
    scale_by: str = _option(
        "sd", "preprocessing", "the standard deviation: as measured, or as expected of dosages",
        choices=("sd", "binomial"), converts=False)
    clip: float | None = _option(
        None, "preprocessing", "limit scaled values to this many standard deviations", _number(0),
        "X", converts=False, needs="scale")
    weights: str | None = _option(
        None, "preprocessing", "each feature's weight: a feature sheet column, or cos(latitude)",
        metavar="COLUMN|coslat", converts=False)

    n_components: int | None = _option(
        None, "solver", f"how many components (default: {DEFAULT_COMPONENTS}, or all that exist)",
        _integer(1), "N", short="-k", common=True)
    variance: float | None = _option(
        None, "solver", "keep the fewest components that explain this share of the variance",
        _number(0, 1), "FRACTION")
    solver: str = _option(
        "auto", "solver", "the method", choices=("auto", "gram", "tsqr", "randomized"))
    tol: float = _option(
        1e-5, "solver", "the largest relative error of any eigenvalue", _number(1e-14, 1), "T")
    seed: int = _option(0, "solver", "the seed of the random start", _integer(0), "N")

    memory: int | None = _option(
        None, "resources", "the peak memory of the process, such as 4GB", _size, "SIZE",
        common=True)
    threads: int | None = _option(
        None, "resources", "local threads (default: one a core)", _integer(1), "N")
    workers: int | None = _option(
        None, "resources", "start this many local worker processes", _integer(1), "N")
    scheduler: str | None = _option(
        None, "resources", "run on the Dask scheduler at this address", metavar="ADDRESS")
    scheduler_file: str | None = _option(
        None, "resources", "run on the Dask scheduler that wrote this file", metavar="FILE")
    cluster: dict[str, Any] | None = _option(
        None, "resources", "start a dask-jobqueue cluster", _table, on_command_line=False)
    timeout: float = _option(
        60.0, "resources", "how long to wait for a scheduler or workers", _number(0), "SECONDS")
    scratch: str | None = _option(
        None, "resources", "a folder for temporary files; none forbids a working copy on disk",
        metavar="DIR|none")
    storage_options: dict[str, Any] | None = _option(
        None, "resources", "a setting of object storage, for fsspec, such as anon=true", _settings,
        "KEY=VALUE", repeats=True, flag="--storage-option", secret=True)
    quiet: bool = _option(False, "resources", "show no progress", _switch)

    output: str | None = _option(
        None, "writing", "the Zarr store to write", metavar="PATH", short="-o", common=True)
    overwrite: bool = _option(False, "writing", "replace what vastpca wrote there before", _switch)
    resume: bool = _option(
        False, "writing", "continue a run that was stopped", _switch, converts=False)
    append: bool = _option(
        False, "appending", "add the inputs to a store that convert wrote before", _switch)
    # fmt: on

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check and convert what a user gave. None stands for the default."""
        for name in given.keys() - SPECS.keys():
            close = difflib.get_close_matches(name, SPECS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "See `vastpca fit --help`."
            raise OptionError(f"There is no option {name!r}. {hint}")
        chosen = {name: _checked(name, value) for name, value in given.items() if value is not None}
        for rivals in EXCLUSIVE:
            if len(clash := [flag(name) for name in rivals if name in chosen]) > 1:
                raise OptionError(f"{' and '.join(clash)} exclude each other. Give one of them.")
        if "scale_by" in chosen and (chosen["scale_by"] != "sd" or "scale" not in chosen):
            chosen["scale"] = True
        for name, value in chosen.items():
            if (
                (needs := SPECS[name].needs)
                and value != getattr(cls, name)
                and not chosen.get(needs)
            ):
                raise OptionError(
                    f"{flag(name)} does nothing without {flag(needs)}. Add that, or leave it out."
                )
        return cls(**chosen)

    def paths(self, *names: str) -> list[str]:
        """The locations among the values of these options."""
        values = ((getattr(self, name), SPECS[name].repeats) for name in names)
        items = (item for value, repeats in values for item in (value if repeats else [value]))
        return [item for item in items if isinstance(item, str)]


SPECS: dict[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options)}
READ_OPTIONS = ("sheet", "feature_sheet", "manifest", "features")
PATH_OPTIONS = (*READ_OPTIONS, "scheduler_file", "scratch", "output")
CONVERT_OPTIONS = tuple(
    name for name, spec in SPECS.items() if spec.converts and spec.group != "solver"
)
APPLY_OPTIONS = (
    *(name for name, spec in SPECS.items() if spec.group == "resources"),
    *("seed", "output", "overwrite"),
)
PROJECT_OPTIONS = (
    *(name for name, spec in SPECS.items() if spec.group in ("input", "resources")),
    *("log", "missing", "output", "overwrite"),
)
EXCLUSIVE = (("n_components", "variance"), ("scheduler", "scheduler_file", "workers", "cluster"))


def flag(name: str) -> str:
    """The command-line spelling of an option."""
    return (name in SPECS and SPECS[name].flag) or "--" + name.replace("_", "-")


def _checked(name: str, value: Any) -> Any:
    spec = SPECS[name]
    try:
        if spec.choices and value not in spec.choices:
            raise ValueError("one of " + ", ".join(spec.choices))
        return spec.parse(value)
    except ValueError as expected:
        shown = "" if spec.secret else f" is {value!r}, but"
        raise OptionError(f"{flag(name)}{shown} must be {expected}.") from None
