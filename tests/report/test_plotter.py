"""What holds for every kind of figure."""

import io
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure

import vastpca
from vastpca.cli.figures import KINDS
from vastpca.errors import InputError, OptionError
from vastpca.report.drawing.canvas import save
from vastpca.report.figures.plotter import Plotter

pytestmark = pytest.mark.filterwarnings("error")
NOISE = np.random.default_rng(1).normal(size=(8, 4))


def words_in(figure):
    file = io.BytesIO()
    save(figure, file, "svg")
    return {text.text for text in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}


def test_the_command_line_offers_every_kind():
    assert set(KINDS) == {name for name in vars(Plotter) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("values", "k"),
    [(NOISE, 1), (NOISE, 2), (np.outer(NOISE[:, 0], NOISE[0]), 3), (np.ones((4, 3)), 2)],
    ids=["one component", "two components", "rank one", "no variance"],
)
def test_every_kind_needs_no_option_and_no_sheet(values, k):
    plot = vastpca.fit(values, n_components=k, quiet=True).plot
    for kind in KINDS.keys() - {"associations"}:
        axes = np.ravel(getattr(plot, kind)(ax=Figure()))[0]
        assert np.isfinite([axes.get_xlim(), axes.get_ylim()]).all(), kind
    with pytest.raises(InputError, match="--sheet"):
        plot.associations()


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_stays_within_the_given_axes_and_states_the_variance(result, figure, kind):
    left, right = figure.subplots(1, 2)
    size = figure.get_size_inches().tolist()
    drawn = np.ravel(getattr(result.plot, kind)(ax=right))
    assert all(axes.get_position().x0 > 0.5 for axes in drawn)
    assert not left.has_data()
    assert figure.get_size_inches().tolist() == size
    assert any("%" in text.get_text() for text in figure.findobj(matplotlib.text.Text))


def test_without_axes_the_figure_is_one_that_pyplot_shows(result):
    figure = result.plot.scree().figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)


def test_a_grid_of_axes_is_used_as_given(result, figure):
    grid = figure.subplots(2, 2)
    assert (result.plot.pairs([1, 2, 3], ax=grid) == grid).all()
    with pytest.raises(OptionError, match="must be 3 x 3"):
        result.plot.pairs(ax=grid)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("scores", {"color": "<i>$a_$"}), ("eigengenes", {"color": "<i>$a_$"})],
)
def test_group_names_stay_text(odd, odd_names, figure, kind, options):
    getattr(odd.plot, kind)(ax=figure, **options)
    assert words_in(figure) >= {*odd_names, "<i>$a_$"}


@pytest.mark.parametrize("kind", ["loadings", "circle"])
def test_feature_names_stay_text_and_long_ones_are_cut(odd, odd_names, figure, kind):
    getattr(odd.plot, kind)(ax=figure)
    assert words_in(figure) >= {*odd_names[:2], *odd_names[3:], "</script><sc…1)</script>"}


def test_a_letter_that_the_font_lacks_comes_from_another_font(odd, figure):
    odd.plot.loadings(ax=figure)
    figure.savefig(io.BytesIO(), dpi=30)  # It would warn of the kana, which DejaVu lacks.
    (label,) = (text for text in figure.axes[0].get_yticklabels() if "の" in text.get_text())
    assert len(label.get_fontfamily()) == 2


@pytest.mark.parametrize("inches", [(8, 6), (3, 2)])
def test_labels_overlap_neither_each_other_nor_the_edge(result, figure, inches):
    axes = result.plot.biplot(labels=True, ax=figure)
    figure.set_size_inches(inches)
    figure.draw_without_rendering()
    labels = [text for text in axes.texts if text.get_text()[:1] in ("S", "G")]
    boxes = [label.get_window_extent() for label in labels if label.get_visible()]
    assert len(labels) == 68 and len(boxes) > 10
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())
    if inches == (8, 6):
        assert len(boxes) == len(labels)
    else:
        assert axes.texts[0].get_text() == f"no room for {68 - len(boxes)} of the labels"


def test_columns_come_from_another_sheet_or_as_values(result, figure):
    sheet = pd.DataFrame({"id": result.scores.index, "dose": np.arange(60) % 10})[::-1]
    axes = result.plot.scores(1, color="dose", sheet=sheet, categorical=["dose"], ax=figure)
    assert [text.get_text() for text in axes.get_yticklabels()] == list("0123456789")

    side = pd.Series(np.where(result.scores.PC1 > 0, "right", "left"), result.scores.index)
    x, strip = result.plot.scores(1, color=side[::-1], ax=Figure()).collections[0].get_offsets().T
    assert ((x > 0) == (strip > 0.5)).all()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("scores", {"color": "tisue"}, "Did you mean 'tissue'"),
        ("scores", {"color": [1, 2]}, "one value a sample"),
        ("scores", {"components": [1, 9]}, "PC1 to PC5"),
        ("scores", {"components": [1, 2, 3, 4]}, "from 1 to 3"),
        ("scores", {"components": [1, 2, 3], "labels": True}, "3-D"),
        ("scores", {"color": "age", "ellipses": True}, "column of categories"),
        ("biplot", {"features": ["nothing"]}, "no feature 'nothing'"),
        ("scores", {"size": "7 furlongs"}, "such as 7x5"),
        ("scores", {"size": (700, 500)}, "to 100 inches"),
        ("scores", {"dpi": 1e5}, "million pixels"),
        ("scree", {"palette": "navy,ornage"}, "colour map"),
        ("loadings", {"top": 0}, "--top is 0"),
        ("geometry", {"features": ["G1", "G1"]}, "two different"),
        ("eigengenes", {"color": "tissue", "time": "hour"}, "one of them"),
    ],
)
def test_impossible_requests_are_explained(result, figure, kind, options, message):
    with pytest.raises(OptionError, match=message):
        getattr(result.plot, kind)(ax=figure, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_takes_a_title_a_size_a_palette_and_a_dpi(result, figure, kind):
    style = {"title": "Costs in $ and $", "size": "89x120mm", "dpi": 40}
    getattr(result.plot, kind)(ax=figure, palette="#123456,#abcdef", **style)
    assert figure.get_size_inches() * 25.4 == pytest.approx([89, 120])
    assert figure.dpi == 40 and figure.get_suptitle() == r"Costs in \$ and \$"
    colors = {
        to_hex(color)
        for artist in figure.findobj(lambda artist: hasattr(artist, "get_facecolor"))
        for color in to_rgba_array(artist.get_facecolor())
    }
    images = [to_hex(image.cmap(0.0)) for axes in figure.axes for image in axes.images]
    assert "#123456" in {*colors, *images}


def test_groups_that_outnumber_the_palette_still_look_different(result, figure):
    axes = result.plot.scores(color=np.arange(60).astype(str), palette="red,blue", ax=figure)
    looks = [(dot.get_color(), dot.get_marker()) for dot in axes.get_legend().legend_handles]
    assert len(set(looks)) == len(looks) > 12


@pytest.mark.parametrize("size", [None, 3.5, 5.2])
def test_no_labels_overlap_on_a_scree_plot(study, figure, size):
    axes = vastpca.fit(study[0], n_components=10, quiet=True).plot.scree(size=size, ax=figure)
    figure.draw_without_rendering()
    low, high = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high]
    boxes = [text.get_window_extent() for text in (*ticks, *axes.texts)]
    assert len(boxes) >= 5 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert not any(box.overlaps(axes.bbox) for box in boxes)  # where the lines and bars are
