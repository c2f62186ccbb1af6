"""The commands that print a table about a result, or write it to a file."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vastpca
from vastpca.cli.arguments import add_options, given_options, list_of
from vastpca.errors import InputError, OptionError
from vastpca.options import SPECS

if TYPE_CHECKING:
    import pandas as pd

    from vastpca.api.result import Result
    from vastpca.store.record import Record

_ROWS, _COLUMNS, _CELL_WIDTH = 30, 10, 120
_COMPONENTS_PRINTED = 3
_MIN_PAIRS, _MAX_PAIRS = 5, 30  # `associate` prints its significant pairs, within these limits.


def register(commands: Any) -> None:
    add = _command(commands, _show, "show", "variance explained, and how many components to keep")
    add("--fraction", type=float, default=0.9, help="the share of variance to keep (default: 0.9)")
    add("--rules", action="store_true", help="only the table of how many components to keep")
    add("--json", action="store_true", help="print the facts of the fit as JSON")
    add("--permutations", type=int, metavar="N", help="add parallel analysis, which reads the data")
    _add_data_options(commands.choices["show"])

    add = _command(commands, _top, "top", "the strongest features at both ends of components")
    add("--components", **list_of("PC", f"default: print {_COMPONENTS_PRINTED}, write all"))
    add("-n", type=int, default=10, help="features at each end (default: 10)")
    add("--sample", metavar="ID", help="this sample's scores by feature, which reads its data")
    _add_data_options(commands.choices["top"])

    add = _command(commands, _associate, "associate", "components against the sample sheet")
    add("--sheet", metavar="FILE", help="annotations beside those stored, joined by sample id")
    add("--categorical", **list_of("COLUMN", "numbers that are codes for categories"))
    add("--numeric", **list_of("COLUMN", "numbers that are quantities despite a name like batch"))
    add("--confounding", action="store_true", help="only the table of columns against columns")

    add = _command(commands, _outliers, "outliers", "samples that stand out, and why")
    add("-k", "--n-components", type=int, metavar="N", help="default: sqrt(n) - 1, at most 10")
    add("--alpha", type=float, default=0.05, help="the chance of any false alarm (default: 0.05)")
    add("--dominated", action="store_true", help="only the components that one sample dominates")

    add = _command(commands, _enrich, "enrich", "gene sets against the loadings")
    add("--sets", metavar="FILE.gmt", required=True, help="gene sets or regulators' targets")
    add("--components", **list_of("PC", "default: all"))
    add("--min-size", type=int, default=3, metavar="N", help="skip smaller sets (default: 3)")
    add("--unsigned", action="store_true", help="find sets that have members at both ends")
    add("--activity", action="store_true", help="give each set's activity in each sample instead")
    add("--only", **list_of("SET", "give the activity of these sets"))

    add = _command(commands, _phases, "phases", "order samples or features along a cycle")
    add("--components", **list_of("PC", "the two that span the cycle (default: 1,2)"))
    add("--axis", choices=("samples", "features"), default="samples", help="default: samples")

    add = _command(commands, _export, "export", "a table for R or Excel, or an .h5ad for scanpy")
    add(
        "--table",
        default="scores",
        metavar="NAME",
        help="scores (default), annotated-scores, whitened-scores, loadings, variance, features, "
        "sheet, eigengenes, eigenarrays, or feature- or sample- with correlations, contributions "
        "or cos2",
    )


def _command(
    commands: Any, answer: Callable[["Result", Namespace], None], name: str, about: str
) -> Callable[..., Any]:
    parser: ArgumentParser = commands.add_parser(name, help=about, description=about)
    parser.add_argument("result", metavar="RESULT", help="the store that fit wrote")
    parser.add_argument(
        "-o",
        "--output",
        metavar="TABLE",
        help="write the whole table as .tsv, .csv or .xlsx; - sends TSV to standard output",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.set_defaults(run=lambda given: answer(vastpca.open_result(given.result), given))
    return parser.add_argument


def _add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("--data", nargs="+", metavar="INPUT", help="the fitted data, if it moved")
    add_options(parser, ["resources"])


def _data_options(given: Namespace) -> dict[str, Any]:
    typed = given_options(given).items()
    return {"data": given.data} | {k: v for k, v in typed if SPECS[k].group == "resources"}


def _show(result: "Result", given: Namespace) -> None:
    from vastpca.analysis.summary import describe

    rules = result.retention(given.fraction, given.permutations, **_data_options(given))
    if given.json:
        print(json.dumps(result.summary(), indent=2))
    if given.rules or given.output:
        as_rules = given.rules or given.permutations
        _deliver(rules if as_rules else result.variance_table(), given, result.record)
    elif not given.json:
        print(describe(result.record, rows=20), "\nHow many components to keep", sep="\n")
        print_table(rules)


def _top(result: "Result", given: Namespace) -> None:
    if given.sample is not None:
        _explain(result, given)
        return
    if given.output:
        _deliver(result.top_features(given.components or None, given.n), given, result.record)
        return
    components = given.components or result.record.components[:_COMPONENTS_PRINTED]
    for name, table in result.top_features(components, given.n).groupby("component", sort=False):
        print(result.recipe(name))
        print_table(table.drop(columns="component"), rows=len(table))
        print()


def _explain(result: "Result", given: Namespace) -> None:
    if len(given.components) > 1:
        raise OptionError("--sample explains one score at a time. Name one of --components.")
    (component,) = given.components or [1]
    table = result.explain(given.sample, component, **_data_options(given))
    if given.output:
        _deliver(table, given, result.record)
    else:
        print(f"The score of {given.sample} is {table.term.sum():.4g}, the sum of these terms:")
        print_table(table, rows=2 * given.n)


def _associate(result: "Result", given: Namespace) -> None:
    columns = given.sheet, given.categorical, given.numeric
    if given.confounding:
        _deliver(result.confounding(*columns), given, result.record)
        return
    table = result.associate(*columns)
    if table.empty:
        raise InputError("No sheet column can be tested. Give annotations with --sheet.")
    if given.output:
        _deliver(table, given, result.record)
        return
    for note in table.attrs.get("notes", ()):
        print(note, file=sys.stderr)
    significant = (table.q < 0.05).sum()
    print(f"{significant} of {len(table)} pairs have a false discovery rate (q) below 5%.")
    ranked = table.sort_values(["p", "r2"], ascending=[True, False])
    print_table(ranked, rows=min(max(significant, _MIN_PAIRS), _MAX_PAIRS))
    confounded = result.confounding(*columns).query("confounded != 'no'")
    if len(confounded):
        print("\nColumns that are confounded with each other")
        print_table(confounded)


def _outliers(result: "Result", given: Namespace) -> None:
    if given.dominated:
        _deliver(result.dominated_components(), given, result.record)
        return
    table = result.outliers(given.n_components, given.alpha)
    if given.output:
        _deliver(table, given, result.record)
        return
    limits = f"{table.t2_limit.iloc[0]:.4g} for T-squared"
    if table.distance.any():  # All distances are 0 if the components span the data.
        limits += f", and {table.distance_limit.iloc[0]:.4g} for the distance"
    print(
        f"{table.outlier.sum():,} of {len(table):,} samples stand out. "
        f"The limit up to PC{table.attrs['n_components']} is {limits}."
    )
    if table.outlier.any():
        flagged = table.loc[table.outlier, ["t2", "distance", "reason"]]
        print_table(flagged.sort_values("t2", ascending=False))
    if len(dominated := result.dominated_components()):
        print("\nComponents that one sample dominates")
        print_table(dominated)


def _enrich(result: "Result", given: Namespace) -> None:
    question = given.sets, given.components or None, given.min_size
    if given.activity or given.only:
        table = result.set_activity(*question, only=given.only)
    else:
        table = result.enrich(*question, signed=not given.unsigned)
    _deliver(table, given, result.record)


def _phases(result: "Result", given: Namespace) -> None:
    table = result.phases(given.axis, given.components or (1, 2))
    _deliver(table.sort_values("phase", kind="stable"), given, result.record)


def _export(result: "Result", given: Namespace) -> None:
    from vastpca.analysis.export import named_table

    if given.output in (None, "-"):
        _deliver(named_table(result.record, given.table), given, result.record)
    else:
        result.export(given.output, given.table, overwrite=given.overwrite)


def _deliver(table: "pd.DataFrame", arguments: Namespace, record: "Record") -> None:
    """Print the start of a table about this record, or write all of it."""
    from vastpca.store.files import protect_inputs, write_delimited, write_table

    for note in table.attrs.get("notes", ()):
        print(note, file=sys.stderr)
    if arguments.output is None:
        print_table(table)
    elif arguments.output == "-":
        sys.stdout.flush()
        write_delimited(table, sys.stdout.buffer)
    else:
        given = vars(arguments)
        read = [given.get("sheet"), given.get("sets"), *(given.get("data") or ())]
        protect_inputs(arguments.output, record, *read)
        write_table(table, arguments.output, arguments.overwrite)


def print_table(table: "pd.DataFrame", rows: int = _ROWS) -> None:
    """Print the first rows and columns: text to the left, numbers to the right."""
    shown = table.iloc[:rows, :_COLUMNS]
    if shown.index.name is not None:
        shown = shown.reset_index(allow_duplicates=True)
    columns = [_aligned(column) for _, column in shown.items()]
    for cells in zip(*columns, strict=True):
        print("  ".join(cells).rstrip())
    if len(table) > rows or table.shape[1] > _COLUMNS:
        print(f"... of {len(table):,} rows x {table.shape[1]:,} columns; -o writes them all")


def _aligned(column: "pd.Series") -> list[str]:
    from vastpca.report.wording import short

    style = "{:.4g}" if column.dtype.kind == "f" else "{}"
    values = zip(column.tolist(), column.isna(), strict=True)
    cells = [column.name, *("-" if absent else style.format(value) for value, absent in values)]
    cells = [short(cell, _CELL_WIDTH) for cell in cells]
    pad, width = str.rjust if column.dtype.kind in "iuf" else str.ljust, max(map(len, cells))
    return [pad(cell, width) for cell in cells]
