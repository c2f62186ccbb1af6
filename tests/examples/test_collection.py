import runpy
import shlex
import sys
from pathlib import Path

import numpy as np

import vastpca
from vastpca.cli.main import main

SCRIPT = Path(__file__).parents[2] / "examples" / "collection.py"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return runpy.run_path(SCRIPT)["result"]


def test_the_planted_batch_comes_first_and_the_biology_second(monkeypatch):
    result = run(monkeypatch)
    scores, sheet = result.scores, result.sheet
    assert abs(np.corrcoef(scores["PC1"], sheet["platform"] == "GPL900001")[0, 1]) > 0.9
    assert abs(np.corrcoef(scores["PC2"], sheet["tissue"] == "liver")[0, 1]) > 0.9


def test_the_demo_places_each_new_sample_among_its_tissue(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(SCRIPT.with_name("studies.py"))["write_studies"](Path("studies"))
    script = (SCRIPT.parents[1] / "scripts" / "demo").read_text().replace("\\\n", "")
    for line in script.splitlines():
        if line.startswith(("step fit", "step project")):
            assert not main(shlex.split(line)[1:])
    atlas, new = vastpca.open_result("atlas.zarr"), vastpca.open_result("new.zarr")
    centres = atlas.scores.iloc[:, :2].groupby(atlas.sheet["tissue"]).mean()
    offsets = new.scores.iloc[:, :2].to_numpy()[:, None] - centres.to_numpy()
    nearest = centres.index[np.linalg.norm(offsets, axis=2).argmin(axis=1)]
    assert list(nearest) == list(new.sheet["tissue"])
    assert len(atlas.scores) == 125


def test_it_takes_files_and_a_sheet(monkeypatch, data):
    folder = data / "bioconductor"
    result = run(monkeypatch, folder / "golub.tsv*", folder / "golub_samples.tsv")
    assert result.scores.shape == (38, 5)
