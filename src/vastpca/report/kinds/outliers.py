"""Which samples stand out, within the first components or away from them."""

from matplotlib.axes import Axes

from vastpca.analysis import outliers as analysis
from vastpca.report.canvas import INK, Target, panel, remark
from vastpca.report.choices import Column
from vastpca.report.colors import VERMILION
from vastpca.report.density import worst_outliers
from vastpca.report.labels import label_points
from vastpca.report.points import Points
from vastpca.report.wording import percent, point_noun, span_of
from vastpca.results.record import Record

_MOST_RINGS, _MOST_NAMED = 2000, 12


def outliers(
    record: Record,
    *,
    n_components: int | None = None,
    alpha: float = analysis.ALPHA,
    color: Column = None,
    ax: Target = None,
) -> Axes:
    """Hotelling's T-squared against the distance to the first components, with both limits."""
    table = analysis.outliers(record, n_components, alpha)
    points, places = Points(record, color), table[["t2", "distance"]].to_numpy()
    flagged = worst_outliers(table)

    axes = panel(ax)
    points.draw(axes, places)
    dashes = {"color": INK, "linestyle": "--", "linewidth": 0.8}
    axes.axvline(table.t2_limit.iloc[0], **dashes)
    key = [(axes.axhline(table.distance_limit.iloc[0], **dashes), "Limit")]
    if len(flagged):
        size = 8 if len(flagged) <= 50 else 4
        rings = places[flagged[:_MOST_RINGS]].T
        (ring,) = axes.plot(*rings, "o", mfc="none", mec=VERMILION, ms=size, mew=size / 8, zorder=3)
        key.append((ring, "Outlier"))
        named = flagged[:_MOST_NAMED]
        label_points(axes, places[named], record.samples[named], obstacles=places)

    k = table.attrs["n_components"]
    span = span_of(k)
    share = percent(record.vector("explained_variance_ratio")[:k].sum())
    axes.set(xlabel=f"Hotelling's T² on {span} ({share})", ylabel=f"Distance from {span}")
    axes.update_datalim([(0, 0)])
    axes.margins(0.06)
    remark(axes, f"Beyond a limit: {len(flagged):,} of {len(table):,} {point_noun(record)}s.")
    points.explain(axes, more=[("", key)])
    return axes
