"""The commands that print a table about a result, or write it to a file."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vastpca
from vastpca.cli.arguments import add_options, given_options, list_of
from vastpca.errors import InputError, OptionError, listing
from vastpca.options import SPECS, flag

if TYPE_CHECKING:
    import pandas as pd

    from vastpca.api.result import Result
    from vastpca.store.record import Record

_ROWS, _COLUMNS, _CELL_WIDTH = 30, 10, 120
_COMPONENTS_PRINTED, _FEATURES_PRINTED = 3, 10
_MIN_PAIRS, _MAX_PAIRS = 5, 30  # `associate` prints its significant pairs, within these limits.
LABEL_BY = {
    "metavar": "COLUMN",
    "help": "the feature sheet's column that names features, or id (default: symbols, if any)",
}


def register(commands: Any) -> None:
    about = "variance explained, and how many components to keep"
    add = _command(commands, _show, "show", about, reads_data=True)
    add("--fraction", type=float, help="the share of variance to keep (default: 0.9)")
    add("--rules", action="store_true", help="only the table of how many components to keep")
    add("--json", action="store_true", help="print the facts of the fit as JSON")
    add("--permutations", type=int, metavar="N", help="add parallel analysis, which reads the data")

    about = "the strongest features at both ends of components"
    add = _command(commands, _top, "top", about, reads_data=True)
    add("--components", **list_of("PC", f"default: print {_COMPONENTS_PRINTED}, write all"))
    add("-n", type=int, help="features at each end (default: 10)")
    add("--sample", metavar="ID", help="this sample's scores by feature, which reads its data")
    add("--label-by", **LABEL_BY)

    add = _command(commands, _associate, "associate", "components against the sample sheet")
    add("--sheet", action="append", metavar="FILE", help="further annotations; may repeat")
    add("--categorical", **list_of("COLUMN", "numbers that are codes for categories"))
    add("--numeric", **list_of("COLUMN", "numbers that are quantities despite a name like batch"))
    add("--confounding", action="store_true", help="only the table of columns against columns")

    add = _command(commands, _outliers, "outliers", "samples that stand out, and why")
    add("-k", "--n-components", type=int, metavar="N", help="default: sqrt(n) - 1, at most 10")
    add("--alpha", type=float, help="the chance of any false alarm (default: 0.05)")
    add("--dominated", action="store_true", help="only the components that one sample dominates")

    add = _command(commands, _enrich, "enrich", "gene sets against the loadings")
    add("--sets", metavar="FILE.gmt", required=True, help="gene sets or regulators' targets")
    add("--components", **list_of("PC", "default: all"))
    add("--min-size", type=int, default=3, metavar="N", help="skip smaller sets (default: 3)")
    add("--unsigned", action="store_true", help="find sets that have members at both ends")
    add("--activity", action="store_true", help="give each set's activity in each sample instead")
    add("--only", **list_of("SET", "give the activity of these sets"))
    add("--label-by", **LABEL_BY)

    add = _command(commands, _compare, "compare", "which components of two results agree")
    add("other", metavar="OTHER", help="the result to look for its components in")
    add("--by", choices=("features", "samples"), help="default: the axis that overlaps more")
    add("--all-pairs", action="store_true", help="give the correlation of every pair instead")
    add("--label-by", **LABEL_BY)

    add = _command(commands, _phases, "phases", "order samples or features along a cycle")
    add("--components", **list_of("PC", "the two that span the cycle (default: 1,2)"))
    add("--axis", choices=("samples", "features"), default="samples", help="default: samples")
    add("--label-by", **LABEL_BY)

    add = _command(commands, _export, "export", "a table for R or Excel, or an .h5ad for scanpy")
    add(
        "--table",
        metavar="NAME",
        help="scores (default), annotated-scores, whitened-scores, loadings, variance, features, "
        "sheet, feature-sheet, eigengenes, eigenarrays, or feature- or sample- with correlations, "
        "contributions or cos2",
    )
    add("--label-by", **LABEL_BY)


def _command(
    commands: Any,
    answer: Callable[["Result", Namespace], None],
    name: str,
    about: str,
    reads_data: bool = False,
) -> Callable[..., Any]:
    parser: ArgumentParser = commands.add_parser(name, help=about, description=about)
    parser.add_argument("result", metavar="RESULT", help="the store that fit or project wrote")
    parser.add_argument(
        "-o",
        "--output",
        metavar="TABLE",
        help="write the whole table as .tsv, .csv or .xlsx; - sends TSV to standard output",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    if reads_data:
        parser.add_argument(
            "--data", nargs="+", metavar="INPUT", help="the fitted data, if it moved"
        )
    add_options(parser, ["resources" if reads_data else "storage_options"])
    parser.set_defaults(run=lambda given: answer(vastpca.open_result(given.result), given))
    return parser.add_argument


def _typed(given: Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that the user typed."""
    values = {name: getattr(given, name) for name in names}
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


def _refuse(given: Namespace, where: str, *names: str) -> None:
    if unused := ["-n" if name == "n" else flag(name) for name in _typed(given, *names)]:
        raise OptionError(f"{listing(unused)} does nothing {where}. Leave it out.")


def _data_options(given: Namespace) -> dict[str, Any]:
    """The typed flags that say how to read the data. `main` applies the storage options."""
    resources = [name for name in given_options(given) if SPECS[name].group == "resources"]
    return _typed(given, "data", *(name for name in resources if name != "storage_options"))


def _show(result: "Result", given: Namespace) -> None:
    from vastpca.analysis.lookup import has_only_scores
    from vastpca.analysis.summary import describe

    if has_only_scores(result.record) and not (given.rules or given.permutations or given.output):
        print(json.dumps(result.summary(), indent=2) if given.json else result)
        return
    as_rules = given.rules or given.permutations
    if given.json and not given.output:
        _refuse(given, "with --json, unless -o names a file for it", "rules", "permutations")
    if (given.json or given.output) and not as_rules:
        _refuse(given, "here without --rules", "fraction")
    rules = result.retention(**_typed(given, "fraction", "permutations"), **_data_options(given))
    if given.json:
        print(json.dumps(result.summary(), indent=2))
    if given.rules or given.output:
        _deliver(rules if as_rules else result.variance_table(), given, result.record)
    elif not given.json:
        print(describe(result.record, rows=20), "\nHow many components to keep", sep="\n")
        print_table(rules)


def _top(result: "Result", given: Namespace) -> None:
    if given.sample is not None:
        _explain(result, given)
        return
    _refuse(given, "without --sample", *_data_options(given).keys() - {"quiet"})
    printed = None if given.output else result.record.components[:_COMPONENTS_PRINTED]
    table = result.top_features(given.components or printed, **_typed(given, "n", "label_by"))
    if given.output:
        _deliver(table, given, result.record)
        return
    for name, rows in table.groupby("component", sort=False):
        print(result.recipe(name, label_by=given.label_by))
        print_table(rows.drop(columns="component"), rows=len(rows))
        print()


def _explain(result: "Result", given: Namespace) -> None:
    if len(given.components) > 1:
        raise OptionError("--sample explains one score at a time. Name one of --components.")
    if given.output:
        _refuse(given, "with --sample and -o, which write every feature", "n")
    (component,) = given.components or [1]
    options = _typed(given, "label_by") | _data_options(given)
    table = result.explain(given.sample, component, **options)
    if given.output:
        _deliver(table, given, result.record)
    else:
        print(f"The score of {given.sample} is {table.term.sum():.4g}, the sum of these terms:")
        print_table(table, rows=2 * (given.n or _FEATURES_PRINTED))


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
        _refuse(given, "with --dominated", "n_components", "alpha")
        _deliver(result.dominated_components(), given, result.record)
        return
    table = result.outliers(**_typed(given, "n_components", "alpha"))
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
        _refuse(given, "to the activities", "unsigned")
        table = result.set_activity(*question, only=given.only, label_by=given.label_by)
    else:
        table = result.enrich(*question, signed=not given.unsigned, label_by=given.label_by)
    _deliver(table, given, result.record)


def _compare(result: "Result", given: Namespace) -> None:
    other = vastpca.open_result(given.other)
    table = result.compare(other, given.by, label_by=given.label_by, all_pairs=given.all_pairs)
    _deliver(table, given, result.record, other.record)


def _phases(result: "Result", given: Namespace) -> None:
    from vastpca.analysis.lookup import labelled

    table = result.phases(given.axis, given.components or (1, 2))
    table = labelled(result.record, table, given.label_by)
    _deliver(table.sort_values("phase", kind="stable"), given, result.record)


def _export(result: "Result", given: Namespace) -> None:
    from vastpca.analysis.export import named_table

    if given.output in (None, "-"):
        table = named_table(result.record, given.table or "scores", given.label_by)
        _deliver(table, given, result.record)
    else:
        result.export(given.output, given.table, label_by=given.label_by, overwrite=given.overwrite)


def _deliver(table: "pd.DataFrame", arguments: Namespace, *records: "Record") -> None:
    """Print the start of a table about these records, or write all of it."""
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
        read = [given.get("sets"), *(given.get("sheet") or ()), *(given.get("data") or ())]
        for record in records:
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
