"""The engine as a scikit-learn estimator."""

import numbers
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from vastpca.api.result import Result
from vastpca.errors import InputError, OptionError
from vastpca.formats.objects import is_instance
from vastpca.kernels.block import Standardization
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.tiles import make_tile
from vastpca.options import SPECS, Options
from vastpca.preprocessing import Preprocessing
from vastpca.preprocessing.steps.scores import Scores
from vastpca.sources.arrays import ArraySource
from vastpca.sources.pieces import cut
from vastpca.sources.sparse import SparseArraySource
from vastpca.store.record import Record
from vastpca.workflows.fit import fit
from vastpca.workflows.job import open_job
from vastpca.workflows.reopen import new_data, stored_scores

# The engine's choice is as accurate as each of these, so they all stand for it.
_OTHERS_SOLVERS = ("full", "covariance_eigh", "arpack")
_OF_COMPONENTS = ("explained_variance", "singular_values")
_RESOURCES = [name for name, spec in SPECS.items() if spec.group == "resources"]
_FLOATS = (np.float64, np.float32)
_CELLS_AT_ONCE = 1 << 20


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis in bounded memory, in place of scikit-learn's or dask-ml's.

    `X` is anything that `vastpca.fit` takes. Dask input gives lazy Dask output.

    Parameters
    ----------
    n_components : int, float or None
        A count, a share of the variance between 0 and 1, or None for all components.
    whiten : bool
        Scale the scores to unit variance.
    svd_solver : str
        "auto", "gram", "tsqr" or "randomized". scikit-learn's other names stand for "auto".
    tol : float
        The largest relative error of an eigenvalue; 0 for the default, 1e-5.
    random_state : int, RandomState or None
        The seed of the randomized solver; None is 0, so that fits repeat.
    scale : bool
        Divide each feature by its standard deviation.
    missing : str
        "error", "mean" or "lowrank".
    options : dict or None
        Further options of `vastpca.fit`, such as `{"memory": "2GB", "log": "log1p"}`.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted and not used: `X` is never changed, and the solver runs until it meets `tol`.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        scale: bool = False,
        missing: str = "error",
        options: dict[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.scale = scale
        self.missing = missing
        self.options = options

    def fit(self, X: Any, y: Any = None) -> "PCA":
        """Find the components of `X`. `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the scores of `X`."""
        scores = self._fit(X)
        # The fit leaves out a sample that has no value, and every row needs its scores.
        whole = _is_stored(X) or (not _is_lazy(X) and len(scores) == _num_rows(X))
        return self._whitened(scores) if whole else self.transform(X)

    def transform(self, X: Any) -> Any:
        """The scores of `X`, after the fit's preprocessing."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        if _is_lazy(X):
            return _by_rows(self._scores, X, self.n_components_)
        return self._scores(X)

    def inverse_transform(self, X: Any) -> Any:
        """Back from scores to features, with the centring, the scaling and any log undone."""
        check_is_fitted(self)
        if _is_lazy(X):
            return _by_rows(self.inverse_transform, _as_array(X), len(self.mean_))
        X = check_array(X, dtype=_FLOATS)
        scores = X * np.sqrt(self.explained_variance_).astype(X.dtype) if self.whiten else X
        restored = self._preprocessing.restore(scores, self.components_.T)
        values = restored.read(slice(None), slice(None), Buffers())
        return self._preprocessing.undo(values).astype(X.dtype, copy=False)

    def get_covariance(self) -> np.ndarray:
        """Of the features, under probabilistic PCA (Tipping and Bishop 1999)."""
        return self._spectral(self._variances(), self.noise_variance_) * np.outer(
            *[self.scale_] * 2
        )

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`."""
        rest = 1 / self.noise_variance_ if self.noise_variance_ else 0.0
        return self._spectral(1 / self._variances(), rest) / np.outer(*[self.scale_] * 2)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        if _is_lazy(X):
            return _by_rows(lambda rows: self._likelihoods(rows)[:, None], X, 1)[:, 0]
        return self._likelihoods(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood, by which a search can choose `n_components`."""
        return float(self.score_samples(X).mean())

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=True)
        with open_job(X, self._options()) as job:
            if self.n_components is None:
                options = replace(job.options, n_components=min(job.dataset.source.shape))
                job = replace(job, options=options)
            result = Result(fit(job))
        record, dtype = result.record, _result_type(X)
        arrays, n, preprocessing = record.arrays, record.n_samples, Preprocessing.of(record)
        if _is_stored(X):
            features = preprocessing.features
            self.n_features_in_ = len(features)
            if features.dtype.kind != "i":
                self.feature_names_in_ = features.to_numpy(object)
        self.n_samples_, self.n_components_ = n, record.n_components
        self.components_ = np.ascontiguousarray(arrays["loadings"][:].T, dtype)
        for name in ("explained_variance", "explained_variance_ratio", "singular_values"):
            setattr(self, f"{name}_", arrays[name][:].astype(dtype))
        # Float32 would round away the digits by which values with a large offset differ.
        self.mean_, self.scale_ = arrays["mean"][:], arrays["scale"][:]
        self.noise_variance_ = result.noise_variance
        # All that projecting needs, and nothing that grows with the samples.
        self._preprocessing = preprocessing.with_step(
            replace(preprocessing.standardize, sample_mean=None)
        )
        steps, kept = self._preprocessing.stored(in_root=True)
        kept |= {name: arrays[name][:] for name in _OF_COMPONENTS}
        kept |= {"scores": np.empty((n, 0)), "loadings": self.components_.T}
        self._record = Record(kept, {**record.attrs, "preprocessing": steps})
        return arrays["scores"][:].astype(dtype, copy=False)

    def _options(self) -> Options:
        k, seed, solver = self.n_components, self.random_state, self.svd_solver
        is_share = isinstance(k, numbers.Real) and not isinstance(k, numbers.Integral)
        if isinstance(k, str):
            raise OptionError(f"n_components is {k!r}, but must be a count, a fraction or None.")
        if not isinstance(seed, numbers.Integral | None):
            seed = check_random_state(seed).randint(2**31)
        own = {
            "variance" if is_share else "n_components": k,
            "solver": "auto" if solver in _OTHERS_SOLVERS else solver,
            "tol": self.tol or None,
            "seed": seed,
            "scale": self.scale,
            "missing": self.missing,
            "quiet": True,
        }
        return Options.of(**own | (self.options or {}))

    def _checked(self, X: Any, reset: bool) -> Any:
        """Arrays and frames as scikit-learn checks them. The engine checks all else as it reads."""
        if _is_stored(X):
            if reset and hasattr(self, "feature_names_in_"):
                del self.feature_names_in_
            return X
        if _is_lazy(X):
            lazy = _as_array(X)
            head = pd.DataFrame(columns=X.columns) if hasattr(X, "columns") else lazy
            validate_data(self, head, reset=reset, skip_check_array=True)
            return lazy
        settings = {"accept_sparse": ("csr", "csc"), "ensure_all_finite": False}
        return validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **settings)

    def _scores(self, X: Any) -> np.ndarray:
        dtype, others = _result_type(X), self._preprocessing.steps[:-1]
        if not (others or _is_stored(X) or self._preprocessing.standardize.centres_samples):
            with suppress(FloatingPointError):
                if np.isfinite(scores := self._products(X, dtype)).all():
                    return self._whitened(scores)
        # The engine does the other steps, and names a cell that cannot be used.
        return self._whitened(np.array(self._projected(X).values, dtype))

    def _projected(self, X: Any, dtype: Any = None) -> Scores:
        names = [*_RESOURCES, *["sheet"] * _is_stored(X)]  # Only ids tie a sheet to new samples.
        given = {name: value for name, value in (self.options or {}).items() if name in names}
        record = self._record
        if dtype:
            record = Record(
                {**record.arrays, "loadings": self.components_.T.astype(dtype)}, record.attrs
            )
        with new_data(record, X, {"quiet": True} | given, None) as (job, steps):
            stage = steps.apply(job.dataset, job.passes())
            return stored_scores(stage, record, steps, self.n_components_)

    @np.errstate(over="ignore", invalid="ignore")
    def _products(self, X: Any, dtype: np.dtype) -> np.ndarray:
        """Block by block, without starting a job. NaN stays, unless the mean is to fill it."""
        (n, p), buffers, last = X.shape, Buffers(), self._preprocessing.standardize
        fill = last.fill if last.missing == "mean" else np.full(p, np.nan)
        standardization = Standardization(
            fill, last.mean, None if (last.scale == 1).all() else 1 / last.scale
        )
        loadings = np.ascontiguousarray(self.components_.T, dtype)
        scores = np.empty((n, self.n_components_), dtype)
        is_dense = isinstance(X, np.ndarray)
        source = ArraySource(X) if is_dense else SparseArraySource(X.tocsr())
        for rows in cut(slice(0, n), max(int(_CELLS_AT_ONCE / p / (source.density or 1)), 256)):
            values = source.read(rows, slice(0, p), buffers["read"])
            tile = make_tile(values, dtype, True, buffers["tile"])
            scores[rows] = tile.standardized(standardization).times(loadings, buffers)
        return scores

    def _whitened(self, scores: np.ndarray) -> np.ndarray:
        """A component without variance stays zero."""
        if self.whiten:
            spread = np.sqrt(self.explained_variance_)
            scores *= np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return scores

    def _variances(self) -> np.ndarray:
        check_is_fitted(self)
        floor = max(self.noise_variance_, np.finfo(float).eps * self.explained_variance_[0])
        return np.maximum(self.explained_variance_.astype(np.float64), floor)

    def _spectral(self, values: np.ndarray, rest: float) -> np.ndarray:
        """The matrix with these eigenvalues on the components, and `rest` on all others."""
        vectors = self.components_
        return (vectors.T * (values - rest)) @ vectors + rest * np.eye(len(self.mean_))

    def _likelihoods(self, X: Any) -> np.ndarray:
        """Of the values as they are after any normalising and log."""
        projected, variances = self._projected(X, np.float64), self._variances()
        if projected.coverage < 1:
            raise InputError("Likelihoods need every feature of the fit. Give data that has all.")
        squares, left_out = np.asarray(projected.values) ** 2, len(self.mean_) - self.n_components_
        cost = (squares / variances).sum(axis=1) + np.log(2 * np.pi * variances).sum()
        if left_out:
            if not self.noise_variance_:
                return np.full(len(cost), -np.inf)
            cost += (projected.squared_norms - squares.sum(axis=1)) / self.noise_variance_
            cost += left_out * np.log(2 * np.pi * self.noise_variance_)
        return -cost / 2 - np.log(self.scale_).sum()


def _is_stored(X: Any) -> bool:
    """Whether only the engine can read it, or turning it into an array would load it whole."""
    items = X if isinstance(X, list) and X else [X]
    kinds = (("zarr", "Array"), ("h5py", "Dataset"), ("anndata", "AnnData"))
    item = items[0]
    return isinstance(item, str | os.PathLike) or any(is_instance(item, *kind) for kind in kinds)


def _num_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))


def _is_lazy(X: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(X)


def _as_array(X: Any) -> Any:
    """The Dask array of a Dask array, a Dask frame or an xarray."""
    return X.to_dask_array() if hasattr(X, "to_dask_array") else getattr(X, "data", X)


def _result_type(X: Any) -> np.dtype:
    return np.dtype(np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)


def _by_rows(function: Any, X: Any, width: int) -> Any:
    """A lazy function of whole rows."""
    if X.numblocks[1] > 1:
        X = X.rechunk({1: -1} if np.isnan(X.shape[0]) else {0: "auto", 1: -1})
    meta = np.empty((0, 0), _result_type(X))
    return X.map_blocks(function, chunks=(X.chunks[0], (width,)), meta=meta)
