"""How closely does each feature or sample follow each component, and how much does it add?"""

import numpy as np
import pandas as pd

from vastpca.analysis.lookup import Axis, is_samples
from vastpca.analysis.patterns import unit_scores
from vastpca.analysis.statistics import reciprocal
from vastpca.analysis.variance import eigenvalues
from vastpca.results.record import Record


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
