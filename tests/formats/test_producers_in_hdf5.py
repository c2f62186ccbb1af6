"""What R, MATLAB, pandas, MuData and Seurat mean by the HDF5 files that they write."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from tests.reading import assert_reads, numbers, opened, whole
from vastpca.errors import BudgetError, InputError
from vastpca.formats.containers import hdf5_nodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X = numbers((4, 3))
CELLS, GENES = ["c1", "c2", "c3", "c4"], ["g1", "g2", "g3"]


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        yield file


def closed(file):
    path = file.filename
    file.close()
    return path


def dense(stored):
    values = whole(stored.source)
    return values.toarray() if sparse.issparse(values) else values


def add_sparse(group, values, names=("data", "indices", "indptr"), **attrs):
    matrix = sparse.csr_array(values)
    group.update(zip(names, (matrix.data, matrix.indices, matrix.indptr), strict=True))
    group.attrs.update(attrs)


@pytest.mark.parametrize("height", [3, 4])
def test_dimnames_are_in_r_s_order_of_axes(file, height):
    matrix = file.create_dataset("counts", data=X[:height])
    for axis, names in enumerate((GENES, CELLS[:height])):
        scale = file.create_dataset(f".counts_dimnames/{axis + 1}", data=names)
        scale.make_scale("dimnames")
        matrix.dims[axis].attach_scale(scale)
        matrix.dims[axis].label = ("gene", "sample")[axis]
    stored = opened(closed(file))
    assert (list(stored.rows.labels), list(stored.columns.labels)) == (CELLS[:height], GENES)
    assert stored.samples == "rows"


@pytest.mark.parametrize("says_r", [False, True])
@pytest.mark.parametrize("is_large", [False, True])
def test_r_s_integer_na_is_never_a_number(file, monkeypatch, says_r, is_large):
    monkeypatch.setattr(hdf5_nodes, "SEARCHED_BYTES", 0 if is_large else 1000)
    file["X"], file["samples"] = np.int32([[1, -(2**31), 5], [2, 3, 4]]), ["a", "b"]
    file["X"].attrs.update({"rhdf5-NA.OK": 1} if says_r else {})
    path = closed(file)
    if is_large and not says_r:
        with pytest.raises(InputError, match="missing_value = -2147483648"):
            whole(opened(path).source)
        with h5py.File(path, "r+") as again:
            again["X"].attrs["missing_value"] = -2147483648
    assert_reads(opened(path).source, np.array([[1, np.nan, 5], [2, 3, 4]]))


@pytest.mark.parametrize("value", [2**53 + 1, -(2**60), 2**63 + 5])
@pytest.mark.parametrize("storage", ["array", "sparse", "npy", "hdf5"])
def test_integers_that_float64_would_round_are_refused(tmp_path, file, storage, value):
    item = values = np.array([[1, value], [2, 3]], "u8" if value > 2**63 else "i8")
    file["X"] = values
    np.save(tmp_path / "x.npy", values)
    item = {
        "sparse": sparse.csr_array(values),
        "npy": tmp_path / "x.npy",
        "hdf5": closed(file),
    }.get(storage, item)
    with pytest.raises(InputError, match=r"exact only to 2\*\*53"):
        whole(opened(item).source)


@pytest.mark.parametrize(
    ("names", "attrs"),
    [
        (("data", "ir", "jc"), {"MATLAB_class": "double", "MATLAB_sparse": np.uint64(3)}),
        (("data", "indices", "indptr"), {"shape": [4, 3]}),
        (("data", "indices", "indptr"), {"dims": [3, 4]}),
        (("data", "indices", "indptr"), {"h5sparse_format": "csr", "h5sparse_shape": [4, 3]}),
    ],
)
def test_a_sparse_matrix_is_not_passed_over_for_a_dense_one(file, names, attrs):
    add_sparse(file.create_group("counts"), X, names, **attrs)
    file["embedding"], file["genes"] = X[:, :2], GENES
    path = closed(file)
    with pytest.raises(InputError, match=r"several.*counts \(4, 3\), embedding"):
        opened(path)
    stored = opened(path, dataset="counts")
    np.testing.assert_array_equal(dense(stored), X)
    assert list(stored.columns.labels) == GENES


def test_a_broken_link_is_not_passed_over_either(file):
    file["embedding"], file["X"] = X, h5py.ExternalLink("moved.h5", "X")
    with pytest.raises(InputError, match=r"moved\.h5.*--dataset from: embedding"):
        opened(closed(file))


def test_padding_and_entities_are_no_part_of_an_id(file):
    file["matrix"] = X.T
    file["row_attrs/Gene"] = np.array([b"TGF-&#946;", b"R&D ", b"a&amp;b"])
    file["row_attrs/Note"] = np.array([b"&#181;", b"x", b"x"])
    file["col_attrs/CellID"] = np.array([name.ljust(6) for name in CELLS], "S6")
    stored = opened(closed(file))
    assert (list(stored.rows.labels), list(stored.columns.labels)) == (
        ["TGF-β", "R&D", "a&b"],
        CELLS,
    )
    assert list(stored.rows.annotations["Note"]) == ["µ", "x", "x"]


def test_a_matlab_character_matrix_as_ids(file):
    file["X"], file["names"] = (
        X,
        np.array([[ord(c) for c in n] for n in ("ab", "c ", "de")], "u2").T,
    )
    file["X"].attrs["MATLAB_class"], file["names"].attrs["MATLAB_class"] = "double", "char"
    assert list(opened(closed(file), sample_labels="names").columns.labels) == ["ab", "c", "de"]


def test_ids_beyond_the_memory_are_refused(file):
    file["X"], file["samples"] = X, [name * 500 for name in CELLS]
    with pytest.raises(BudgetError, match="4 ids of samples"):
        opened(closed(file), memory=2000)


def test_unwritten_ids_are_refused_and_unwritten_annotations_are_named(file):
    file["0/DATA/0/matrix"], file["0/META/ROW/id"] = X, GENES
    file.create_dataset("0/META/COL/id", (4,), "S2", chunks=(2,))[:2] = CELLS[:2]
    file.create_dataset("0/META/COL/dose", (4,), "f8", chunks=(2,))[:2] = 5
    path = closed(file)
    with pytest.raises(InputError, match="COL/id"):
        opened(path)
    with h5py.File(path, "r+") as again:
        again["0/META/COL/id"][2:] = CELLS[2:]
    stored = opened(path)
    assert stored.rows.annotations is None
    assert "COL/dose" in stored.notes[0]
    assert list(opened(path, absent_chunks="fill").rows.annotations["dose"]) == [5, 5, 0, 0]


@pytest.mark.parametrize(
    ("attrs", "wanted"),
    [
        ({"scale_factor": 0.5, "valid_range": np.int16([0, 500])}, [np.nan, 100, 200, np.nan]),
        ({"scale_factor": 0.5, "valid_range": [0.0, 150.0]}, [np.nan, 100, np.nan, np.nan]),
        ({"scale_factor": -0.5, "valid_min": -200.0}, [5, -100, -200, np.nan]),
        ({"scale_factor": 1e-3, "valid_range": [300.0, 1e4]}, [np.nan, np.nan, 0.4, np.nan]),
    ],
)
def test_a_valid_range_in_either_units(file, attrs, wanted):
    file.create_dataset("X", data=np.int16([[-10, 200], [400, 30_000]])).attrs.update(attrs)
    np.testing.assert_allclose(whole(opened(closed(file)).source).ravel(), wanted)


def test_a_dataarray_is_masked_only_while_it_is_packed():
    attrs = {"valid_range": np.int16([0, 10]), "scale_factor": 5.0}
    packed = xr.DataArray(np.int16([[1, 9], [3, 11]]), attrs=attrs, name="x")
    assert_reads(opened(packed).source, np.array([[5, 45], [15, np.nan]]))
    decoded = xr.decode_cf(packed.to_dataset())["x"]
    assert_reads(opened(decoded).source, decoded.values)


@pytest.mark.parametrize(("values", "zero"), [([500, 0, 490, 7], np.nan), ([3, 0, 1, 7], 0)])
def test_a_fill_value_of_zero_in_zarr_v2_is_missing_except_among_counts(tmp_path, values, zero):
    values = np.reshape(values, (2, 2)).astype("u2")
    encoding = {"x": {"_FillValue": 0}}
    xr.Dataset({"x": (("a", "b"), values)}).to_zarr(tmp_path, zarr_format=2, encoding=encoding)
    assert_reads(opened(tmp_path).source, np.where(values, values, zero))


def test_mudata(file):
    obs = pd.DataFrame({"donor": list("wxyz"), "rna:depth": 1.0}, CELLS[::-1])
    ad.io.write_elem(file, "obs", obs)
    for name, values in (("rna", X), ("prot", X[:2] + 1)):
        part = ad.AnnData(
            values, pd.DataFrame(index=CELLS[: len(values)]), layers={"twice": 2 * values}
        )
        ad.io.write_elem(file.require_group("mod"), name, part)
    path = closed(file)
    stored = opened(path)
    assert (stored.format, stored.dataset, "prot" in stored.notes[0]) == ("MuData", "rna/X", True)
    assert stored.rows.annotations.to_dict("list") == {"donor": list("zyxw")}
    for dataset, wanted in (
        ("twice", 2 * X),
        ("prot", X[:2] + 1),
        ("mod/prot/layers/twice", 2 * X[:2] + 2),
    ):
        np.testing.assert_allclose(dense(opened(path, dataset=dataset)), wanted, rtol=1e-6)
    with h5py.File(path, "r+") as again:
        again.move("mod/rna", "mod/atac")
    with pytest.raises(InputError, match="modalities atac, prot"):
        opened(path)


def test_h5seurat(file):
    file.attrs["active.assay"] = ["RNA"]
    assay = file.create_group("assays/RNA")
    for slot, values in (("counts", X.round()), ("data", np.log1p(X))):
        add_sparse(assay.create_group(slot), values, dims=[3, 4])
    assay.update({"features": GENES, "scale.data": X[:, 1:], "scaled.features": GENES[1:]})
    file.update({"cell.names": CELLS, "meta.data/n": np.int32([5, 6, -(2**31), 8])})
    file.update(
        {
            "meta.data/kind/levels": ["B", "T"],
            "meta.data/kind/values": np.int32([2, 1, -(2**31), 2]),
        }
    )
    file.create_group("commands/NormalizeData.RNA")
    path = closed(file)
    stored = opened(path)
    np.testing.assert_array_equal(dense(stored), np.log1p(X))
    assert (list(stored.rows.labels), bool(stored.logged)) == (CELLS, True)
    wanted = pd.DataFrame({"kind": pd.Categorical(["T", "B", None, "T"]), "n": [5, 6, np.nan, 8]})
    pd.testing.assert_frame_equal(stored.rows.annotations, wanted)
    assert opened(path, dataset="counts").logged is None
    assert list(opened(path, dataset="RNA/scale.data").columns.labels) == GENES[1:]
    with pytest.raises(InputError, match="RNA/data, RNA/counts"):
        opened(path, dataset="ADT")


@pytest.mark.parametrize("memory", [10**9, 400])
def test_a_pandas_frame_has_the_columns_of_all_its_blocks(file, memory):
    file.attrs["PYTABLES_FORMAT_VERSION"] = "2.1"
    frame = file.create_group("df")
    frame.attrs.update(
        pandas_type="frame", nblocks=2, axis0_variety="regular", axis1_variety="regular"
    )
    frame.update(axis0=GENES, axis1=CELLS, block0_items=GENES[::2], block1_items=GENES[1:2])
    frame.update(block0_values=X[:, ::2].astype("f8"), block1_values=X[:, 1:2])
    path = closed(file)
    stored = opened(path, memory=memory)
    assert (list(stored.rows.labels), list(stored.columns.labels)) == (CELLS, GENES)
    assert_reads(stored.source, X)
    assert list(stored.source.fingerprints()) == [path]
    with h5py.File(path, "r+") as again:
        again["df"].attrs["pandas_type"] = "frame_table"
    with pytest.raises(InputError, match="read_hdf"):
        opened(path)
