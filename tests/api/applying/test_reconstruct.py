import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import vastpca


@pytest.mark.parametrize(
    "options", [{}, {"center": "both", "scale": True}, {"center": "none"}, {"transpose": True}]
)
def test_all_components_give_the_data_back(planted, options, tmp_path):
    x = planted(12, 9)
    result = vastpca.fit(x, **options)
    lazy = result.reconstruct()
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy, x)
    result.reconstruct(output=tmp_path / "out.zarr")
    stored = xr.open_zarr(tmp_path / "out.zarr").X.to_pandas()
    assert_allclose(stored.loc[x.index, x.columns], x)


def test_the_error_is_that_of_the_truncated_svd(planted, client, tmp_path):
    x = planted().to_numpy()
    result, centred = vastpca.fit(x, 5), x - x.mean(axis=0)
    u, s, vt = np.linalg.svd(centred, full_matrices=False)
    reference = u[:, :2] * s[:2] @ vt[:2] + x.mean(axis=0)
    written = result.reconstruct(2, tmp_path / "out.zarr", client=client)
    assert_allclose(xr.open_zarr(written.output).X, reference)
    error = np.linalg.norm(x - reference) / np.linalg.norm(centred)
    assert result.reconstruction_error(2) == pytest.approx(error)
