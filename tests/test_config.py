from pathlib import Path

import pytest

from vastpca.config import load_config, merged
from vastpca.errors import OptionError


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "job.toml").write_text(text)
        return load_config(tmp_path / "job.toml")

    return load


def test_paths_are_relative_to_the_file(load, tmp_path):
    inputs, options = load("""
        inputs = ["a/*.tsv", "s3://b/x.zarr", {path = "/b.h5", log = "log2", feature_sheet = "f"}]
        output = "~/pca.zarr"
        scheduler-file = "s.json"
        sample_labels = "meta/ids"
        features = ["TP53"]
        k = 3
        sheet = ["a.csv", "/b.csv"]
        scratch = "none"
        storage-option = {anon = true}
    """)
    assert inputs == [
        f"{tmp_path}/a/*.tsv",
        "s3://b/x.zarr",
        {"path": "/b.h5", "log": "log2", "feature_sheet": f"{tmp_path}/f"},
    ]
    assert options == {
        "output": f"{Path.home()}/pca.zarr",
        "scheduler_file": f"{tmp_path}/s.json",
        "sample_labels": "meta/ids",
        "features": ["TP53"],
        "n_components": 3,
        "sheet": [f"{tmp_path}/a.csv", "/b.csv"],
        "scratch": "none",
        "storage_options": {"anon": True},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scael = true", "job.toml: There is no option 'scael'. Did you mean 'scale'"),
        ("[solver]\ntol = 1e-3", "--solver is"),
        ("memory = 'lots'", "--memory is 'lots'"),
        ("top-variable = 1\ntop_variable = 2", "top_variable is set twice"),
        ("workers = 2\n[cluster]\nkind = 'slurm'", "exclude each other"),
        ("[[inputs]]\npath = 'a'\nscale = true", "'scale'.*above the first"),
        ("[[inputs]]\nlog = 'log2'", "table with path"),
        ("inputs = [1]", "must be a path"),
        ("scale = ", "not TOML.*"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(OptionError, match=message):
        load(text)


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(OptionError, match=r"typo\.toml: No such file"):
        load_config(tmp_path / "typo.toml")


def test_flags_win_also_over_their_rivals():
    config = {"n_components": 5, "cluster": {}, "scale": True, "seed": 1, "log": "log2"}
    given = {"variance": 0.9, "workers": 2, "scale": False, "seed": None}
    assert merged(config, given) == given | {"seed": 1, "log": "log2"}
