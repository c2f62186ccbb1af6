import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.text_files import written
from vastpca.collection import annotations, tables
from vastpca.collection.sheets import read_sheet
from vastpca.collection.spelling import case_note, with_one_spelling
from vastpca.collection.tables import read_ids, read_table
from vastpca.errors import BudgetError, InputError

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
    assert [note.rpartition(": ")[2] for note in notes] == ["AB.", "mouse1.", "ab, extra."]


def test_typos_in_columns_are_noted_and_unmatched_rows_do_not_change_types(tmp_path):
    text = "id,age,dose,group\nunit,years,mg,\na,3,1.5,ctrl\nb,4,about 2,CTRL\nc,5,3.5,drug\n"
    table, notes = read_sheet(written(tmp_path, text)).joined(pd.Index(["a", "b", "c"]))
    assert table["age"].tolist() == [3, 4, 5]
    assert "'about 2'" in notes[1]
    assert "took 'CTRL' as 'ctrl'" in notes[2]


MICE = [7, 3, 12, 1, 9, 5, 11, 2, 8, 4, 10, 6]


def mice(header, numbers=range(1, 13), ids=MICE):
    rows = zip(numbers, ids, MICE, strict=True)
    return header + "\n" + "".join(f"{row},{name},{mouse / 2}\n" for row, name, mouse in rows)


@pytest.mark.parametrize("numbers", [range(1, 13), range(12), range(12, 0, -1), range(1, 25, 2)])
@pytest.mark.parametrize("corner", ['"",', "", "X,", "Unnamed: 0,", "...1,", "index,"])
def test_row_numbers_are_not_ids(tmp_path, corner, numbers):
    sheet = read_sheet(written(tmp_path, mice(corner + "mouse,dose", numbers)))
    assert sheet.joined(as_ids(range(1, 13)))[0]["dose"].tolist() == [n / 2 for n in range(1, 13)]


def as_ids(numbers):
    return pd.Index(map(str, numbers))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (mice("Nr,mouse,dose"), as_ids(range(1, 13))),
        (mice("id,mouse,dose"), as_ids(range(1, 13))),
        (mice(",mouse,dose"), as_ids([*range(1, 12), 20])),
        (mice(",mouse,dose", range(2, 14)), as_ids(range(2, 14))),
    ],
)
def test_numbers_in_doubt_are_right_or_refused_and_naming_the_ids_settles_it(tmp_path, text, ids):
    expected = [n / 2 if n < 13 else np.nan for n in map(int, ids)]
    try:
        table, _ = read_sheet(written(tmp_path, text)).joined(ids)
    except InputError as error:
        assert "Give the name 'sample' to the column" in str(error)
        table, _ = read_sheet(written(tmp_path, text.replace("mouse", "sample"))).joined(ids)
    np.testing.assert_array_equal(table["dose"], expected)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (mice(",mouse,dose", ids=[f"M{n}" for n in MICE]), as_ids(range(1, 13))),
        (mice(",mouse,dose", ids=[100 + n for n in MICE]), as_ids(range(1, 13))),
        (mice(",group,dose", ids="ab" * 6), pd.RangeIndex(12)),
        (mice("sample,group,dose", ids="ab" * 6), pd.RangeIndex(12)),
    ],
)
def test_row_numbers_alone_are_refused(tmp_path, text, ids):
    with pytest.raises(InputError, match=r"row numbers|counts from 1"):
        read_sheet(written(tmp_path, text)).joined(ids)


def test_unnamed_numbers_are_ids_if_nothing_else_can_be(tmp_path):
    sheet = read_sheet(written(tmp_path, mice(",group,dose", ids="ab" * 6)))
    assert sheet.joined(as_ids([2, 1]))[0]["group"].tolist() == ["b", "a"]


def test_several_sheets_add_columns_and_samples_and_must_agree():
    first = pd.DataFrame({"Tissue": ["liver", None], "age": [1, 2]}, ["S1", "S2"])
    second = pd.DataFrame({"tissue ": ["Liver", "lung", "liver"]}, ["S1", "S2", "007"])
    table, _ = read_sheet(first, second).joined(IDS)
    assert table.fillna({"age": 0}).to_dict("list") == {
        "Tissue": ["lung", "liver", "liver"],
        "age": [2, 0, 1],
    }
    with pytest.raises(InputError, match=r"Sample S2 has age '2' in .* and '5'"):
        read_sheet(first, first.assign(age=[1, 5])).joined(IDS)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    ("usual", "slip"),
    [
        ("liver", "Liver"),
        ("WT", "wt"),
        ("T cell", "T\u00a0cell"),
        ("T cell", " T  cell\u200b"),
        ("10 mg", "10mg"),
        ("lung", "\uff4c\uff55\uff4e\uff47"),
        ("caf\u00e9", "cafe\u0301"),
    ],
)
def test_a_slip_joins_its_group(usual, slip, dtype):
    column = pd.Series([slip, usual, usual, "other"], name="x", dtype=dtype)
    mended, note = with_one_spelling(column)
    assert mended.tolist() == [usual, usual, usual, "other"]
    assert f"{slip!r} as {usual!r}" in note
    assert case_note(mended) is None


@pytest.mark.parametrize(
    "groups", [("aa", "Aa"), ("aabb", "AaBb"), ("a", "A"), ("lep/lep", "Lep/lep"), ("1 mm", "1 mM")]
)
def test_case_that_may_carry_meaning_is_kept_and_named(groups):
    column = pd.Series([groups[0]] * 9 + [groups[1]], name="x")
    assert with_one_spelling(column)[0].tolist() == column.tolist()
    assert f"{groups[0]!r} and {groups[1]!r}" in case_note(column)


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_sheet_in_many_blocks_is_the_same(tmp_path, monkeypatch, text):
    monkeypatch.setattr(tables, "_BLOCK", 1)
    assert_is_the_sheet(read_sheet(written(tmp_path, text)).joined(IDS)[0])


def test_a_long_sheet_keeps_its_groups_as_codes_and_heeds_the_memory(tmp_path):
    n = annotations.MIN_CATEGORICAL_ROWS
    text = "id,group,depth\n" + "".join(f"c{i},{'ab'[i % 2]}x,{i}.5\n" for i in range(n))
    path, ids = written(tmp_path, text), "c" + as_ids(range(n)[::-1])
    table, _ = read_sheet(path).joined(ids)
    assert table["group"].tolist() == ["bx", "ax"] * (n // 2)
    np.testing.assert_array_equal(table["depth"], np.arange(n)[::-1] + 0.5)
    assert table.memory_usage(index=False, deep=True).sum() < 10 * n
    with pytest.raises(BudgetError, match="--memory"):
        read_sheet(path, memory=5e6)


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
