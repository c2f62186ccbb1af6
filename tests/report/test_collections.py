"""What a collection adds to figures and findings: symbols, filters, batches and projections."""

import json
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import vastpca
from vastpca.errors import InputError


@pytest.fixture(scope="module")
def atlas(study, tmp_path_factory):
    """A corrected fit of the first 50 samples, and the others projected, S59 from far away."""
    frame, sheet = study[0].copy(), study[1].fillna({"tissue": "liver"})
    sheet["batch"] = np.arange(60) % 2
    frame += 3 * sheet.batch.to_numpy()[:, None]
    frame.iloc[59, 3:] += 30 * (-1) ** np.arange(9)
    symbols = pd.DataFrame({"id": frame.columns, "symbol": ["ALB", "GFAP", "ALB", *"abcdefghi"]})
    options = {"where": "total > 0 and hour > 0", "batch": "batch", "protect": "tissue"}
    fit = vastpca.fit(
        frame[:50], sheet=sheet, feature_sheet=symbols, n_components=3, quiet=True, **options
    )
    new = tmp_path_factory.mktemp("atlas") / "new.zarr"
    fit.project(frame[50:], new, sheet=sheet, quiet=True)
    return fit, vastpca.open_result(new)


def names_in(axes):
    return {text.get_text() for text in axes.get_yticklabels()}


def test_features_are_named_by_symbol_and_a_shared_symbol_keeps_its_id(atlas):
    plot = atlas[0].plot
    assert names_in(plot.loadings(top=2, ax=Figure())) >= {"ALB (G0)", "ALB (G2)", "GFAP"}
    assert names_in(plot.loadings(top=1, label_by="id", ax=Figure())) == {"G0", "G1"}
    assert plot.features("GFAP", ax=Figure())[0, 0].get_ylabel() == "GFAP"


def test_an_overlay_draws_projected_samples_in_the_colours_of_their_groups(atlas, result, figure):
    fit, new = atlas
    axes = fit.plot.scores([1, 3], color="tissue", overlay=new, ax=figure)
    projected, fitted = axes.collections
    assert_allclose(projected.get_offsets(), new.scores[["PC1", "PC3"]])
    assert len(fitted.get_offsets()) == len(fit.scores)
    legend = axes.get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    colors = {text.get_text(): symbol.get_color() for text, symbol in entries}
    assert list(map(to_hex, projected.get_facecolors())) == list(new.sheet.tissue.map(colors))
    with pytest.raises(InputError, match="other components"):
        result.plot.scores(overlay=new, ax=Figure())


@pytest.mark.parametrize("of_projection", [False, True])
def test_the_report_tells_of_filters_batches_and_projected_samples(atlas, tmp_path, of_projection):
    (fit, new), path = atlas, tmp_path / "report.html"
    new.report(path) if of_projection else fit.report(path, overlay=new)
    page = unescape(path.read_text(encoding="utf-8"))
    assert "10 samples were projected" in page and re.search("does not describe.*“S59”", page)
    if not of_projection:
        assert "5 of 50 samples were left out" in page and 'id="measured"' in page
        before, after = map(float, re.search(r"held (.+?)% .* and (.+?)% after", page).groups())
        assert before > 10 > after
        assert json.loads(re.search('"data" hidden>(.+)</div>', page)[1])["fitted"] == 45
        assert "result.plot.scores(color='tissue', overlay=overlay)" in page


def test_gridded_loadings_are_a_map_with_gaps_where_there_is_no_data(tmp_path, figure):
    values = np.random.default_rng(6).normal(size=(12, 3, 5))
    values[:, :, 2] = np.nan
    coordinates = {"lat": [20.0, 10, 0], "lon": np.arange(5) * 30.0}
    field = xr.DataArray(values, coordinates, ("time", "lat", "lon"))
    fit = vastpca.fit(field, n_components=1, quiet=True)
    axes = fit.plot.loadings(ax=figure)
    centred = np.nan_to_num(values - values.mean(axis=0)).reshape(12, -1)
    wanted = np.linalg.svd(centred)[2][0].reshape(3, 5)[::-1]
    drawn = axes.collections[0].get_array()
    assert drawn.mask[:, 2].all() and (axes.get_xlabel(), axes.get_ylabel()) == ("lon", "lat")
    assert_allclose(np.abs(drawn.filled(0)), np.abs(wanted), atol=1e-6)
