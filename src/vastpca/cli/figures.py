"""The commands that draw: plot and report."""

import inspect
import sys
import warnings
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import vastpca
from vastpca.errors import OptionError
from vastpca.options import flag

KINDS = {
    "scree": "variance explained, with the suggested cut-offs",
    "scores": "the samples on one, two or three components",
    "pairs": "every pair of the first components",
    "biplot": "the samples, with features as arrows",
    "loadings": "the strongest features at both ends, or maps of gridded data",
    "circle": "features' correlations with two components",
    "features": "features' values against components",
    "associations": "components against sheet columns",
    "outliers": "T-squared against the distance to the components",
    "eigengenes": "components over the samples, or along time",
    "geometry": "how PCA works, on two features",
}
_FORMATS = ("png", "svg", "pdf")
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "components": {**_SEVERAL, "metavar": "PC", "help": "such as 1,3 (default: the first)"},
    "color": {"metavar": "COLUMN", "help": "colour by this sheet column, or by a feature"},
    "shape": {"metavar": "COLUMN", "help": "choose markers by this sheet column"},
    "ellipses": {"action": "store_const", "const": True, "help": "a 95%% ellipse for each group"},
    "labels": {
        **_SEVERAL,
        "nargs": "*",
        "metavar": "SAMPLE",
        "help": "name the samples, or only these",
    },
    "features": {**_SEVERAL, "metavar": "ID", "help": "default: the strongest"},
    "top": {"type": int, "metavar": "N", "help": "how many of the strongest features"},
    "overlay": {"metavar": "NEW", "help": "scores: add the samples that project wrote there"},
    "time": {"metavar": "COLUMN", "help": "eigengenes: curves along this sheet column"},
    "fraction": {"type": float, "help": "scree: the share of variance to mark (default: 0.9)"},
    "n_components": {"type": int, "metavar": "N", "help": "outliers: how many components to use"},
    "alpha": {"type": float, "help": "outliers: the chance of any false alarm (default: 0.05)"},
}
_STYLE: dict[str, dict[str, Any]] = {
    "title": {"metavar": "TEXT", "help": "above the figure"},
    "size": {"nargs": "+", "help": "width, or width x height: 7x5 (inches), 89mm, 18x12cm"},
    "palette": {"help": "a Matplotlib colour map such as tab10, or colours such as navy,orange"},
    "dpi": {"type": float, "default": 300, "help": "of a PNG, or of images in a figure (300)"},
}


def register(commands: Any) -> None:
    plot = _command(commands, "plot", "draw one figure", "FIGURE", "a .png, .svg or .pdf file")
    plot.add_argument("kind", metavar="KIND", choices=KINDS, help="one of the kinds below")
    for name, settings in _OPTIONS.items():
        plot.add_argument(*(["-k"] if name == "n_components" else []), flag(name), **settings)
    style = plot.add_argument_group("style")
    for name, settings in _STYLE.items():
        style.add_argument(flag(name), **settings)
    plot.epilog = "kinds:\n" + "\n".join(f"  {kind:14}{about}" for kind, about in KINDS.items())
    plot.set_defaults(run=_plot)

    about = "write the findings and figures as one HTML page"
    report = _command(commands, "report", about, "REPORT.html", "the page to write")
    report.add_argument("--overlay", metavar="NEW", help="add the samples that project wrote there")
    report.add_argument("--title", metavar="TEXT", help="the page's heading")
    report.set_defaults(run=_report)


def _command(commands: Any, name: str, about: str, output: str, output_help: str) -> ArgumentParser:
    parser = commands.add_parser(
        name, help=about, description=about, formatter_class=RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("result", metavar="RESULT", help="the store that fit or project wrote")
    add("-o", "--output", metavar=output, required=True, help=output_help)
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--sheet", action="append", metavar="FILE", help="more annotations, joined by sample id")
    add("--categorical", **_SEVERAL, default=[], metavar="COLUMN", help="numbers that are codes")
    add("--label-by", metavar="COLUMN", help="name features by it (default: their symbols, if any)")
    return parser


def _plot(args: Namespace) -> None:
    from matplotlib.figure import Figure

    from vastpca.analysis.lookup import feature_names
    from vastpca.report.arguments import annotated, split
    from vastpca.report.drawing.canvas import save
    from vastpca.report.figures.plotter import Plotter
    from vastpca.store.files import protect_inputs, writing

    format = Path(args.output).suffix.lower().removeprefix(".")
    if format not in _FORMATS:
        raise OptionError(f"-o is {args.output!r}, but must end in .png, .svg or .pdf.")
    record = annotated(vastpca.open_result(args.result).record, args.sheet, args.categorical)
    _print(record.sheet.attrs.get("notes", ()))
    draw = getattr(Plotter(record), args.kind)
    options = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    takes = [name for name in _OPTIONS if name in inspect.signature(draw).parameters]
    if unused := [name for name in options if name not in takes]:
        known = ", ".join(map(flag, takes))
        raise OptionError(f"{args.kind} has no use for {flag(unused[0])}. It takes {known}.")
    if args.components:
        options["components"] = split(args.components, ())
    if args.features:
        names = record.features.append(feature_names(record, args.label_by))
        options["features"] = split(args.features, names)
    if args.labels is not None:
        options["labels"] = split(args.labels, record.samples) or True
    options |= {name: getattr(args, name) for name in ("label_by", *_STYLE)}
    options["size"] = args.size and " ".join(args.size)

    protect_inputs(args.output, record, args.overlay, *args.sheet or ())
    with (
        writing(args.output, args.overwrite) as path,
        warnings.catch_warnings(record=True) as caught,
    ):
        figure = Figure()
        draw(ax=figure, **options)
        save(figure, path, format, args.dpi)
    _print(dict.fromkeys(_reworded(str(warning.message)) for warning in caught))


def _report(args: Namespace) -> None:
    from vastpca.report.html.page import write_report

    names = ("sheet", "categorical", "label_by", "overlay", "title", "overwrite")
    options = {name: getattr(args, name) for name in names}
    _print(write_report(vastpca.open_result(args.result).record, args.output, **options))


def _print(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def _reworded(warning: str) -> str:
    if "missing from font" in warning:
        return "No installed font has every letter of the labels. Install one, or write an .svg."
    return warning
