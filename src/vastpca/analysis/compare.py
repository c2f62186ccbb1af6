"""Which components of two results agree, over the features or the samples that they share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth, subspace_angles

from vastpca.analysis.lookup import Axis, by_gene, is_samples, is_transposed, symbols
from vastpca.analysis.variance import n_nonzero, reciprocal
from vastpca.errors import InputError, OptionError, listing
from vastpca.store.record import Record

_MIN_COMMON = 3
_BLOCK_ROWS = 50_000


class _Overlap(NamedTuple):
    """The rows that two results' scores, or loadings, have in common."""

    axis: Axis
    key: str  # what they were matched by
    labels: tuple[pd.Index, pd.Index]
    rows: tuple[np.ndarray, np.ndarray]

    @property
    def preference(self) -> tuple[bool, bool, float]:
        """Enough rows first; then ids before positions; then the share of the smaller side."""
        count = len(self.rows[0])
        return (
            count >= _MIN_COMMON,
            self.key != "position",
            count / max(min(map(len, self.labels)), 1),
        )


def compare(
    first: Record,
    second: Record,
    by: Axis | None = None,
    label_by: str | None = None,
    all_pairs: bool = False,
) -> pd.DataFrame:
    """A row for each component of `first` that has variance. See `Result.compare`."""
    overlap = _best_overlap(first, second, by, label_by)
    names = [record.components[: n_nonzero(record)] for record in (first, second)]
    if not all(map(len, names)):
        raise InputError("One of the results has no variance, so it has nothing to compare.")
    vectors = [_vectors(record, overlap, label_by) for record in (first, second)]
    r_factor = _r_factor(vectors, overlap.rows)
    # Without its first row and column, which belong to the ones, R is that of centred columns.
    centred = np.hsplit(r_factor[1:, 1:], [len(names[0])])
    # A shift of the scores means nothing, but loadings are directions from the origin.
    ours, theirs = (
        centred if overlap.axis == "samples" else np.hsplit(r_factor[:, 1:], [len(names[0])])
    )
    correlations, cosines = _cosines(*centred), _cosines(ours, theirs)
    if all_pairs:
        table = pd.DataFrame(correlations, names[0], names[1].rename(None))
    else:
        pairs = np.arange(len(cosines)), np.abs(cosines).argmax(axis=1)
        columns = {
            "match": names[1][pairs[1]],
            "correlation": correlations[pairs],
            "angle": np.degrees(np.arccos(np.abs(cosines[pairs]))),
            "in_span": (_cosines(ours, orth(theirs)) ** 2).sum(axis=1).clip(max=1),
            "subspace_angle": [_largest_angle(ours, theirs, k + 1) for k in range(len(cosines))],
        }
        table = pd.DataFrame(columns, names[0])
    table.attrs["notes"] = [
        f"Compared the {'scores' if overlap.axis == 'samples' else 'loadings'} of "
        f"{len(overlap.rows[0]):,} common {overlap.axis}, matched by {overlap.key}, of "
        f"{len(overlap.labels[0]):,} and {len(overlap.labels[1]):,}."
    ]
    return table


def _best_overlap(first: Record, second: Record, by: Axis | None, label_by: str | None) -> _Overlap:
    if is_transposed(first) != is_transposed(second):
        raise InputError("Only one result was fitted with --transpose. Fit both the same way.")
    samples_only = by is not None and is_samples(by)
    if samples_only and label_by:
        raise OptionError("--label-by matches features, so it does nothing with --by samples.")
    found = []
    if not samples_only:
        names = [symbols(record.feature_sheet, label_by) for record in (first, second)]
        if label_by is None or all(each is None for each in names):
            found.append(_by_id("features", first, second))
        if any(each is not None for each in names):
            genes = (
                by_gene(r.loadings.iloc[:, :1], n).index
                for r, n in zip((first, second), names, strict=True)
            )
            found.append(_overlap("features", label_by or "symbol", *genes))
    if by != "features" and not label_by:
        found.append(_by_id("samples", first, second))
    best = max(found, key=lambda overlap: overlap.preference)
    if len(best.rows[0]) < _MIN_COMMON:
        examples = " ".join(
            f"Their {axis} are like {listing(ours, 2)}, and {listing(theirs, 2)}."
            for axis, _, (ours, theirs), _ in found
        )
        raise InputError(
            f"The results have under {_MIN_COMMON} {by or 'features or samples'} in common. "
            f"{examples} Fit both with the same kind of id, or with a --feature-sheet."
        )
    return best


def _by_id(axis: Axis, first: Record, second: Record) -> _Overlap:
    """Positions stand for ids only where both have none, and the inputs were equally long."""
    ours, theirs = getattr(first, axis), getattr(second, axis)
    if ours.dtype.kind not in "iu" and theirs.dtype.kind not in "iu":
        return _overlap(axis, "id", ours, theirs)
    shapes = [record.attrs["inputs"] for record in (first, second)]
    if is_samples(axis) == is_transposed(first):
        lengths = {parts[0]["n_features"] for parts in shapes}
    else:
        lengths = {sum(part["n_samples"] for part in parts) for parts in shapes}
    overlap = _overlap(axis, "position", ours, theirs)
    return overlap if len(lengths) == 1 else overlap._replace(rows=(np.arange(0), np.arange(0)))


def _overlap(axis: Axis, key: str, ours: pd.Index, theirs: pd.Index) -> _Overlap:
    """An id that repeats cannot be matched, unless the two axes are the same."""
    if ours.equals(theirs):
        return _Overlap(axis, key, (ours, theirs), (np.arange(len(ours)),) * 2)
    single = np.flatnonzero(~theirs.duplicated(keep=False))
    found = theirs[single].get_indexer(ours)
    rows = np.flatnonzero((found >= 0) & ~ours.duplicated(keep=False))
    return _Overlap(axis, key, (ours, theirs), (rows, single[found[rows]]))


def _vectors(record: Record, overlap: _Overlap, label_by: str | None) -> np.ndarray:
    table = record.scores if overlap.axis == "samples" else record.loadings
    if overlap.key not in ("id", "position"):
        table = by_gene(table, symbols(record.feature_sheet, label_by))
    return table.to_numpy()[:, : n_nonzero(record)]


def _r_factor(vectors: list[np.ndarray], rows: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The R of `[ones, first, second] = QR`. Its short columns have the long ones' angles."""
    r_factor = np.empty((0, 1 + sum(each.shape[1] for each in vectors)))
    for start in range(0, len(rows[0]), _BLOCK_ROWS):
        parts = [v[at[start : start + _BLOCK_ROWS]] for v, at in zip(vectors, rows, strict=True)]
        block = np.column_stack([np.ones(len(parts[0])), *parts])
        r_factor = np.linalg.qr(np.vstack([r_factor, block]), mode="r")
    # Scores may differ by decades, and the rank of a subspace is judged by its longest column.
    return r_factor * reciprocal(np.linalg.norm(r_factor, axis=0))


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return (first.T @ second * reciprocal(lengths)).clip(-1, 1)


def _largest_angle(first: np.ndarray, second: np.ndarray, k: int) -> float:
    """Between the first k columns of each; NaN if they fill the whole space, and so must agree."""
    if k > second.shape[1] or k >= len(first) or not (first[:, :k].any() and second[:, :k].any()):
        return np.nan
    return float(np.degrees(subspace_angles(first[:, :k], second[:, :k])[0]))
