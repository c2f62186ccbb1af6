import importlib.util
import pickle
import sys

import pytest

from vastpca.kernels.jit.compiler import _digest_of_sources

SOURCE = """
from vastpca.kernels.jit.compiler import kernel

@kernel
def twice(x):
    return 2 * x
"""


@pytest.fixture
def twice(tmp_path, monkeypatch):
    """Loads the function afresh, as another process would. Its cache is filled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "loops.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
        monkeypatch.setitem(sys.modules, "loops", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.twice

    assert load()(1) == 2
    return load


def is_cached(function, value):
    assert function(value) == 2 * value
    return bool(function.stats.cache_hits)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:2000] + bytes([content[2000] ^ 1]) + content[2001:],
        lambda content: pickle.dumps(pickle.Pickler).replace(b"Pickler", b"Renamed"),
    ],
    ids=["emptied", "cut", "one bit", "outdated"],
)
def test_a_damaged_cache_costs_one_compilation(twice, tmp_path, damage):
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_cached(twice(), 3) for _ in range(2)] == [False, True]


def test_a_cache_that_cannot_be_written_costs_a_compilation_each_time(twice, tmp_path):
    (file,) = tmp_path.rglob("*.nbc")
    file.unlink()
    file.mkdir()
    assert not is_cached(twice(), 3)
    assert list(file.parent.iterdir()) == [file]


def test_processes_share_no_file_between_signatures(twice, tmp_path):
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.nb?")}
    assert not is_cached(twice(), 0.25)
    assert before == {file: file.read_bytes() for file in before}
    assert is_cached(twice(), 0.25)
    assert is_cached(twice(), 3)


def test_a_change_to_a_neighbouring_source_renews_the_code(twice, tmp_path):
    (tmp_path / "constants.py").write_text("WIDTH = 16")
    _digest_of_sources.cache_clear()
    assert not is_cached(twice(), 3)
