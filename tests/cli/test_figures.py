import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import vastpca
from vastpca.cli.main import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    ids = [f"S{number}" for number in range(12)]
    values = np.random.default_rng(2).normal(size=(12, 3))
    frame = pd.DataFrame(values, ids, ["1,2-diol", "GATA3", "XBP1"])
    vastpca.fit(frame, n_components=1, output=folder / "one.zarr", quiet=True)
    vastpca.fit(frame, output=folder / "pca.zarr", quiet=True)
    pd.DataFrame({"id": ids, "arm": ["sham", "drug"] * 6}).to_csv(folder / "sheet.csv", index=False)
    return folder


def plot(folder, kind, output, *flags):
    return main(["plot", str(folder / "pca.zarr"), kind, "-o", str(output), *map(str, flags)])


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_the_suffix_picks_the_format_and_matplotlib_is_left_alone(folder, tmp_path, suffix, start):
    settings, figures = repr(matplotlib.rcParams), pyplot.get_fignums()
    assert plot(folder, "loadings", tmp_path / f"figure.{suffix}") == 0
    assert (tmp_path / f"figure.{suffix}").read_bytes().startswith(start)
    assert (repr(matplotlib.rcParams), pyplot.get_fignums()) == (settings, figures)


def test_size_and_dpi_give_the_pixels(folder, tmp_path):
    assert plot(folder, "scores", tmp_path / "figure.png", "--size", "4x3", "--dpi", 50) == 0
    assert pyplot.imread(tmp_path / "figure.png").shape[:2] == (150, 200)


def test_flags_reach_the_figure(folder, tmp_path):
    flags = ["--sheet", folder / "sheet.csv", "--color", "arm", "--components", "1,3"]
    flags += ["--features", "1,2-diol", "XBP1", "--labels", "S3,S4"]
    assert plot(folder, "biplot", tmp_path / "figure.svg", *flags) == 0
    svg = (tmp_path / "figure.svg").read_text()
    assert all(f">{word}" in svg for word in ("sham", "PC3 (", "1,2-diol", "XBP1", "S3", "S4"))
    assert ">GATA3" not in svg and ">S5" not in svg


@pytest.mark.parametrize(
    ("kind", "name", "flags", "message"),
    [
        ("scree", "figure.gif", [], "must end in .png, .svg or .pdf"),
        ("scree", "figure.png", ["--color", "arm"], "scree has no use for --color"),
        ("scores", "figure.png", ["--color", "arm"], "Give --sheet"),
    ],
)
def test_a_refusal_leaves_no_file(folder, tmp_path, capsys, kind, name, flags, message):
    assert plot(folder, kind, tmp_path / name, *flags) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_with_overwrite_and_never_if_it_is_an_input(folder, tmp_path):
    page, sheet = tmp_path / "report.html", folder / "sheet.csv"
    page.write_text("mine")
    report = ["report", str(folder / "one.zarr"), "--sheet", str(sheet), "-o"]
    assert main([*report, str(page)]) == 4
    assert page.read_text() == "mine"
    assert main([*report, str(sheet), "--overwrite"]) == 4
    assert main([*report, str(page), "--overwrite"]) == 0
    assert "<h1>PCA of 12 samples and 3 features</h1>" in page.read_text(encoding="utf-8")
