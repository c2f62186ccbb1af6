"""Each kind draws the right numbers, checked against NumPy on the data itself."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import FancyArrowPatch
from numpy.testing import assert_allclose

import vastpca
from vastpca.errors import InputError
from vastpca.report.drawing.palettes import UNKNOWN

pytestmark = pytest.mark.filterwarnings("error")


def dots(axes):
    """The points of the first scatter, from left to right."""
    return by_x(axes.collections[0].get_offsets())


def by_x(points):
    points = np.asarray(points)
    return points[np.argsort(points[:, 0])]


def texts(items):
    return [item.get_text() for item in items]


def arrow_tips(axes):
    return np.array([label.xy for label in axes.texts[1:]])


def test_scree_shows_shares_of_the_total_and_the_cut_offs(study, result, figure):
    spectrum = np.linalg.eigvalsh(study[0].cov())[::-1]
    shares = 100 * spectrum[:5] / spectrum.sum()
    axes = result.plot.scree(fraction=0.8, ax=figure)
    assert_allclose([bar.get_height() for bar in axes.patches], shares, rtol=1e-5)
    assert_allclose(axes.lines[0].get_ydata(), shares.cumsum(), rtol=1e-5)
    needed = np.argmax(shares.cumsum() >= 80) + 1
    assert f"80% of variance: {needed}" in texts(axes.get_legend().get_texts())


@pytest.mark.parametrize("color", ["tissue", "age"])
def test_scores_has_every_sample_and_the_unknown_in_grey(result, figure, color):
    axes = result.plot.scores(["PC3", 1], color=color, ax=figure)
    assert_allclose(dots(axes), by_x(result.scores[["PC3", "PC1"]]))
    assert axes.get_xlabel() == f"PC3 ({result.explained_variance_ratio.iloc[2]:.1%})"
    scatter = axes.collections[0]
    grey = [to_hex(rgba) == UNKNOWN for rgba in scatter.get_facecolors()]
    assert_allclose(scatter.get_offsets()[grey], result.scores.loc[["S0"], ["PC3", "PC1"]])


def test_the_legend_matches_the_colours_and_shapes(study, result, figure):
    early = np.where(study[1].hour < 6, "early", "late")
    axes = result.plot.scores(color="tissue", shape=early, ax=figure)
    legend = axes.get_legend()
    symbols = dict(zip(texts(legend.get_texts()), legend.legend_handles, strict=True))
    for scatter, when in zip(axes.collections, ["early", "late"], strict=True):
        gut = [to_hex(rgba) == symbols["gut"].get_color() for rgba in scatter.get_facecolors()]
        wanted = result.scores.to_numpy()[(study[1].tissue == "gut") & (early == when), :2]
        assert_allclose(by_x(scatter.get_offsets()[gut]), by_x(wanted))
    assert symbols["early"].get_marker() != symbols["late"].get_marker()


def test_an_ellipse_holds_95_percent_of_a_normal_group(large, figure):
    slanted = vastpca.fit(large.scores.to_numpy()[200:5200], quiet=True)
    points = slanted.scores.to_numpy()[:, :2]
    axes = slanted.plot.scores(color=["all"] * 5000, ellipses=True, ax=figure)
    assert axes.patches[0].get_path().contains_points(points).mean() == pytest.approx(
        0.95, abs=0.01
    )


def test_pairs_has_each_pair_once(result, figure):
    grid = result.plot.pairs([1, 2, 4], color="tissue", ax=figure)
    panels = {(0, 0): ["PC1", "PC2"], (1, 0): ["PC1", "PC4"], (1, 1): ["PC2", "PC4"]}
    for at, pair in panels.items():
        assert_allclose(dots(grid[at]), by_x(result.scores[pair]))
        assert grid[at].viewLim.contains(*result.scores.loc["S7", pair])


def test_many_samples_are_a_density_that_keeps_the_outlier(large, figure):
    axes = large.plot.scores(ax=figure)
    assert "Density of 30,000 samples" in axes.get_title("left")
    assert len(dots(axes)) < 2000
    assert_allclose(dots(axes)[-1], large.scores.iloc[123, :2])
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    opacity = image.get_array()[..., 3]
    row, column = np.average(np.indices(opacity.shape), (1, 2), opacity) / len(opacity)
    assert_allclose([left + column * (right - left), bottom + row * (top - bottom)], 0, atol=0.3)


def test_the_3d_view_says_how_many_samples_it_shows(large, figure):
    axes = large.plot.scores([1, 2, 3], ax=figure)
    assert axes.name == "3d" and "20,000 of 30,000" in axes.get_title("left")
    assert axes.get_xlim()[1] > large.scores.PC1[123]


def test_biplot_arrows_are_the_loadings_times_the_stated_factor(result, figure):
    axes = result.plot.biplot(features=["G0", "G8"], ax=figure)
    factor = float(re.search(r"multiplied by (.+)\.", axes.get_title("left"))[1])
    assert_allclose(arrow_tips(axes), factor * result.loadings.loc[["G0", "G8"], ["PC1", "PC2"]])
    figure.draw_without_rendering()
    assert len(axes.findobj(FancyArrowPatch)) == 2
    assert all(axes.viewLim.contains(*tip) for tip in arrow_tips(axes))


def test_circle_shows_correlations(study, result, figure):
    axes = result.plot.circle(features=["G1", "G7"], ax=figure)
    wanted = [result.scores[["PC1", "PC2"]].corrwith(study[0][name]) for name in ("G1", "G7")]
    assert_allclose(arrow_tips(axes), wanted, atol=1e-5)


def test_loadings_shows_both_ends(result, figure):
    axes = result.plot.loadings(top=1, ax=figure)
    assert texts(axes.get_yticklabels()) == ["G1", "G0"]
    assert_allclose([bar.get_width() for bar in axes.patches], result.loadings.PC1[["G1", "G0"]])


def test_features_says_how_much_a_reconstruction_holds(study, result, figure):
    ((axes,),) = result.plot.features("G4", components=1, ax=figure)
    design = np.column_stack([np.ones(60), result.scores])
    fitted = design @ np.linalg.lstsq(design, study[0].G4)[0]
    assert_allclose(dots(axes), by_x(np.column_stack([result.scores.PC1, fitted])), atol=1e-4)
    assert f"{fitted.var(ddof=1) / study[0].G4.var():.1%}" in axes.get_title("left")


def test_given_values_replace_the_reconstruction(study, result, figure):
    frame = study[0]
    ((axes,),) = result.plot.features("G4", components=1, values=frame[::-1], ax=figure)
    assert_allclose(dots(axes), by_x(np.column_stack([result.scores.PC1, frame.G4])))
    assert not axes.get_title("left")
    with pytest.raises(InputError, match="sample 'S0', feature 'G4'"):
        result.plot.features("G4", values=frame[1:])


@pytest.mark.parametrize("scale", [False, True])
def test_geometry_of_two_genes_is_exact_and_agrees_with_the_fit(figure, scale):
    mice = pd.DataFrame({"a": [10, 11, 8, 3, 2, 1], "b": [6, 4, 5, 3, 2.8, 1]})
    fit = vastpca.fit(mice, scale=scale, quiet=True)
    original, turned = fit.plot.geometry(["a", "b"], ax=figure)
    assert_allclose(dots(original), by_x(mice / mice.std() if scale else mice))
    assert_allclose(np.abs(dots(turned)), np.abs(by_x(fit.scores)), atol=1e-9)
    assert turned.get_xlabel() == f"PC1 ({fit.explained_variance_ratio.iloc[0]:.1%})"
    assert "reconstructed" not in original.get_title("left")
    drops = np.diff(original.collections[1].get_segments(), axis=1)[:, 0]
    assert_allclose(drops @ fit.loadings.PC1, 0, atol=1e-9)


def test_associations_shows_r_squared(study, result, figure):
    axes = result.plot.associations(ax=figure)
    assert texts(axes.get_yticklabels()) == ["tissue", "age (number)", "hour (number)"]
    hour = study[1].hour.set_axis(result.scores.index)
    assert_allclose(axes.images[0].get_array()[2], result.scores.corrwith(hour) ** 2, atol=1e-6)
    assert axes.texts[0].get_text().endswith("*")


def test_outliers_names_the_planted_sample(result, figure):
    assert texts(result.plot.outliers(ax=figure).texts[1:]) == ["S7"]


def test_eigengenes_are_sorted_by_group_or_averaged_over_time(study, result, figure):
    unit = (result.scores / np.linalg.norm(result.scores, axis=0)).to_numpy()
    heat, curves = figure.subplots(2)
    result.plot.eigengenes(color="tissue", ax=heat)
    assert_allclose(heat.images[0].get_array()[:, :20], unit[1::3].T, atol=1e-6)
    result.plot.eigengenes(2, time="hour", ax=curves)
    assert_allclose(curves.lines[0].get_ydata(), unit[:, 1].reshape(12, 5).mean(axis=1), atol=1e-6)
