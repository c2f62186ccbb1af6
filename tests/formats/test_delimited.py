"""One table, saved in the ways that people save tables."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.text_files import labels_of, opened, values_of
from vastpca.errors import InputError

PLAIN = "gene,s1,s2,s3\nNA,1.5,2,-3\n01005,4,NA,6.25\nMY C,7,8e-3,9\n"
ROWS = PLAIN.partition("\n")[2]
VALUES = [[1.5, 2, -3], [4, np.nan, 6.25], [7, 8e-3, 9]]
LABELS = [["NA", "01005", "MY C"], ["s1", "s2", "s3"]]
SPACED = PLAIN.replace("MY C", '"MY C"').replace(",", " ")
FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": PLAIN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": SPACED.replace(".", ","),
    "spaces": SPACED,
    "aligned": "  " + SPACED.replace(" ", "   ").replace("MY   C", "MY C"),
    "padded cells": PLAIN.replace(",", " , "),
    "all quoted": '"' + PLAIN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "double spaced": PLAIN.replace("\n", "\n\n"),
    "blank rows": PLAIN.replace("01005", ",,,\n  \n01005") + ",,,\n\n",
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "trailing separators in rows": "gene,s1,s2,s3\n" + ROWS.replace("\n", ",\n"),
    "trailing separator in header": "gene,s1,s2,s3,\n" + ROWS,
    "empty corner": ",s1,s2,s3\n" + ROWS,
    "short header": "s1,s2,s3\n" + ROWS,
    "short header, double spaced": ("s1,s2,s3\n" + ROWS).replace("\n", "\n\n"),
    "short header, trailing separators": ("s1,s2,s3\n" + ROWS).replace("\n", ",\n"),
    "short header after a spreadsheet": "s1,s2,s3,\n" + ROWS,
    "title": "Expression, normalised\n\n" + PLAIN,
    "padded title": "Report,,,\nYear,2024,,\n,,,\n" + PLAIN,
    "title and short header": "Report\ns1,s2,s3\n" + ROWS,
    "group names": ",control,,treated\n" + PLAIN,
    "group names over every column": ",control,control,treated\n" + PLAIN,
    "units": "gene,s1,s2,s3\n,mg,mg,mg\n" + ROWS,
    "groups below the header": "Sample,s1,s2,s3\nLabel,ctrl,ctrl,ko\n" + ROWS,
    "comments": '# a 5" chip, v2\n' * 150 + PLAIN.replace("01005", "# dropped\n01005") + "#end\n",
    "header as a comment": "# From biom\n#OTU ID,s1,s2,s3\n" + ROWS,
    "row numbers": ",gene,s1,s2,s3\n" + "".join(map("{},{}\n".format, "123", ROWS.splitlines())),
    **{
        f"missing as {mark!r}": PLAIN.replace(",NA,", f",{mark},")
        for mark in ("", "NaN", "null", "#N/A", " n/a")
    },
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_matrix(tmp_path, text):
    stored = opened(tmp_path, text)
    assert labels_of(stored) == LABELS
    np.testing.assert_array_equal(values_of(stored), VALUES)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(3, 2), (40, 7), (2500, 3), (30, 120)]),
    ids=st.lists(st.text("ab,;\"'é \n", min_size=1, max_size=5), min_size=1, max_size=4),
    marks=st.sampled_from([",.", "\t.", ";,", ";.", "\t,"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    missing=st.sampled_from(["", "NA"]),
    corner=st.sampled_from(["", "gene", False]),
)
def test_what_pandas_writes_is_read_exactly(
    tmp_path, seed, shape, ids, marks, quoting, missing, corner
):
    random = np.random.default_rng(seed)
    values = np.where(random.random(shape) < 0.1, np.nan, random.normal(size=shape))
    index = [f"g#{ids[n % len(ids)]}{n}" for n in range(shape[0])]
    frame = pd.DataFrame(values, index, [f"s{n}" for n in range(shape[1])])
    options = {"na_rep": missing, "quoting": quoting, "index_label": corner}
    text = frame.to_csv(sep=marks[0], decimal=marks[1], **options)
    stored = opened(tmp_path, text, memory=10**6)
    assert labels_of(stored) == [index, list(frame.columns)]
    np.testing.assert_array_equal(values_of(stored), values)


MAGE_TAB = "Scan REF,s1,s2,s3\nReporter REF,signal,signal,signal\n" + ROWS
PCL = "YORF,NAME,GWEIGHT,s1,s2,s3\nEWEIGHT,,,1,1,1\n" + re.sub(r"(?m)^(.+?),", r"\1,x,1,", ROWS)
CDT = "GID,YORF,NAME,GWEIGHT,GORDER,s1,s2,s3\nAID,,,,,A0X,A1X,A2X\nEWEIGHT,,,,,1,1,1\n" + re.sub(
    r"(?m)^(.+?),", r"GENE1X,\1,x,1,1,", ROWS
)


@pytest.mark.parametrize(("text", "format"), [(MAGE_TAB, "MAGE-TAB"), (PCL, "PCL"), (CDT, "PCL")])
def test_known_layouts_are_read_as_their_producers_mean(tmp_path, text, format):
    stored = opened(tmp_path, text.replace(",", "\t"))
    assert (stored.format, stored.samples, labels_of(stored)) == (format, "columns", LABELS)
    np.testing.assert_array_equal(values_of(stored), VALUES)


def test_two_rows_of_a_header_are_joined_if_neither_tells_the_columns_apart(tmp_path):
    text = "Scan REF,a,a,b,b\nReporter REF,signal,p,signal,p\ng1,1,0,3,0\ng2,5,0,7,1\n"
    assert labels_of(opened(tmp_path, text))[1] == ["a signal", "a p", "b signal", "b p"]


def test_plinks_first_columns_describe_the_samples(tmp_path):
    text = "FID IID PAT MAT SEX PHENOTYPE rs1_A rs1_HET rs2_C rs2_HET\n"
    stored = opened(tmp_path, text + "1 1 0 0 1 -9 2 0 NA NA\n2 1 0 0 2 2 1 1 0 0\n")
    assert (stored.samples, labels_of(stored)) == ("rows", [["1_1", "2_1"], ["rs1_A", "rs2_C"]])
    np.testing.assert_array_equal(values_of(stored), [[2, np.nan], [1, 0]])
    np.testing.assert_array_equal(stored.rows.annotations["PHENOTYPE"], [np.nan, 2])


@pytest.mark.parametrize("height", [12, 4000])
def test_rows_may_lack_their_last_cells_if_the_writer_always_omits_them(tmp_path, height):
    values = np.random.default_rng(0).normal(size=(height, 4)).round(2)
    values[[3, -1], 3] = values[-4, 2:] = np.nan
    text = pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0).to_csv(index_label="gene")
    text = re.sub(r",+\n", "\n", text)
    np.testing.assert_array_equal(values_of(opened(tmp_path, text, memory=10**6)), values)
    with pytest.raises(InputError, match=rf"line {height + 1:,} .*truncated"):
        opened(tmp_path, text.strip(), memory=10**6)
    with pytest.raises(InputError, match=r"line 5 .* has 4 cells"):
        opened(tmp_path, text + "last,1,2,3,\n", memory=10**6)


def test_the_remedies_for_a_doubtful_header_and_doubtful_ids_are_independent(tmp_path):
    text = "9000001,10,20,30\n9000005,1.5,2.5,3.5\n9000003,4.5,5.5,6.5\n9000004,1.5,1.5,1.5\n"
    with pytest.raises(InputError, match="--feature-labels none"):
        opened(tmp_path, text)
    with pytest.raises(InputError, match=r"first column.*--sample-labels none"):
        opened(tmp_path, text, feature_labels="none")
    stored = opened(tmp_path, text, feature_labels="none", sample_labels="none")
    assert values_of(stored).shape == (4, 4)


@pytest.mark.parametrize(
    ("text", "labels", "values"),
    [
        ("3,2,1\n3,-2,-1\n", [None, None], [[3, 2, 1], [3, -2, -1]]),
        (",2.5\n3.5,4\n", [None, None], [[np.nan, 2.5], [3.5, 4]]),
        ("x,y\n1.5,2\n3,4\n", [None, ["x", "y"]], [[1.5, 2], [3, 4]]),
        ("# x y\n1.5 2\n3 4\n", [None, ["x", "y"]], [[1.5, 2], [3, 4]]),
        ("a,1.5,2\nb,3,4\n", [["a", "b"], None], [[1.5, 2], [3, 4]]),
        ("id,'=x\n'-ctrl,5\n''@b,3\n'c,1\n", [["-ctrl", "'@b", "'c"], ["=x"]], [[5], [3], [1]]),
        ("gene,0,10\na,1,2\nb,3,4\n", [["a", "b"], ["0", "10"]], [[1, 2], [3, 4]]),
        (",0,1\n0,1,2\n1,3,4\n", [["0", "1"], ["0", "1"]], [[1, 2], [3, 4]]),
        ("a,b\n7157,1,2\n1956,3,4\n", [["7157", "1956"], ["a", "b"]], [[1, 2], [3, 4]]),
        ("zip,a\n01005,1\n94110,3\n", [["01005", "94110"], ["a"]], [[1], [3]]),
        ("a,b,gene\n1,2,#N/A\n3,4,#7\n", [["#N/A", "#7"], ["a", "b"]], [[1, 2], [3, 4]]),
        ("id,a\n#N/A,1\n#7,3\n", [["#N/A", "#7"], ["a"]], [[1], [3]]),
        ("s1,s2\na,1,\nb,3,\n", [["a", "b"], ["s1", "s2"]], [[1, np.nan], [3, np.nan]]),
        ("id;a\ne\u0301;1,250\nb;3\n", [["é", "b"], ["a"]], [[1.25], [3]]),
    ],
)
def test_headers_and_ids_are_found_on_evidence(tmp_path, text, labels, values):
    stored = opened(tmp_path, text)
    assert labels_of(stored) == labels
    np.testing.assert_array_equal(values_of(stored), values)


@pytest.mark.parametrize("whole", [False, True])
def test_bare_random_matrices_have_no_labels(tmp_path, whole):
    for seed in range(20):
        random = np.random.default_rng(seed)
        shape = random.integers(3, 40, 2)
        values = random.poisson(20, shape) if whole else random.normal(size=shape)
        np.savetxt(text := io.StringIO(), values, "%d" if whole else "%.18e")
        stored = opened(tmp_path, text.getvalue())
        assert labels_of(stored) == [None, None]
        np.testing.assert_array_equal(values_of(stored), values)


@pytest.mark.parametrize(
    ("header", "row", "aside"),
    [
        ("Geneid,Chr,Strand", "g{},1,+", 2),
        ("Hugo_Symbol,Entrez_Gene_Id", "g{},7157", 1),
        ("probe,comment", 'g{},"kinase, putative"', 1),
        ("sample,species", "g{},setosa", 1),
    ],
)
def test_annotation_columns_are_set_aside_and_named(tmp_path, header, row, aside):
    stored = opened(tmp_path, f"{header},a,b\n{row.format(1)},1,2\n{row.format(2)},3,4\n")
    names = header.split(",")[-aside:]
    assert values_of(stored).tolist() == [[1, 2], [3, 4]]
    assert list(stored.rows.annotations) == names
    assert ", ".join(names) in stored.notes[0]


def long_table(cell, height=3000, width=2):
    names = ",".join(f"s{n}" for n in range(width))
    return f"gene,{names}\n" + "".join(
        f"g{n},{'1,' * (width - 1)}{cell(n)}\n" for n in range(height)
    )


@pytest.mark.parametrize(("height", "width"), [(3, 2), (3000, 2), (120, 150)])
def test_a_stray_word_is_named_wherever_it_is(tmp_path, height, width):
    for row in (0, height // 2, height - 1):
        text = long_table(lambda n, row=row: "oops" if n == row else n + 0.5, height, width)
        place = rf"line {row + 2:,}, column {width + 1} \(s{width - 1}\): 'oops'"
        with pytest.raises(InputError, match=place):
            opened(tmp_path, text, memory=10**6)


REFUSED = {
    r"line 2, column 3 \(s1\): 'ND'": long_table(lambda n: n if n % 10 == 9 else "ND"),
    r"row 6 of the data.*'oops'": long_table(lambda n: n if n > 200 else "oops" * (n == 5)),
    r"line 3 .* has 3 cells, but the table has 4": PLAIN.replace("4,NA", "4"),
    r"line 3 .* has 5 cells": PLAIN.replace("4,NA", "4,4,4"),
    r"line 3,002 .* has 2 cells.*truncated": long_table(float) + "g,1",
    r"line 2,002 .* has 4 cells": long_table(lambda n: "1,7" if n == 2000 else "1,"),
    r"line 3: a quote is not closed": PLAIN.replace("01005", '"01005'),
    r"line 2,001: a quote": long_table(float).replace("g1999", '"g').replace("g2001", '"g"'),
    r"'1,234' .* thousands": "gene\ta\tb\ng1\t1,234\t12\ng2\t5,678\t7\n",
    r"'1.234,5' .* thousands": "gene;a;b\ng1;1.234,5;1,5\ng2;2.000,5;7\n",
    r"column 3 \(s1\) is named like.*'0 mg'": long_table("{} mg".format, 20),
    r"'12%'": "gene,a,b\ng1,12%,1\ng2,13%,7\n",
    r"line 1 could be a header or data": "time,10,20,30\na,1.5,2.5,3.5\nb,4.5,5.5,6.5\n",
    r"could be a header or data: it has g1, 1.5, oops": "g1,1.5,oops\ng2,2.5,3\ng3,4,5\n",
    r"could be ids or data: it has 7157": "locus,a,b\n7157,1.5,2.5\n1956,3.5,4.5\n672,1.5,1\n",
    r"could be ids or data: it has 7892501": "7892501,1,2\n7892502,3,4\n7892503,3,1\n",
    r"a header and no rows": "gene,s1,s2\n",
    r"is empty": "\n \n# nothing\n",
    r"no column of numbers": "gene|a|b\ng1|1|2\ng2|3|4\n",
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=range(len(REFUSED)))
def test_doubtful_tables_stop_with_the_cause(tmp_path, message, text):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, text, memory=10**6)
