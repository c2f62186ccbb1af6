"""Real arrays against the eigenvalues that R's limma and sva give."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import vastpca

COMBAT = {"batch": "batch", "batch_method": "combat"}
CASES = {
    "quantile": {"normalize": "quantile"},
    "quantile_ties": {"normalize": "quantile"},
    "combat": COMBAT,
    "combat_protected": COMBAT | {"protect": "cancer"},
    "regress_protected": {"batch": "batch", "protect": "cancer"},
    "standardize_within": {"batch": "batch", "batch_method": "standardize"},
    "quantile_combat_top2000": COMBAT
    | {"protect": "cancer", "normalize": "quantile", "top_variable": 2000},
}


@pytest.fixture(scope="module")
def arrays(data):
    return pd.read_csv(data / "bioconductor/bladderbatch.tsv.gz", sep="\t", index_col=0)


@pytest.mark.parametrize("layout", ["frame", "files on a cluster"])
@pytest.mark.parametrize("case", CASES)
def test_eigenvalues(case, layout, arrays, data, tmp_path, request):
    expected = json.loads((data / "expected_preprocessing.json").read_text())["cases"][case]
    values = np.round(arrays, 1) if case == "quantile_ties" else arrays
    options = CASES[case] | {"sheet": data / "bioconductor/bladderbatch_samples.tsv"}
    if layout == "frame":
        inputs = values.T
    else:
        inputs = [tmp_path / f"{number}.parquet" for number in range(3)]
        for number, path in enumerate(inputs):
            values.iloc[:, number::3].to_parquet(path)
        options |= {"samples": "columns", "client": request.getfixturevalue("client")}
    result = vastpca.fit(inputs, len(expected["explained_variance"]), **options)
    assert result.loadings.shape[0] == expected["n_features"]
    tolerance = 1e-4 if "combat" in case else 1e-5
    assert_allclose(result.explained_variance, expected["explained_variance"], tolerance)
