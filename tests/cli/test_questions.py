import io
import json

import numpy as np
import pandas as pd
import pytest
import zarr

import vastpca
from vastpca.cli.main import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A result in which the first 10 genes follow the arm, and one array is noisy."""
    folder, rng = tmp_path_factory.mktemp("questions"), np.random.default_rng(0)
    values = rng.standard_normal((40, 60))
    values[:20, :10] += 8
    values[33] += 4 * rng.standard_normal(60)
    samples, genes = [f"s{i}" for i in range(40)], ["=A1", *(f"g{i}" for i in range(1, 60))]
    vastpca.fit(pd.DataFrame(values, samples, genes), n_components=6, output=folder / "pca.zarr")
    sheet = pd.DataFrame(
        {"id": samples, "arm": np.repeat(["a", "b"], 20), "day": np.arange(40) // 10}
    )
    sheet[::-1].to_csv(folder / "sheet.csv", index=False)
    (folder / "sets.gmt").write_text(
        "\t".join(["planted", "", *genes[:10]]) + "\nother\t\tg20\tg30\tg40"
    )
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, code=0):
        command, *rest = line.split()
        assert main([command, "pca.zarr", *rest]) == code
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "columns", "rows", "printed"),
    [
        ("show", "component eigenvalue singular_value", 6, "gavish-donoho"),
        ("show --rules --fraction 0.99", "rule n_components note", 3, "needs more"),
        ("top", "component end rank feature loading", 120, "PC1 = 0.3"),
        ("top --components 2,PC3 -n 1", "component", 4, "PC3 = "),
        ("associate --sheet sheet.csv", "component variable r2 p q", 12, "partly"),
        ("associate --sheet sheet.csv --categorical day --confounding", "variable", 1, "fully"),
        ("top --components 2 PC3 -n 1", "component", 4, "PC3 = "),
        ("outliers", "sample t2 distance", 40, "1 of 40 samples stand out"),
        ("outliers --dominated", "component sample share", 1, "s33"),
        ("enrich --sets sets.gmt", "component set size", 12, "planted"),
        ("enrich --sets sets.gmt --activity", "sample planted other", 40, "of 40 rows"),
        ("phases --axis features", "feature phase amplitude", 60, "phase"),
        ("export", "sample PC1 PC2", 40, "s0"),
        ("export --table loadings", "feature PC1", 60, "=A1"),
    ],
)
def test_every_question_prints_and_writes(run, tmp_path, line, columns, rows, printed):
    assert printed in run(line).out
    run(f"{line} -o {tmp_path}/t.tsv")
    text = (tmp_path / "t.tsv").read_text()
    table = pd.read_csv(io.StringIO(text), sep="\t")
    assert " ".join(table.columns).startswith(columns)
    assert len(table) == rows
    assert "=A1" not in table.to_numpy(object)
    assert run(f"{line} -o -").out == text


def test_json(run):
    assert json.loads(run("show --json").out)["n_components"] == 6


def test_files_are_replaced_on_request_and_inputs_never(run, tmp_path):
    run(f"top -o {tmp_path}/t.csv")
    assert "--overwrite" in run(f"show -o {tmp_path}/t.csv", code=4).err
    run(f"show -o {tmp_path}/t.csv --overwrite")
    assert "eigenvalue" in pd.read_csv(tmp_path / "t.csv")
    assert "is an input" in run("associate --sheet sheet.csv -o sheet.csv --overwrite", code=4).err


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("top --components 7", 2, "PC1 to PC6"),
        ("associate -o t.tsv", 3, "Give annotations with --sheet"),
        ("export -o pca.zarr/t.tsv", 4, "part of the result"),
        ("report -o zarr.json", 2, "End -o in .html"),
        ("reconstruct -o data.h5ad", 4, "End --output in .zarr"),
        ("top --memory 1GB", 2, "--memory does nothing without --sample"),
        ("show --data x.csv", 2, "--data does nothing without --permutations"),
        ("show --json --rules", 2, "--rules does nothing with --json"),
        ("show --fraction 0.5 -o t.tsv", 2, "--fraction does nothing"),
        ("outliers --dominated --alpha 0.1", 2, "--alpha does nothing"),
        ("enrich --sets sets.gmt --activity --unsigned", 2, "--unsigned does nothing"),
        ("export --table loadings -o t.h5ad", 2, "Leave out --table"),
        ("top --label-by symbol", 2, "Fit again with --feature-sheet"),
        ("top -n 0", 2, "-n is 0"),
        ("outliers --alpha 5", 2, "--alpha"),
        ("associate --sheet sheet.csv --categorical days", 2, "Did you mean 'day'"),
        ("enrich --sets absent.gmt", 3, "does not exist"),
        ("export -o t.xls", 2, ".xlsx"),
    ],
)
def test_mistakes_get_one_message(run, line, code, message):
    assert message in run(line, code).err


def test_a_file_in_an_input_folder_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=np.eye(5))
    (tmp_path / "x.zarr/genes.tsv").write_text("mine")
    (tmp_path / "link").symlink_to("x.zarr")
    vastpca.fit("x.zarr", output="pca.zarr")
    for command in (["export", "pca.zarr"], ["project", "pca.zarr", "x.zarr"]):
        assert main([*command, "-o", "link/genes.tsv", "--overwrite"]) == 4
    assert (tmp_path / "x.zarr/genes.tsv").read_text() == "mine"
