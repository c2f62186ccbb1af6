"""Public files, the GEO and GCT formats, compression, workbooks and limits."""

import bz2
import gzip
import lzma
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.formats.text_files import labels_of, opened, request_in, values_of, written
from vastpca.errors import BudgetError, InputError
from vastpca.formats.registry import open_stored
from vastpca.formats.text.lines import LONGEST_LINE, MOST_COLUMNS
from vastpca.sources import locations

TABLE = "gene\ta\tb\ng1\t1.5\t2\ng2\t3\t4.25\n"
SERIES = """!Series_title\t"A study"
!Sample_title\t"one"\t"two"\t"three"
!Sample_characteristics_ch1\t"age: 31"\t"sex: F"\t"age: 45"
!Sample_characteristics_ch1\t"sex: M"\t""\t"time: 12:30"
!Sample_characteristics_ch1\t"title: Dr"\t"healthy"\t"time: 13:00"
!Sample_characteristics_ch2\t"age: 1"\t"age: 2"\t"age: 3"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"
"007"\t1\tnull\t3
8\t4\t5\t
!series_matrix_table_end
"""
SOFT = """^DATABASE = Geo
^SUBSET = GDS1_1
!subset_description = control
!subset_sample_id = GSM2
!subset_type = disease state
^DATASET = GDS1
#GSM1 = Value for GSM1: first; src: liver
!dataset_table_begin
ID_REF\tIDENTIFIER\tGSM1\tGSM2\tGene ID
p1\tTP53\t1\t2\t7157
p2\tEGFR\tnull\t4\t1956
!dataset_table_end
"""
GCT = "#1.3\n2\t2\t1\t1\nid\tentrez\ta\tb\ndose\tna\t-666\t0.5\ng1\t7\t1\t2\ng2\t9\t3\t4\n"


def test_public_files_agree_with_r(data, expected, tmp_path):
    folders = ("geo/", "tables/", "bioconductor/")
    files = {
        name: facts
        for name, facts in expected["files"].items()
        if (name.startswith(folders) or name.endswith(".gct")) and facts["shape"][1]
    }
    assert len(files) == 16
    for name, facts in files.items():
        stored = open_stored(str(data / name), request_in(tmp_path))
        values, (samples, features) = values_of(stored), labels_of(stored)
        axis = "rows" if facts["orientation"].startswith("samples in rows") else "columns"
        if axis == "columns":
            values, samples, features = values.T, features, samples
        assert stored.samples in (None, axis), name
        assert list(values.shape) == facts["shape"], name
        assert [samples[0], samples[-1]] == [facts["first_sample"], facts["last_sample"]], name
        assert [features[0], features[-1]] == [facts["first_feature"], facts["last_feature"]], name
        assert [np.nanmin(values), np.nanmax(values)] == pytest.approx(facts["value_range"]), name
        assert np.isnan(values).sum() == facts["n_missing"], name


def test_a_sequencing_series_is_named_as_the_cause(data, tmp_path):
    with pytest.raises(InputError, match=r"12 samples, but its table has no rows.*supplementary"):
        open_stored(str(data / "geo/GSE99709_series_matrix.txt.gz"), request_in(tmp_path))


def test_characteristics_are_filed_by_their_own_keys(tmp_path):
    stored = opened(tmp_path, SERIES)
    sheet = stored.columns.annotations
    np.testing.assert_array_equal(sheet["age"], [31, np.nan, 45])
    assert sheet.drop(columns="age").fillna("").to_dict("list") == {
        "title": ["one", "two", "three"],
        "sex": ["M", "F", ""],
        "time": ["", "", "12:30; 13:00"],
        "characteristics_title": ["Dr", "", ""],
        "characteristics": ["", "healthy", ""],
        "age_ch2": [1, 2, 3],
    }
    assert labels_of(stored) == [["007", "8"], ["GSM1", "GSM2", "GSM3"]]
    np.testing.assert_array_equal(values_of(stored), [[1, np.nan, 3], [4, 5, np.nan]])


def test_subsets_annotate_samples_and_gene_columns_are_not_data(tmp_path):
    stored = opened(tmp_path, SOFT)
    assert stored.columns.annotations.fillna("").to_dict("list") == {
        "disease state": ["", "control"],
        "title": ["first", ""],
    }
    assert list(stored.rows.annotations) == ["IDENTIFIER", "Gene ID"]
    np.testing.assert_array_equal(values_of(stored), [[1, 2], [np.nan, 4]])


def test_gct_metadata_annotates_both_axes(tmp_path):
    stored = opened(tmp_path, GCT)
    np.testing.assert_array_equal(stored.columns.annotations["dose"], [np.nan, 0.5])
    assert stored.rows.annotations.to_dict("list") == {"entrez": [7, 9]}
    assert values_of(stored).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("text", [SERIES, SOFT, GCT], ids=["series", "soft", "gct"])
def test_a_file_cut_after_any_line_is_refused(tmp_path, text):
    lines = text.splitlines(keepends=True)
    for end in range(1, len(lines)):
        with pytest.raises(InputError, match=r"truncated|line 2"):
            opened(tmp_path, "".join(lines[:end]))


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", True)],
)
def test_compression_is_found_by_content_and_truncation_is_caught(tmp_path, compress):
    packed = compress(TABLE.encode())
    assert values_of(opened(tmp_path, packed)).tolist() == [[1.5, 2], [3, 4.25]]
    with pytest.raises(InputError, match="complete"):
        opened(tmp_path, packed[:-5])


def test_a_damaged_gzip_checksum_is_caught_after_the_end_mark(tmp_path):
    packed = bytearray(gzip.compress(SERIES.encode()))
    packed[-6] ^= 1
    with pytest.raises(InputError, match="Cannot read"):
        opened(tmp_path, bytes(packed))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        opened(tmp_path, TABLE.replace("g1", "é").encode(encoding))


def test_the_soft_file_of_a_series_points_to_the_series_matrix(tmp_path):
    with pytest.raises(InputError, match="Use the series matrix"):
        opened(tmp_path, "^DATABASE = GeoMiame\n^SERIES = GSE1\n")


def test_a_workbook_needs_a_choice_only_among_several_tables(tmp_path):
    frame = pd.DataFrame({"entrez": [7157, 1956], "a": [1 / 3, None], "b": [3, 4e-20]})
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Some prose"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="first", index=False, startrow=2, startcol=1)
    stored = open_stored(str(path), request_in(tmp_path))
    assert (stored.format, stored.dataset, stored.corner) == ("xlsx", "first", "entrez")
    assert labels_of(stored) == [["7157", "1956"], ["a", "b"]]
    np.testing.assert_allclose(values_of(stored), frame[["a", "b"]], rtol=1e-15)

    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        frame.assign(b=[3, "x"]).to_excel(book, sheet_name="second", index=False, startrow=4)
    with pytest.raises(InputError, match=r"'first', 'second'.*--dataset"):
        open_stored(str(path), request_in(tmp_path))
    with pytest.raises(InputError, match=r"line 7, column 3 \(b\)"):
        open_stored(str(path), request_in(tmp_path, dataset="second"))
    with pytest.raises(BudgetError, match="Save it as CSV"):
        open_stored(str(path), request_in(tmp_path, memory=1000))


@pytest.mark.parametrize("shape", [(60_000, 10), (1500, 400), (100, 6000)])
def test_large_files_go_to_scratch_in_bounded_memory(tmp_path, shape):
    values = np.random.default_rng(0).integers(0, 999, shape) + 1e9
    rows = [f"g{n}\t" + "\t".join(map(str, row)) for n, row in enumerate(values.tolist())]
    header = "\t".join(["gene", *(f"s{n}" for n in range(shape[1]))])
    path, memory = written(tmp_path, "\n".join([header, *rows])), 16_000_000
    tracemalloc.start()
    stored = open_stored(path, request_in(tmp_path, memory))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < memory
    assert len(pickle.dumps(stored.source)) < 2000
    assert stored.source.fingerprints() == {path: locations.fingerprint(path)}
    Path(path).unlink()
    np.testing.assert_array_equal(values_of(stored), values)


def test_input_past_the_limits_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit for text is 2,000,000"):
        opened(tmp_path, "1," * MOST_COLUMNS + "1\n")
    with pytest.raises(InputError, match="has a line of over"):
        opened(tmp_path, gzip.compress(b"1" * (LONGEST_LINE + 1), 1))
    with pytest.raises(BudgetError, match=r"100,000 columns.*--memory"):
        opened(tmp_path, "1\t" * 99_999 + "1\n", memory=10**7)
