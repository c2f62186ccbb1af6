import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import InputError

X = numbers((5, 3))
GENES, SAMPLES = ["01005", "g2", "g3", "g4", "gène"], ["a", "b", "c"]


@pytest.fixture(params=["HDF5", "Zarr"])
def container(request, tmp_path):
    """Writes arrays to a file with no telling suffix."""

    def write(arrays):
        path = tmp_path / "data"
        if request.param == "HDF5":
            with h5py.File(path, "w") as file:
                file.update(arrays)
            return path
        group = zarr.open_group(path, mode="w")
        for name, values in arrays.items():
            values = np.asarray(values)
            dtype = str if values.dtype.kind == "U" else values.dtype
            group.create_array(name, shape=values.shape, dtype=dtype)[...] = values
        return path

    return write


def understood(stored):
    labels = [None if a.labels is None else list(a.labels) for a in (stored.rows, stored.columns)]
    return stored.samples, *labels


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        ({}, (None, None, None)),
        ({"samples": SAMPLES, "genes": GENES}, ("columns", GENES, SAMPLES)),
        ({"meta/probes/id": GENES, "group": ["x", "x", "y"]}, ("columns", GENES, None)),
        ({"sample_ids": [7, 8, 9, 10, 11]}, ("rows", ["7", "8", "9", "10", "11"], None)),
        ({"colnames": GENES, "rownames": SAMPLES}, (None, GENES, SAMPLES)),
        ({"n_genes": [1, 2, 3], "weights": [0.5] * 5}, (None, None, None)),
    ],
)
def test_labels_are_found_by_name_and_length(container, vectors, expected):
    stored = opened(container({"values/X": X, **vectors}))
    assert understood(stored) == expected
    assert stored.dataset == "values/X"
    assert_reads(stored.source, X)


def test_labels_named_by_the_user(container):
    path = container({"X": X, "p": SAMPLES, "q": ["d", "e", "f"], "r": [1.0, 2, 3, 4, 5]})
    stored = opened(path, sample_labels="/q", feature_labels="r")
    assert understood(stored) == ("columns", list("12345"), list("def"))
    with pytest.raises(InputError, match=r"no array 'z'.*--sample-labels"):
        opened(path, sample_labels="z")
    with pytest.raises(InputError, match="has 3 ids"):
        opened(path, sample_labels="p", feature_labels="q")


def test_labels_of_a_square_matrix_need_the_orientation(container):
    path = container({"X": X[:3], "samples": SAMPLES, "genes": GENES[:3]})
    with pytest.raises(InputError, match=r"square.*--samples"):
        opened(path)
    assert understood(opened(path, samples="columns")) == ("columns", GENES[:3], SAMPLES)


def test_several_matrices_are_listed_and_keep_their_own_labels(container):
    path = container({"a/X": X, "a/samples": SAMPLES, "b/X": X + 1, "genes": GENES})
    for dataset, problem in ((None, "several"), ("c", "no matrix 'c'"), ("a", "no matrix 'a'")):
        with pytest.raises(InputError, match=rf"{problem}.*--dataset.*a/X \(5, 3\), b/X"):
            opened(path, dataset=dataset)
    assert understood(opened(path, dataset="a/X")) == ("columns", GENES, SAMPLES)
    assert understood(opened(path, dataset="/b/X")) == ("columns", GENES, None)


@pytest.mark.parametrize(
    ("values", "message"),
    [([["a", "b"]] * 2, "not numeric"), (X * 1j, "complex"), (X[0], "1-D"), (X[None], "3-D")],
)
def test_an_array_that_is_no_matrix(container, values, message):
    path = container({"X": values})
    with pytest.raises(InputError, match=message):
        opened(path, dataset="X")
    with pytest.raises(InputError, match="2-D matrix"):
        opened(path)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(
    "meta",
    [
        ("meta/samples/geo_accession", "meta/samples/title", "meta/genes/symbol"),
        ("meta/Sample_geo_accession", "meta/Sample_title", "meta/genes"),
    ],
)
def test_archs4(container, meta, flipped):
    vectors = dict(zip(meta, (SAMPLES, ["x", "y", "x"], GENES), strict=True))
    stored = opened(container({"data/expression": X.T if flipped else X, **vectors}))
    assert stored.format == "ARCHS4"
    assert understood(stored) == (
        ("rows", SAMPLES, GENES) if flipped else ("columns", GENES, SAMPLES)
    )
    assert getattr(stored, stored.samples).annotations.iloc[:, 0].tolist() == ["x", "y", "x"]


def test_gctx_annotations_are_typed_and_fit_in_memory(container):
    columns = {"id": SAMPLES, "dose": ["0.1", "-666", "10"], "time": [6, 24, -666]}
    columns["protocol"] = ["x" * 10_000] * 3
    arrays = {f"0/META/COL/{name}": values for name, values in columns.items()}
    stored = opened(container({"0/DATA/0/matrix": X.T, **arrays}), memory=10_000)
    wanted = pd.DataFrame({"dose": [0.1, np.nan, 10], "time": [6, 24, np.nan]})
    pd.testing.assert_frame_equal(stored.rows.annotations, wanted)
    assert "protocol" in stored.notes[0]


def test_a_loom_layer_with_other_ids(container):
    arrays = {"matrix": X, "layers/spliced": X + 1, "col_attrs/CellID": SAMPLES}
    path = container(arrays | {"row_attrs/Gene": GENES, "row_attrs/Accession": list("vwxyz")})
    stored = opened(path, dataset="spliced", feature_labels="row_attrs/Accession")
    assert understood(stored) == ("columns", list("vwxyz"), SAMPLES)
    assert_reads(stored.source, X + 1)


def test_coordinates_are_labels_unless_they_are_positions(tmp_path):
    dataset = xr.Dataset({"X": (("sample", "feature"), X[:3])}, {"feature": range(3)})
    dataset.assign_coords(sample=np.array(SAMPLES, object)).to_zarr(tmp_path, consolidated=False)
    assert understood(opened(tmp_path)) == ("rows", SAMPLES, None)
    (tmp_path / "sample/c/0").unlink()
    with pytest.raises(InputError, match="sample/c/0"):
        opened(tmp_path)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 50.0, "_FillValue": -32767},
        {"_FillValue": 1e20},
        {"_FillValue": None, "missing_value": -9.9},
    ],
)
def test_packed_values_match_xarray(tmp_path, zarr_format, encoding):
    values = np.where(X > 80, np.nan, X)
    dataset = xr.Dataset({"X": (("gene", "sample"), values)}, {"batch": ("sample", [1, 1, 2])})
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"X": encoding}, consolidated=False)
    stored = opened(tmp_path)
    assert stored.samples == "columns"
    assert list(stored.columns.annotations) == ["batch"]
    assert_reads(stored.source, xr.open_zarr(tmp_path, consolidated=False)["X"].values)
    np.testing.assert_allclose(whole(stored.source), values, atol=0.006)


def test_netcdf_conventions(tmp_path):
    with h5py.File(tmp_path / "x.nc", "w") as file:
        file.attrs["_NCProperties"] = "version=2"
        stored = np.array([[-2, 5, -32767], [1, 7, 9]], "i2")
        matrix = file.create_dataset("X", data=stored, fillvalue=-32767)
        matrix.attrs.update({"_Unsigned": "true", "valid_range": np.array([2, -1], "i2")})
        file["sample"] = SAMPLES
        matrix.dims[1].attach_scale(file["sample"])
    stored = opened(tmp_path / "x.nc")
    assert (stored.format, *understood(stored)) == ("NetCDF4", "columns", None, SAMPLES)
    assert_reads(stored.source, np.array([[65534, 5, np.nan], [np.nan, 7, 9]]))


def test_matlab_text_and_scalars_are_no_matrices(tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:

        def save(name, values, kind):
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        save("X", X, "single")
        save("n", [[3.0]], "double")
        save("note", np.ones((4, 2), "u2"), "char")
        cells = [save(f"#refs#/{s}", np.array([[ord(s)]], "u2"), "char") for s in SAMPLES]
        save("names", np.array([cells], h5py.ref_dtype), "cell")
    assert understood(opened(tmp_path / "x.mat")) == (None, None, None)
    stored = opened(tmp_path / "x.mat", sample_labels="names")
    assert (stored.format, *understood(stored)) == ("MATLAB v7.3", "columns", None, SAMPLES)


@pytest.mark.parametrize(
    ("name", "dataset"),
    [
        ("gct/test_l1000_highprecision.gctx", "/0/DATA/0/matrix"),
        ("gct/test_parse_gctx_rid_entrez_id.gctx", None),
        ("loom/L1_DRG_20_example.loom", None),
        ("loom/dentategyrus.loom", None),
        ("matlab/two_groups_counts_v73.mat", "X"),
        ("netcdf/basin_mask.nc", None),
        ("netcdf/sst_ndjfm_anom.nc", None),
    ],
)
def test_public_files(data, expected, name, dataset):
    stored, facts = opened(data / name, dataset=dataset), expected["files"][name]
    values, axes = whole(stored.source).astype("f8"), [stored.rows, stored.columns]
    if stored.samples == "columns":
        values, axes = values.T, axes[::-1]
    assert list(values.shape) == facts["shape"]
    assert np.isnan(values).sum() == facts["n_missing"]
    assert np.nansum(values.var(axis=0, ddof=1)) == pytest.approx(
        facts["pca"]["centred"]["total_variance"]
    )
    if name.startswith("netcdf"):  # The reference has positions where the file has coordinates.
        assert stored.grid == tuple(facts["dimensions"][1:])
        return
    for axis, size, side in zip(axes, values.shape, ("sample", "feature"), strict=True):
        labels = range(size) if axis.labels is None else axis.labels
        assert [str(labels[0]), str(labels[-1])] == [facts[f"first_{side}"], facts[f"last_{side}"]]
