import runpy
from pathlib import Path


def test_every_handoff_recovers_what_was_simulated():
    found = runpy.run_path(Path(__file__).parents[2] / "examples" / "handoffs.py")
    assert min(found[name] for name in ("agreement", "accuracy", "recovery", "trust")) > 0.9
    assert all(name.startswith("liver") for name in found["nearest"])
