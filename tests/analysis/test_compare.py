import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

import vastpca
from vastpca.analysis import compare
from vastpca.cli.main import main
from vastpca.errors import InputError


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    signal = (rng.standard_normal((120, 3)) * [9, 5, 2]) @ rng.standard_normal((3, 80))
    values = signal + rng.standard_normal((120, 80))
    return pd.DataFrame(values, [f"s{i}" for i in range(120)], [f"g{j}" for j in range(80)])


@pytest.mark.parametrize("axis", ["features", "samples"])
def test_statistics_are_those_of_the_common_rows(frame, monkeypatch, axis):
    monkeypatch.setattr(compare, "_BLOCK_ROWS", 7)
    if axis == "features":
        parts, vectors = (frame.iloc[:60, :70], frame.iloc[60:, :9:-1]), "loadings"
    else:
        parts, vectors = (frame.iloc[:100, :40], frame.iloc[:19:-1, 40:]), "scores"
    first, second = vastpca.fit(parts[0], 5), vastpca.fit(parts[1], 4)
    a, b = getattr(first, vectors).align(getattr(second, vectors), join="inner", axis=0)
    table = first.compare(second)

    assert f"{len(a)} common {axis}" in table.attrs["notes"][0]
    assert list(table.match[:3]) == ["PC1", "PC2", "PC3"]
    correlations = np.corrcoef(a.T, b.T)[:5, 5:]
    assert_allclose(first.compare(second, all_pairs=True), correlations, atol=1e-10)
    assert_allclose(table.correlation[:3], np.diag(correlations)[:3])
    if axis == "samples":
        a, b = a - a.mean(), b - b.mean()
    angles = [np.degrees(subspace_angles(a.iloc[:, :k], b.iloc[:, :k])[0]) for k in range(1, 5)]
    assert_allclose(table.subspace_angle, [*angles, np.nan])
    assert_allclose(table.angle.iloc[0], angles[0])
    residuals = np.linalg.lstsq(b, a)[1]
    assert_allclose(table.in_span, 1 - residuals / (a**2).sum())


def test_swapped_components_are_found_and_span_the_same_plane():
    rng = np.random.default_rng(1)
    scores = rng.standard_normal((20, 2))
    scores, loadings = (np.linalg.qr(m).Q for m in (scores - scores.mean(0), rng.random((9, 2))))
    first, second = (vastpca.fit(scores * s @ loadings.T, 2) for s in ([2, 1], [1, 2]))
    table = first.compare(second)
    assert list(table.match) == ["PC2", "PC1"]
    assert_allclose(table.subspace_angle, [90, 0], atol=1e-4)


def test_positions_never_stand_in_for_other_ids(frame):
    named, bare = vastpca.fit(frame, 2), vastpca.fit(frame.to_numpy(), 2)
    for other in (named, vastpca.fit(frame.to_numpy()[1:, 1:], 2)):
        with pytest.raises(InputError, match="under 3 features or samples in common"):
            bare.compare(other)
    with pytest.raises(InputError, match="--transpose"):
        named.compare(vastpca.fit(frame, 2, transpose=True))


def test_the_command(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    vastpca.fit(frame, 3, output="a.zarr")
    vastpca.fit(frame, 3, scale=True, output="b.zarr")
    assert main(["compare", "a.zarr", "b.zarr", "--by", "samples", "-o", "t.tsv"]) == 0
    assert "120 common samples" in capsys.readouterr().err
    expected = vastpca.open_result("a.zarr").compare("b.zarr", "samples")
    assert_allclose(pd.read_csv("t.tsv", sep="\t").correlation, expected.correlation)
    assert main(["compare", "a.zarr", "b.zarr", "-o", "b.zarr/t.tsv"]) == 4
