"""The report's sentences: its findings and its methods."""

from copy import copy
from itertools import groupby

import numpy as np
import pandas as pd

from vastpca.analysis.associate import confounding
from vastpca.analysis.lookup import is_projection
from vastpca.analysis.outliers import dominated_components
from vastpca.analysis.summary import counted
from vastpca.analysis.variance import n_nonzero, retention
from vastpca.errors import listing
from vastpca.report.figures.diagnostics import worst_outliers
from vastpca.report.wording import component_range, percent, point_noun, short
from vastpca.store.record import Record

MEASURED = {
    "total": "Sum of the stored values",
    "detected": "Values that are present and not 0",
    "missing": "Share of values that are missing",
}
_MAX_NAMED = 4


def strong_associations(associations: pd.DataFrame) -> pd.DataFrame:
    """The significant associations with R² ≥ 0.1, by component and then the strongest first."""
    strong = associations[(associations.q < 0.05) & (associations.r2 >= 0.1)]
    order = np.lexsort((-strong.r2, pd.factorize(strong.component)[0]))
    return strong.iloc[order]


def findings(
    record: Record,
    associations: pd.DataFrame,
    outliers: pd.DataFrame,
    overlay: Record | None = None,
) -> dict[str, list[str]]:
    """Sentences under their headings."""
    projection = record if is_projection(record) else overlay
    found = {
        "Projected": _projected(projection) if projection else [],
        "Filters": [_filter(**each) for each in record.attrs.get("filters", ())],
        "Batches": _batches(record),
        "Variance": _variance(record),
        "Sheet": _sheet(record, associations),
        "Confounded": _confounded(record, associations),
        "Outliers": _outliers(record, outliers),
    }
    return {heading: sentences for heading, sentences in found.items() if sentences}


def follows(strong: pd.DataFrame, component: str) -> str:
    own = strong[strong.component == component]
    named = [f"{_quoted(row.variable)} (R² = {row.r2:.2f})" for row in own.itertuples()]
    return listing(named, _MAX_NAMED)


def _projected(projection: Record) -> list[str]:
    count = counted(projection.n_samples, point_noun(projection))
    sentences = [
        f"{count} {'was' if projection.n_samples == 1 else 'were'} projected onto the fit."
    ]
    if "outside" in projection.sheet:
        names = projection.samples[projection.sheet["outside"].to_numpy(bool)]
        sentences.append(
            f"The fit does not describe {len(names):,} of them: {_some_of(names)}."
            if len(names)
            else "None lies further out than the fit allows."
        )
    return sentences


def _filter(axis: str, rule: str, kept: int, left_out: int) -> str:
    return f"{left_out:,} of {kept + left_out:,} {axis} were left out: {short(rule, 200)}."


def _batches(record: Record) -> list[str]:
    if not (shares := record.attrs.get("batch_variance")):
        return []
    before, after = percent(shares["before"]), percent(shares["after"])
    return [f"The batches held {before} of the variance before the correction, and {after} after."]


def _variance(record: Record) -> list[str]:
    ratios = record.vector("explained_variance_ratio")
    if not n_nonzero(record):
        return ["The data does not vary, so no component explains anything."]
    whose = "fit's " if is_projection(record) else ""
    first = f"PC1 explains {percent(ratios.iloc[0])} of the {whose}variance"
    if n_nonzero(record) > 1:
        first += f" and PC2 {percent(ratios.iloc[1])}, together {percent(ratios.iloc[:2].sum())}"
    keep = retention(record).set_index("rule").n_components
    if pd.isna(keep["fraction"]):
        rest = f"The fitted components reach {percent(ratios.sum())} in all."
    else:
        rest = f"It takes {counted(keep['fraction'], 'component')} to reach 90%."
    return [f"{first}. {rest}"]


def _sheet(record: Record, associations: pd.DataFrame) -> list[str]:
    if associations.empty:
        return ["There is no sheet column to test. Give --sheet to see what the components follow."]
    strong = strong_associations(associations)
    if strong.empty:
        tested = component_range(n_nonzero(record))
        return [f"No sheet column clearly follows {tested} (R² ≥ 0.1, false discovery rate < 5%)."]
    sentences, by_component = [], strong.groupby("component", sort=False).variable
    for variables, run in groupby(by_component, key=lambda group: tuple(group[1])):
        names = [name for name, _ in run]
        if len(names) < _MAX_NAMED or len(variables) > 1:
            sentences += [f"{name} follows {follows(strong, name)}." for name in names]
            continue
        r2 = strong.r2[strong.component.isin(names)]
        sizes = f"R² = {r2.min():.2f} to {r2.max():.2f}"
        sentences.append(f"{', '.join(names)} follow {_quoted(variables[0])} ({sizes}).")
    return sentences


def _confounded(record: Record, associations: pd.DataFrame) -> list[str]:
    followed = copy(record)
    followed.sheet = record.sheet[strong_associations(associations).variable.unique()[:10]]
    pairs, sentences = confounding(followed), []
    for degree, consequence in (("fully", "cannot be told"), ("partly", "are hard to tell")):
        named = [
            f"{_quoted(pair.variable)} with {_quoted(pair.other)}"
            for pair in pairs[pairs.confounded == degree].itertuples()
        ]
        if named:
            sentences.append(
                f"{degree.capitalize()}, so that their effects {consequence} apart: "
                f"{listing(named, _MAX_NAMED)}."
            )
    return sentences


def _outliers(record: Record, outliers: pd.DataFrame) -> list[str]:
    noun, worst = point_noun(record), worst_outliers(outliers)
    if len(worst):
        verb = "stands" if len(worst) == 1 else "stand"
        first = f"{counted(len(worst), noun)} {verb} out: {_some_of(record.samples[worst])}."
    else:
        first = f"No {noun} stands out from the others."
    return [first] + [
        f"{_quoted(row.sample)} alone makes up {percent(row.share)} of {row.component}."
        for row in dominated_components(record).head(_MAX_NAMED).itertuples()
    ]


def _some_of(names: pd.Index) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(_quoted, names[:_MAX_NAMED])) + more


def _quoted(label: object) -> str:
    return f"“{short(label, 60)}”"


def accuracy(record: Record) -> str:
    attrs = record.attrs
    return (
        f"The {attrs['solver']} solver found {counted(record.n_components, 'component')} in "
        f"{counted(attrs['passes'], 'pass', 'passes')} over the data, in {attrs['precision']}, "
        f"taking {attrs['seconds']:,.1f} s. The tolerance on each eigenvalue's relative error "
        f"was {attrs['options']['tol']:g}. The largest residual of a component, relative to "
        f"its singular value, is {record.vector('residual').max():.1e}."
    )
