"""Gridded fields and genotypes, from files and from xarray."""

import itertools

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import BudgetError, InputError

DAYS = pd.date_range("2020-01-01", periods=5)
FIELD = xr.DataArray(
    numbers((5, 3, 4)),
    {"when": DAYS, "lat": [-0.1, 0.0, 20.0], "lon": [0, 90, 180, 270]},
    ("when", "lat", "lon"),
    name="t",
)
CELLS = [f"lat={lat} lon={lon}" for lat in ("-0.1", "0", "20") for lon in (0, 90, 180, 270)]


def netcdf4(field, path, **storage):
    """Dimension scales, as the NetCDF library writes them."""
    with h5py.File(path, "w") as file:
        values = file.create_dataset("t", data=field.values, **storage)
        for axis, name in enumerate(field.dims):
            file[name] = np.arange(5) if name == "when" else field[name].values.astype("f4")
            values.dims[axis].attach_scale(file[name])
        file["when"].attrs["units"] = "days since 2020-01-01"


WRITERS = {
    "contiguous": netcdf4,
    "chunked": lambda field, path: netcdf4(field, path, chunks=(2, 2, 3), compression="gzip"),
    "zarr": lambda field, path: field.to_zarr(path, consolidated=False),
    "classic": lambda field, path: field.to_netcdf(path, engine="scipy"),
    "records": lambda field, path: field.to_netcdf(
        path, engine="scipy", unlimited_dims=field.dims[:1]
    ),
}


def frame_of(stored):
    return pd.DataFrame(whole(stored.source), stored.rows.labels, stored.columns.labels)


@pytest.mark.parametrize("storage", [*WRITERS, "DataArray"])
def test_times_are_samples_and_cells_are_labelled_in_any_order_of_axes(tmp_path, storage):
    for number, order in enumerate(itertools.permutations(FIELD.dims)):
        item = field = (
            FIELD.transpose(*order)[:, ::-1] if order[1] != "when" else FIELD.transpose(*order)
        )
        if storage != "DataArray":
            WRITERS[storage](field, item := tmp_path / str(number))
        stored = opened(item)
        assert (stored.samples, stored.grid) == ("rows", tuple(d for d in order if d != "when"))
        assert list(stored.rows.labels) == list(DAYS.astype(str))
        np.testing.assert_array_equal(frame_of(stored)[CELLS], FIELD.values.reshape(5, 12))
        places = stored.columns.annotations.set_axis(stored.columns.labels)
        assert places.loc["lat=20 lon=90"].to_dict() == {"lat": 20, "lon": 90}
        assert_reads(stored.source, field.transpose("when", ...).values)


def test_a_classic_file_with_packing_text_and_unwritten_records(tmp_path):
    values = numbers((4, 3)).round(1)
    values[1, 2] = np.nan
    data = xr.Dataset({"x": (("time", "station"), values)}, {"station": ["Oslo", "Å", "Bergen"]})
    data["x"].encoding = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}
    data.to_netcdf(path := tmp_path / "x.nc", engine="scipy", unlimited_dims=["time"])
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}.nc", path.read_bytes())
    for stored in (opened(path), opened(url)):
        assert (stored.format, list(stored.columns.labels)) == ("NetCDF3", ["Oslo", "Å", "Bergen"])
        np.testing.assert_allclose(whole(stored.source), values, rtol=1e-6)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="truncated"):
        opened(path)

    plain = xr.DataArray(np.float32([[1, 9.96921e36], [2, 3]]), dims=("time", "site"))
    plain.to_dataset(name="x").to_netcdf(path, engine="scipy", encoding={"x": {"_FillValue": None}})
    assert_reads(opened(path).source, np.array([[1, np.nan], [2, 3]]))


@pytest.mark.parametrize("stored_as", ["zarr", "DataArray"])
def test_a_curvilinear_grid_is_labelled_by_its_latitudes_and_longitudes(tmp_path, stored_as):
    north = ("y", "x"), [[10.0, 11.0], [20.0, 21.0], [30.0, 31.0]], {"units": "degrees_north"}
    east = ("x", "y"), [[1.0, 2.0, 3.0], [5.0, 6.0, 7.0]], {"units": "degrees_east"}
    field = xr.DataArray(numbers((4, 3, 2)), {"n": north, "e": east}, ("time", "y", "x"), "t")
    frames = []
    for number, item in enumerate((field, field[:, ::-1])):
        if stored_as == "zarr":
            item.to_zarr(item := tmp_path / str(number), consolidated=False)
        frames.append(frame_of(stored := opened(item)).sort_index(axis=1))
    pd.testing.assert_frame_equal(*frames)
    assert list(frames[0]["e=6 n=21"]) == list(field.values[:, 1, 1])
    assert list(stored.columns.annotations["latitude"]) == [30, 31, 20, 21, 10, 11]


def test_a_measured_coordinate_labels_the_features_of_a_matrix(tmp_path):
    spectra = xr.DataArray(numbers((4, 3)), {"nm": [400.1, 500.0, 600.5]}, ("spectrum", "nm"), "x")
    spectra.assign_coords(nm=spectra["nm"].astype("f4")).to_zarr(tmp_path, consolidated=False)
    for stored in (opened(spectra), opened(tmp_path)):
        assert (stored.samples, list(stored.columns.labels)) == (
            "rows",
            ["400.1", "500.0", "600.5"],
        )


def test_times_of_another_calendar_stay_numbers_and_are_no_ids(tmp_path):
    netcdf4(FIELD.transpose("lat", "lon", "when"), path := tmp_path / "x.nc")
    with h5py.File(path, "r+") as file:
        file["when"].attrs.update(units="months since 2020-01-01", calendar="360_day")
    stored = opened(path)
    assert (stored.source.shape, stored.rows.labels) == ((5, 12), None)
    assert list(stored.rows.annotations["when"]) == [0, 1, 2, 3, 4]


def test_a_vast_shape_is_refused_before_anything_is_allocated(tmp_path):
    zarr.create_array(tmp_path / "a", shape=(10**9, 10), chunks=(10**5, 10), dtype="f4")
    shape, names = (2, 10**5, 10**5), ["time", "y", "x"]
    zarr.create_array(
        tmp_path / "b", shape=shape, chunks=(1, 100, 100), dtype="f4", dimension_names=names
    )
    for name, count in (("a", "1,000,000,000"), ("b", "10,000,000,000")):
        with pytest.raises(BudgetError, match=count):
            opened(tmp_path / name, absent_chunks="fill")


@pytest.mark.parametrize("given", ["v2", "v3", "samples first", "DataArray", "ploidy first"])
def test_genotype_calls_become_dosages(tmp_path, given):
    calls = np.array([[[0, 0], [0, 1], [2, 1]], [[-1, -1], [1, -2], [1, -1]]], "i1")
    dosages = np.array([[0, 1, 2], [np.nan, 1, np.nan]])
    store = xr.Dataset(
        {
            "call_genotype": (("variants", "samples", "ploidy"), calls),
            "call_DP": (("variants", "samples"), np.full((2, 3), 30)),
            "sample_id": ("samples", np.array(["a", "b", "c"], object)),
            "contig_id": ("contigs", np.array(["chrX"], object)),
            "variant_contig": ("variants", [0, 0]),
            "variant_position": ("variants", [100, 250]),
            "variant_allele": (("variants", "alleles"), np.array([[*"ACG"], [*"TA", ""]], object)),
        }
    )
    if given in ("DataArray", "ploidy first"):
        item = store.set_coords("sample_id")["call_genotype"]
        item = item.transpose("ploidy", ...) if given == "ploidy first" else item
    else:
        store = store.transpose("samples", ...) if given == "samples first" else store
        store.to_zarr(item := tmp_path, zarr_format=2 if given == "v2" else 3, consolidated=False)
    stored = opened(item)
    samples, variants = (stored.rows, stored.columns)[:: 1 if stored.samples == "rows" else -1]
    assert_reads(stored.source, dosages.T if stored.samples == "rows" else dosages)
    assert list(samples.labels) == ["a", "b", "c"]
    if item is tmp_path:
        assert list(variants.labels) == ["chrX:100:A:C", "chrX:250:T:A"]
        assert list(variants.annotations["variant_position"]) == [100, 250]


def test_longitudes_match_whichever_way_they_count():
    west = FIELD.assign_coords(lon=np.float32([-180, -90, -0.1, 90]))
    east = FIELD.assign_coords(lon=[180, 270, 359.9, 90])
    assert list(opened(west).columns.labels) == list(opened(east).columns.labels)
    assert opened(west).columns.annotations["lon"][0] == -180


def test_a_lone_array_has_the_coordinates_of_its_file(tmp_path):
    netcdf4(FIELD, tmp_path / "x.nc")
    FIELD.to_zarr(tmp_path / "x", consolidated=False)
    with h5py.File(tmp_path / "x.nc") as file:
        for array in (file["t"], zarr.open_group(tmp_path / "x", mode="r")["t"]):
            stored = opened(array)
            assert (list(stored.columns.labels), stored.grid) == (CELLS, ("lat", "lon"))
            assert_reads(stored.source, FIELD.values)


def test_a_lost_coordinate_is_not_taken_for_a_zero(tmp_path):
    FIELD.to_zarr(tmp_path, consolidated=False, encoding={"lon": {"chunks": (1,)}})
    (tmp_path / "lon/c/0").unlink(missing_ok=True)
    assert list(opened(tmp_path).columns.labels) == CELLS
    (tmp_path / "lon/c/2").unlink()
    with pytest.raises(InputError, match="lon in"):
        opened(tmp_path)
