import tarfile
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import vastpca
from tests.store.test_publishing import killed_at
from vastpca.cli.main import main
from vastpca.errors import InputError, OptionError, OutputError
from vastpca.store.result import open_store
from vastpca.workflows import writing

GENES = [f"g{number}" for number in range(9)]


@pytest.fixture(autouse=True)
def studies(tmp_path, monkeypatch):
    """Three studies with the same genes in different orders, and chunks of a few rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(writing, "CHUNK_SIDE", 5)
    rng, frames = np.random.default_rng(0), {}
    for name, n in zip("abc", (13, 6, 9), strict=True):
        ids = pd.Index([f"{name}{number}" for number in range(n)], name="sample")
        frames[name] = pd.DataFrame(np.round(2 ** rng.normal(9, 2, (n, 9))) + 0.5, ids, GENES)
        frames[name][GENES if name == "a" else rng.permutation(GENES)].to_csv(f"{name}.csv")
        pd.DataFrame({"tissue": "liver", f"only_{name}": 1.5}, ids).to_csv(f"{name}.sheet")
    return frames


def convert(data, output="d.zarr", **options):
    return vastpca.convert(data, output, quiet=True, **options)


def assert_holds(expected, output="d.zarr"):
    found = xarray.open_zarr(output).X.to_pandas()
    assert (list(found.index), list(found.columns)) == (list(expected.index), list(expected))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("output", ["d.zarr", "memory://append/d[1].zarr"])
def test_appending_gives_what_one_conversion_would_without_the_old_inputs(studies, output):
    for name in "abc":
        options = {"log": "log2", "normalize": 100} if name == "a" else {}
        convert(f"{name}.csv", output, sheet=f"{name}.sheet", append=True, **options)
        Path(f"{name}.csv").unlink()
    whole = pd.concat(studies.values())
    expected = np.log2(100 * whole.div(whole.sum(axis=1), axis=0))
    assert_holds(expected, output)
    result = vastpca.fit(output, 2, quiet=True)
    assert list(result.sheet["file"]) == [f"{name[0]}.csv" for name in whole.index]
    assert list(result.sheet["only_b"].dropna().index) == list(studies["b"].index)
    assert set(result.sheet["tissue"]) == {"liver"}
    np.testing.assert_allclose(result.project(studies["c"]), result.scores[-9:], atol=1e-4)


def test_full_chunks_are_neither_read_nor_copied(studies):
    convert("a.csv")
    chunk = Path("d.zarr/X/c.0.0")
    content = chunk.read_bytes()
    chunk.write_bytes(bytes(len(content)))
    inode = chunk.stat().st_ino
    assert main(["convert", "b.csv", "c.csv", "-o", "d.zarr", "--append"]) == 0
    assert chunk.stat().st_ino == inode
    chunk.write_bytes(content)
    assert_holds(pd.concat(studies.values()))


def test_the_same_command_adds_only_what_is_new(studies):
    Path("c.csv").rename("c.later")
    convert("*.csv", log="log2", append=True)
    Path("c.later").rename("c.csv")
    assert [part.n_samples for part in convert("*.csv", log="log2", append=True).inputs] == [9]
    assert "Inputs already in the store (3)" in repr(convert("*.csv", append=True))
    assert_holds(np.log2(pd.concat(studies.values())))
    (2 * studies["b"]).to_csv("b.csv")
    with pytest.raises(InputError, match=r"b\.csv is in the store, and has changed"):
        convert("*.csv", append=True)


@pytest.mark.parametrize(("join", "pandas_join"), [("union", "outer"), ("intersection", "inner")])
def test_stored_features_go_or_come_only_on_request(studies, join, pandas_join):
    other = studies["b"].rename(columns={"g4": "new"})
    convert("a.csv")
    with pytest.raises(InputError, match=f"lack 1 of the store's features .g4.*--join {join}"):
        convert(other, append=True)
    convert(other, append=True, join=join)
    expected = pd.concat([studies["a"], other], join=pandas_join)
    assert_holds(expected)
    convert("c.csv", append=True, join=join)
    assert_holds(pd.concat([expected, studies["c"]], join=pandas_join))


def test_the_type_widens_and_positions_go_on_counting():
    first, second = np.arange(60, dtype="i2").reshape(12, 5), np.full((2, 5), 20.5)
    convert(first)
    assert convert(second, append=True).dtype == "float64"
    assert_holds(pd.DataFrame(np.vstack([first, second])))
    assert open_store("d.zarr").sheet["file"].nunique() == 2


def test_what_would_spoil_the_store_is_refused(studies):
    convert("a.csv", log="log2")
    with pytest.raises(InputError, match=r"has the samples a0, a1.* already"):
        convert(studies["a"], append=True)
    with pytest.raises(OptionError, match="written with no --normalize"):
        convert("b.csv", append=True, normalize=10)
    with pytest.raises(OptionError, match="exclude each other"):
        convert("b.csv", append=True, overwrite=True)
    with pytest.raises(InputError, match="scale"):
        convert(np.log2(studies["b"]), append=True)
    assert_holds(np.log2(studies["a"]))
    convert(np.log2(studies["b"]), append=True, log="none")
    assert_holds(np.log2(pd.concat([studies["a"], studies["b"]])))
    vastpca.fit("a.csv", 2, output="pca.zarr", quiet=True).reconstruct(1, "smooth.zarr")
    for output in ("pca.zarr", "smooth.zarr"):
        with pytest.raises(OutputError, match="convert did not write"):
            convert("b.csv", output, append=True)


def test_the_slower_of_two_appends_does_not_drop_the_other(studies, monkeypatch):
    convert("a.csv")
    write, calls = writing.write_record, count()

    def overtaken(*args):
        if not next(calls):
            convert("c.csv", append=True)
        write(*args)

    monkeypatch.setattr(writing, "write_record", overtaken)
    with pytest.raises(InputError, match="was replaced"):
        convert("b.csv", append=True)
    assert_holds(pd.concat([studies["a"], studies["c"]]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_leaves_the_store_as_it_was_or_complete(studies):
    both, lengths = pd.concat([studies["a"], studies["b"]]), set()
    for step in (2, 12, 30, 1000):
        convert("a.csv", overwrite=True)
        killed = killed_at(step, lambda: convert("b.csv", append=True, threads=1))
        lengths.add(length := len(open_store("d.zarr").samples))
        assert_holds(both[:length])
        if not killed:
            break
    assert lengths == {13, 19}
    assert not list(Path().glob(".d.zarr*/*/X"))


def test_new_samples_get_the_stored_selection_and_feature_sheet(studies):
    symbols = pd.DataFrame({"symbol": [f"S{gene}" for gene in GENES]}, pd.Index(GENES, name="id"))
    symbols.to_csv("genes.txt")
    options = {"feature_sheet": "genes.txt", "match_by": "symbol", "where": "tissue == 'liver'"}
    convert("a.csv", sheet="a.sheet", log="log2", top_variable=4, **options)
    Path("b.sheet").write_text("sample,tissue\nb0,lung\nb1,liver\nb2,liver\n")
    convert("b.csv", sheet="b.sheet", feature_sheet="genes.txt", append=True)
    whole = np.log2(pd.concat([studies["a"], studies["b"][1:3]])).add_prefix("S")
    assert_holds(whole[sorted(whole[:13].var().nlargest(4).index)])


def test_a_store_of_format_1_grows_and_a_projection_of_it_opens():
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall("old", filter="data")
    before = xarray.open_zarr("old/converted.zarr").X.to_pandas()
    more = pd.read_csv("old/new.csv", index_col=0).add_prefix("more-", axis=0)
    convert(more, "old/converted.zarr", append=True)
    assert_holds(pd.concat([before, np.log2(more)]), "old/converted.zarr")
    projected = vastpca.open_result("old/projected.zarr")
    expected = vastpca.open_result("old/log2.zarr").project("old/new.csv")
    np.testing.assert_allclose(projected.scores, expected, atol=1e-5)
    assert list(projected.sheet["tissue"]) == ["liver", "lung"] * 3
    with pytest.raises(InputError, match="but no loadings"):
        _ = projected.loadings


def test_measured_conditions_apply_and_a_new_file_is_a_new_batch(studies):
    shifted = 1.5 * studies["c"]
    shifted.iloc[0, 1:] = np.nan
    shifted.to_csv("c.csv")
    convert(["a.csv", "b.csv"], log="log2", batch="file", where="missing < 0.5")
    convert("c.csv", append=True)
    found = xarray.open_zarr("d.zarr").X.to_pandas()
    assert list(found.index[19:]) == list(studies["c"].index[1:])
    np.testing.assert_allclose(found[19:].mean(), found[:19].mean(), atol=1e-3)
    assert open_store("d.zarr").sheet["missing"].notna().all()
