"""How much of the variance does each component explain?"""

import numpy as np
import pandas as pd

from vastpca.results.record import Record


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
    return int(np.count_nonzero(eigenvalues(record) > 0))


def noise_variance(record: Record) -> float:
    """The mean variance of the min(n, p) - k dimensions left out, as in scikit-learn."""
    left_out = min(record.n_samples, record.n_features) - record.n_components
    unexplained = max(record.total_variance - float(eigenvalues(record).sum()), 0.0)
    return unexplained / left_out if left_out > 0 else 0.0
