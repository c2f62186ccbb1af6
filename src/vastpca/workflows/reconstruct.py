"""The data as its first components give it back. This needs only the result."""

from typing import TYPE_CHECKING

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.sources.views.low_rank import LowRank
from vastpca.store.record import Record

if TYPE_CHECKING:
    import dask.array


def reconstruction(record: Record, k: int) -> Dataset:
    """Normalised and logged, with the centring and scaling undone."""
    error = f"its relative error is {reconstruction_error(record, k):.4g}"
    note = f"Reconstructed from {k} components: {error}."
    return Dataset(_term(record, k), record.samples, record.features, record.sheet, (), (note,))


def reconstruction_error(record: Record, k: int) -> float:
    """The norm of what is left out, over that of the preprocessed matrix."""
    kept = record.arrays["explained_variance"][:k].sum()
    return (
        float(np.sqrt(max(1 - kept / record.total_variance, 0))) if record.total_variance else 0.0
    )


def lazy_reconstruction(record: Record, k: int) -> "dask.array.Array":
    """Samples x features as they were opened, so also after `--transpose`."""
    import dask.array as da

    term = _term(record, k)
    rows, columns = da.core.normalize_chunks("auto", term.shape, 32_000_000, term.dtype)
    left = da.from_array(term.left, (rows, -1), name=False)
    right = da.from_array(term.right.T, (-1, columns), name=False)
    offset = da.from_array(term.offset.astype(term.dtype), (columns,), name=False)
    whole = da.blockwise(
        np.matmul, "ij", left, "ik", right, "kj", concatenate=True, dtype=term.dtype
    )
    return (whole + offset).T if record.attrs["options"]["transpose"] else whole + offset


def _term(record: Record, k: int) -> LowRank:
    arrays = record.arrays
    left, right = arrays["scores"][:, :k], arrays["loadings"][:, :k] * arrays["scale"][:][:, None]
    if "sample_mean" in arrays:
        left = np.column_stack([left, arrays["sample_mean"][:]])
        right = np.column_stack([right, np.ones(len(right))])
    return LowRank(left, right.astype(left.dtype), arrays["mean"][:])
