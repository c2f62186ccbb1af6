"""One test body over solver x shape x chunking x format x scheduler, against LAPACK."""

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import vastpca
from tests.lapack import SOLVERS, assert_is_pca_of, expression, preprocessed

pytestmark = pytest.mark.usefixtures("small_blocks")
SHAPES = {"tall": (420, 70), "wide": (60, 450), "square": (150, 140)}
CHUNKS = {
    "rows": lambda n, p: (n // 7, p),
    "columns": lambda n, p: (n, p // 7),
    "tiles": lambda n, p: (37, 29),
}


def save(x, folder, format, chunks):
    if format == "hdf5":
        with h5py.File(folder / "x.h5", "w") as file:
            file.create_dataset("x", data=x, chunks=chunks, compression="gzip", shuffle=True)
        return folder / "x.h5"
    zarr.create_array(folder / "x.zarr", data=x, chunks=chunks, zarr_format=int(format[-1]))
    return folder / "x.zarr"


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
@pytest.mark.parametrize("format", ["zarr3", "hdf5"])
@pytest.mark.parametrize("chunking", CHUNKS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_grid(solver, shape, chunking, format, scheduler, tmp_path, request, float32_first):
    x = expression(*SHAPES[shape])
    path = save(x, tmp_path, format, CHUNKS[chunking](*x.shape))
    client = request.getfixturevalue("client") if scheduler == "cluster" else None
    result = vastpca.fit(path, 6, solver=solver, client=client, output=tmp_path / "pca.zarr")
    assert (result.solver, result.attrs["precision"]) == (solver, "float32")
    assert_is_pca_of(result, preprocessed(x))


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("center", ["features", "samples", "both", "none"])
@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_centring_and_scaling(solver, shape, center, scale, missing, float32_first):
    x = expression(*SHAPES[shape])
    x[:, 5] = 7.3
    if missing:
        x[np.random.default_rng(1).random(x.shape) < 0.002] = np.nan
        x[:50, 9] = np.nan
    before = x.copy()
    result = vastpca.fit(x, 5, solver=solver, center=center, scale=scale)
    assert_is_pca_of(result, preprocessed(x, center, scale))
    assert result.attrs["missing_values"] == np.isnan(x).sum()
    if center == "features":
        assert not result.loadings.iloc[5].any()
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u4", "i8", "f2", ">f4", ">f8", "?"])
def test_stored_dtypes_with_samples_in_columns(dtype, tmp_path, float32_first):
    x = np.abs(expression(90, 40) * 12 - 60)
    x = x > 30 if dtype == "?" else x.astype(dtype)
    result = vastpca.fit(save(x.T.copy(), tmp_path, "zarr2", (13, 17)), 4, samples="columns")
    assert_is_pca_of(result, preprocessed(x))


@given(
    n=st.integers(2, 120),
    p=st.integers(1, 120),
    rank=st.integers(1, 40),
    solver=st.sampled_from(["auto", *SOLVERS]),
    order=st.sampled_from("CF"),
    magnitude=st.sampled_from([1e-100, 1e-25, 1, 1e25, 1e100]),
    seed=st.integers(0, 1000),
)
def test_any_shape_rank_and_magnitude(n, p, rank, solver, order, magnitude, seed, float32_first):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, p)) * magnitude
    result = vastpca.fit(np.asarray(x, order=order), min(n, p, 10), solver=solver, seed=seed)
    assert_is_pca_of(result, preprocessed(x))
