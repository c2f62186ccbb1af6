"""Other views of the singular vectors: whitened scores, eigengenes, eigenarrays and phases."""

import numpy as np
import pandas as pd

from vastpca.analysis.lookup import Axis, Components, component_indices, is_samples
from vastpca.analysis.statistics import reciprocal
from vastpca.analysis.variance import eigenvalues
from vastpca.errors import OptionError
from vastpca.store.record import Record


def whitened_scores(record: Record) -> pd.DataFrame:
    """Scores of unit variance. Components beyond the rank stay zero."""
    return record.scores * reciprocal(np.sqrt(eigenvalues(record)))


def unit_scores(record: Record) -> pd.DataFrame:
    """Scores of unit length: the left singular vectors."""
    return record.scores * reciprocal(record.vector("singular_values"))


def eigengenes(record: Record) -> pd.DataFrame:
    """Each component as a pattern of unit length over the arrays (Alter et al. 2000)."""
    return record.loadings if is_transposed(record) else unit_scores(record)


def eigenarrays(record: Record) -> pd.DataFrame:
    """Each component as a pattern of unit length over the genes."""
    return unit_scores(record) if is_transposed(record) else record.loadings


def is_transposed(record: Record) -> bool:
    """Whether the fit took the genes as its samples."""
    return bool(record.attrs["options"]["transpose"])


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
        squares = record.vector("feature_variance") * (record.n_samples - 1)
    share = np.minimum(np.sum(plane**2, axis=1) * reciprocal(squares), 1)

    n_times = record.n_features if is_transposed(record) else record.n_samples
    cosine_norm = np.sqrt(n_times / 2)  # the norm of a cosine of height 1
    is_time = is_samples(axis) != is_transposed(record)
    x, y = (plane * cosine_norm / sizes if is_time else plane / cosine_norm).T
    return pd.DataFrame(
        {"phase": np.degrees(np.arctan2(y, x)) % 360, "amplitude": np.hypot(x, y), "share": share},
        index=squares.index,
    )
