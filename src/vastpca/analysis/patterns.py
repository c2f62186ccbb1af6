"""The components with their sizes taken out: whitened scores, eigengenes and eigenarrays."""

import numpy as np
import pandas as pd

from vastpca.analysis.statistics import reciprocal
from vastpca.analysis.variance import eigenvalues
from vastpca.results.record import Record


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
