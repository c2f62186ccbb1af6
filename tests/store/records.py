"""Small results whose every number is the same, so that a mixture of two shows."""

import numpy as np
import pandas as pd

from vastpca.store import publishing, result
from vastpca.store.record import DIMENSIONS

SIZES = {"sample": 7, "feature": 4, "component": 3}
LABELS = {
    "sample": pd.Index(["a", "", "é", "0", "nan", "f", "g"]),
    "feature": pd.RangeIndex(4),
    "component": pd.Index(["PC1", "PC2", "PC3"]),
}
SHEET = pd.DataFrame({"batch": pd.Categorical(list("xxyyzzz"))})


def begin(output, **given):
    return publishing.begin(str(output), **{"inputs": [], "overwrite": False} | given)


def fill(transaction, value):
    arrays = {
        name: np.full([SIZES[dimension] for dimension in dimensions], float(value))
        for name, dimensions in DIMENSIONS.items()
    }
    scores = arrays.pop("scores")
    result.create_array(transaction, "scores", scores.shape, "f4", 3).write(slice(0, 7), scores)
    result.write_record(transaction, arrays | LABELS, {"total_variance": value}, SHEET)
    return transaction


def publish(output, value, **given):
    fill(begin(output, **given), value).publish()


def value_at(output):
    record = result.load_record(str(output))
    numbers = [array.ravel() for name, array in record.arrays.items() if name not in LABELS]
    (value,) = {*np.concatenate(numbers), record.total_variance}
    return value
