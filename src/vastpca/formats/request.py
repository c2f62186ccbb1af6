"""What the user asked of one input, and what opening it may use."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Request:
    dataset: str | None = None
    samples: str | None = None  # only to place labels that would fit either axis
    sample_labels: str | None = None
    feature_labels: str | None = None
    absent_chunks: str = "error"
    # How many of some ids are known to be samples: only to tell numeric ids from data.
    count_samples: Callable[[pd.Index], int] = lambda _: 0
    scratch: Callable[[], str]  # a fresh file path, in a folder that lives as long as the job
    memory: int  # bytes
