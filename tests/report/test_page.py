"""The report's words and data, and the page itself in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from plotly.offline import get_plotlyjs

import vastpca
from vastpca.analysis.associate import associate
from vastpca.analysis.outliers import outliers
from vastpca.preprocessing import Preprocessing
from vastpca.report.html.explorer import MAX_POINTS, as_json, explorer_data
from vastpca.report.html.notebook import table_html
from vastpca.report.html.prose import findings
from vastpca.store.record import Record

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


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
    assert "“batch” with “cancer”" in found["Sheet"][-1]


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


def test_many_samples_are_thinned_to_keep_the_outlier_and_long_texts_cannot_swell_the_page(large):
    long = pd.Index([f"{'<' * 60}{row}" for row in range(30_000)])
    sheet = pd.DataFrame({f"note {number}": long for number in range(3)})
    record = Record({**large.record.arrays, "sample": long}, large.record.attrs, sheet)
    explorer = explorer_data(record, outliers(record), first=["note 2"])
    assert len(explorer["names"]) == MAX_POINTS
    assert any(explorer["names"][row].endswith("<123") for row in explorer["outliers"])
    assert [column["title"] for column in explorer["columns"]] == ["note 2"]
    assert len(as_json(explorer).encode()) + len(get_plotlyjs().encode()) < 11e6


def test_notebook_tables_are_text(odd):
    assert "&lt;b&gt;</th>" in table_html([("<b>", "1")])
    html = odd._repr_html_()
    assert "24 samples and 6 features" in html and "&lt;i&gt;$a_$" in html


@pytest.fixture(scope="module")
def visit(odd, tmp_path_factory):
    """The report of awkward names, open in Chromium, and all that went wrong or was fetched."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    path = tmp_path_factory.mktemp("report") / "report.html"
    sheet = pd.DataFrame({"id": odd.scores.index, "<a>%{y}": [np.nan, *range(23)]})
    odd.report(path, sheet=sheet)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.set_default_timeout(120_000)  # A busy machine is no failure.
        troubles, requests = [], []
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".scatterlayer .point")
        yield page, troubles, requests


def fills(page):
    return page.locator(".scatterlayer .point").evaluate_all("all => all.map(p => p.style.fill)")


def test_choosing_a_colour_or_a_component_changes_the_plot(visit, odd):
    page, troubles, _ = visit
    for column, colors in (("<i>$a_$", 6), ("<a>%{y}", 24), ("none", 1)):
        page.select_option("#color", label=column)
        assert len(set(fills(page)) - {"none"}) == colors
    page.select_option("#x", index=2)
    drawn = page.evaluate("document.getElementById('explorer').data[0].x")
    np.testing.assert_allclose(drawn, odd.scores.PC3, rtol=1e-4)
    assert page.locator(".xtitle").text_content().startswith("PC3")
    assert not troubles


def test_awkward_names_stay_text_in_the_page(visit, odd_names):
    page, troubles, _ = visit
    page.select_option("#color", label="<a>%{y}")
    assert page.locator(".cbtitle").text_content() == "<a>%{y}"
    page.select_option("#color", label="<i>$a_$")
    assert set(page.locator(".legendtext").all_text_contents()) == set(odd_names)
    group = page.locator(".legendtext").all_text_contents().index(odd_names[3])
    page.evaluate("at => Plotly.Fx.hover('explorer', [{curveNumber: at, pointNumber: 0}])", group)
    lines = page.locator(".hovertext .line").all_text_contents()
    assert lines[:2] == [f"{odd_names[3]}0", f"<i>$a_$: {odd_names[3]}"]
    assert {cell.strip() for cell in page.locator("td").all_text_contents()} >= set(odd_names)
    assert not troubles


def test_the_page_is_whole_without_a_network(visit):
    page, troubles, requests = visit
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    tools = page.locator(".modebar-btn").evaluate_all("all => all.map(b => b.dataset.title)")
    assert "Zoom" in tools and not any("share" in tool.lower() for tool in tools)
    assert not troubles
