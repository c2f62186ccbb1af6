"""What features are divided by: `--scale-by` and `--weights`."""

import numpy as np
import pandas as pd

from vastpca.collection.columns import label_index
from vastpca.errors import InputError, OptionError, listing
from vastpca.kernels.moments import Moments
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage


def feature_scales(stage: Stage, moments: Moments, options: Options) -> np.ndarray:
    """Standard deviations, or 1 for a constant feature and without `--scale`."""
    if stage.scale is not None:
        return stage.scale[stage.columns]
    variance = moments.squares / (stage.source.shape[0] - 1) * options.scale
    if options.scale_by == "binomial":
        mean, most = moments.mean, moments.squares / np.maximum(moments.observed, 1)
        # Values from 0 to 2 cannot vary more than this.
        if (odd := most > mean * (2 - mean) + 1e-6).any():
            raise InputError(
                f"--scale-by binomial needs dosages from 0 to 2, unlike those of "
                f"{listing(stage.dataset.features[odd])}. Mark no-calls as NaN, or use --scale."
            )
        variance = mean * (1 - mean / 2)
    return np.sqrt(np.where(variance > 0, variance, 1))


def feature_weights(stage: Stage, name: str) -> np.ndarray:
    """Each feature's weight in the variance."""
    sheet = stage.dataset.feature_sheet
    if is_latitude := name == "coslat" and name not in sheet:
        named = [column for column in sheet if str(column).lower() in ("lat", "latitude")]
        if not named:
            raise OptionError(
                "--weights coslat needs a coordinate or a feature sheet column lat or latitude. "
                "Give one in --feature-sheet."
            )
        name = named[0]
    column = sheet.iloc[:, label_index(sheet.columns, name, "feature sheet column")]
    weights = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if is_latitude:
        weights = np.where(np.abs(weights) <= 90, np.cos(np.deg2rad(weights)), np.nan)
    if (odd := ~(np.isfinite(weights) & (weights >= 0))).any():
        needed = "degrees from -90 to 90" if is_latitude else "numbers of at least 0"
        raise InputError(
            f"--weights needs {needed} in {name}, unlike those of "
            f"{listing(stage.dataset.features[odd])}. Mend them, or leave those out with "
            "--where-features."
        )
    return weights
