import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import vastpca

H = np.array([[3, 2, 1], [3, -2, -1], [-3, 2, -1], [-3, -2, 1]])


def matrix(n=50, p=8):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)) @ rng.normal(size=(p, p)) + 3


def test_scikit_learns_checks_pass():
    outcomes = check_estimator(vastpca.PCA(), on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [None, 3, 0.9])
def test_it_agrees_with_scikit_learn(k, whiten):
    x, new = np.split(matrix(), [40])
    ours, theirs = (kind(k, whiten=whiten).fit(x) for kind in (vastpca.PCA, decomposition.PCA))
    for name in (name for name in vars(theirs) if name.endswith("_") and name[0] != "_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    assert_allclose(ours.transform(new), theirs.transform(new), rtol=1e-6)
    scores = theirs.transform(x)
    assert_allclose(ours.fit_transform(x), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    # Whitening changes scikit-learn's model of the data, and not ours.
    theirs.whiten = False
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), rtol=1e-6)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-6)


def test_wide_data_keeps_as_many_components_as_samples():
    x = matrix(5, 8)
    pca = vastpca.PCA(whiten=True, svd_solver="full", random_state=np.random.RandomState(0)).fit(x)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(5), atol=1e-12)
    assert_allclose(pca.transform(x).var(axis=0, ddof=1), [1, 1, 1, 1, 0])


def test_float32_with_a_large_offset_loses_nothing():
    x = np.vstack([H, H[:3] / 8]).astype("f4")
    shifted = x + 20_000
    pca = vastpca.PCA().fit(shifted)
    reference = decomposition.PCA().fit_transform(x.astype("f8"))
    assert pca.transform(shifted).dtype == pca.components_.dtype == np.float32
    assert_allclose(pca.transform(shifted), reference, atol=1e-5)
    assert np.array_equal(shifted, x + 20_000)


def test_dask_in_gives_lazy_dask_out():
    x = matrix()
    reference, lazy = vastpca.PCA(3).fit(x), da.from_array(x, (20, 3))
    pca = vastpca.PCA(3)
    scores = pca.fit_transform(lazy)
    back = pca.inverse_transform(scores)
    assert isinstance(scores, da.Array) and isinstance(back, da.Array)
    assert_allclose(scores, reference.transform(x))
    assert_allclose(back, reference.inverse_transform(scores.compute()))
    assert pca.score(lazy) == pytest.approx(reference.score(x))
    keep = x[:, 0] > 3
    assert_allclose(pca.transform(lazy[lazy[:, 0] > 3]).compute(), reference.transform(x[keep]))


def test_paths_sparse_matrices_and_the_engines_options(tmp_path):
    x = np.maximum(matrix(), 0)
    np.save(tmp_path / "x.npy", x)
    for options, values in ((None, x), ({"log": "log1p"}, np.log1p(x))):
        reference = decomposition.PCA(3).fit_transform(values)
        for given in (tmp_path / "x.npy", sparse.csc_matrix(x), x):
            pca = pickle.loads(pickle.dumps(vastpca.PCA(3, options=options).fit(given)))
            assert_allclose(pca.transform(given), reference)


def test_nan_is_an_error_unless_missing_says_otherwise():
    x = matrix()
    x[4, 2] = np.nan
    for call in (vastpca.PCA(2).fit, vastpca.PCA(2).fit(matrix()).transform):
        with pytest.raises(ValueError, match=r"sample 4, feature 2 is missing \(NaN\)"):
            call(x)
    for missing in ("mean", "lowrank"):
        pca = vastpca.PCA(2, missing=missing, scale=True)
        assert_allclose(pca.fit_transform(x), pca.transform(x))


def test_frames_pipelines_and_searches(capsys):
    x = pd.DataFrame(matrix(), columns=list("abcdefgh")).rename(index="s{}".format)
    scores = vastpca.PCA(2).set_output(transform="pandas").fit_transform(x)
    assert list(scores.columns) == ["pca0", "pca1"] and scores.index.equals(x.index)
    pipeline = make_pipeline(vastpca.PCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 2]}, cv=2).fit(x, scores.pca1 > 0)
    assert search.best_params_ == {"pca__n_components": 2}
    assert capsys.readouterr() == ("", "")


def test_a_pickle_does_not_grow_with_the_samples():
    small, large = (len(pickle.dumps(vastpca.PCA(2).fit(matrix(n)))) for n in (50, 5000))
    assert large < small + 200


def test_a_row_without_values_still_gets_scores():
    X = np.random.default_rng(0).normal(size=(12, 4))
    X[5] = np.nan
    scores = vastpca.PCA(2, missing="mean").fit_transform(X)
    assert not scores[5].any()
    assert np.allclose(np.delete(scores, 5, 0), vastpca.PCA(2).fit_transform(np.delete(X, 5, 0)))
