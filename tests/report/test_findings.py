"""The report's sentences, and the tables for notebooks."""

import numpy as np
import pandas as pd

import vastpca
from vastpca.analysis.associate import associate
from vastpca.analysis.outliers import outliers
from vastpca.preprocessing import Preprocessing
from vastpca.report.html.notebook import table_html
from vastpca.report.html.prose import findings


def findings_of(result):
    record = result.record
    return findings(record, associate(record), outliers(record))


def test_findings_tell_what_was_planted(result):
    found = findings_of(result)
    assert f"PC1 explains {result.explained_variance_ratio.iloc[0]:.1%}" in found["Variance"][0]
    assert found["Sheet"][0].startswith("PC1 follows “tissue” (R² = 0.9")
    assert found["Outliers"][0] == "1 sample stands out: “S7”."


def test_findings_on_bladder_cancer_warn_of_the_batches(data):
    folder = data / "bioconductor"
    sheet = folder / "bladderbatch_samples.tsv"
    found = findings_of(vastpca.fit(folder / "bladderbatch.tsv.gz", sheet=sheet, quiet=True))
    assert found["Sheet"][2].startswith("PC3 follows “batch”")
    assert "“cancer” with “batch”" in found["Confounded"][-1]


def test_the_steps_follow_the_options(study):
    values = study[0].abs()
    values.iloc[1, 1] = np.nan
    fit = vastpca.fit(values, log="log2p1", scale=True, quiet=True)
    assert list(Preprocessing.of(fit.record).describe()) == [
        "Each value x was replaced by log2(x + 1).",
        "Missing values (1) were replaced by the mean of their feature.",
        "Each feature was centred on its mean.",
        "Each feature was scaled to unit variance.",
    ]


def test_a_run_of_components_that_follow_one_column_is_one_sentence():
    rng = np.random.default_rng(0)
    kinds = np.arange(300) % 6
    values = 4 * rng.normal(size=(6, 20))[kinds] + rng.normal(size=(300, 20))
    frame = pd.DataFrame(values, [f"S{row}" for row in range(300)])
    sheet = pd.DataFrame({"id": frame.index, "kind": np.array(list("abcdef"))[kinds]})
    (sentence,) = findings_of(vastpca.fit(frame, sheet=sheet, quiet=True))["Sheet"]
    assert sentence.startswith("PC1, PC2, PC3, PC4, PC5 follow “kind” (R² = 0.9")


def test_notebook_tables_are_text(odd):
    assert "&lt;b&gt;</th>" in table_html([("<b>", "1")])
    html = odd._repr_html_()
    assert "24 samples and 6 features" in html and "&lt;i&gt;$a_$" in html
