import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import vastpca
from tests.sources.strict import LAYOUTS, StrictSource, dense
from vastpca.errors import InputError, OptionError
from vastpca.sources.views.averaged import Averaged

SYMBOLS = ["TP53", "MYC", "", "TP53", "A /// B", "EGFR", "---", "MYC"]


def array(name, probes, n=4):
    values = np.random.default_rng(list(name.encode())).normal(8, 1, (n, len(probes))).round(3)
    return pd.DataFrame(values, [f"{name}{number}" for number in range(n)], list(map(str, probes)))


def by_symbol(frame, symbols):
    means = frame.T.groupby(np.array(symbols), sort=False).mean().T
    return means.drop(columns=["", "---", "A /// B"], errors="ignore")


def assert_same(dataset, frame):
    assert list(dataset.features) == list(frame.columns)
    assert_allclose(dense(dataset.source), frame)


def annot(folder, platform, probes, symbols, name="platform"):
    rows = [
        f"{p}\t{s}\t\"5' end of {s}\t{n}\n"
        for n, (p, s) in enumerate(zip(probes, symbols, strict=True))
    ]
    path = folder / f"{name}{platform}.annot"
    path.write_text(
        f"^Annotation\n!Annotation_platform = GPL{platform}\n#ID = ID from Platform data table\n"
        "!platform_table_begin\nID\tGene symbol\tGene title\tGI\n"
        f"{''.join(rows)}!platform_table_end\n"
    )
    return path


def series(folder, platform, frame):
    path = folder / f"{frame.index[0]}_series_matrix.txt"
    platforms = "".join(f'\t"GPL{platform}"' for _ in frame.index)
    table = frame.T.to_csv(sep="\t", index_label="ID_REF")
    path.write_text(
        f'!Series_title\t"A study"\n!Sample_platform_id{platforms}\n!series_matrix_table_begin\n'
        f"{table}!series_matrix_table_end\n"
    )
    return path


PROBES = [f"{number}_at" for number in range(8)]
OLD = array("a", PROBES)
SHEET = pd.DataFrame({"Gene symbol": SYMBOLS}, PROBES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_averages_equal_those_of_pandas(layout):
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, -1, 2.5, np.nan], (70, 40))
    positions, bounds = rng.permutation(40)[:30], np.array([0, 1, 3, 6, 7, 20, 30])
    groups = np.repeat(np.arange(6), np.diff(bounds))
    means = pd.DataFrame(values[:, positions].T).groupby(groups).mean().T.to_numpy()
    source = Averaged(StrictSource(values, layout), positions, bounds)
    assert_allclose(dense(source), means)
    assert_allclose(dense(source, slice(1, 9), slice(1, 3)), means[1:9, 1:3])


def test_a_platform_file_annotates_the_features(tmp_path, opened):
    sheet = annot(tmp_path, 1, PROBES[::-1], SYMBOLS[::-1])
    table = opened(OLD, feature_sheet=sheet).take(features=[5, 0]).feature_sheet
    assert table.to_dict("index") == {
        "5_at": {"Gene symbol": "EGFR", "Gene title": "5' end of EGFR", "GI": 2},
        "0_at": {"Gene symbol": "TP53", "Gene title": "5' end of TP53", "GI": 7},
    }
    sheet.write_text(sheet.read_text().removesuffix("!platform_table_end\n"))
    with pytest.raises(InputError, match="truncated"):
        opened(OLD, feature_sheet=sheet)


@pytest.mark.parametrize(("join", "how"), [("intersection", "inner"), ("union", "outer")])
def test_platforms_meet_by_symbol(tmp_path, opened, saved, join, how):
    symbols = ["KRAS", "MYC", "TP53", "TP53"]
    new, sequenced = array("b", range(501, 505)), array("c", ["MYC", "TP53", "XIST"])
    table = pd.DataFrame({"probe": range(501, 505), "GENE_SYMBOL": symbols})
    dataset = opened(
        [OLD, saved("b.csv", new.T), sequenced],
        feature_sheet=[table, annot(tmp_path, 1, PROBES, SYMBOLS)],
        match_by="Gene symbol",
        join=join,
    )
    frames = [by_symbol(OLD, SYMBOLS), by_symbol(new, symbols), sequenced]
    assert_same(dataset, pd.concat(frames, join=how))
    assert any("2 features with no value and 1 with several" in note for note in dataset.notes)
    assert dataset.filters[0]["left_out"] == 3
    # What differs between the probes of a gene is not said of the gene.
    assert dataset.feature_sheet.loc["MYC", "Gene title"] == "5' end of MYC"
    assert np.isnan(dataset.feature_sheet.loc["MYC", "GI"])


class TestPlatformsThatNumberTheirProbes:
    A, B = array("a", range(1, 9)), array("b", range(1, 9))
    EXPECTED = pd.concat([by_symbol(A, SYMBOLS), by_symbol(B, SYMBOLS[::-1])])

    @pytest.fixture
    def sheets(self, tmp_path):
        return [annot(tmp_path, n, range(1, 9), s) for n, s in ((1, SYMBOLS), (2, SYMBOLS[::-1]))]

    def test_a_series_takes_the_sheet_of_its_platform(self, tmp_path, opened, sheets):
        files = [series(tmp_path, 1, self.A), series(tmp_path, 2, self.B)]
        assert_same(opened(files, feature_sheet=sheets, match_by="Gene symbol"), self.EXPECTED)
        with pytest.raises(OptionError, match="--feature-sheet that of GPL2"):
            opened(files, feature_sheet=sheets[0], match_by="Gene symbol")

    def test_plain_tables_need_the_manifest(self, tmp_path, opened, saved, sheets):
        files = [
            saved(f"{n}.csv", f.T.rename_axis("ID_REF")) for n, f in enumerate([self.A, self.B])
        ]
        options = {"match_by": "Gene symbol", "samples": "columns"}
        with pytest.raises(InputError, match="feature_sheet column of a --manifest"):
            opened(files, feature_sheet=sheets, **options)
        rows = "".join(f"{n}.csv,{sheet.name}\n" for n, sheet in enumerate(sheets))
        (tmp_path / "files.csv").write_text("path,feature_sheet\n" + rows)
        assert_same(opened(None, manifest=tmp_path / "files.csv", **options), self.EXPECTED)


def test_the_row_numbers_of_one_sheet_do_not_claim_another_platform(opened, saved):
    numbered = array("b", range(1, 9))
    from_r = saved("r.csv", SHEET.reset_index(names="probe").set_axis(range(1, 9)))
    own = pd.DataFrame({"probe": range(1, 9), "Gene symbol": SYMBOLS[::-1]})
    dataset = opened([OLD, numbered], feature_sheet=[from_r, own], match_by="Gene symbol")
    assert_same(dataset, pd.concat([by_symbol(OLD, SYMBOLS), by_symbol(numbered, SYMBOLS[::-1])]))


def test_sheets_add_their_columns_to_those_of_the_input(opened, saved):
    path = saved("a.csv", OLD.T.assign(chromosome=list("XYXYXYXY")).rename_axis("probe"))
    weights = pd.DataFrame({"id": PROBES, "weight": np.arange(8.0)})[::-1]
    table = opened(path, feature_sheet=[SHEET, weights]).feature_sheet
    assert table.loc["1_at"].to_dict() == {"Gene symbol": "MYC", "weight": 1, "chromosome": "Y"}
    assert list(opened(path, match_by="chromosome").features) == ["X", "Y"]


def test_a_probe_with_a_row_for_each_of_its_genes_is_left_out(opened):
    rows = {"probe": ["0_at", "0_at", "1_at", "1_at", "2_at"], "gene": ["A", "B", None, "C", "D"]}
    assert list(opened(OLD, feature_sheet=pd.DataFrame(rows), match_by="gene").features) == [
        "C",
        "D",
    ]


def test_files_in_any_order_keep_the_same_most_variable_probe(opened):
    a = pd.DataFrame({"0_at": [0, 2], "3_at": [1, 2], "1_at": [1, 1]}, ["a0", "a1"])
    b = pd.DataFrame({"1_at": [1, 1], "3_at": [0, 20], "0_at": [1, 1]}, ["b0", "b1"])
    dataset = opened(
        [a, b], feature_sheet=SHEET, match_by="Gene symbol", duplicates="most-variable"
    )
    assert dense(dataset.source)[:, 0].tolist() == [1, 2, 0, 20]
    assert dataset.chosen_copies == ("3_at",)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"match_by": "symbol"}, OptionError, "no column of the features.*--feature-sheet"),
        ({"match_by": "symbol", "feature_sheet": SHEET}, OptionError, "columns: Gene symbol"),
        ({"feature_sheet": SHEET.add_prefix("x", axis=0)}, InputError, "holds the feature ids"),
    ],
)
def test_refusals(opened, options, error, message):
    with pytest.raises(error, match=message):
        opened(OLD, **options)


@pytest.mark.parametrize("rule", ["mean", "most-variable"])
def test_other_platforms_and_single_samples_project_by_symbol(tmp_path, saved, rule):
    sheet = annot(tmp_path, 1, PROBES, SYMBOLS)
    options = {"match_by": "Gene symbol", "duplicates": rule, "quiet": True}
    result = vastpca.fit(series(tmp_path, 1, OLD), 2, feature_sheet=sheet, **options)
    for name in OLD.index:
        assert_allclose(result.project(OLD.loc[[name]]), result.scores.loc[[name]])
    genes = pd.DataFrame(np.asarray(result.reconstruct()), result.samples, result.features)
    sheet.unlink()
    assert_allclose(result.project(genes.to_numpy()), result.scores, atol=1e-9)
    assert_allclose(result.project(genes), result.scores, atol=1e-9)
    other = saved("new.csv", genes.set_axis(["x", "y", "z"], axis=1).T)
    table = pd.DataFrame({"probe": list("xyz"), "Gene Symbol": genes.columns})
    assert_allclose(result.project(other, feature_sheet=table), result.scores, atol=1e-9)


@pytest.mark.parametrize("early", [True, False])
def test_probes_meet_by_symbol_before_or_after_they_are_converted(tmp_path, opened, early):
    new = array("b", ["1_at", *(f"p{number}" for number in range(7))])
    files = [series(tmp_path, 1, OLD), series(tmp_path, 2, new)]
    sheets = [annot(tmp_path, 1, PROBES, SYMBOLS), annot(tmp_path, 2, new.columns, SYMBOLS[::-1])]
    how = {"match_by": "Gene symbol"} if early else {"join": "union"}
    store = vastpca.convert(files, tmp_path / "x.zarr", feature_sheet=sheets, quiet=True, **how)
    expected = pd.concat([by_symbol(OLD, SYMBOLS), by_symbol(new, SYMBOLS[::-1])])
    assert_same(opened(store, match_by="Gene symbol"), expected)


def test_public_arrays_by_symbol_give_the_values_of_r(data):
    case = json.loads((data / "expected_preprocessing.json").read_text())["cases"]["by_symbol"]
    result = vastpca.fit(
        data / "bioconductor/bladderbatch.tsv.gz",
        10,
        feature_sheet=sorted((data / "platforms").iterdir()),
        match_by="Gene symbol",
        quiet=True,
    )
    assert len(result.loadings) == case["n_features"]
    assert_allclose(result.explained_variance, case["explained_variance"], rtol=1e-5)
