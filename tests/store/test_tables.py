import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastpca.errors import OptionError
from vastpca.store.files import write_delimited, write_table

FORMULAS = ["=1+1", "'=1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "=\n1", '=HYPERLINK("x")']
PLAIN = ["GATA3", "-1.5", "+2", "-", "a=b", "5'UTR", "é", "a;=1", "a,b\tc"]


def cells(frame, delimiter):
    stream = io.BytesIO()
    write_delimited(frame, stream, delimiter)
    text = io.StringIO(stream.getvalue().decode(), newline="")
    return list(csv.reader(text, delimiter=delimiter))


def test_a_plain_table_has_no_quotes(tmp_path):
    frame = pd.DataFrame(
        {"PC1": np.float32([-0.1, np.nan]), "n": pd.array([None, -3]), "arm": ["x", None]},
        index=pd.Index(["a", "b"], name="sample"),
    )
    write_table(frame, tmp_path / "t.tsv")
    assert (tmp_path / "t.tsv").read_text() == "sample\tPC1\tn\tarm\na\t-0.1\t\tx\nb\t\t-3\t\n"


def test_booleans_are_spelled_as_r_needs():
    assert cells(pd.DataFrame({"outlier": [True, False]}), ",")[1:] == [["TRUE"], ["FALSE"]]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_label_heading_or_value_becomes_a_formula(dtype):
    labels = pd.Series(FORMULAS + PLAIN, dtype=dtype)
    frame = pd.DataFrame({"=x": labels.array}, index=pd.Index(labels, name="@id"))
    header, *rows = cells(frame, ",")
    assert header == ["'@id", "'=x"]
    assert rows == [[text, text] for text in ["'" + text for text in FORMULAS] + PLAIN]


def test_a_semicolon_cannot_start_a_cell_in_a_european_spreadsheet(tmp_path):
    write_table(pd.DataFrame({"id": ["a;=1+1"]}), tmp_path / "t.csv")
    assert '"a;=1+1"' in (tmp_path / "t.csv").read_text()


@given(st.lists(st.text("ab1=-,;\"'\t\r\n ", max_size=5), min_size=1), st.sampled_from(",\t"))
def test_any_text_survives(labels, delimiter):
    rows = cells(pd.DataFrame({"label": labels, "value": -1.5}), delimiter)[1:]
    for label, (written, value) in zip(labels, rows, strict=True):
        assert written in (label, "'" + label)
        assert value == "-1.5"


def test_workbook_cells_are_typed(tmp_path):
    labels = ["=1+1", "{=1+1}", "MARCH1", "007", "http://localhost"]
    write_table(pd.DataFrame({"=id": labels, "x": [-1.5] * 4 + [np.nan]}), tmp_path / "t.xlsx")
    ids, values = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in ids] == [(x, "s") for x in ["=id", *labels]]
    assert [cell.value for cell in values] == ["x", -1.5, -1.5, -1.5, -1.5, None]


@pytest.mark.parametrize(("name", "delimiter"), [("t.CSV", ","), ("t.tsv.gz", "\t")])
def test_numbers_keep_every_digit(tmp_path, name, delimiter):
    frame = pd.DataFrame(
        np.random.default_rng(0).standard_normal((9, 2)) * 1e-9, columns=["a", "b"]
    )
    write_table(frame, tmp_path / name)
    assert pd.read_csv(tmp_path / name, sep=delimiter, engine="pyarrow").equals(frame)


@pytest.mark.parametrize(("name", "message"), [("t.png", ".tsv"), ("t.xlsx", "too large")])
def test_refusals_leave_nothing(tmp_path, name, message):
    with pytest.raises(OptionError, match=message):
        write_table(pd.DataFrame({"x": np.zeros(2_000_000)}), tmp_path / name)
    assert not list(tmp_path.iterdir())
