"""Tables as their producers write them, with rows and columns that are not data."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import vastpca
from vastpca.collection.open import open_dataset
from vastpca.errors import InputError, OptionError
from vastpca.kernels.buffers import Buffers
from vastpca.options import Options

rng = np.random.default_rng(0)
GENES = pd.Index([f"Zq{n}x" for n in range(120)], name="gene")
NUMBERED = [f"{group}_{n}" for group in ("ctrl", "ko") for n in (1, 2, 3)]
TISSUES = ["liver", "lung", "skin", "heart", "brain", "gut"]
LEVELS = rng.normal(7, 2, (120, 1)) + rng.normal(0, 0.5, (120, 6))
MEASURED = {
    "logged": LEVELS.round(3),
    "counts": rng.poisson(2**LEVELS),
    "ratios": rng.normal(0, 1, (120, 6)).round(2),
}


def table(kind="counts", names=NUMBERED):
    return pd.DataFrame(MEASURED[kind], GENES, names, copy=True)


def p_values(size=120):
    return (rng.random(size) ** 8).round(5)


@pytest.fixture
def read(tmp_path):
    """Saves a frame as text unless it is a path, and gives the samples x features matrix."""

    def read(data, sep="\t", as_text=True, **options):
        if isinstance(data, pd.DataFrame) and as_text:
            data.to_csv(tmp_path / "table.txt", sep=sep)
            data = tmp_path / "table.txt"
        dataset = open_dataset(data, Options.of(**options), lambda: str(tmp_path / "s"), 10**8, 1)
        height, width = dataset.source.shape
        values = dataset.source.read(slice(0, height), slice(0, width), Buffers())
        read.dataset = dataset
        return pd.DataFrame(np.array(values), dataset.samples, dataset.features)

    return read


def assert_matrix(found, expected):
    assert (list(found.index), list(found.columns)) == (list(expected.index), list(expected))
    assert_allclose(found.to_numpy(float), expected.to_numpy(float), rtol=1e-12)


def remedies(error):
    """The options of each command in a message."""
    for line in re.findall(r"^  vastpca fit .*", str(error), re.MULTILINE):
        words, options = shlex.split(line, comments=True)[3:], {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            options.setdefault(flag[2:].replace("-", "_"), []).append(value)
        yield options | {"samples": options["samples"][0]} if "samples" in options else options


def statistics(frame):
    one, other = frame.iloc[:, :3].mean(axis=1), frame.iloc[:, 3:].mean(axis=1)
    change = (other - one) / frame.abs().mean(axis=1)
    return {
        "DESeq2": {
            "baseMean": frame.mean(axis=1) * 1.1,
            "log2FoldChange": change,
            "lfcSE": rng.random(120),
            "stat": change * 3,
            "pvalue": p_values(),
            "padj": p_values(),
        },
        "limma": {
            "logFC": change,
            "AveExpr": frame.mean(axis=1),
            "t": change * 3,
            "P.Value": p_values(),
            "adj.P.Val": p_values(),
            "B": rng.normal(-3, 2, 120),
        },
        "capitals": {"LOG2FOLDCHANGE": change, "LFCSE": rng.random(120), "PADJ": p_values()},
        "contrast": {"ko_vs_ctrl_log2FC": change, "ko_vs_ctrl_FDR": p_values()},
        "summaries": {"Average": frame.mean(axis=1).round(2), "SD": frame.std(axis=1).round(2)},
        "in French": {"Moyenne": frame.mean(axis=1).round(3), "Ecart": frame.std(axis=1).round(3)},
        "total": {"Total": frame.sum(axis=1)},
        "positions": {
            "txStart": (start := rng.integers(10**6, 10**8, 120)),
            "txEnd": start + 5000,
            "exon_len": rng.integers(500, 5000, 120),
            "pct_gc": rng.uniform(30, 70, 120).round(1),
        },
        "unknown positions": {"debut": start, "fin": start + 5000},
    }


@pytest.mark.parametrize("extra", statistics(table()))
@pytest.mark.parametrize(
    ("kind", "names"), [("counts", NUMBERED), ("logged", TISSUES), ("ratios", NUMBERED)]
)
def test_statistics_and_annotations_are_no_samples(read, kind, names, extra):
    frame = table(kind, names)
    others = pd.DataFrame(statistics(frame)[extra], GENES)
    for parts in ([frame, others], [others, frame]):
        assert_matrix(read(pd.concat(parts, axis=1), sep=";"), frame.T)
    assert all(name in " ".join(read.dataset.notes) for name in others)
    assert_allclose(read.dataset.feature_sheet[list(others)], others)
    across = pd.concat([frame, others], axis=1).T.rename_axis("sample")
    assert_matrix(read(across, samples="rows"), frame.T)


def test_means_of_groups_between_the_samples_are_set_aside(read):
    frame = table("logged")
    mixed = frame.copy()
    mixed.insert(3, "ctrl (all)", frame.iloc[:, :3].mean(axis=1).round(3))
    mixed["Mean2"] = frame.iloc[:, 3:].mean(axis=1).round(3)
    assert_matrix(read(mixed), frame.T)


@pytest.mark.parametrize(
    ("value", "p"),
    [
        ("{}", "Detection Pval"),
        ("{}", "{}.Detection.Pval"),
        ("{}.AVG_Signal", "{}.Detection Pval"),
        ("Signal-{}", "p-value-{}"),
        ("{}", "{} Konfidenz"),
        ("{}", "Konfidenz"),
    ],
)
@pytest.mark.parametrize(
    ("count", "beta", "blocks"), [(6, False, False), (6, True, True), (60, False, True)]
)
def test_p_values_beside_each_sample_are_set_aside(read, count, beta, value, p, blocks):
    values = np.tile(LEVELS, count // 6) + rng.normal(0, 0.3, (120, count))
    values = 1 / (1 + np.exp(7 - values)) if beta else 2**values
    frame = pd.DataFrame(values.round(4), GENES, [f"S{n}" for n in range(count)])
    ps = pd.DataFrame(p_values((120, count)), GENES, frame.columns).rename(columns=p.format)
    both = pd.concat([frame.rename(columns=value.format), ps], axis=1)
    order = np.arange(2 * count)
    assert_matrix(read(both.iloc[:, order if blocks else order.reshape(2, -1).T.ravel()]), frame.T)


@pytest.mark.parametrize("kind", MEASURED)
@pytest.mark.parametrize(
    "names",
    [
        NUMBERED,
        TISSUES,
        [*NUMBERED[:5], "blank"],
        ["P2", "SD_rat_1", "GC_1", "Mean1", "Total_RNA_1", "P1"],
        ["A", "B", "F", "T", "Z", "P"],
        ["a_norm", "a_tumor", "b_norm", "b_tumor", "c_norm", "c_tumor"],
    ],
    ids=range(6),
)
def test_an_odd_sample_is_kept(read, kind, names):
    frame = table(kind, names)
    last = frame.iloc[:, -1].to_numpy(copy=True)
    for odd in (last, last * 20, last * 500, rng.permutation(last), last * 0, -last):
        frame.iloc[:, -1] = odd
        assert_matrix(read(frame), frame.T)


def test_samples_that_a_sheet_lists_are_kept_and_others_in_doubt_are_not(read):
    frame = table().set_axis([*NUMBERED[:5], "Total"], axis=1)
    assert_matrix(read(frame, sheet=pd.DataFrame({"id": frame.columns})), frame.T)
    assert_matrix(read(frame, sheet=pd.DataFrame({"id": NUMBERED[:5]})), frame.T[:5])


@pytest.mark.parametrize("name", ["Total", "Schmelzpunkt [K]"])
def test_each_remedy_for_a_doubtful_column_does_what_it_says(read, name):
    frame = table()
    frame[name] = frame["ko_3"] + 1 if name == "Total" else rng.uniform(50, 70, 120).round(1)
    whole = frame.copy().assign(padj=p_values())[["padj", *frame]]
    whole.insert(0, "entrez_id", np.arange(120) * 7 + 100)
    with pytest.raises(InputError, match=re.escape(name)) as error:
        read(whole)
    without, including = remedies(error.value)
    assert_matrix(read(whole, **without), frame.T[:6])
    assert_matrix(read(whole, **including), frame.T)


@pytest.mark.parametrize(
    "patterns",
    [
        ("Intensity {}", "LFQ intensity {}", "Peptides {}"),
        ("{}_count", "{}_fpkm"),
        ("{}", "{} TPM"),
    ],
)
def test_each_remedy_for_several_measures_gives_one(read, patterns):
    measures = [table() * (number + 1) for number in range(len(patterns))]
    named = [m.rename(columns=p.format) for m, p in zip(measures, patterns, strict=True)]
    whole = pd.concat(named, axis=1).assign(Score=rng.random(120) * 100)
    with pytest.raises(InputError, match="several measures") as error:
        read(whole)
    *choices, _ = remedies(error.value)
    for options, measure in zip(choices, measures, strict=True):
        assert_matrix(read(whole, **options), measure.T)


def test_measures_are_told_apart_when_one_lacks_a_sample(read):
    frame = table()
    whole = pd.concat([frame.add_prefix("Intensity "), frame.add_prefix("iBAQ ") // 9], axis=1)
    whole = whole.drop(columns="iBAQ ko_3").assign(**{"iBAQ peptides": 9})
    with pytest.raises(InputError, match="several measures") as error:
        read(whole)
    for options, measure in zip(remedies(error.value), (frame.T, frame.T[:5] // 9), strict=False):
        assert_matrix(read(whole, **options), measure)


@pytest.mark.parametrize("place", [0, 60, 120])
@pytest.mark.parametrize(
    "names", ["N_unmapped N_noFeature", "no_feature ambiguous", "__ambiguous __new"]
)
def test_read_counters_are_no_features_wherever_they_stand(read, names, place):
    frame = table()
    counters = pd.DataFrame(99_999, pd.Index(names.split(), name="gene"), frame.columns)
    mixed = pd.concat([frame[:place], counters, frame[place:]])
    assert_matrix(read(mixed), frame.T)
    assert_matrix(read(mixed.T.rename_axis("sample"), samples="rows"), frame.T)


def test_a_row_of_totals_is_set_aside_if_it_is_their_sum(read):
    frame = table()
    totals = frame.sum().to_frame("Total").T
    assert_matrix(read(pd.concat([frame, totals]).rename_axis("gene")), frame.T)
    with pytest.raises(InputError, match=r"'Total'.*not the sums"):
        read(pd.concat([frame, totals * 2]).rename_axis("gene"))


def cohort(kind="logged"):
    ids = pd.Index([f"mouse{n}" for n in range(120)], name="sample")
    return pd.DataFrame(MEASURED[kind], ids, ["TP53", "EGFR", "MYC", "KRAS", "CDK4", "BRCA1"])


@pytest.mark.parametrize("as_text", [True, False])
def test_ids_and_covariates_beside_genes_are_annotations(read, as_text):
    frame = cohort()
    extra = {"animal_id": rng.permutation(120) + 4000, "age": rng.integers(5, 12, 120)}
    assert_matrix(read(frame.assign(**extra), as_text=as_text), frame)
    assert list(read.dataset.sheet["age"]) == list(extra["age"])
    assert read(frame.assign(**extra), as_text=as_text, columns="*").shape[1] == 8


def test_a_fit_settles_the_doubts_about_data_that_is_projected(tmp_path):
    frame = cohort().assign(Gehege=rng.integers(1, 9, 120))
    for options in ({"columns": "*"}, {"ignore_columns": "Gehege"}):
        result = vastpca.fit(frame, 2, quiet=True, **options)
        assert_allclose(result.project(frame, quiet=True), result.scores, atol=1e-9)
    result = vastpca.fit(cohort(), 2, quiet=True)
    assert_allclose(result.project(frame, quiet=True), result.scores, atol=1e-9)


def test_each_remedy_for_a_doubtful_feature_does_what_it_says(read):
    frame = cohort().assign(Gehege=rng.integers(1, 9, 120))
    with pytest.raises(InputError, match="Gehege") as error:
        read(frame)
    without, including = remedies(error.value)
    assert_matrix(read(frame, **without), cohort())
    assert_matrix(read(frame, **including), frame)


@pytest.mark.parametrize(
    "names", ["age weight height length time ash", "age BMI HDL LDL ALT CRP"], ids=["words", "lab"]
)
def test_measurements_in_mixed_units_are_all_features(read, names):
    frame = cohort().set_axis(names.split(), axis=1) * [10, 3, 0.01, 200, 1, 30]
    frame["age"] = frame["age"].round()
    assert_matrix(read(frame), frame)


QUANTIFIERS = {
    "{}/quant.sf": "Name Length EffectiveLength TPM *NumReads",
    "{}/abundance.tsv": "target_id length eff_length *est_counts tpm",
    "{}.genes.results": "gene_id length effective_length *expected_count TPM FPKM",
    "{}.txt": "gene_id gene_length *raw_count RPKM",
    "{}.tsv": "gene *value",
}


def write_samples(folder, path, header):
    ids, *names = header.split()
    for sample, counts in table().items():
        columns = {n.lstrip("*"): counts if "*" in n else rng.random(120) * 50 for n in names}
        file = folder / path.format(sample)
        file.parent.mkdir(exist_ok=True)
        pd.DataFrame(columns, GENES).to_csv(file, sep="\t", index_label=ids)
    return str(folder / path.format("*"))


@pytest.mark.parametrize(("path", "header"), QUANTIFIERS.items(), ids=range(len(QUANTIFIERS)))
def test_a_file_of_one_sample_names_it(read, tmp_path, path, header):
    assert_matrix(read(write_samples(tmp_path, path, header)), table().T)
    assert not {"TPM", "tpm", "RPKM"} & set(read.dataset.feature_sheet)


def test_files_of_one_sample_with_unknown_columns_ask_which(read, tmp_path):
    files = write_samples(tmp_path, "{}.tsv", "gene Anteil *Treffer")
    with pytest.raises(InputError, match="measures of one sample") as error:
        read(files, prefix_ids=True)
    assert_matrix(read(files, **list(remedies(error.value))[1]), table().T)


@pytest.mark.parametrize("counters", ["__no_feature\t9\n__ambiguous\t8\n", None])
def test_files_of_htseq_and_star_need_no_option(read, tmp_path, counters):
    for sample, counts in table().items():
        rows = counts if counters else pd.concat([counts, counts // 2, counts // 3], axis=1)
        text = rows.to_csv(sep="\t", header=False)
        star = "N_unmapped\t9\t9\t9\nN_noFeature\t5\t60\t7\n" + text
        name = f"{sample}.counts.txt" if counters else f"{sample}_ReadsPerGene.out.tab"
        (tmp_path / name).write_text(text + counters if counters else star)
    assert_matrix(read(str(tmp_path / "*_[123]*")), table().T)


def test_patterns_choose_columns_and_give_their_ids(read):
    frame = table()
    assert_matrix(read(frame, columns="ko_*"), frame.T[3:].set_axis(["1", "2", "3"]))
    assert_matrix(read(frame, columns=["ko_*", "ctrl_*"]), frame.T)
    assert_matrix(read(frame, ignore_columns=["ctrl_?", "ko_1"]), frame.T[4:])
    assert_matrix(read(frame, columns="ko_*", sheet=pd.DataFrame({"id": NUMBERED})), frame.T[3:])
    broken = frame.assign(notes=[*range(119), "lost"])
    with pytest.raises(InputError, match="pass --ignore-columns notes if"):
        read(broken)
    assert_matrix(read(broken, ignore_columns="notes"), frame.T)


GCT = "#1.2\n2\t3\nName\tDescription\ta\tb\tc\np1\tTP53\t1\t2\t5\np2\t\t3\t4\t9\n"


def test_options_apply_to_a_format_whose_reader_has_no_use_for_them(read, tmp_path):
    (path := tmp_path / "x.gct").write_text(GCT)
    found = read(path, feature_labels="Description", ignore_columns="b")
    assert_matrix(found, pd.DataFrame([[1, 3], [5, 9]], ["a", "c"], ["TP53", "p2"]))


@pytest.mark.parametrize(
    "option", ["dataset", "sample_labels", "feature_labels", "columns", "ignore_columns"]
)
@pytest.mark.parametrize("format", ["gct", "csv", "npy", "parquet", "frame", "array"])
def test_an_option_that_names_nothing_is_refused(tmp_path, format, option):
    data = {"frame": cohort(), "array": LEVELS}.get(format, tmp_path / f"x.{format}")
    (tmp_path / "x.gct").write_text(GCT)
    cohort().to_csv(tmp_path / "x.csv")
    cohort().to_parquet(tmp_path / "x.parquet")
    np.save(tmp_path / "x.npy", LEVELS)
    with pytest.raises(OptionError, match=f"--{option.replace('_', '-')} 'nothing'"):
        vastpca.inspect(data, **{option: "nothing"})


ENSEMBL = [f"ENSG{n:011}" for n in range(120)]
SYMBOLS = [f"{stem}{n}" for stem in ("ZNF", "TMEM", "CCDC", "ABCA") for n in range(30)]
TCGA = [f"TCGA-AB-{n:04}-01" for n in range(6)]


@pytest.mark.parametrize(
    ("corner", "rows", "columns", "axis"),
    [
        ("sample", ENSEMBL, TCGA, "columns"),
        ("sample", SYMBOLS, NUMBERED, "columns"),
        ("", ENSEMBL, TISSUES, "columns"),
        ("", [f"GSM{n}" for n in range(120)], TISSUES, "rows"),
        ("sample", GENES, NUMBERED, "rows"),
        ("sample", ENSEMBL, TISSUES, None),
        ("gene", [f"GSM{n}" for n in range(120)], TISSUES, None),
        ("id", GENES, TISSUES, None),
    ],
)
def test_the_weight_of_evidence_orients_a_table(read, corner, rows, columns, axis):
    frame = pd.DataFrame(MEASURED["logged"], pd.Index(rows, name=corner), columns)
    if axis:
        assert_matrix(read(frame), frame if axis == "rows" else frame.T)
        return
    with pytest.raises(InputError, match="in rows or in columns") as error:
        read(frame)
    for options, expected in zip(remedies(error.value), (frame, frame.T), strict=True):
        assert_matrix(read(frame, **options), expected)


def test_a_sheet_outweighs_the_corner(read):
    frame = table().rename_axis("sample")
    assert_matrix(read(frame, sheet=pd.DataFrame({"id": NUMBERED})), frame.T)
