"""Tables derived from the scores and loadings: rescaled, as correlations, ranked, as phases."""

import numpy as np
import pandas as pd

from vastpca.analysis.lookup import (
    Axis,
    Component,
    Components,
    component_index,
    component_indices,
    feature_names,
    is_projection,
    is_samples,
    is_transposed,
    labelled,
    n_fitted,
    symbols,
)
from vastpca.analysis.variance import eigenvalues, reciprocal
from vastpca.errors import OptionError
from vastpca.store.record import Record


def whitened_scores(record: Record) -> pd.DataFrame:
    """Scores of unit variance. Components beyond the rank stay zero."""
    return record.scores * reciprocal(np.sqrt(eigenvalues(record)))


def unit_scores(record: Record) -> pd.DataFrame:
    """Scores of unit length: the left singular vectors."""
    if is_projection(record):
        raise OptionError(
            "Projected samples had no part in the components, so they have no contributions or "
            "patterns of unit length. Ask the result that they were projected on."
        )
    return record.scores * reciprocal(record.vector("singular_values"))


def eigengenes(record: Record) -> pd.DataFrame:
    """Each component as a pattern of unit length over the arrays (Alter et al. 2000)."""
    return record.loadings if is_transposed(record) else unit_scores(record)


def eigenarrays(record: Record) -> pd.DataFrame:
    """Each component as a pattern of unit length over the genes."""
    return unit_scores(record) if is_transposed(record) else record.loadings


def feature_correlations(record: Record) -> pd.DataFrame:
    """Each feature's correlation with each component's scores; 0 for a constant feature.

    If the fit did not centre the features, this is the cosine between the two.
    """
    covariances = record.loadings * np.sqrt(eigenvalues(record))
    return _cosines(covariances, record.vector("feature_variance"))


def sample_correlations(record: Record) -> pd.DataFrame:
    """The cosine between each preprocessed sample and each component's loadings."""
    return _cosines(record.scores, record.vector("squared_norm"))


def correlations(record: Record, axis: Axis = "features") -> pd.DataFrame:
    return sample_correlations(record) if is_samples(axis) else feature_correlations(record)


def squared_cosines(record: Record, axis: Axis = "features") -> pd.DataFrame:
    """The share of each feature's or sample's sum of squares that each component explains."""
    return correlations(record, axis) ** 2


def contributions(record: Record, axis: Axis = "features") -> pd.DataFrame:
    """The percentage of each component's variance that comes from each feature or sample."""
    vectors = unit_scores(record) if is_samples(axis) else record.loadings
    return vectors**2 * (100.0 * (eigenvalues(record) > 0))


def _cosines(projections: pd.DataFrame, squared_lengths: pd.Series) -> pd.DataFrame:
    cosines = projections.to_numpy() * np.sqrt(reciprocal(squared_lengths))[:, None]
    cosines.clip(-1, 1, out=cosines)
    return pd.DataFrame(cosines, projections.index, projections.columns, copy=False)


def top_features(
    record: Record, components: Components = None, n: int = 10, label_by: str | None = None
) -> pd.DataFrame:
    """Up to `n` features at the positive and `n` at the negative end of each component.

    `contribution` is in percent. A component without variance has no ends, and no rows.
    """
    _check_count(n)
    variances = eigenvalues(record)
    inverse_variance = reciprocal(record.vector("feature_variance"))
    rows = []
    for index in component_indices(record, components):
        loadings = record.column("loadings", index).astype(np.float64) * (variances[index] > 0)
        correlations = (loadings * np.sqrt(variances[index] * inverse_variance)).clip(-1, 1)
        for end, sign in (("positive", 1), ("negative", -1)):
            rows += [
                (
                    record.components[index],
                    end,
                    rank,
                    at,
                    loadings[at],
                    correlations[at],
                )
                for rank, at in enumerate(largest(sign * loadings, n), start=1)
            ]
    columns = ["component", "end", "rank", "feature", "loading", "correlation"]
    table = pd.DataFrame(rows, columns=columns)
    positions = table.feature.to_numpy(int)
    table["feature"] = record.features[positions]
    if (names := symbols(record.feature_sheet, label_by)) is not None:
        table.insert(columns.index("feature") + 1, "name", names.to_numpy()[positions])
    return table.assign(contribution=100 * table.loading**2)


def recipe(
    record: Record, component: Component = 1, n: int = 5, label_by: str | None = None
) -> str:
    """A component as a sum of its `n` strongest features: `PC1 = 0.83 GATA3 + 0.56 XBP1`."""
    _check_count(n)
    index = component_index(record, component)
    loadings = record.column("loadings", index)
    names = feature_names(record, label_by)
    numbered = names.dtype.kind in "iu"
    terms = [
        f"{'-' if loadings[at] < 0 else '+'} {abs(loadings[at]):#.2g} "
        + (f"x[{names[at]}]" if numbered else names[at])
        for at in largest(np.abs(loadings), n)
    ]
    if (others := np.count_nonzero(loadings) - len(terms)) > 0:
        terms.append(f"+ ... ({others:,} more)")
    return f"{record.components[index]} = {' '.join(terms).removeprefix('+ ')}"


def score_breakdown(
    record: Record, row: np.ndarray, component: Component = 1, label_by: str | None = None
) -> pd.DataFrame:
    """One score as a sum over features, the largest term first, from the preprocessed `row`."""
    loadings = record.column("loadings", component_index(record, component))
    values = np.asarray(row, dtype=np.float64)
    table = pd.DataFrame(
        {"value": values, "loading": loadings, "term": values * loadings}, index=record.features
    )
    table = labelled(record, table, label_by)
    table = table.sort_values("term", key=np.abs, ascending=False, kind="stable")
    return table.assign(running_total=table.term.to_numpy().cumsum())


def phases(record: Record, axis: Axis = "samples", components: Components = (1, 2)) -> pd.DataFrame:
    """Polar coordinates in the plane of two components, read as a cosine and a sine in time.

    `phase` is in degrees from the first component towards the second; a gene peaks at the samples
    that share its phase. `amplitude` is the height of a gene's wave in preprocessed units, and
    about 1 for a sample on the cycle. `share` is the part of the sum of squares in the plane.
    """
    pair = component_indices(record, components)
    sizes = record.vector("singular_values").to_numpy(np.float64)[pair]
    if len(pair) != 2 or not sizes.all():
        raise OptionError("Phases need two components that have variance. Change --components.")
    if is_samples(axis):
        plane = np.column_stack([record.column("scores", index) for index in pair]).astype(float)
        squares = record.vector("squared_norm")
    else:
        plane = np.column_stack([record.column("loadings", index) for index in pair]) * sizes
        squares = record.vector("feature_variance") * (n_fitted(record) - 1)
    share = np.minimum(np.sum(plane**2, axis=1) * reciprocal(squares), 1)

    n_times = record.n_features if is_transposed(record) else n_fitted(record)
    cosine_norm = np.sqrt(n_times / 2)  # the norm of a cosine of height 1
    is_time = is_samples(axis) != is_transposed(record)
    x, y = (plane * cosine_norm / sizes if is_time else plane / cosine_norm).T
    return pd.DataFrame(
        {"phase": np.degrees(np.arctan2(y, x)) % 360, "amplitude": np.hypot(x, y), "share": share},
        index=squares.index,
    )


def _check_count(n: int) -> None:
    if not isinstance(n, int | np.integer) or n < 1:
        raise OptionError(f"-n is {n!r}, but must be a whole number of at least 1.")


def largest(values: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest positive values, the earlier first among equals."""
    cut = np.partition(values, -n)[-n] if n < len(values) else 0
    candidates = np.flatnonzero((values >= cut) & (values > 0))
    return candidates[np.argsort(-values[candidates], kind="stable")[:n]]
