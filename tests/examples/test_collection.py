import runpy
import sys
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).parents[2] / "examples" / "collection.py"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return runpy.run_path(SCRIPT)["result"]


def test_the_planted_batch_comes_first_and_the_biology_second(monkeypatch):
    result = run(monkeypatch)
    scores, sheet = result.scores, result.sheet
    assert abs(np.corrcoef(scores["PC1"], sheet["scanner"] == "new")[0, 1]) > 0.9
    assert abs(np.corrcoef(scores["PC2"], sheet["tissue"] == "tumour")[0, 1]) > 0.9


def test_it_takes_files_and_a_sheet(monkeypatch, data):
    folder = data / "bioconductor"
    result = run(monkeypatch, folder / "golub.tsv*", folder / "golub_samples.tsv")
    assert result.scores.shape == (38, 5)
