"""The plan's memory and passes against what a real process takes."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zarr

from tests.lapack import expression

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
BUDGET = 380_000_000
MEASURE = """
import json, sys, vastpca
path, output, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
plan = vastpca.inspect(path, **options).plan
result = vastpca.fit(path, output=output, **options)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) * 1024
print(json.dumps([plan.memory, peak, plan.passes, result.passes, list(result.explained_variance)]))
"""


@pytest.fixture(scope="module")
def tall():
    """400 MB, as one block repeated, so that its eigenvalues are cheap to know."""
    block = expression(4000, 250)
    centred = block - block.mean(axis=0, dtype="f8")
    values = np.linalg.eigvalsh(centred.T @ centred)[::-1][:10] * 100 / (400_000 - 1)
    return np.tile(block, (100, 1)), values


@pytest.mark.parametrize(
    ("solver", "chunks"),
    [
        ("gram", (8000, 250)),
        ("tsqr", (8000, 250)),
        ("randomized", (8000, 250)),
        ("auto", (400_000, 5)),
    ],
)
def test_a_matrix_larger_than_the_budget(solver, chunks, tall, tmp_path):
    x, exact = tall
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks, compressors=None)
    options = json.dumps({"n_components": 10, "solver": solver, "memory": BUDGET})
    command = [sys.executable, "-c", MEASURE, tmp_path / "x.zarr", tmp_path / "o", options]
    planned, peak, expected_passes, passes, values = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(values, exact, rtol=1e-5)
    assert planned / 2 < peak <= BUDGET
    assert passes <= expected_passes + (2 if solver == "randomized" else 0)
