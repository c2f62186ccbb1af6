"""The explorer with more samples than it draws as shapes, or than it holds."""

import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import vastpca
from vastpca.report.html import explorer, page


def fit_cells(n, p, k, folder):
    """Cells of six types, of which the first lies far out."""
    rng = np.random.default_rng(11)
    types = rng.integers(0, 6, n)
    values = rng.standard_normal((n, p), np.float32) + 3 * rng.normal(size=(6, p))[types]
    values[0] *= 6
    ids = [f"{code:08x}-{row}" for row, code in enumerate(rng.integers(0, 2**32, n))]
    sheet = pd.DataFrame({"id": ids, "type": np.array(list("ABCDEF"))[types]})
    frame = pd.DataFrame(values.astype(np.float32), ids)
    return vastpca.fit(frame, sheet=sheet, n_components=k, output=folder / "pca.zarr", quiet=True)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    result = fit_cells(24_000, 4, 3, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(explorer, "MAX_POINTS", 20_000)
        patch.setattr(page, "MAX_POINTS", 20_000)
        patch.setattr(explorer, "_REST_SCORE_BYTES", 40_000)  # for two of the three components
        patch.setattr(page, "_PAGE_BYTES", 0)  # so that scores are rounded
        result.report(folder / "report.html")
    return result, folder / "report.html"


@pytest.fixture(scope="module")
def visit(cells, open_report):
    return open_report(cells[1])


def test_the_outlier_is_a_dot_that_is_painted_and_can_be_hovered(visit, cells):
    scores = cells[0].scores
    visit.move_to(scores.iloc[0, :2])
    assert visit.texts("#tooltip strong") == [scores.index[0]]
    painted = """() => {
        const {canvas, x, y} = explorer.plot;
        return [...canvas.getContext("2d").getImageData(x[0], y[0], 1, 1).data];
    }"""
    assert min(visit.page.evaluate(painted)) < 200
    assert "the rest are a grey density" in visit.texts("#view > .caption")[0]


def test_the_search_marks_dots_and_samples_of_the_density_alike(visit, cells, paste):
    scores = cells[0].scores
    dot, other = visit.page.evaluate("[explorer.data.names[7], explorer.data.restNames[7]]")
    for name, answer in (dot, "Found 1 sample"), (other, "in the density"):
        visit.search(name, answer)
        assert visit.texts(".marked text") == [name]
        wanted = scores.loc[[name], ["PC1", "PC2"]]
        assert_allclose(visit.scores_at(".marked circle"), wanted, rtol=0.02, atol=0.1)

    visit.page.select_option("#y", label="input order")
    assert not visit.texts(".marked text") and "only PC1, PC2" in visit.texts("#search-result")[0]
    assert other in paste(*visit.texts("#search-result code")).read_text()


def test_a_selection_too_long_to_type_is_saved_as_a_sheet(visit, cells):
    result = cells[0]
    visit.press("#legend", "A")
    visit.press("#selection", "Invert")
    flags = shlex.split(*visit.texts("#condition code"))
    assert flags[:3] == ["--sheet", "selected.csv", "--where"]
    sheet = pd.read_csv(visit.saved("#condition", "Save selected.csv"))
    kept = vastpca.fit(result.scores, sheet=sheet, where=flags[3], n_components=1, quiet=True)
    assert visit.texts("#selection h3") == [f"{len(kept.scores):,} samples selected"]
    assert set(result.sheet.type[kept.scores.index]) == set("BCDEF")
    assert not visit.troubles


@pytest.mark.slow
def test_all_of_200_000_samples_are_in_a_page_of_under_20_mb(tmp_path, open_report):
    result = fit_cells(200_000, 60, 50, tmp_path)
    result.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 20e6
    visit = open_report(tmp_path / "report.html")
    assert visit.page.evaluate("explorer.plot.visible.length") == 200_000
    visit.search(result.scores.index[-1], "Found 1 sample")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_report_of_a_million_samples_is_built_in_500_mb(tmp_path):
    fit_cells(1_000_000, 24, 20, tmp_path)
    program = (
        "import vastpca; vastpca.open_result('pca.zarr').report('report.html');"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    kilobytes = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert 1024 * int(kilobytes) < 500e6
