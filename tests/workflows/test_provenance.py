import shlex

import numpy as np
import pandas as pd
import pytest

import vastpca
from vastpca.cli.main import main


@pytest.fixture
def folder(tmp_path):
    """Two studies with a sheet each, in a folder whose name a shell or a glob would mangle."""
    (folder := tmp_path / "it's [1] $x").mkdir()
    for seed, name in enumerate("ab"):
        ids = pd.Index([f"{name}{number}" for number in range(8)], name="sample")
        values = np.random.default_rng(seed).normal(size=(8, 5))
        pd.DataFrame(values, ids).add_prefix("g").to_csv(folder / f"{name}.csv")
        pd.DataFrame({"age": range(8)}, ids).to_csv(folder / f"{name}.sheet")
    (folder / "manifest.tsv").write_text("path\nb.csv\n")
    return folder


@pytest.mark.parametrize("manifest", [False, True])
def test_the_recorded_command_repeats_the_fit_beside_it(folder, manifest):
    result = vastpca.fit(
        folder / ("a.csv" if manifest else "*.csv"),
        2,
        manifest=folder / "manifest.tsv" if manifest else None,
        sheet=[folder / "a.sheet", folder / "b.sheet"],
        where="age > 1",
        floor=-1e-5,
        scale=True,
        output=folder / "pca.zarr",
    )
    assert main(shlex.split(result.attrs["command"])[1:]) == 0
    again = vastpca.open_result(folder / "pca-again.zarr")
    assert len(again.samples) == 12
    pd.testing.assert_frame_equal(again.scores, result.scores)
    assert again.attrs["options"] == result.attrs["options"]


@pytest.mark.parametrize(
    "options", [{"features": ["g1", "g2"]}, {"sheet": pd.DataFrame({"x": 1}, ["a0", "a1"])}]
)
def test_no_command_is_recorded_that_would_leave_out_an_object(folder, options):
    assert vastpca.fit(folder / "a.csv", 2, **options).attrs["command"] is None
