import subprocess
import sys
from pathlib import Path

import vastpca
from vastpca.runtime.processes import this_process
from vastpca.workflows.job import Scratch

KILLED_RUN = """
import os, pathlib, sys
from vastpca.workflows.job import Scratch
pathlib.Path(Scratch(sys.argv[1])()).write_text("a copy of the data")
os.kill(os.getpid(), 9)
"""


def test_a_later_run_clears_only_the_scratch_of_dead_runs(tmp_path):
    parent, table = tmp_path / "scratch", tmp_path / "x.csv"
    alive = Scratch(str(parent))
    elsewhere = Scratch(str(parent), owner=this_process() | {"host": "another-machine"})
    kept = {Path(scratch()).parent for scratch in (alive, elsewhere)}
    subprocess.run([sys.executable, "-c", KILLED_RUN, parent], check=False)
    assert len(list(parent.iterdir())) == 3
    table.write_text("id,a,b\nx,1,2\ny,3,5\nz,4,1\n")
    vastpca.fit(table, samples="rows", scratch=parent)
    assert set(parent.iterdir()) == kept
