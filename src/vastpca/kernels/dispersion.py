"""Seurat's ranking of variable genes (Satija et al. 2015), as scanpy's flavor="seurat" has it."""

import numpy as np
import pandas as pd

_BINS = 20


def dispersion_rank(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each gene's log dispersion, as a z-score among the genes of about its mean.

    The moments are those of normalised counts, not of their logarithms. A gene that has no
    dispersion, because it is constant or its mean is not positive, scores NaN.
    """
    defined = (mean > 0) & (variance > 0)
    dispersion = pd.Series(np.log(np.where(defined, variance, np.nan) / np.where(defined, mean, 1)))
    peers = dispersion.groupby(pd.cut(np.log1p(np.maximum(mean, 0)), _BINS, labels=False))
    spread = peers.transform("std")
    scores = (dispersion - peers.transform("mean")) / spread
    return scores.mask(spread.isna() & defined, 1.0).to_numpy()  # alone in its bin
