"""The report: findings, figures and methods in one HTML file that needs no network."""

import base64
import gc
import io
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from vastpca.analysis.associate import associate
from vastpca.analysis.lookup import feature_names, is_projection
from vastpca.analysis.outliers import outliers
from vastpca.analysis.summary import counted
from vastpca.analysis.variance import variance_table
from vastpca.collection.dataset import Part
from vastpca.errors import OptionError
from vastpca.preprocessing import Preprocessing
from vastpca.report.arguments import annotated, chosen_components, projection_onto
from vastpca.report.drawing.canvas import save
from vastpca.report.figures.diagnostics import worst_outliers
from vastpca.report.figures.loadings import strongest
from vastpca.report.figures.plotter import Plotter
from vastpca.report.html.commands import Commands
from vastpca.report.html.explorer import MAX_COMPONENTS, MAX_POINTS, TOP_FEATURES, explorer
from vastpca.report.html.packing import as_json
from vastpca.report.html.prose import MEASURED, accuracy, findings, follows, strong_associations
from vastpca.report.wording import (
    component_title,
    dimension_noun,
    percent,
    point_noun,
    short,
    size_of,
)
from vastpca.runtime.machine import return_freed_memory
from vastpca.store.files import FilePath, protect_inputs, writing
from vastpca.store.record import Record

_MAX_ROWS = 20
_PAGE_BYTES = 19_000_000
_PHONE_INCHES = 3.7


class Picture(NamedTuple):
    """A figure as data URLs, for wide screens and for phones, and the command that draws it."""

    wide: str
    narrow: str
    command: str


def write_report(
    record: Record,
    path: FilePath,
    *,
    sheet: Any = None,
    categorical: Iterable[str] = (),
    label_by: str | None = None,
    overlay: Any = None,
    title: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write the page, and return the notes on how the sheets were joined."""
    sheets = [*sheet] if isinstance(sheet, list | tuple) else [] if sheet is None else [sheet]
    projection = None if overlay is None else projection_onto(record, overlay)
    protect_inputs(path, record, projection and projection.location, *sheets)
    if not str(path).lower().endswith((".html", ".htm")):
        raise OptionError(f"Cannot write a report as {path}. End -o in .html.")
    codes = [categorical] if isinstance(categorical, str) else list(categorical)
    with writing(path, overwrite) as file:
        record = _compact(record)
        shown = annotated(record, sheet, codes)
        if shown is not record:
            shown = _compact(shown)
        contents = _contents(shown, Commands(record, sheets, codes, label_by, projection))
        with file.open("w", encoding="utf-8", errors="replace") as stream:
            stream.writelines(_template().generate(contents, title=title))
    return shown.sheet.attrs.get("notes", [])


def _compact(record: Record) -> Record:
    """A large result with its ids in Arrow, where they take a quarter of the memory."""
    if record.n_samples <= MAX_POINTS or record.arrays["sample"].dtype.kind in "iu":
        return record
    compact = copy(record)
    ids = pd.Index(record.arrays["sample"][:], dtype="string[pyarrow]")
    compact.arrays = {**record.arrays, "sample": ids}
    _free_memory(record)
    # For most uses of a table indexed by them, pandas would make Python strings of them again.
    compact.sheet = compact.sheet.reset_index(drop=True)
    return compact


def _compact_outliers(record: Record) -> pd.DataFrame:
    table = outliers(record)
    table.index = pd.RangeIndex(len(table))
    if record.n_samples > MAX_POINTS:
        floats = dict.fromkeys(table.select_dtypes("float"), np.float32)
        table = table.astype(floats | {"reason": "category"})
    return table


def _free_memory(record: Record) -> None:
    """Or the peak would be the sum of all steps. Figures hold their arrays in reference cycles."""
    if record.n_samples > MAX_POINTS:
        gc.collect()
        pa.default_memory_pool().release_unused()
        return_freed_memory()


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


def _contents(record: Record, commands: Commands) -> dict[str, Any]:
    _free_memory(record)
    associations = associate(record)
    _free_memory(record)
    flagged = _compact_outliers(record)
    _free_memory(record)
    strong = strong_associations(associations)
    color = next(iter(strong.variable), None)
    pictures = _pictures(
        record, commands, color, {"associations": associations, "outliers": flagged}
    )
    used = sum(len(picture.wide) + len(picture.narrow) for picture in pictures.values())
    worst = worst_outliers(flagged)
    found = findings(record, associations, flagged, commands.overlay)
    _free_memory(record)
    return {
        "record": record,
        "most_rows": _MAX_ROWS,
        "size": size_of(record),
        "point": point_noun(record),
        "dimension": dimension_noun(record),
        "findings": found,
        "explorer": explorer(record, commands, flagged, strong, _PAGE_BYTES - used),
        "pictures": pictures,
        "components": _component_table(record, strong, commands.label_by),
        "variance": variance_table(record).join(record.vector("residual")),
        "sheet_notes": associations.attrs["notes"],
        "measured": _measured_table(record.sheet),
        "n_outliers": len(worst),
        "outliers": flagged.iloc[worst[:_MAX_ROWS]].set_axis(record.samples[worst[:_MAX_ROWS]]),
        "outliers_command": commands.outliers(),
        "inputs": [str(Part(**part)) for part in record.attrs["inputs"]],
        "steps": list(Preprocessing.of(record).describe()),
        "accuracy": None if is_projection(record) else accuracy(record),
    }


def _component_table(
    record: Record, strong: pd.DataFrame, label_by: str | None
) -> list[tuple[str, str, list[list[str]]]]:
    """For each component its title, what it follows, and the features at both its ends."""
    names = feature_names(record, label_by)
    return [
        (
            component_title(record, index),
            follows(strong, record.components[index]),
            [list(names[end].unique()[:6]) for end in strongest(record, index, TOP_FEATURES)],
        )
        for index in chosen_components(record, None, MAX_COMPONENTS, MAX_COMPONENTS)
    ]


def _measured_table(sheet: pd.DataFrame) -> list[tuple[str, str, list[float]]]:
    return [
        (name, meaning, sheet[name].quantile([0, 0.5, 1]).tolist())
        for name, meaning in MEASURED.items()
        if name in sheet and sheet[name].dtype.kind in "iuf"
    ]


def _pictures(
    record: Record, commands: Commands, color: str | None, tables: dict[str, pd.DataFrame]
) -> dict[str, Picture]:
    first_three = [index + 1 for index in chosen_components(record, None, 3, 3)]
    wanted: dict[str, dict[str, Any]] = {
        "scree": {},
        "pairs": {"color": color},
        "outliers": {"color": color},
        "biplot": {"color": color},
        "loadings": {"components": first_three},
    }
    if len(tables["associations"]):
        wanted["associations"] = {}
    if commands.overlay:
        wanted["scores"] = {"color": color, "overlay": commands.overlay}
    pictures = {}
    for kind, options in wanted.items():
        draw = partial(getattr(Plotter(record), kind), label_by=commands.label_by, **options)
        if kind in tables:
            draw = partial(draw, table=tables[kind])
        urls = []
        for size in (None, _PHONE_INCHES):
            urls.append(_data_url(draw, size))
            _free_memory(record)
        pictures[kind] = Picture(urls[0], urls[1], commands.plot(kind, **options))
    return pictures


def _data_url(draw: Callable[..., Any], size: float | None) -> str:
    """Browsers run no script in an SVG that is shown as an image."""
    figure, file = Figure(), io.BytesIO()
    draw(ax=figure, size=size)
    save(figure, file, "svg", dpi=150)
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
