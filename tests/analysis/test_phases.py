import numpy as np
import pandas as pd
import pytest

import vastpca
from vastpca.errors import OptionError


def turn(degrees):
    return np.exp(1j * np.radians(np.asarray(degrees)))


@pytest.mark.parametrize("transpose", [False, True])
def test_planted_phases_and_amplitudes_are_recovered(transpose):
    rng = np.random.default_rng(0)
    times, heights = np.arange(0, 360, 15), rng.uniform(1, 3, 200)
    peaks = rng.normal(0, 40, 200)  # Bunched, so that the two components differ in size.
    waves = heights * np.cos(np.radians(times[:, None] - peaks))
    result = vastpca.fit(
        waves + rng.normal(0, 0.02, waves.shape), transpose=transpose, center="none"
    )
    arrays, genes = (result.phases(axis) for axis in ("samples", "features")[:: 1 - 2 * transpose])

    # The origin and the direction of the cycle are arbitrary, but shared by arrays and genes.
    found, planted = turn([*arrays.phase, *genes.phase]), turn([*times, *peaks])
    assert max(abs(np.mean(found / planted)), abs(np.mean(found * planted))) > 0.9999
    np.testing.assert_allclose(genes.amplitude, heights, atol=0.03)
    np.testing.assert_allclose(arrays.amplitude, 1, atol=0.01)
    assert genes.share.min() > 0.99


def test_the_yeast_series_goes_round_the_cell_cycle(data):
    series = pd.read_csv(data / "tables/GSE3635_write.table.tsv.gz", sep="\t").T
    # One array every ten minutes. The first two show the release from arrest, not the cycle.
    result = vastpca.fit(series.iloc[2:], scale=True)
    course = np.unwrap(result.phases().phase, period=360)
    direction = np.sign(course[-1] - course[0])
    assert (direction * np.diff(course) > 0).all()
    assert 55 < 360 / abs(np.polyfit(np.arange(20, 130, 10), course, 1)[0]) < 75

    # CLN2, HTA1, CLB2 and SIC1 peak in G1, S, G2 and at the exit from mitosis.
    peaks = result.phases("features").phase[["YPL256C", "YDR225W", "YPR119W", "YLR079W"]]
    assert (direction * (peaks - peaks.iloc[0]) % 360).is_monotonic_increasing


def test_the_plane_needs_two_components_with_variance(degenerate):
    assert degenerate.phases("features").loc["flat"].tolist()[1:] == [0, 0]
    for components in ([1], [1, 1], [1, 3]):
        with pytest.raises(OptionError, match="two components"):
            degenerate.phases(components=components)
