from dataclasses import replace

import numpy as np
import pytest

import vastpca
from tests.lapack import assert_is_pca_of, expression, preprocessed
from vastpca.errors import AccuracyError
from vastpca.planning import cost

pytestmark = pytest.mark.usefixtures("small_blocks", "float32_first")


@pytest.fixture
def narrow_and_streamed(monkeypatch):
    """As if the data were far larger than memory."""
    monkeypatch.setattr("vastpca.planning.planner._WIDTHS", (16,))
    monkeypatch.setattr("vastpca.planning.cutting.kept_block_bytes", lambda *_: 10**15)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("elsewhere", [0, np.nan])
def test_a_component_that_the_sample_lacks(wide, scale, elsewhere, narrow_and_streamed):
    x = expression(4000, 200)
    x[:, :20] = 0 if wide else elsewhere
    x[:60, :20] = 40 * np.random.default_rng(1).standard_normal((60, 1))
    x = x.T if wide else x
    options = {"n_components": 6, "solver": "randomized", "scale": scale}
    assert vastpca.inspect(x, **options).plan.method.krylov.sampled
    assert_is_pca_of(vastpca.fit(x, **options), preprocessed(x, scale=scale))


def test_restarts_reach_the_tolerance(narrow_and_streamed):
    x = np.random.default_rng(0).standard_normal((900, 700))
    result = vastpca.fit(x, 20, solver="randomized")
    capacity = vastpca.inspect(x, 20, solver="randomized").plan.method.krylov.capacity
    assert 16 * result.passes > capacity
    assert_is_pca_of(result, preprocessed(x))


def test_a_flat_spectrum_soon_goes_to_gram(monkeypatch):
    monkeypatch.setattr("vastpca.planning.planner._KRYLOV_RISK", 0)
    monkeypatch.setattr(cost, "RATES", replace(cost.RATES, sweep=np.inf))  # Only arithmetic counts.
    monkeypatch.setattr("vastpca.planning.planner._WIDTHS", (16,))
    x = np.random.default_rng(0).standard_normal((3000, 300))
    assert vastpca.inspect(x, 5).plan.solver == "randomized"
    result = vastpca.fit(x, 5)
    assert (result.solver, result.passes < 8) == ("gram", True)
    assert_is_pca_of(result, preprocessed(x))


def test_running_out_of_steps_is_an_error(monkeypatch, narrow_and_streamed):
    monkeypatch.setattr("vastpca.solvers.randomized._MOST_STEPS", 3)
    with pytest.raises(AccuracyError, match=r"too flat\. Raise --tol"):
        vastpca.fit(np.random.default_rng(0).standard_normal((400, 300)), 5, solver="randomized")
