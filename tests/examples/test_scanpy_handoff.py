import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_umap_separates_the_simulated_cell_types():
    found = runpy.run_path(Path(__file__).parents[2] / "examples" / "scanpy_handoff.py")
    assert found["separation"] > 0.7
