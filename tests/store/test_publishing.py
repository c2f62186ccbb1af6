import os
import pickle
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.store.records import begin, fill, publish, value_at
from vastpca.errors import OptionError, OutputError
from vastpca.runtime.processes import this_process
from vastpca.store.paths import StorePath
from vastpca.store.publishing import check

DEAD = this_process() | {"started": 0}
ELSEWHERE = this_process() | {"host": "another-machine"}


@pytest.fixture
def output(tmp_path):
    return tmp_path / "pca[1].zarr"


def test_replacing_needs_overwrite_and_leaves_nothing_else(output):
    publish(output, 1)
    with pytest.raises(OutputError, match="Add --overwrite"):
        begin(output)
    publish(output, 2, overwrite=True)
    assert value_at(output) == 2
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("kind", ["file", "folder", "zarr", "added to ours", "added deep"])
def test_what_others_wrote_is_never_replaced(output, kind):
    if kind.startswith("added"):
        publish(output, 1)
    elif kind == "zarr":
        zarr.open_group(output, mode="w")
    elif kind == "folder":
        output.mkdir()
    theirs = output if kind == "file" else output / "notes.txt"
    theirs = output / "scores/notes.txt" if kind == "added deep" else theirs
    theirs.write_text("mine")
    with pytest.raises(OutputError, match="vastpca did not write"):
        begin(output, overwrite=True)
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize("target", ["data/x.zarr", "data/x.zarr/pca", "data", "link/x.zarr/pca"])
@pytest.mark.parametrize("source", ["data/x.zarr", "link/x.zarr/", "data/*.zarr"])
def test_an_output_may_not_overlap_an_input(tmp_path, target, source):
    (tmp_path / "data/x.zarr").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with pytest.raises(OutputError, match="overlaps the input"):
        check(f"{tmp_path}/{target}", inputs=[f"{tmp_path}/{source}"], overwrite=True)
    check(f"{tmp_path}/data/x.zarr.pca", inputs=[f"{tmp_path}/{source}"], overwrite=False)


def test_an_unwritable_place_is_refused_and_absent_folders_are_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="not a writable folder"):
        begin(tmp_path / "file/deeper/pca.zarr")
    publish(tmp_path / "new/deeper/pca.zarr", 1)
    assert value_at(tmp_path / "new/deeper/pca.zarr") == 1


def test_a_link_is_followed_and_kept(tmp_path, output):
    publish(output, 1)
    (tmp_path / "latest").symlink_to(output)
    publish(tmp_path / "latest", 2, overwrite=True)
    assert (tmp_path / "latest").is_symlink()
    assert value_at(output) == 2


def test_the_slower_of_two_runs_does_not_replace_the_faster(output):
    slow = fill(begin(output), 1)
    publish(output, 2)
    with pytest.raises(OutputError, match="exists"):
        slow.publish()
    assert value_at(output) == 2


def test_publishing_twice_is_harmless(output):
    transaction = pickle.loads(pickle.dumps(fill(begin(output), 1)))
    transaction.publish()
    transaction.publish()
    assert value_at(output) == 1


def test_only_dead_leftovers_of_this_output_are_cleared(output):
    kept = [begin(output), begin(output, owner=ELSEWHERE), begin(f"{output}2", owner=DEAD)]
    released, dead = begin(output), begin(output, owner=DEAD)
    released.release()
    begin(output)
    assert all(transaction.folder.exists() for transaction in kept)
    assert not dead.folder.exists()
    assert not released.folder.exists()


@pytest.mark.parametrize("owner", [DEAD, ELSEWHERE])
def test_resume_finds_the_checkpoints(output, owner):
    identity, arrays = {"options": {"k": (1, 2)}}, [np.eye(3, dtype="f4"), np.array(7)] * 6
    begin(output, identity=identity, owner=owner).save_checkpoint("pass 1/gram", arrays)
    resumed = begin(output, identity=identity, resume=True)
    for found, saved in zip(resumed.load_checkpoint("pass 1/gram"), arrays, strict=True):
        np.testing.assert_array_equal(found, saved, strict=True)
    assert resumed.load_checkpoint("pass 2") is None


def test_resume_names_what_changed_and_keeps_the_run(output):
    old = {"options": {"scale": False, "seed": 0}, "inputs": {"/x.h5": {"size": 1}}}
    new = {"options": {"scale": True, "seed": 0}, "inputs": {"/x.h5": {"size": 2}}}
    stopped = begin(output, identity=old, owner=DEAD)
    with pytest.raises(OptionError, match=r"scale \(options\), /x.h5 \(inputs\) changed"):
        begin(output, identity=new, resume=True)
    assert begin(output, identity=old, resume=True) == stopped


def test_resume_starts_afresh_but_never_joins_a_live_run(output):
    begin(output, resume=True, identity={"seed": 0})
    with pytest.raises(OutputError, match=f"Process {os.getpid()} .* still writing"):
        begin(output, resume=True, identity={"seed": 0})


@pytest.mark.parametrize("keep", [0, 3, 200, None])
def test_a_torn_checkpoint_is_absent(output, keep):
    transaction = begin(output)
    transaction.save_checkpoint("a", [np.zeros(100)])
    (file,) = Path(transaction.work.location).iterdir()
    content = file.read_bytes()
    file.write_bytes(content[:500] + b"\x01" + content[501:] if keep is None else content[:keep])
    assert transaction.load_checkpoint("a") is None


def killed_at(step, action):
    """Run an action in a child that dies before its nth change to the disk. True if it did."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9)
        return code == 9
    changes = count()

    def die(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(changes) == step:
            os._exit(9)

    sys.addaudithook(die)
    try:
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_step_of_publishing_loses_nothing(output, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(StorePath, "exchange", lambda *_: False)
    publish(output, 1)
    seen = []
    for step in (*range(7), 25, 1000):
        transaction = fill(begin(output, overwrite=True, owner=DEAD), 2)
        killed = killed_at(step, transaction.publish)
        seen.append(value_at(output))
        begin(output, overwrite=True).discard()
        assert value_at(output) == seen[-1]
        publish(output, 1, overwrite=True)
    assert not killed
    assert list(dict.fromkeys(seen)) == [1, 2]
