"""Numbers that are ids, and rows that are not samples, from the file to the result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import vastpca
from vastpca.collection.tables import read_ids
from vastpca.errors import InputError

rng = np.random.default_rng(0)
COUNTS = rng.poisson(200, (12, 30))
SAMPLES, GENES = [f"s{n}" for n in range(12)], [f"g{n}" for n in range(30)]
# These lie among the counts, so that nothing but the sheet or an option can betray them.
NUMBERS = [str(n) for n in rng.permutation(12) * 9 + 150]
PROBES = [str(n) for n in rng.permutation(30) + 7_890_000]


def assert_fits(data, samples, features, /, **options):
    result = vastpca.fit(data, 3, quiet=True, **options)
    assert (list(result.scores.index), list(result.loadings.index)) == (samples, features)
    variances = np.linalg.eigvalsh(np.cov(COUNTS.T))[::-1]
    assert_allclose(result.explained_variance, variances[:3], rtol=1e-5)
    return result


def saved(folder, frame, name="table.csv"):
    frame.to_csv(folder / name)
    return folder / name


@pytest.mark.parametrize("corner", [None, "array"])
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(
    ("samples", "features"), [(NUMBERS, GENES), (SAMPLES, PROBES), (NUMBERS, PROBES)]
)
def test_a_sheet_settles_numeric_ids(tmp_path, corner, flipped, samples, features):
    frame = pd.DataFrame(COUNTS, samples, features)
    path = saved(tmp_path, (frame.T if flipped else frame).rename_axis(corner))
    assert_fits(path, samples, features, sheet=pd.DataFrame({"id": samples[::-1]}))


def test_a_result_opens_again_what_its_sheet_settled(tmp_path):
    path = saved(tmp_path, pd.DataFrame(COUNTS.T, GENES, NUMBERS).rename_axis("array"))
    result = assert_fits(path, NUMBERS, GENES, sheet=pd.DataFrame({"id": NUMBERS}))
    result.impute(output=tmp_path / "again.zarr", quiet=True)
    assert_fits(tmp_path / "again.zarr", NUMBERS, GENES)


def test_the_options_that_the_message_names_settle_numeric_ids(tmp_path):
    frame = pd.DataFrame(COUNTS.T, PROBES, SAMPLES).rename_axis("locus")
    path = saved(tmp_path, frame)
    with pytest.raises(InputError, match=r"--feature-labels locus.*--sample-labels none"):
        vastpca.fit(path, samples="columns")
    assert_fits(path, SAMPLES, PROBES, feature_labels="locus")
    as_data = frame.reset_index().astype(int).to_numpy()
    result = vastpca.fit(path, 1, samples="rows", sample_labels="none", quiet=True)
    assert list(result.loadings.index) == ["locus", *SAMPLES]
    assert_allclose(result.explained_variance, np.linalg.eigvalsh(np.cov(as_data.T))[-1], rtol=1e-5)
    assert_fits(saved(tmp_path, frame.T.rename_axis("x")), SAMPLES, PROBES, sample_labels="x")


@pytest.mark.parametrize("place", [0, 5, 12])
@pytest.mark.parametrize("view", ["rows", "columns", "transpose"])
def test_a_title_padded_with_separators_changes_nothing(tmp_path, place, view):
    frame = pd.DataFrame(COUNTS, SAMPLES, GENES)
    titled = frame.reindex(frame.index.insert(place, "Exported on Monday"))
    path = saved(tmp_path, titled.T if view == "columns" else titled)
    options = (
        {"samples": "columns", "transpose": True} if view == "transpose" else {"samples": view}
    )
    result = assert_fits(path, SAMPLES, GENES, **options)
    assert any("no value: Exported on Monday" in note for note in result.record.attrs["notes"])


@pytest.mark.parametrize("copies", [[], ["X"], ["Unnamed: 0.1", "Unnamed: 0"]])
@pytest.mark.parametrize("index", [False, True])
def test_row_numbers_are_neither_ids_nor_features(tmp_path, copies, index):
    frame = pd.DataFrame(COUNTS, SAMPLES, GENES).rename_axis("array").reset_index()
    for name in reversed(copies):
        frame.insert(0, name, range(1, 13))
    path = tmp_path / "table.csv"
    path.write_text(frame.to_csv(index=index) + "Source" + "," * (frame.shape[1] - 1 + index))
    assert_fits(path, SAMPLES, GENES, samples="rows")


def test_a_dictionary_of_keys_is_a_matrix():
    assert_fits(sparse.dok_array(COUNTS), list(range(12)), list(range(30)))


def test_a_footer_does_not_hide_totals(tmp_path):
    frame = pd.DataFrame(COUNTS, [*SAMPLES[1:], "Total"], GENES)
    with pytest.raises(InputError, match=r"'Total'.*named like a statistic"):
        vastpca.fit(saved(tmp_path, frame.reindex([*frame.index, "Source"])), samples="rows")


def test_the_lower_levels_of_a_pandas_header_are_not_features(tmp_path):
    header = pd.MultiIndex.from_arrays([SAMPLES, [1, 2] * 6], names=["array", "batch"])
    path = saved(tmp_path, pd.DataFrame(COUNTS.T, GENES, header).rename_axis("gene"))
    assert_fits(path, SAMPLES, GENES, samples="columns")


def test_files_that_reuse_ids_can_have_them_prefixed(tmp_path):
    halves = (pd.DataFrame(half, SAMPLES[:6], GENES) for half in np.split(COUNTS, 2))
    paths = [saved(tmp_path, h.rename_axis("cell"), f"{n}.csv") for n, h in enumerate(halves)]
    with pytest.raises(InputError, match="--prefix-ids"):
        vastpca.fit(paths)
    ids = [f"{n}.csv:{sample}" for n in range(2) for sample in SAMPLES[:6]]
    result = assert_fits(paths, ids, GENES, prefix_ids=True)
    assert list(result.project(paths, quiet=True).index) == ids


@pytest.mark.parametrize("name", ["sample_id", "Unnamed: 0"])
def test_a_first_column_of_ids_in_a_frame_is_no_feature(name):
    frame = pd.DataFrame(COUNTS, pd.Index(map(int, NUMBERS), name=name), GENES)
    assert_fits(frame.reset_index(), NUMBERS, GENES)


def test_a_sheet_orients_a_frame():
    frame = pd.DataFrame(COUNTS.T, GENES, SAMPLES)
    assert_fits(frame, SAMPLES, GENES, sheet=pd.DataFrame({"id": SAMPLES}))


@pytest.mark.parametrize(
    "text",
    ['"","x"\n"1","7157"\n"2","672"\n', ",0\n0,7157\n1,672\n", ",gene,p\n4,7157,1\n9,672,0\n"],
)
def test_row_numbers_in_a_list_are_not_its_ids(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text)
    assert read_ids(tmp_path / "ids.csv") == ["7157", "672"]
