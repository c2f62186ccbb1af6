import gzip
import io

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite

from tests.reading import opened, whole
from vastpca.errors import BudgetError, InputError

COUNTS = np.array([[1, 0, 2], [0, 0, 3], [4, 5, 0], [60, 70, 80]])
KINDS = ["Gene Expression"] * 3 + ["Antibody Capture"]
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def dense(stored):
    return whole(stored.source).toarray()


def market(matrix, **settings):
    content = io.BytesIO()
    mmwrite(content, matrix, **settings)
    return content.getvalue()


def write_folder(folder, prefix=""):
    features = "".join(f"E{i}\tNA\t{kind}\n" for i, kind in enumerate(KINDS))
    files = {
        "matrix.mtx": market(sparse.coo_array(COUNTS)),
        "features.tsv": features.encode(),
        "barcodes.tsv": b"A-1\nC-1\nG-1\n",
    }
    for name, content in files.items():
        (folder / f"{prefix}{name}.gz").write_bytes(gzip.compress(content))
    return folder / f"{prefix}matrix.mtx.gz" if prefix else folder


def write_hdf5(folder):
    matrix = sparse.csc_array(COUNTS)
    with h5py.File(folder / "cells.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = np.array(["A-1", "C-1", "G-1"], "S")
        features = {
            "id": ["E0", "E1", "E2", "E3"],
            "name": ["NA"] * 4,
            "feature_type": KINDS,
            "genome": ["human", "mouse", "human", ""],
        }
        for name, column in features.items():
            file[f"matrix/features/{name}"] = np.array(column, "S")
    return folder / "cells.h5"


@pytest.mark.parametrize("write", [write_hdf5, write_folder, lambda f: write_folder(f, "GSM1_")])
def test_genes_are_taken_unless_another_feature_type_is_named(tmp_path, write):
    path = write(tmp_path)
    stored = opened(path)
    np.testing.assert_array_equal(dense(stored), COUNTS[:3])
    assert (stored.samples, stored.dataset) == ("columns", "Gene Expression")
    assert list(stored.rows.labels) == ["E0", "E1", "E2"]
    assert list(stored.columns.labels) == ["A-1", "C-1", "G-1"]
    assert "--dataset all" in stored.notes[0]
    np.testing.assert_array_equal(dense(opened(path, dataset="all")), COUNTS)
    np.testing.assert_array_equal(dense(opened(path, dataset="Antibody Capture")), COUNTS[3:])
    assert list(opened(path, feature_labels="name").rows.labels) == ["NA"] * 3
    with pytest.raises(InputError, match="Gene Expression, Antibody Capture, all"):
        opened(path, dataset="Peaks")


def test_a_genome_can_be_chosen(tmp_path):
    np.testing.assert_array_equal(dense(opened(write_hdf5(tmp_path), dataset="mouse")), COUNTS[1:2])


def test_one_of_several_version_2_genomes_must_be_named(data):
    with pytest.raises(InputError, match=r"another_genome, hg19_chr21\. Name one with --dataset"):
        opened(data / "tenx/v2_multiple_genomes.h5")


def test_the_lists_of_a_folder_must_fit_its_matrix(tmp_path):
    (write_folder(tmp_path) / "barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"no barcodes\.tsv beside it"):
        opened(tmp_path)
    (tmp_path / "barcodes.tsv").write_text("A-1\n")
    with pytest.raises(InputError, match="lists 1 barcodes, but the matrix has 3"):
        opened(tmp_path)


@given(
    seed=st.integers(0, 99),
    density=st.sampled_from([0, 0.05, 0.5]),
    kind=st.sampled_from(["general", "symmetric", "pattern", "shuffled"]),
    memory=st.sampled_from([10_000, 10**9]),
)
def test_entries_in_any_order_and_any_memory(tmp_path, seed, density, kind, memory):
    matrix = sparse.random_array((20, 20), density=density, rng=seed)
    settings = {"symmetry": "general"}
    if kind == "symmetric":
        matrix, settings = matrix + matrix.T, {"symmetry": kind}
    elif kind == "pattern":
        matrix, settings = matrix.ceil(), {"field": kind}
    elif kind == "shuffled":  # and repeated
        order = np.random.default_rng(seed).permutation(np.tile(np.arange(matrix.nnz), 2))
        matrix = sparse.coo_array((matrix.data[order], [c[order] for c in matrix.coords]), (20, 20))
    (path := tmp_path / "bare.mtx").write_bytes(market(matrix, **settings) + b"\n\n")
    stored = opened(path, tmp_path, memory)
    np.testing.assert_array_equal(dense(stored), matrix.toarray())
    assert stored.source.density is not None
    assert stored.source.in_memory or memory == 10_000
    assert not stored.source.in_memory or matrix.nnz < 100 or memory > 10_000
    assert str(path) in stored.source.fingerprints()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (BANNER + "2 2 2\n1 1 1\n", "1 entries, but its header says 2"),
        (BANNER + "2 2 1\n1 1 1\n2 2 1\n", "2 entries, but its header says 1"),
        (BANNER + "%\n2 2 2\n1 1 1\n3 1 1\n", "line 5: Row index out of bounds"),
        (BANNER + "2 2 1\n1 0 1\n", "line 3: Column index out of bounds"),
        (BANNER + "2 2 1\n1 1 many\n", "line 3"),
        (BANNER + "2 2\n", "line 2 should give"),
        (BANNER.replace("integer", "complex") + "1 1 1\n1 1 1 1\n", "only real numbers"),
    ],
)
def test_damaged_matrix_market(tmp_path, content, problem):
    (tmp_path / "bare.mtx").write_text(content)
    with pytest.raises(InputError, match=problem):
        opened(tmp_path / "bare.mtx")


def test_a_vast_declared_shape_is_refused_before_anything_is_allocated(tmp_path):
    (tmp_path / "bare.mtx").write_text(BANNER + f"{10**12} 2 1\n1 1 1\n")
    with pytest.raises(BudgetError, match="--memory"):
        opened(tmp_path / "bare.mtx")
