"""`result.plot`: every kind of figure, bound to one result."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from vastpca.report.arguments import annotated, color_column
from vastpca.report.drawing.canvas import Target, add_fallback_fonts, add_title, set_dpi, sized
from vastpca.report.drawing.palettes import Palette
from vastpca.report.figures.diagnostics import outliers, scree
from vastpca.report.figures.features import features, geometry
from vastpca.report.figures.heatmaps import associations, eigengenes
from vastpca.report.figures.loadings import biplot, circle, loadings
from vastpca.report.figures.scores import pairs, scores
from vastpca.store.record import Record

Drawn = TypeVar("Drawn")


def _bound(kind: Callable[..., Drawn]) -> Callable[..., Drawn]:
    names_features = "label_by" in inspect.signature(kind).parameters

    @wraps(kind)
    def draw(
        self: "Plotter",
        *args: Any,
        sheet: Any = None,
        categorical: Iterable[str] = (),
        label_by: str | None = None,
        title: str | None = None,
        size: Any = None,
        palette: Any = None,
        dpi: float | None = None,
        ax: Target = None,
        **options: Any,
    ) -> Drawn:
        record = annotated(self._record, sheet, categorical)
        if "color" in options:
            options["color"] = color_column(record, options["color"], label_by)
        if names_features:
            options["label_by"] = label_by
        target = ax if size is None else sized(ax, size)
        drawn: Any = kind(record, *args, palette=Palette.of(palette), ax=target, **options)
        first = np.ravel(drawn)[0]
        if title:
            add_title(first, title)
        if dpi is not None:
            set_dpi(first.figure, dpi)
        add_fallback_fonts(first.figure)
        return drawn

    return draw


class Plotter:
    """Figures of a result. Each returns its Matplotlib axes, or an array of them.

    All take `ax=` to draw on, `sheet=` for annotations beside those stored, `categorical=` for
    columns of numbers that are codes, `label_by=` for the feature sheet's column that names the
    features, and `title=`, `size=`, `palette=` and `dpi=`.
    """

    def __init__(self, record: Record) -> None:
        self._record = record

    scree = _bound(scree)
    scores = _bound(scores)
    pairs = _bound(pairs)
    biplot = _bound(biplot)
    loadings = _bound(loadings)
    circle = _bound(circle)
    features = _bound(features)
    associations = _bound(associations)
    outliers = _bound(outliers)
    eigengenes = _bound(eigengenes)
    geometry = _bound(geometry)
