"""The report: findings, figures and methods in one HTML file that needs no network."""

import base64
import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jinja2
from matplotlib.figure import Figure
from plotly.offline import get_plotlyjs

from vastpca.analysis.associate import associate
from vastpca.analysis.outliers import outliers
from vastpca.analysis.summary import counted
from vastpca.analysis.variance import variance_table
from vastpca.analysis.vectors import top_features
from vastpca.collection.dataset import Part
from vastpca.errors import OptionError
from vastpca.preprocessing import Preprocessing
from vastpca.report.arguments import annotated, chosen_components
from vastpca.report.drawing.canvas import save
from vastpca.report.figures.diagnostics import worst_outliers
from vastpca.report.figures.plotter import Plotter
from vastpca.report.html.explorer import as_json, explorer_data
from vastpca.report.html.prose import accuracy, findings, strong_associations
from vastpca.report.wording import dimension_noun, percent, point_noun, short, size_of
from vastpca.store.files import FilePath, protect_inputs, writing
from vastpca.store.record import Record

_MAX_ROWS = 20


def write_report(
    record: Record,
    path: FilePath,
    *,
    sheet: Any = None,
    categorical: Iterable[str] = (),
    overwrite: bool = False,
) -> None:
    protect_inputs(path, record, sheet)
    if not str(path).lower().endswith((".html", ".htm")):
        raise OptionError(f"Cannot write a report as {path}. End -o in .html.")
    with writing(path, overwrite) as file:
        page = _template().render(_contents(annotated(record, sheet, categorical)))
        file.write_text(page, encoding="utf-8", errors="replace")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vastpca.report.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "short": short, "counted": counted, "json": as_json}
    return environment.get_template("report.html")


def _contents(record: Record) -> dict[str, Any]:
    associations, flagged = associate(record), outliers(record)
    followed = list(strong_associations(record, associations).variable.unique())
    first_three = [index + 1 for index in chosen_components(record, None, 3, 3)]
    return {
        "record": record,
        "most_rows": _MAX_ROWS,
        "size": size_of(record),
        "point": point_noun(record),
        "dimension": dimension_noun(record),
        "findings": findings(record, associations, flagged),
        "explorer": explorer_data(record, flagged, first=followed),
        "colored": bool(followed),
        "figures": _figures(record, first_three, next(iter(followed), None), len(associations) > 0),
        "variance": variance_table(record).join(record.vector("residual")),
        "sheet_notes": associations.attrs["notes"],
        "outliers": flagged.iloc[worst_outliers(flagged)],
        "top": top_features(record, first_three),
        "inputs": [str(Part(**part)) for part in record.attrs["inputs"]],
        "steps": Preprocessing.of(record).describe(),
        "accuracy": accuracy(record),
        "plotly": get_plotlyjs(),
    }


def _figures(
    record: Record, components: list[int], color: str | None, has_sheet: bool
) -> dict[str, str]:
    plot = Plotter(record)
    wanted: dict[str, Callable[..., Any]] = {
        "scree": plot.scree,
        "pairs": partial(plot.pairs, color=color),
        "outliers": partial(plot.outliers, color=color),
        "biplot": partial(plot.biplot, color=color),
        "loadings": partial(plot.loadings, components),
    }
    if has_sheet:
        wanted["associations"] = plot.associations
    return {kind: _picture(draw) for kind, draw in wanted.items()}


def _picture(draw: Callable[..., Any]) -> str:
    """A figure as a data URL. Browsers run no script in an SVG that is shown as an image."""
    figure, file = Figure(), io.BytesIO()
    draw(ax=figure)
    save(figure, file, "svg", dpi=150)
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
