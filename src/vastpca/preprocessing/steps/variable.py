"""`--top-variable`: the features that vary most."""

import numpy as np
import pandas as pd

from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.steps.log import without_log
from vastpca.preprocessing.steps.selection import Selection

_BINS = 20


class Variable(Selection):
    name, order = "variable", 70

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> Selection | None:
        count, by, p = options.top_variable, options.variable_by, len(stage.columns)
        if count is None or count >= p:
            return None
        # Dispersion is a property of counts, so it is measured before the log.
        moments = (stage if by == "variance" else without_log(stage)).moments
        # As the solver will see them: a feature with two values among many gaps hardly varies.
        ranks = moments.squares / max(len(stage.base.samples) - 1, 1)
        if by == "variance" and stage.variability is not None:
            ranks = stage.variability[stage.columns]
        if by == "dispersion":
            ranks = np.nan_to_num(dispersion_rank(moments.mean, ranks), nan=-np.inf)
        return cls.of(
            stage,
            np.argsort(-ranks, kind="stable")[:count],
            f"The {count:,} features of highest {by} were kept.",
            f"Kept the {count:,} of {p:,} features with the highest {by}.",
        )

    @classmethod
    def preview(cls, stage: Stage, options: Options) -> tuple[Stage, int]:
        count, p = options.top_variable, len(stage.columns)
        if count is None or count >= p:
            return stage, 0
        # Which features vary most is not known yet; any as many, spread as widely, plan alike.
        return stage.take(dimensions=np.linspace(0, p - 1, count).astype(int)), 1


def dispersion_rank(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each gene's log dispersion, as a z-score among the genes of about its mean.

    This is Seurat's ranking (Satija et al. 2015), as scanpy's flavor="seurat" has it.
    The moments are those of normalised counts, not of their logarithms. A gene that has no
    dispersion, because it is constant or its mean is not positive, scores NaN.
    """
    defined = (mean > 0) & (variance > 0)
    dispersion = pd.Series(np.log(np.where(defined, variance, np.nan) / np.where(defined, mean, 1)))
    peers = dispersion.groupby(pd.cut(np.log1p(np.maximum(mean, 0)), _BINS, labels=False))
    spread = peers.transform("std")
    scores = (dispersion - peers.transform("mean")) / spread
    return scores.mask(spread.isna() & defined, 1.0).to_numpy()  # alone in its bin
