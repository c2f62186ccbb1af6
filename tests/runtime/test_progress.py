import sys
from contextlib import closing

import pytest

from tests.cluster.rig import until
from vastpca.runtime import progress


@pytest.mark.parametrize("terminal", [False, True])
def test_a_job_that_ends_soon_shows_nothing(monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "_SILENCE", 3600)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with closing(progress.Progress()) as shown, shown.of_pass("means", 100) as advance:
        shown.say("starting")
        advance(100)
    assert capsys.readouterr().err == ""


def test_a_job_that_goes_on_shows_what_was_held_back(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SILENCE", 0.05)
    with closing(progress.Progress()) as shown:
        shown.say("waiting for workers")
        assert until(lambda: capsys.readouterr().err).startswith("waiting for workers")
