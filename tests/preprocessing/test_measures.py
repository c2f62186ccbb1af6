import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from vastpca.preprocessing.groups import _sums
from vastpca.preprocessing.measures import measure_block


@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array]
)
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_sums_of_a_block_are_those_of_pandas(layout, dtype):
    rng = np.random.default_rng(0)
    values = (rng.poisson(0.7, (150, 1100)) * 30).astype(dtype)  # of several strips
    if dtype == "f4":
        values[rng.random(values.shape) < 0.05] = np.nan
    frame, block, codes = pd.DataFrame(values, dtype=float), layout(values), np.arange(150) % 3
    for measured, table in zip(measure_block(block), (frame.T, frame), strict=True):
        expected = [table.sum(), (table > 0).sum(), table.isna().sum()]
        assert_allclose(measured, np.column_stack(expected))

    _, sums = _sums(codes, 3, np.zeros(1100), block, slice(None), slice(None))
    expected = [each.groupby(codes).sum() for each in (frame.notna(), frame, frame**2)]
    assert_allclose(sums.transpose(1, 2, 0), expected)
