import subprocess
import sys
from pathlib import Path

import pytest

import vastpca
from tests.cluster.rig import until
from vastpca.errors import BudgetError
from vastpca.runtime.processes import this_process
from vastpca.workflows.job import Scratch

KILLED_RUN = """
import os, pathlib, sys
from vastpca.workflows.job import Scratch
pathlib.Path(Scratch(sys.argv[1])()).write_text("a copy of the data")
os.killpg(0, 9)
"""


def test_scratch_files_do_not_outlive_a_killed_run(tmp_path):
    command = [sys.executable, "-c", KILLED_RUN, tmp_path / "scratch"]
    assert subprocess.run(command, start_new_session=True, check=False).returncode == -9
    until(lambda: not list((tmp_path / "scratch").iterdir()))


def test_a_later_run_clears_only_the_scratch_of_dead_runs(tmp_path):
    parent, table = tmp_path / "scratch", tmp_path / "x.csv"
    alive = Scratch(str(parent))
    elsewhere = Scratch(str(parent), owner=this_process() | {"host": "another-machine"})
    kept = {Path(scratch()).parent for scratch in (alive, elsewhere)}
    Scratch(str(parent), owner=this_process() | {"pid": 1, "started": 0})()
    assert len(list(parent.iterdir())) == 3
    table.write_text("id,a,b\nx,1,2\ny,3,5\nz,4,1\n")
    vastpca.fit(table, samples="rows", scratch=parent)
    assert set(parent.iterdir()) == kept
    alive.remove()


def test_a_job_without_scratch_says_what_it_needs():
    with pytest.raises(BudgetError, match="Give a --scratch folder"):
        Scratch(None, allowed=False)()
