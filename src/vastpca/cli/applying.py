"""The commands that use a result on data: project, correct, impute and reconstruct."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vastpca
from vastpca.cli.arguments import add_options, given_options, list_of
from vastpca.cli.questions import print_table
from vastpca.errors import OptionError
from vastpca.options import LOGS, PROJECT_OPTIONS

if TYPE_CHECKING:
    from vastpca.api.result import Result

_MOVED = "the fitted data, if it is no longer where the result says"


def register(commands: Any) -> None:
    parser = _command(commands, _project, "project", "scores of new samples", "SCORES")
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="a file, store, glob or URL")
    parser.add_argument("-k", "--n-components", type=int, metavar="N", help="default: all")
    parser.add_argument(
        "--log",
        choices=(*LOGS, "none"),
        help="in place of the fit's; none takes the data as normalised and logged already",
    )
    parser.add_argument("--missing", metavar="mean|drop|lowrank|error", help="default: the fit's")
    add_options(parser, set(PROJECT_OPTIONS) - {"log", "missing", "output", "overwrite"})

    parser = _command(commands, _correct, "correct", "the data less components or a batch", "DATA")
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=_MOVED)
    parser.add_argument(
        "--remove-pcs", **list_of("PC", "the components to take out: 1 3, or PC1,PC3")
    )
    parser.add_argument("--batch", **list_of("COLUMN", "the sheet columns to regress out"))
    parser.add_argument("--protect", **list_of("COLUMN", "the sheet columns whose effects stay"))
    add_options(parser, ["batch_method", "sheet"])
    parser.add_argument(
        "--categorical", **list_of("COLUMN", "numbers that are codes for categories")
    )
    parser.add_argument("--numeric", **list_of("COLUMN", "whole numbers that are quantities"))
    add_options(parser, ["resources"])

    parser = _command(commands, _impute, "impute", "the data with missing values estimated", "DATA")
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=_MOVED)
    add_options(parser, ["resources"])

    about = "the data as its first components give it back"
    parser = _command(commands, _reconstruct, "reconstruct", about, "DATA")
    parser.add_argument("-k", "--n-components", type=int, metavar="N", help="default: all")
    add_options(parser, ["resources"])


def _command(
    commands: Any, apply: Callable[..., Any], name: str, about: str, output: str
) -> ArgumentParser:
    parser = commands.add_parser(name, help=about, description=about)
    parser.add_argument("result", metavar="RESULT", help="the store that fit wrote")
    parser.add_argument(
        "-o", "--output", metavar=output, help="a Zarr store, or a .tsv, .csv or .xlsx table"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace it if it exists")
    parser.set_defaults(run=lambda given: _run(apply, given))
    return parser


def _run(apply: Callable[..., Any], given: Namespace) -> None:
    if given.output is None and apply is not _project:
        raise OptionError("There is nowhere to write. Add -o NAME.zarr.")
    options = given_options(given) | {"output": None if given.output == "-" else given.output}
    outcome = apply(vastpca.open_result(given.result), given, options)
    notes = outcome.notes if hasattr(outcome, "__fspath__") else outcome.attrs["notes"]
    for note in notes:
        print(note, file=sys.stderr if given.output == "-" else None)
    if given.output == "-":
        from vastpca.store.files import write_delimited

        write_delimited(outcome, sys.stdout.buffer)
    elif given.output is None:
        print_table(outcome)
    else:
        from vastpca.sources.locations import redacted

        print(f"Wrote {redacted(given.output)}")


def _project(result: "Result", given: Namespace, options: dict[str, Any]) -> Any:
    return result.project(given.inputs or None, **options)


def _correct(result: "Result", given: Namespace, options: dict[str, Any]) -> Any:
    names = ("batch", "protect", "categorical", "numeric")
    options |= {name: getattr(given, name) for name in names}
    components = given.remove_pcs or None
    return result.correct(remove_pcs=components, data=given.inputs or None, **options)


def _impute(result: "Result", given: Namespace, options: dict[str, Any]) -> Any:
    return result.impute(data=given.inputs or None, **options)


def _reconstruct(result: "Result", given: Namespace, options: dict[str, Any]) -> Any:
    if given.output == "-":
        raise OptionError("A reconstruction goes to a file. Add -o NAME.zarr.")
    return result.reconstruct(**options)
