"""`result.plot`: every kind of figure, bound to one result."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from vastpca.report.arguments import annotated
from vastpca.report.drawing.canvas import add_fallback_fonts
from vastpca.report.figures.diagnostics import outliers, scree
from vastpca.report.figures.features import features, geometry
from vastpca.report.figures.heatmaps import associations, eigengenes
from vastpca.report.figures.loadings import biplot, circle, loadings
from vastpca.report.figures.scores import pairs, scores
from vastpca.store.record import Record

Drawn = TypeVar("Drawn")


def _bound(kind: Callable[..., Drawn]) -> Callable[..., Drawn]:
    @wraps(kind)
    def draw(
        self: "Plotter",
        *args: Any,
        sheet: Any = None,
        categorical: Iterable[str] = (),
        **options: Any,
    ) -> Drawn:
        drawn: Any = kind(annotated(self._record, sheet, categorical), *args, **options)
        add_fallback_fonts(np.ravel(drawn)[0].figure)
        return drawn

    return draw


class Plotter:
    """Figures of a result. Each returns its Matplotlib axes, or an array of them.

    All take `ax=` to draw on, `sheet=` for annotations beside those stored, and `categorical=`
    for columns of numbers that are codes.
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
