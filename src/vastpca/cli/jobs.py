"""The commands that read data: fit, inspect and convert."""

import argparse
import json
from typing import Any

import vastpca
from vastpca.cli.arguments import add_options, given_options
from vastpca.config import load_config
from vastpca.errors import OptionError
from vastpca.options import CONVERT_OPTIONS

_FIT_GROUPS = ("input", "preprocessing", "batch correction", "solver", "resources")


def register(commands: Any) -> None:
    fit = _command(commands, "fit", "run a PCA and write its result store", _fit)
    add_options(fit, ("writing", *_FIT_GROUPS))

    inspect = _command(commands, "inspect", "show what was understood, and the plan", _inspect)
    inspect.add_argument(
        "--values", action="store_true", help="read the data, for its range and missing values"
    )
    add_options(inspect, _FIT_GROUPS)

    convert = _command(commands, "convert", "write the inputs as one Zarr store", _convert)
    add_options(convert, CONVERT_OPTIONS)


def _command(commands: Any, name: str, purpose: str, run: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        usage="%(prog)s INPUT... [options]",
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
    )
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="a file, store, glob or URL")
    parser.add_argument("--config", metavar="JOB.toml", help="inputs and options; flags win")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=run)
    return parser


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"data": arguments.inputs or None, "config": arguments.config} | given_options(arguments)


def _require_output(arguments: argparse.Namespace) -> None:
    if not (
        arguments.output or (arguments.config and "output" in load_config(arguments.config)[1])
    ):
        raise OptionError("There is nowhere to write. Add -o NAME.zarr.")


def _show(outcome: Any, arguments: argparse.Namespace) -> None:
    print(json.dumps(outcome.summary(), indent=2) if arguments.json else outcome)


def _fit(arguments: argparse.Namespace) -> None:
    _require_output(arguments)
    _show(vastpca.fit(**_keywords(arguments)), arguments)


def _inspect(arguments: argparse.Namespace) -> None:
    _show(vastpca.inspect(**_keywords(arguments), values=arguments.values), arguments)


def _convert(arguments: argparse.Namespace) -> None:
    _show(vastpca.convert(**_keywords(arguments)), arguments)
