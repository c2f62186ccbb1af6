"""A job as a TOML file: its inputs, and any option by its name."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vastpca.errors import OptionError, listing
from vastpca.options import EXCLUSIVE, PATH_OPTIONS, SPECS, Options

_INPUT_KEYS = ("path", "log", "samples", "dataset", "feature_sheet")
_PATH_KEYS = {"path", "feature_sheet"}
_OTHER_NAMES = {"k": "n_components", "storage_option": "storage_options"}


def load_config(path: str | os.PathLike) -> tuple[list[Any], dict[str, Any]]:
    """The inputs (locations, or dicts with a `path`) and the options, with absolute paths."""
    file = Path(path).expanduser().absolute()
    try:
        with file.open("rb") as content:
            table = tomllib.load(content)
    except OSError as error:
        raise OptionError(f"Cannot read the --config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise OptionError(f"The --config file {path} is not TOML: {error}.") from None
    try:
        inputs = table.pop("inputs", [])
        inputs = inputs if isinstance(inputs, list) else [inputs]
        return [_input(item, file.parent) for item in inputs], _options(table, file.parent)
    except OptionError as error:
        raise OptionError(f"In {path}: {error}") from None


def merged(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, less those that a given option replaces or excludes, and the given."""
    given = {name: value for name, value in given.items() if value is not None}
    displaced = {name for group in EXCLUSIVE if given.keys() & set(group) for name in group}
    return {name: value for name, value in config.items() if name not in displaced} | given


def _options(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        name = _OTHER_NAMES.get(name, name)
        if name in options:
            raise OptionError(f"{name} is set twice. Keep one.")
        if name not in PATH_OPTIONS or (name, value) == ("scratch", "none"):
            options[name] = value
        elif SPECS[name].repeats and isinstance(value, list):
            options[name] = [_located(item, folder) for item in value]
        else:
            options[name] = _located(value, folder)
    Options.of(**options)
    return options


def _input(item: Any, folder: Path) -> Any:
    if isinstance(item, str):
        return _located(item, folder)
    if isinstance(item, dict) and (unknown := [key for key in item if key not in _INPUT_KEYS]):
        raise OptionError(
            f"An input has {listing(map(repr, unknown))}, but takes only {listing(_INPUT_KEYS)}. "
            "Options belong above the first [[inputs]]."
        )
    if not (isinstance(item, dict) and isinstance(item.get("path"), str)):
        raise OptionError('Each of the inputs must be a path, or a table with path = "...".')
    return item | {key: _located(item[key], folder) for key in item.keys() & _PATH_KEYS}


def _located(value: Any, folder: Path) -> Any:
    is_path = isinstance(value, str) and "://" not in value
    return str(folder / Path(value).expanduser()) if is_path else value
