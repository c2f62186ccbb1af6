"""A result's summary, as text or JSON. Every fit prints it, so it imports nothing slow."""

from typing import Any

import numpy as np

from vastpca.analysis.lookup import has_only_scores, is_projection, n_fitted
from vastpca.analysis.variance import variance_table
from vastpca.collection.dataset import Part
from vastpca.runtime.progress import size_text
from vastpca.store.record import Record

_INPUTS_SHOWN = 5


def summary(record: Record) -> dict[str, Any]:
    """The facts of a fit, ready for JSON."""
    vectors = ("explained_variance", "explained_variance_ratio", "singular_values", "residual")
    return {
        "output": record.location,
        "n_samples": record.n_samples,
        **({} if has_only_scores(record) else {"n_features": record.n_features}),
        "n_components": record.n_components,
        **{name: record.vector(name).tolist() for name in vectors if name in record.arrays},
        **record.attrs,
    }


def headline(record: Record) -> str:
    components = counted(record.n_components, "component")
    projected = f"{counted(record.n_samples, 'sample')} projected on {components}"
    if has_only_scores(record):
        return projected
    if is_projection(record):
        return f"{projected} of {n_fitted(record):,} samples x {record.n_features:,} features"
    explained = min(record.vector("explained_variance_ratio").sum(), 1)
    return (
        f"{record.n_samples:,} samples x {record.n_features:,} features, "
        f"{components}, {explained:.1%} of the variance"
    )


def describe(record: Record, rows: int = 5) -> str:
    """What was read, the notes, how it was solved, and the first `rows` components."""
    attrs = record.attrs
    lines = [f"Read {Part(**part)}" for part in attrs["inputs"][:_INPUTS_SHOWN]]
    if (others := len(attrs["inputs"]) - _INPUTS_SHOWN) > 0:
        lines.append(f"... and {counted(others, 'more input')}")
    lines += attrs["notes"]
    if has_only_scores(record):
        return "\n".join([*lines, headline(record)])
    lines += _projection(record) if is_projection(record) else _solution(record)
    lines += [
        "",
        f"{'':6}{'eigenvalue':>12}{'singular value':>16}{'sum of squares':>16}"
        f"{'ratio':>9}{'cumulative':>12}",
    ]
    lines += [
        f"{row.Index:6}{row.eigenvalue:12.6g}{row.singular_value:16.6g}"
        f"{row.sum_of_squares:16.6g}{row.ratio:9.2%}{row.cumulative_ratio:12.2%}"
        for row in variance_table(record).head(rows).itertuples()
    ]
    if record.n_components > rows:
        lines.append(f"... and {record.n_components - rows:,} more")
    return "\n".join(lines)


def _solution(record: Record) -> list[str]:
    attrs = record.attrs
    return [
        f"PCA of {headline(record)}",
        f"Solver {attrs['solver']}, {counted(attrs['passes'], 'pass', 'passes')}, "
        f"{attrs['seconds']:.1f} s, largest residual {record.vector('residual').max():.1e}",
        *_working_copy(attrs.get("working_copy")),
    ]


def _working_copy(copy: Any) -> list[str]:
    if not (copy and copy["source_reads"]):
        return []
    places = {"memory": "in memory", "disk": "on disk"}
    sizes = " and ".join(f"{size_text(copy[key])} {at}" for key, at in places.items() if copy[key])
    return [
        f"Source read {copy['source_reads']:.1f} times" + f"; working copy of {sizes}" * bool(sizes)
    ]


def _projection(record: Record) -> list[str]:
    distances = record.sheet["distance"].to_numpy(np.float64)
    total = record.vector("squared_norm").to_numpy(np.float64).sum()
    held = 1 - distances @ distances / total if total else 1
    return [
        headline(record),
        f"The components hold {held:.1%} of these samples' sum of squares, and "
        f"{record.sheet['outside'].sum():,} of the samples lie outside what the fit describes.",
        "The variances below are those of the fit.",
    ]


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
