"""The variance that each component explains, and rules for how many components to keep."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from vastpca.analysis.lookup import has_only_scores, n_fitted
from vastpca.errors import OptionError
from vastpca.store.record import Record

_ROUNDING = 1e-6  # Ratios that should add up to a fraction may miss it by this much.

Verdict = tuple[int | None, str]  # A rule's number of components, if it has one, and its reason.


def variance_table(record: Record) -> pd.DataFrame:
    """One row a component. `sum_of_squares` adds up the squared scores."""
    singular_values = record.vector("singular_values")
    ratio = record.vector("explained_variance_ratio")
    return pd.DataFrame(
        {
            "eigenvalue": record.vector("explained_variance"),
            "singular_value": singular_values,
            "sum_of_squares": singular_values**2,
            "ratio": ratio,
            "cumulative_ratio": ratio.cumsum().clip(upper=1),
        }
    )


def eigenvalues(record: Record) -> np.ndarray:
    return record.vector("explained_variance").to_numpy(np.float64)


def n_nonzero(record: Record) -> int:
    """How many of the fitted components lie within the rank of the data."""
    if has_only_scores(record):
        return record.n_components
    return int(np.count_nonzero(eigenvalues(record) > 0))


def reciprocal(values: ArrayLike) -> np.ndarray:
    """1 / x, with 0 for 0: an empty component or a constant feature then yields zeros."""
    values = np.asarray(values, dtype=np.float64)
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def check_share(value: float, flag: str) -> None:
    if not 0 < value <= 1:
        raise OptionError(f"{flag} is {value!r}, but must be above 0 and at most 1.")


def noise_variance(record: Record) -> float:
    """The mean variance of the min(n, p) - k dimensions left out, as in scikit-learn."""
    left_out = min(n_fitted(record), record.n_features) - record.n_components
    unexplained = max(record.total_variance - float(eigenvalues(record).sum()), 0.0)
    return unexplained / left_out if left_out > 0 else 0.0


def retention(
    record: Record, fraction: float = 0.9, parallel: pd.DataFrame | None = None
) -> pd.DataFrame:
    """One row a rule. `n_components` is missing where a rule needs more than were fitted."""
    check_share(fraction, "--fraction")
    verdicts = {
        "elbow": _elbow(record),
        "fraction": _fraction(record, fraction),
        "gavish-donoho": _gavish_donoho(record),
    }
    if parallel is not None:
        verdicts["permutation"] = _permutation(record, parallel)
    table = pd.DataFrame(
        [(rule, *verdict) for rule, verdict in verdicts.items()],
        columns=["rule", "n_components", "note"],
    )
    return table.astype({"n_components": "Int64"})


def against_shuffled(record: Record, shuffled: np.ndarray) -> pd.DataFrame:
    """Parallel analysis (Buja and Eyuboglu 1992), from one row of eigenvalues a permutation."""
    values, threshold = eigenvalues(record), np.quantile(shuffled, 0.95, axis=0)
    columns = {
        "eigenvalue": values,
        "shuffled_mean": shuffled.mean(axis=0),
        "threshold": threshold,
        "p": (1 + (shuffled >= values).sum(axis=0)) / (1 + len(shuffled)),
        "keep": np.logical_and.accumulate(values > threshold * (1 + _ROUNDING)),
    }
    return pd.DataFrame(columns, record.components)


def _permutation(record: Record, parallel: pd.DataFrame) -> Verdict:
    if parallel.keep.all() and not _is_complete(record):
        return _needs_more(record, "all stand above the shuffled data")
    return int(parallel.keep.sum()), "above 95% of the eigenvalues of shuffled data"


def _needs_more(record: Record, why: str) -> Verdict:
    return None, f"needs more than the {record.n_components} fitted (raise -k): {why}"


def _effective_shape(record: Record) -> tuple[int, int]:
    """The matrix's shorter and longer side. Centring along an axis takes one from it."""
    center = record.attrs["options"]["center"]
    rows = n_fitted(record) - (center in ("features", "both"))
    columns = record.n_features - (center in ("samples", "both"))
    return max(min(rows, columns), 1), max(rows, columns, 1)


def _is_complete(record: Record) -> bool:
    """Whether every component that has any variance was fitted."""
    return (
        record.n_components >= _effective_shape(record)[0]
        or n_nonzero(record) < record.n_components
    )


def _fraction(record: Record, fraction: float) -> Verdict:
    cumulative = np.cumsum(record.vector("explained_variance_ratio").to_numpy())
    enough = np.flatnonzero(cumulative >= fraction - _ROUNDING)
    goal = f"{100 * fraction:g}% of the variance"
    if not enough.size and not _is_complete(record):
        return _needs_more(record, f"they explain {cumulative[-1]:.1%} and not {goal}")
    return int(enough[0]) + 1 if enough.size else n_nonzero(record), f"the fewest with {goal}"


def _elbow(record: Record) -> Verdict:
    """The components before the point of the scree that lies furthest below its chord."""
    scree = eigenvalues(record)
    if not _is_complete(record):
        # Continue at the mean level of the rest, so that a drop after the last one shows.
        scree = np.append(scree, [noise_variance(record)] * 2)
    below_chord = np.linspace(scree[0], scree[-1], len(scree)) - scree
    if below_chord.max() <= _ROUNDING * scree[0]:
        return n_nonzero(record), "the scree has no elbow"
    elbow = int(below_chord.argmax())
    if elbow >= record.n_components:
        return _needs_more(record, "the scree has not levelled off")
    return elbow, f"the scree bends at {record.components[elbow]}"


def _gavish_donoho(record: Record) -> Verdict:
    """The optimal hard threshold for white noise (Gavish and Donoho 2014).

    The paper takes the noise level from the median singular value. If the fit stops short of
    that, the level comes from the variance that the kept components leave unexplained.
    """
    short, long = _effective_shape(record)
    aspect = short / long
    # The threshold for an eigenvalue, in units of the mean eigenvalue of pure noise.
    factor = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
    spectrum = eigenvalues(record)[:short]
    if _is_complete(record) or len(spectrum) > short // 2:
        median = np.median(np.sqrt(np.pad(spectrum, (0, short - len(spectrum))))) ** 2
        noise = median / _marchenko_pastur_median(aspect)
        evidence = "the median singular value"
    else:
        kept = np.arange(1, len(spectrum) + 1)
        unexplained = np.maximum(record.total_variance - np.cumsum(spectrum), 0)
        noise = unexplained * long / ((short - kept) * (long - kept))
        evidence = "the unexplained variance"
    above = np.flatnonzero(spectrum > factor * noise)
    count = int(above[-1]) + 1 if above.size else 0
    if count == record.n_components and not _is_complete(record):
        return _needs_more(record, "all stand above the noise")
    return count, f"above the noise as judged by {evidence}"


def _marchenko_pastur_median(aspect: float) -> float:
    # In terms of this angle the density is smooth, even for a square matrix.
    angle = (np.arange(2000) + 0.5) * np.pi / 2000
    eigenvalue = 1 + aspect - 2 * np.sqrt(aspect) * np.cos(angle)
    density = np.sin(angle) ** 2 / eigenvalue
    return float(np.interp(density.sum() / 2, np.cumsum(density) - density / 2, eigenvalue))
