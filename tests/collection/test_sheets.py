import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.text_files import written
from vastpca.collection.sheets import read_ids, read_sheet, read_table
from vastpca.errors import InputError

IDS = pd.Index(["S2", "007", "S1"])
PLAIN = "sample,p53,dose,zip\nS1,wild type,0.5,01005\nS2,null,NA,94110\n007,NA,2,10001\n"
FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "spaces": PLAIN.replace("wild type", '"wild type"').replace(",", " "),
    "short header": PLAIN.removeprefix("sample,"),
    "empty corner": PLAIN.removeprefix("sample"),
    "title": "Samples,,,\nExported by,the lab,,\n\n" + PLAIN,
    "comments": "# p53: genotype\n" + PLAIN + "# end\n",
    "header as a comment": "#" + PLAIN,
    "padding": PLAIN.replace(",", " , ").replace("\n", " ,,\r\n,,,,\r\n"),
}


def assert_is_the_sheet(table):
    assert table.index.equals(IDS)
    assert list(table) == ["p53", "dose", "zip"]
    assert table["p53"].fillna("?").tolist() == ["null", "?", "wild type"]
    assert table["zip"].tolist() == ["94110", "10001", "01005"]
    np.testing.assert_array_equal(table["dose"], [np.nan, 2, 0.5])


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_sheet(tmp_path, text):
    table, notes = read_sheet(written(tmp_path, text)).joined(IDS)
    assert_is_the_sheet(table)
    assert notes == []


def test_a_workbook_and_a_frame_give_it_too(tmp_path):
    options = {"dtype": {"zip": str}, "keep_default_na": False, "na_values": ["NA"]}
    frame = pd.read_csv(written(tmp_path, PLAIN), **options)
    frame.to_excel(tmp_path / "sheet.xlsx", index=False, startrow=1)
    ids_last = frame[["p53", "dose", "zip", "sample"]]
    for sheet in (tmp_path / "sheet.xlsx", frame, ids_last, frame.set_index("sample")):
        assert_is_the_sheet(read_sheet(sheet).joined(IDS)[0])


def test_public_sheets_match_their_samples(data):
    table, notes = read_sheet(data / "tables/biobase_pData.txt").joined(pd.Index(["B", "A"]))
    reference = pd.read_csv(data / "tables/biobase_pData.txt", sep="\t", comment="#", index_col=0)
    assert table.to_dict() == reference.loc[["B", "A"]].to_dict()
    assert "match no sample (24): C, D" in notes[0]


@given(st.permutations(range(12)), st.sets(st.integers(0, 15), min_size=5))
def test_rows_are_joined_by_id_in_any_order(tmp_path, order, wanted):
    text = "batch,who,square\n" + "".join(f"{n % 2},{n},{n * n + 100}\n" for n in order)
    sheet, ids = read_sheet(written(tmp_path, text)), pd.Index(sorted(wanted))
    expected = [n * n + 100 if n < 12 else np.nan for n in ids]
    assert sheet.matches(ids) == sum(n < 12 for n in ids)
    np.testing.assert_array_equal(sheet.joined(ids)[0]["square"], expected)


def test_positions_match_a_frame_s_row_numbers_unless_a_column_holds_them():
    frame = pd.DataFrame({"group": ["a", "b", "c"]})
    assert read_sheet(frame).joined(pd.RangeIndex(3))[0]["group"].tolist() == ["a", "b", "c"]
    table, _ = read_sheet(frame.assign(sample=[2.0, 0.0, 1.0])).joined(pd.RangeIndex(3))
    assert table.to_dict("list") == {"group": ["b", "c", "a"]}


def test_ids_match_despite_case_only_when_unambiguous(tmp_path):
    sheet = read_sheet(written(tmp_path, "id,x\nMouse 1,1\nab,2\nAb,3\nextra,4\n"))
    table, notes = sheet.joined(pd.Index(["mouse1", "Ab", "AB"]))
    np.testing.assert_array_equal(table["x"], [1, 3, np.nan])
    assert [note.rpartition(": ")[2] for note in notes] == ["mouse1.", "AB.", "ab, extra."]


def test_typos_in_columns_are_noted_and_unmatched_rows_do_not_change_types(tmp_path):
    text = "id,age,dose,group\nunit,years,mg,\na,3,1.5,ctrl\nb,4,about 2,CTRL\nc,5,3.5,drug\n"
    table, notes = read_sheet(written(tmp_path, text)).joined(pd.Index(["a", "b", "c"]))
    assert table["age"].tolist() == [3, 4, 5]
    assert "'about 2'" in notes[1]
    assert "ctrl, CTRL" in notes[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\nT1,1\nT2,2\n", r"holds the sample ids \(S2, 007, S1\).*'id' has T1, T2"),
        ("id,x\nS1,1\nS1,2\nS2,3\n", "more than one row for S1"),
        ("id,x\nS1,1\nS2,2,3\n007,4\nS4,5\n", "line 3 has 3 cells"),
        ("id,x\n", "no rows"),
    ],
)
def test_unusable_sheets_stop_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_sheet(written(tmp_path, text)).joined(IDS)


@pytest.mark.parametrize(
    "text",
    [
        "01005\nNA\nMY C|1\n",
        "# chosen\ngene\r\n01005 \r\n\r\nNA\r\nMY C|1",
        "probe_id\tscore\n01005\t1\nNA\t\nMY C|1\t3\n",
        '01005,a\nNA,b\n"MY C|1",c\n',
    ],
)
def test_lists_of_ids(tmp_path, text):
    assert read_ids(written(tmp_path, text)) == ["01005", "NA", "MY C|1"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("path\tlog\n1.txt\n2.txt\tlog2\n", {"path": ["1.txt", "2.txt"], "log": ["", "log2"]}),
        ("path,log\n1.txt,log2\n2.txt\n", {"path": ["1.txt", "2.txt"], "log": ["log2", ""]}),
        ("path\nmy a.txt\nmy b.txt\n", {"path": ["my a.txt", "my b.txt"]}),
    ],
)
def test_tables_are_text_and_rows_may_end_early(tmp_path, text, columns):
    assert read_table(written(tmp_path, text)).to_dict("list") == columns
