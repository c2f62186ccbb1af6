"""The report of a converted and corrected study, used at the widths of a desk and of a phone."""

import base64
import csv
import io
import shlex
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import vastpca
from vastpca.cli.main import main

AWKWARD = ["=1+1", "<img src=x onerror=alert(1)>", """it's "x" \\""", "$(ls), `id`", "-dash"]
ARM = "-arm's <b>"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The first 12 samples are a cluster, PC6 follows `late`, and there are 24 sites."""
    folder = tmp_path_factory.mktemp("a study's report")
    rng, n = np.random.default_rng(7), 96
    rows = np.arange(n)
    planted = np.column_stack([rows < 12, rng.normal(size=(n, 4)), rows // 2 % 2])
    directions = np.linalg.qr(rng.normal(size=(40, 6)))[0].T
    values = planted * [40, 5, 4, 3, 2.3, 3] @ directions + rng.normal(0, 0.1, (n, 40))
    values += np.outer(rows % 2, rng.normal(size=40))
    ids = [*AWKWARD, *(f"S{row}" for row in rows[len(AWKWARD) :])]
    probes = [f"p{at}_at" for at in range(40)]
    symbols = [f"{AWKWARD[at % 2]}{at}" if at % 3 else f"GENE{at}" for at in range(40)]
    sheet = {
        ARM: np.where(rows < 12, "@drug", "<i>sham"),
        "batch": rows % 2,
        "late": np.where(rows // 2 % 2, "yes", "no"),
        "site": [f"A rather long name of site {at}" for at in rng.permutation(n) % 24],
        "age": rng.uniform(20, 80, n).round(1),
    }
    paths = {name: folder / f"{name}.csv" for name in ("data", "sheet", "symbols")}
    pd.DataFrame(2 ** (values / 4 + 8), ids, probes).to_csv(paths["data"], index_label="sample")
    pd.DataFrame(sheet, ids).to_csv(paths["sheet"], index_label="id")
    pd.DataFrame({"ID": probes, "Gene symbol": symbols}).to_csv(paths["symbols"], index=False)

    def stored(name):
        return {"output": folder / f"{name}.zarr", "quiet": True}

    vastpca.convert(paths["data"], samples="rows", log="log2", sheet=paths["sheet"], **stored("a"))
    first = vastpca.fit(folder / "a.zarr", n_components=2, **stored("first"))
    first.correct(batch="batch", protect=[ARM, "late"], **stored("corrected"))
    options = {"feature_sheet": paths["symbols"], "where": "age < 78", "n_components": 8}
    result = vastpca.fit(folder / "corrected.zarr", **options, **stored("pca"))
    page = folder / "report.html"
    assert main(["report", str(folder / "pca.zarr"), "--categorical=batch", "-o", str(page)]) == 0
    symbols = pd.Series(symbols, probes)
    return SimpleNamespace(folder=folder, result=result, page=page, symbols=symbols)


@pytest.fixture(scope="module", params=[1200, 390], ids=["desk", "phone"])
def tab(request, study, open_report):
    return open_report(study.page, request.param)


@pytest.fixture
def visit(tab):
    start = "{x: 0, y: 1, color: 'column:0', component: 0, zoom: null}"
    tab.page.evaluate(f"explorer.select([]), explorer.update({start})")
    yield tab
    assert not tab.troubles


def draw_around_the_cluster(visit, study):
    scores = study.result.scores
    cluster = scores.index[study.result.sheet[ARM] == "@drug"]
    (left, low), (right, high) = scores.loc[cluster].iloc[:, :2].agg(["min", "max"]).to_numpy()
    left, low, right, high = left - 0.3, low - 0.2, right + 0.3, high + 0.2
    visit.move_to((left, low), (right, low), (right, high), (left, high), drag=True)
    return list(cluster)


def fitted_with(study, flag):
    """The samples that a fit keeps when this is pasted into its command."""
    name, condition = shlex.split(flag)
    assert name == "--where"
    data = study.folder / "corrected.zarr"
    return list(vastpca.fit(data, where=condition, n_components=1, quiet=True).scores.index)


def test_every_sample_is_drawn_at_its_scores_and_named_on_hover(visit, study):
    visit.page.select_option("#x", index=2)
    drawn = np.array(sorted(visit.scores_at(".points path")))
    assert_allclose(drawn, study.result.scores[["PC3", "PC2"]].sort_values("PC3"), atol=1e-3)
    visit.move_to(study.result.scores.loc[AWKWARD[1], ["PC3", "PC2"]])
    assert visit.texts("#tooltip > *")[:2] == [AWKWARD[1], f"{ARM}: @drug"]


def test_a_search_marks_the_sample(visit, study):
    for name in (*AWKWARD[1:4], "s20"):
        visit.search(name, "Found 1 sample.")
        (found,) = visit.texts(".marked text")
        assert found.lower() == name.lower()
        wanted = study.result.scores.loc[[found], ["PC1", "PC2"]]
        assert_allclose(visit.scores_at(".marked circle"), wanted, atol=1e-3)
    visit.search("{}, {} {}".format(*study.result.scores.index[-3:]), "Found 3 samples.")
    visit.search("<b>nobody", "No sample of this result has “<b>nobody”")


def test_drawing_around_a_cluster_lists_it_and_tells_what_sets_it_apart(visit, study):
    cluster = draw_around_the_cluster(visit, study)
    assert visit.texts(".listed td:first-child") == cluster
    found = visit.texts("#contrast li")
    assert found[0] == f"{ARM} = @drug: 100% of these, 0% of the others"
    inside = study.result.scores.index.isin(cluster)
    rebuilt = study.result.scores @ study.result.loadings.T
    highest = (rebuilt[inside].mean() - rebuilt[~inside].mean()).idxmax()
    assert visit.texts("#contrast .feature")[0] == study.symbols[highest]


def test_a_selection_is_saved_and_copied_as_text(visit, study):
    cluster = draw_around_the_cluster(visit, study)
    defused = [f"'{name}" if name[0] in "=-" else name for name in cluster]
    saved = pd.read_csv(visit.saved("#selection", "Save as CSV"), index_col="sample")
    assert list(saved.index) == defused and set(saved[f"'{ARM}"]) == {"'@drug"}
    assert list(saved.age) == list(study.result.sheet.age[cluster])
    copied = visit.copied("#selection", "Copy names")
    assert [name for (name,) in csv.reader(io.StringIO(copied), delimiter="\t")] == defused


def test_the_condition_of_a_selection_keeps_just_those_samples(visit, study):
    cluster = draw_around_the_cluster(visit, study)
    (flag,) = visit.texts("#condition code")
    assert "@drug" in flag and fitted_with(study, flag) == cluster

    visit.search("x", "Found 2 samples.")
    assert fitted_with(study, *visit.texts("#condition code")) == AWKWARD[1:3]
    visit.press("#selection", "Invert")
    others = list(study.result.scores.index.drop(AWKWARD[1:3]))
    assert fitted_with(study, *visit.texts("#condition code")) == others


def test_zooming_and_moving_change_what_is_in_view(visit):
    limits = "(({x, y}) => [x.low, x.high, y.low, y.high])(explorer.plot.frame)"
    whole = visit.page.evaluate(limits)
    visit.page.check("[value=zoom]")
    visit.move_to((-1, -1), (3, 2), drag=True)
    assert_allclose(visit.page.evaluate(limits), [-1, 3, -1, 2], atol=0.06)
    visit.page.check("[value=move]")
    visit.move_to((1, 0), (0, 0), drag=True)
    assert_allclose(visit.page.evaluate(limits), [0, 4, -1, 2], atol=0.08)
    visit.page.check("[value=select]")
    visit.press("#tools", "Reset view")
    assert visit.page.evaluate(limits) == whole


def test_any_component_has_its_genes_by_symbol_and_what_it_follows(visit, study):
    assert any(text.startswith("PC6 follows “late”") for text in visit.texts("#findings p"))
    visit.page.click("a[data-component='5']")
    assert visit.texts("#y-title")[0].startswith("PC6")
    assert visit.texts("#follows button") == ["late"]

    visit.page.select_option("#x", index=3)
    wanted = list(study.symbols[study.result.loadings.PC4.nlargest(5).index])
    assert visit.texts("#positive .feature")[:5] == wanted
    copied = visit.copied("#positive h4", "Cop").splitlines()
    assert [name.removeprefix("'") for name in copied[:5]] == wanted


def test_a_click_on_a_gene_colours_by_its_reconstruction_and_says_so(visit, study):
    result = study.result
    visit.page.locator("#negative .feature").first.click()
    probe = result.loadings.PC1.idxmin()
    values = visit.page.evaluate("[...explorer.coloring.values]")
    assert_allclose(values, result.scores @ result.loadings.loc[probe] + result.mean[probe], 1e-5)
    assert f"{study.symbols[probe]} is reconstructed from 8" in visit.texts("#legend .caption")[0]
    visit.move_to(result.scores.iloc[np.argmax(values), :2])
    assert visit.texts("#tooltip div")[0].endswith(f": {max(values):.3g}")
    assert visit.page.locator(".points [fill='#fde725']").count() >= 1  # the top of viridis

    visit.page.fill("#feature-query", "gene3")
    assert visit.texts("#feature-matches button") == ["GENE3"]


def test_the_menus_agree_with_the_plot_after_back(visit, study):
    page, elsewhere = visit.page, study.folder / "elsewhere.html"
    elsewhere.write_text("<p>Another page")

    def shown():
        page.wait_for_selector("#picture svg")
        page.evaluate("new Promise(done => setTimeout(done, 50))")
        menus = visit.texts("#x :checked, #y :checked, #color :checked")
        assert menus == visit.texts("#x-title, #y-title, #legend strong")
        return [text.split()[0] for text in menus]

    page.select_option("#x", index=2)
    page.click("nav a[href='#methods']")
    page.select_option("#y", index=3)
    page.select_option("#color", label="age")
    page.go_back()
    assert shown() == ["PC3", "PC4", "age"]
    page.goto(elsewhere.as_uri())
    page.go_back()
    assert shown() == ["PC3", "PC4", "age"]


def test_a_saved_plot_has_its_whole_legend(visit, study):
    visit.page.select_option("#color", label="site")
    picture = visit.saved("#tools", "Save as SVG").read_text()
    ElementTree.fromstring(picture)
    inside = visit.page.evaluate(
        """picture => {
            const holder = document.body.appendChild(document.createElement("div"));
            holder.innerHTML = picture;
            const frame = holder.firstChild.getBoundingClientRect();
            const texts = [...holder.querySelectorAll(".legend text")].filter(text => {
                const box = text.getBoundingClientRect();
                return box.right <= frame.right && box.bottom <= frame.bottom;
            });
            holder.remove();
            return texts.map(text => text.textContent);
        }""",
        picture,
    )
    assert sorted(inside) == sorted(study.result.sheet.site.unique()) and len(inside) == 24


@pytest.mark.parametrize("media", ["screen", "print"])
def test_nothing_is_cut_or_overlaps(visit, study, media):
    visit.page.select_option("#color", label="site")
    draw_around_the_cluster(visit, study)
    visit.page.emulate_media(media=media)
    faults = visit.page.evaluate(
        """() => {
            const blocks = "h1, h2, h3, h4, p, li, dt, img, code, select, button, #picture text";
            const shown = [...document.querySelectorAll(blocks)].filter(e => e.checkVisibility());
            const boxes = new Map(shown.map(each => [each, each.getBoundingClientRect()]));
            const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
            const covers = (a, b) =>
                !a.contains(b) && !b.contains(a) && meet(boxes.get(a), boxes.get(b));
            const isCut = box => box.left < 0 || box.right > innerWidth;
            const faulty = a => isCut(boxes.get(a)) || shown.some(b => covers(a, b));
            return shown.filter(faulty).map(each => each.outerHTML.slice(0, 80));
        }"""
    )
    overflow = visit.page.evaluate("document.documentElement.scrollWidth - innerWidth")
    visit.page.emulate_media(media="screen")
    assert not faults and overflow <= 0


def test_the_figures_are_large_enough_to_read_and_need_no_network(visit):
    visit.page.wait_for_function("() => [...document.images].every(image => image.complete)")
    scales = visit.page.evaluate("[...document.images].map(i => i.width / i.naturalWidth)")
    assert len(scales) == 6 and min(scales) > 0.9
    assert all(url.startswith(("data:", "file:", "blob:")) for url in visit.requests)


def test_the_methods_tell_every_step_from_the_original_file(visit):
    (methods,) = visit.texts("#methods")
    methods = methods[methods.index("What was done") :]
    assert methods.index("data.csv") < methods.index("log2(x)")
    assert methods.index("log2(x)") < methods.index("batch") < methods.index("age < 78")


@pytest.fixture(scope="module")
def desk(study, open_report):
    return open_report(study.page)


def test_every_printed_command_runs_and_gives_the_same(desk, study, paste):
    commands = desk.texts(".command code")
    for figure in desk.page.locator("figure").all():
        command = figure.locator("code").text_content()
        shown = base64.b64decode(figure.locator("img").get_attribute("src").split(",")[1])
        assert paste(f"{command} --dpi 150").read_bytes() == shown, command
        commands.remove(command)
    plot, fit = commands
    assert "@drug" in paste(plot).read_text()
    assert_allclose(vastpca.open_result(paste(fit)).scores, study.result.scores, atol=1e-6)


def test_the_explorers_command_follows_its_axes_colour_and_search(desk, study, paste):
    desk.page.select_option("#y", index=4)
    desk.page.fill("#feature-query", "GENE3")
    desk.press("#feature-matches", "GENE3")
    desk.search("-dash", "Found 1")
    picture = ElementTree.parse(paste(*desk.texts("#plot-command code")))
    words = {text.text for text in picture.findall(".//{*}text")}
    assert {*desk.texts("#x-title, #y-title"), "GENE3, reconstructed", "-dash"} <= words
