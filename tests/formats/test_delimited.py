"""One table, saved in the ways that people save tables."""

import csv
import io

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


@pytest.mark.parametrize(
    ("corner", "samples"),
    [
        ("Gene.ID", "columns"),
        ("ID_REF", "columns"),
        ("sample_id", "rows"),
        ("id", None),
        ("", None),
    ],
)
def test_only_the_corner_tells_where_the_samples_are(tmp_path, corner, samples):
    assert opened(tmp_path, f"{corner},a,b\n7,1,2\n9,3,4\n").samples == samples


@pytest.mark.parametrize(
    ("text", "labels", "values"),
    [
        ("3,2,1\n3,-2,-1\n", [None, None], [[3, 2, 1], [3, -2, -1]]),
        (",2.5\n3.5,4\n", [None, None], [[np.nan, 2.5], [3.5, 4]]),
        ("x,y\n1.5,2\n3,4\n", [None, ["x", "y"]], [[1.5, 2], [3, 4]]),
        ("# x y\n1.5 2\n3 4\n", [None, ["x", "y"]], [[1.5, 2], [3, 4]]),
        ("a,1.5,2\nb,3,4\n", [["a", "b"], None], [[1.5, 2], [3, 4]]),
        ("a\t5\nb\t3\n__no_feature\t99\n", [["a", "b"], None], [[5], [3]]),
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
        ("Geneid,Chr,Start,End,Strand,Length", "g{},1,100,200,+,101", 5),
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


def test_length_is_a_measurement_where_rows_are_not_genes(tmp_path):
    stored = opened(tmp_path, "animal,length,width\na,1,2\nb,3,4\n")
    assert labels_of(stored)[1] == ["length", "width"]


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
    r"'12%'": "gene,a,b\ng1,12%,1\ng2,13%,7\n",
    r"line 1 could be a header or data": "time,10,20,30\na,1.5,2.5,3.5\nb,4.5,5.5,6.5\n",
    r"could be a header or data: it has g1, 1.5, oops": "g1,1.5,oops\ng2,2.5,3\ng3,4,5\n",
    r"could be ids or data: it has 7157": "locus,a,b\n7157,1.5,2.5\n1956,3.5,4.5\n672,1.5,1\n",
    r"could be ids or data: it has 7892501": "7892501,1,2\n7892502,3,4\n7892503,3,1\n",
    r"last row .* 'Total'": PLAIN + "Total,12.5,2,12.25\n",
    r"a header and no rows": "gene,s1,s2\n",
    r"is empty": "\n \n# nothing\n",
    r"no column of numbers": "gene|a|b\ng1|1|2\ng2|3|4\n",
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=range(len(REFUSED)))
def test_doubtful_tables_stop_with_the_cause(tmp_path, message, text):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, text, memory=10**6)
