import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import vastpca


@pytest.fixture(scope="module")
def frame():
    values = np.random.default_rng(0).standard_normal((12, 8))
    values[0, 0] = np.nan
    return pd.DataFrame(values, [f"s{i}" for i in range(12)], list("abcdefgh"))


def test_a_stored_result_answers_like_a_fresh_one(frame, tmp_path):
    fresh = vastpca.fit(frame, scale=True)
    vastpca.fit(frame, scale=True, output=tmp_path / "pca.zarr")
    stored = vastpca.open_result(tmp_path / "pca.zarr")
    for question in ("variance_table", "retention", "top_features", "outliers", "phases"):
        answers = (getattr(result, question)() for result in (stored, fresh))
        pd.testing.assert_frame_equal(*answers, check_dtype=False, check_index_type=False)
    rebuilt = stored.scores @ stored.loadings.T * stored.scale + stored.mean
    np.testing.assert_allclose(rebuilt, frame.fillna(frame.mean()))


def test_summaries(frame):
    result = pickle.loads(pickle.dumps(vastpca.fit(frame)))
    facts = json.loads(json.dumps(result.summary(), allow_nan=False))
    assert (facts["n_samples"], facts["solver"]) == (12, result.solver)
    assert facts["explained_variance"] == result.explained_variance.tolist()
    assert (
        repr(result)
        == "<vastpca.Result: 12 samples x 8 features, 8 components, 100.0% of the variance>"
    )
    text = str(result)
    assert all(
        part in text for part in ("samples in rows", *result.attrs["notes"], "PC5", "3 more")
    )


def test_a_result_comes_without_heavy_imports():
    code = "import sys, vastpca.api.result; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "matplotlib", "xarray", "anndata", "dask", "numba"} & set(loaded)
