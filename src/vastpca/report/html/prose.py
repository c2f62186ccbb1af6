"""The report's sentences: its findings and its methods."""

import pandas as pd

from vastpca.analysis.associate import confounding
from vastpca.analysis.outliers import dominated_components
from vastpca.analysis.summary import counted
from vastpca.analysis.variance import n_nonzero, retention
from vastpca.errors import listing
from vastpca.report.figures.diagnostics import worst_outliers
from vastpca.report.wording import component_range, percent, point_noun, short
from vastpca.store.record import Record

_FIRST = 5
_MAX_NAMED = 4


def strong_associations(record: Record, associations: pd.DataFrame) -> pd.DataFrame:
    """The significant associations of the first components with R² ≥ 0.1, strongest first."""
    early = associations.component.isin(record.components[:_FIRST])
    strong = associations[early & (associations.q < 0.05) & (associations.r2 >= 0.1)]
    return strong.sort_values("r2", ascending=False, kind="stable")


def findings(
    record: Record, associations: pd.DataFrame, outliers: pd.DataFrame
) -> dict[str, list[str]]:
    """Sentences under their headings."""
    return {
        "Variance": _variance(record),
        "Sheet": _sheet(record, associations),
        "Outliers": _outliers(record, outliers),
    }


def _variance(record: Record) -> list[str]:
    ratios = record.vector("explained_variance_ratio")
    if not n_nonzero(record):
        return ["The data does not vary, so no component explains anything."]
    first = f"PC1 explains {percent(ratios.iloc[0])} of the variance"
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
    strong = strong_associations(record, associations)
    if strong.empty:
        first = component_range(min(_FIRST, n_nonzero(record)))
        return [f"No sheet column clearly follows {first} (R² ≥ 0.1, false discovery rate < 5%)."]
    sentences = []
    for component in record.components[:_FIRST]:
        own = strong[strong.component == component]
        named = [f"{_quoted(row.variable)} (R² = {row.r2:.2f})" for row in own.itertuples()]
        if named:
            sentences.append(f"{component} follows {listing(named, _MAX_NAMED)}.")

    followed = record.sheet[strong.variable.unique()[:10]]
    pairs = confounding(Record(record.arrays, record.attrs, followed))
    for degree, consequence in (("fully", "cannot be told"), ("partly", "are hard to tell")):
        named = [
            f"{_quoted(pair.variable)} with {_quoted(pair.other)}"
            for pair in pairs[pairs.confounded == degree].itertuples()
        ]
        if named:
            sentences.append(
                f"{degree.capitalize()} confounded, so that their effects {consequence} apart: "
                f"{listing(named, _MAX_NAMED)}."
            )
    return sentences


def _outliers(record: Record, outliers: pd.DataFrame) -> list[str]:
    noun, worst = point_noun(record), worst_outliers(outliers)
    names = [_quoted(name) for name in record.samples[worst[:_MAX_NAMED]]]
    if len(worst):
        more = f" and {len(worst) - len(names):,} more" if len(worst) > len(names) else ""
        verb = "stands" if len(worst) == 1 else "stand"
        first = f"{counted(len(worst), noun)} {verb} out: {', '.join(names)}{more}."
    else:
        first = f"No {noun} stands out from the others."
    return [first] + [
        f"{_quoted(row.sample)} alone makes up {percent(row.share)} of {row.component}."
        for row in dominated_components(record).head(_MAX_NAMED).itertuples()
    ]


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
