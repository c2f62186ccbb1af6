import numpy as np
import pandas as pd
import pytest

import vastpca


@pytest.fixture(scope="module")
def arrests(data):
    return vastpca.fit(pd.read_csv(data / "tables/USArrests_write.csv", index_col=0), scale=True)


@pytest.fixture(scope="module")
def degenerate():
    """Rank 2 in five components, with a constant feature and a sample at the centre."""
    rng = np.random.default_rng(0)
    half = rng.integers(-9, 9, (10, 2)) @ rng.integers(1, 9, (2, 4))
    values = np.column_stack([np.vstack([half, -half, np.zeros(4)]), np.full(21, 7.0)])
    frame = pd.DataFrame(values, [f"s{i}" for i in range(21)], [*"abcd", "flat"])
    return vastpca.fit(frame, n_components=5)
