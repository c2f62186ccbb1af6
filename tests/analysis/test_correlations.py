import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vastpca
from vastpca.errors import OptionError


@pytest.mark.parametrize(("axis", "side"), [("features", "var"), ("samples", "ind")])
@pytest.mark.parametrize(
    ("method", "key"), [("contributions", "contrib"), ("squared_cosines", "cos2")]
)
def test_matches_factominer(arrests, expected, axis, side, method, key):
    reference = pd.DataFrame(
        expected["files"]["tables/USArrests_write.csv"]["factominer"][side][key]
    ).T
    table = getattr(arrests, method)(axis)
    np.testing.assert_allclose(table.loc[reference.index], reference, rtol=1e-6, atol=1e-9)


@given(st.integers(4, 30), st.integers(2, 12), st.booleans(), st.integers(0, 99))
def test_feature_correlations_are_pearsons(n, p, scale, seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n, p)) * rng.uniform(0.5, 5, p) + 100
    result = vastpca.fit(values, n_components=2, scale=scale)
    pearson = np.corrcoef(values, result.scores, rowvar=False)[:p, p:]
    np.testing.assert_allclose(result.correlations(), pearson, atol=1e-6)


def test_constant_features_and_empty_components_give_zeros(degenerate):
    for axis, empty in (("features", "flat"), ("samples", "s20")):
        shares = degenerate.squared_cosines(axis).sum(axis="columns")
        assert shares[empty] == 0
        np.testing.assert_allclose(shares.drop(empty), 1)
        np.testing.assert_allclose(degenerate.contributions(axis).sum(), [100, 100, 0, 0, 0])


def test_an_unknown_axis_is_refused(degenerate):
    with pytest.raises(OptionError, match="'samples' or 'features'"):
        degenerate.correlations("rows")
