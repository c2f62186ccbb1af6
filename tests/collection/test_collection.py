import pickle
import resource
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vastpca
from tests.sources.strict import dense
from vastpca.collection import scales
from vastpca.collection.annotations import MAX_ANNOTATIONS
from vastpca.collection.inputs import resolve_inputs
from vastpca.collection.open import open_dataset
from vastpca.errors import InputError, OptionError
from vastpca.options import Options
from vastpca.workflows.job import Scratch

GENES = [f"g{number}" for number in range(8)]


def study(name, genes=GENES, n=3):
    values = np.random.default_rng(list(name.encode())).normal(8, 1, (n, len(genes))).round(3)
    return pd.DataFrame(values, [f"{name}{number}" for number in range(n)], genes)


def matrix(dataset):
    return pd.DataFrame(dense(dataset.source), dataset.samples, dataset.features)


def assert_same(dataset, frame):
    assert list(dataset.samples) == list(frame.index)
    assert list(dataset.features) == list(frame.columns)
    assert_allclose(dense(dataset.source), frame.to_numpy(float))


@pytest.mark.parametrize(
    ("name", "variant", "options"),
    [
        ("GPL6244", "centred", {}),
        ("GPL6244", "centred_scaled", {"scale": True}),
        ("GPL1914", "centred", {"missing": "drop", "samples": "columns"}),
        ("GPL1914", "centred_scaled", {"missing": "drop", "scale": True, "samples": "columns"}),
        ("GPL1914", "mean_imputed_centred", {"samples": "columns"}),
    ],
)
def test_public_collections_give_the_values_of_r(data, expected, name, variant, options):
    collection = expected["collections"][name]
    reference = collection["pca"][variant]
    result = vastpca.fit([data / file for file in collection["files"]], 10, quiet=True, **options)
    assert result.scores.index[[0, -1]].tolist() == [
        collection["first_sample"],
        collection["last_sample"],
    ]
    assert len(result.loadings) == reference["n_features_used"]
    assert_allclose(result.explained_variance, reference["explained_variance"], rtol=1e-5)
    assert_allclose(result.explained_variance_ratio, reference["explained_variance_ratio"], 1e-5)
    assert result.loadings["PC1"].idxmax() == reference["pc1_top_feature"]
    assert_allclose(result.scores["PC1"][:5], reference["pc1_scores_first5"], rtol=1e-4)


class TestInputs:
    def test_a_manifest_has_settings_globs_and_paths_relative_to_it(self, tmp_path, saved):
        a, b, c = (saved(f"{name}.csv", study(name)) for name in "abc")
        (tmp_path / "files.tsv").write_text("path\tlog\tsamples\nc.csv\tlog2\t\n[ab].csv\t\trows\n")
        options = Options.of(manifest=tmp_path / "files.tsv")
        inputs = resolve_inputs(None, options)
        assert [given.as_json() for given in inputs] == [
            {"path": c, "log": "log2"},
            {"path": a, "samples": "rows"},
            {"path": b, "samples": "rows"},
        ]
        assert resolve_inputs(inputs, options) == inputs

    def test_the_folder_of_a_manifest_is_no_pattern(self, tmp_path):
        for folder in ("run[1]", "run1"):
            (tmp_path / folder).mkdir()
            np.save(tmp_path / folder / "x.npy", np.eye(2))
        (tmp_path / "run[1]/files.csv").write_text("path\n*.npy\n")
        (given,) = resolve_inputs(None, Options.of(manifest=tmp_path / "run[1]/files.csv"))
        assert given.item == str(tmp_path / "run[1]/x.npy")

    def test_a_nested_list_is_one_matrix(self, opened):
        assert_array_equal(dense(opened([[1, 2], [3, None]]).source), [[1, 2], [3, np.nan]])

    @pytest.mark.parametrize(
        ("given", "error", "message"),
        [
            ([], OptionError, "no input"),
            ([[1, 2], [3]], InputError, "all of one length"),
            ([{"file": "a.csv"}], OptionError, "needs path"),
            ([{"path": "a.csv", "log": "log10"}], OptionError, "log10.*log2p1"),
            (np.zeros((0, 3)), InputError, "empty"),
        ],
    )
    def test_refusals(self, opened, given, error, message):
        with pytest.raises(error, match=message):
            opened(given)

    def test_a_file_given_twice_is_refused(self, tmp_path, opened):
        np.save(tmp_path / "a.npy", np.eye(3))
        with pytest.raises(InputError, match="given twice"):
            opened([tmp_path / "a.npy", tmp_path / "*.npy"])


class TestOrientation:
    def test_a_labelled_file_with_no_evidence_prints_both_commands(self, opened, saved):
        path = saved("a.csv", study("a").T)
        with pytest.raises(InputError) as refusal:
            opened(path)
        assert f"vastpca fit {path} --samples rows     # 8 samples: 'g0'" in str(refusal.value)
        assert f"vastpca fit {path} --samples columns  # 3 samples: 'a0'" in str(refusal.value)

    def test_the_sheet_orients_one_file_and_its_features_the_others(self, opened, saved):
        a, b, c = study("a"), study("b", GENES[::-1]), study("c")
        files = [saved("b.csv", b), saved("a.csv", a.T), saved("c.csv", c.T)]
        dataset = opened(files, sheet=pd.DataFrame({"age": [1, 2, 3]}, a.index))
        assert_same(dataset, pd.concat([b, a, c]))
        assert [part.samples for part in dataset.parts] == ["rows", "columns", "columns"]
        assert "in the sheet" in dataset.parts[1].evidence
        assert "features of other files" in dataset.parts[2].evidence

    def test_numeric_probe_ids_that_match_the_sheet_by_chance_do_not_decide(self, opened, saved):
        a = study("a", [str(number) for number in range(100)])
        sheet = pd.DataFrame({"id": [f"a{n}" for n in range(20)], "age": range(30, 50)})
        assert_same(opened(saved("a.csv", a.T), sheet=sheet), a)

    def test_a_files_own_setting_wins_over_the_flag(self, opened, saved):
        a, b = study("a"), study("b")
        files = [saved("a.csv", a.T), {"path": saved("b.csv", b), "samples": "rows"}]
        assert_same(opened(files, samples="columns"), pd.concat([a, b]))


class TestJoining:
    @pytest.mark.parametrize(("join", "how"), [("intersection", "inner"), ("union", "outer")])
    def test_any_collection_equals_a_pandas_join(self, opened, join, how):
        for seed in range(10):
            rng = np.random.default_rng(seed)
            orders = (rng.permutation(GENES)[: rng.integers(6, 9)] for _ in range(3))
            frames = [study(name, genes) for name, genes in zip("abc", orders, strict=True)]
            assert_same(opened(frames, join=join), pd.concat(frames, join=how))

    def test_what_is_left_out_is_counted(self, opened):
        dataset = opened([study("a", GENES[:6]), study("b", GENES[1:])])
        assert "5 features are in every file. The other 3 were left out" in dataset.notes[0]
        assert "6 features (5 kept)" in str(dataset.parts[0])

    @pytest.mark.parametrize("join", ["intersection", "union"])
    def test_a_file_with_no_common_feature_is_named(self, opened, saved, join):
        frames = {"a": study("a"), "odd": study("o", list("xyz")), "c": study("c", GENES[1:])}
        files = [saved(f"{name}.csv", frame) for name, frame in frames.items()]
        with pytest.raises(InputError, match=r"No feature is common to \S*odd.csv.*x, y, z"):
            opened(files, samples="rows", join=join)

    def test_unlabelled_inputs_stack_only_with_their_like(self, opened):
        dataset = opened([np.eye(3), np.ones((2, 3))])
        assert list(dataset.samples) == list(range(5))
        assert "matched by position" in dataset.notes[0]
        assert dataset.sheet["file"].nunique() == 2
        with pytest.raises(InputError, match=r"3 features and .* has 4"):
            opened([np.eye(3), np.eye(4)])
        with pytest.raises(InputError, match="no feature ids"):
            opened([study("a"), np.eye(8)])

    def test_repeated_sample_ids_name_their_files(self, opened, saved):
        files = [saved(f"{n}.csv", study(name)) for n, name in enumerate("aba")]
        with pytest.raises(InputError, match=r"'a0', 'a1', 'a2' .*0\.csv, \S*2\.csv"):
            opened(files, samples="rows")

    def test_sparse_and_dense_files_join_without_densifying(self, opened):
        cells = study("a", n=60).round().where(lambda values: values > 9, 0)
        counts = anndata.AnnData(cells)
        counts.X = sparse.csc_matrix(counts.X)
        bulk = study("b", [*GENES[:0:-1], "new"]).round()
        dataset = opened([counts, bulk], join="union")
        assert dataset.source.density < 0.5
        assert_same(dataset, pd.concat([cells, bulk]))


class TestRepeatedFeatures:
    A = pd.DataFrame([[1, 5, 2], [2, 6, 9], [3, 7, np.nan]], ["a0", "a1", "a2"], list("xyx"))
    B = pd.DataFrame([[4.0, 8]], ["b0"], list("yx"))

    def test_they_are_fine_in_one_file_and_need_a_rule_across_files(self, opened):
        assert list(opened(self.A).features) == list("xyx")
        assert list(opened([self.A, self.B[["y"]]]).features) == ["y"]
        with pytest.raises(InputError, match=r"repeats the feature ids x.*--duplicates"):
            opened([self.A, self.B])

    @pytest.mark.parametrize(
        ("rule", "x"),
        [("mean", [1.5, 5.5, 3]), ("first", [1, 2, 3]), ("most-variable", [2, 9, np.nan])],
    )
    def test_rules(self, opened, rule, x):
        merged = pd.DataFrame({"x": x, "y": [5, 6, 7]}, self.A.index)
        other = self.B.assign(z=1.0)
        assert_same(opened(self.A, duplicates=rule), merged)
        assert_same(
            opened([other, self.A], duplicates=rule, join="union"), pd.concat([other, merged])
        )

    def test_files_of_one_platform_keep_the_same_probe(self, opened):
        a = pd.DataFrame([[0, 1], [2, 2]], ["a0", "a1"], list("xx"))
        b = pd.DataFrame([[1, 0], [1, 20]], ["b0", "b1"], list("xx"))
        assert matrix(opened([a, b], duplicates="most-variable"))["x"].tolist() == [1, 2, 0, 20]


class TestScales:
    @pytest.fixture
    def files(self, saved):
        return saved("logged.csv", study("a")), saved("raw.csv", 2 ** study("b"))

    @pytest.mark.parametrize(
        ("own", "log"), [((None, None), None), (("none", None), None), ((None, "log2"), "log2")]
    )
    def test_logged_beside_raw_stops_and_names_both(self, opened, files, own, log):
        inputs = [{"path": path, "log": name} for path, name in zip(files, own, strict=True)]
        with pytest.raises(InputError, match=r"look raw: \S*raw.csv.*look logged: \S*logged.csv"):
            opened(inputs, samples="rows", log=log)

    @pytest.mark.parametrize(("own", "log"), [((None, "log2"), None), (("none", None), "log2")])
    def test_a_files_own_log_resolves_it(self, files, own, log):
        inputs = [{"path": path, "log": name} for path, name in zip(files, own, strict=True)]
        result = vastpca.fit(inputs, 3, samples="rows", log=log, quiet=True)
        spectrum = np.linalg.eigvalsh(pd.concat([study("a"), study("b")]).cov())[::-1]
        assert_allclose(result.explained_variance, spectrum[:3], rtol=1e-6)

    def test_none_takes_a_file_as_it_is(self, opened, files):
        dataset = opened([files[0], {"path": files[1], "log": "none"}], samples="rows")
        assert dataset.logs.tolist() == [""] * 3 + ["none"] * 3

    def test_the_manifest_that_the_refusal_asks_for_settles_it(self, tmp_path, opened, files):
        with pytest.raises(InputError, match="columns path and log"):
            opened(list(files), samples="rows")
        (tmp_path / "files.csv").write_text("path,log\nlogged.csv,none\nraw.csv,log2\n")
        result = vastpca.fit(None, 2, manifest=tmp_path / "files.csv", samples="rows", quiet=True)
        assert_allclose(result.mean, pd.concat([study("a"), study("b")]).mean())

    @pytest.mark.parametrize("blank", [0, np.nan])
    def test_blank_samples_do_not_hide_the_scale(self, opened, blank):
        raw = 2 ** study("b", n=40)
        raw.iloc[:5] = raw.iloc[15:25] = raw.iloc[-5:] = blank
        with pytest.raises(InputError, match="different scales"):
            opened([study("a").to_numpy(), raw.to_numpy()])

    def test_large_chunks_are_checked_too(self, tmp_path, monkeypatch):
        monkeypatch.setattr(scales, "_CHEAP_BYTES", 100)
        logged = study("a", n=40).to_numpy()
        zarr.create_array(tmp_path / "raw.zarr", data=2**logged, chunks=logged.shape)
        result = vastpca.fit(logged, 2, quiet=True)
        with pytest.raises(InputError, match="--log log2"):
            result.project(tmp_path / "raw.zarr")
        assert_allclose(result.project(tmp_path / "raw.zarr", log="log2"), result.scores, atol=1e-9)

    def test_log10_beside_log2_stops(self, opened):
        files = [study("a", n=20) + 2, (study("b", n=20) + 2) * np.log10(2)]
        with pytest.raises(InputError, match=r"log10.*--normalize quantile"):
            opened(files)
        assert len(opened(files, normalize="quantile").samples) == 40

    def test_counts_of_different_depths_are_one_scale(self, opened):
        assert opened([study("a").round(), (1000 * study("b")).round()]).source.shape == (6, 8)


class TestSheet:
    def test_annotations_file_and_sheet_are_one_table(self, opened, saved):
        a = study("a").assign(tissue="liver", sex="f")
        b = study("b").assign(tissue="lung")
        sheet = pd.DataFrame({"id": ["b1", "a0", "zz"], "sex": ["m", "m", "f"]})
        dataset = opened([a, b, saved("c.csv", study("c"))], sheet=sheet, where="sample != 'a2'")
        table = dataset.sheet.astype(object).fillna("-")
        assert table.loc["a0", ["sex", "tissue"]].tolist() == ["m", "liver"]
        assert table.loc["a1", "sex"] == "f"
        assert table.loc["c0"].to_dict() == {"sex": "-", "tissue": "-", "file": "c.csv"}
        assert dataset.part_index.tolist() == [0, 0, 1, 1, 1, 2, 2, 2]
        assert any("zz" in note for note in dataset.notes)

    def test_columns_and_groups_that_files_spell_differently_are_one(self, opened):
        a, b = (
            study("a").assign(Tissue="liver"),
            study("b").assign(tissue=["Liver", "lung", "lung"]),
        )
        sheet = opened([a, b]).sheet
        assert list(sheet) == ["Tissue", "file"]
        assert sheet["Tissue"].tolist() == ["liver"] * 4 + ["lung"] * 2

    def test_converted_stores_keep_their_files_apart(self, tmp_path, opened, saved):
        stores = []
        for store, names in (("x.zarr", "ab"), ("y.zarr", "cd")):
            files = [
                saved(f"{n}.csv", study(name))
                for n, name in zip("1" + store[0], names, strict=True)
            ]
            stores.append(vastpca.convert(files, tmp_path / store, samples="rows", quiet=True))
        files = opened([*stores, saved("e.csv", study("e"))]).sheet["file"]
        assert files.tolist()[::3] == ["x.zarr/1.csv", "x.csv", "y.zarr/1.csv", "y.csv", "e.csv"]

    def test_annotations_that_each_study_invents_are_limited(self, opened):
        own = [{f"{name}{n}": "text" for n in range(80)} for name in "abc"]
        frames = [
            study(s).join(pd.DataFrame(o, study(s).index)) for s, o in zip("abc", own, strict=True)
        ]
        dataset = opened(frames)
        assert len(dataset.sheet.columns) == MAX_ANNOTATIONS + 1
        assert any("40 rarest annotations" in note for note in dataset.notes)


def test_a_file_that_says_it_is_logged_is_not_logged_again(tmp_path):
    logged, counts = np.log1p(study("a").round()), study("b").round()
    anndata.AnnData(logged, uns={"log1p": {}}).write_h5ad(tmp_path / "a.h5ad")
    counts.to_csv(tmp_path / "b.csv")
    files = [tmp_path / "a.h5ad", tmp_path / "b.csv"]
    with pytest.raises(InputError, match=r"a\.h5ad.*Leave out --log"):
        vastpca.fit(files[0], log="log1p")
    with pytest.raises(InputError, match="different scales"):
        vastpca.fit(files)
    with pytest.raises(InputError, match=r"--manifest, with the log setting none"):
        vastpca.fit(files, log="log1p")
    result = vastpca.fit([{"path": files[0], "log": "none"}, files[1]], log="log1p", quiet=True)
    assert_allclose(result.mean, pd.concat([logged, np.log1p(counts)]).mean())
    with pytest.raises(InputError, match="--log none"):
        result.project(files[0].rename(tmp_path / "c.h5ad"))
    assert_allclose(result.project(tmp_path / "c.h5ad", log="none"), result.scores[:3], atol=1e-9)


@pytest.mark.parametrize(
    ("frames", "remedy", "option", "expected"),
    [
        (
            [study("a"), study("a") + 1],
            "--prefix-ids",
            {"prefix_ids": True},
            pd.concat([study("a"), study("a") + 1]),
        ),
        (
            [study("a", list("xxy")), study("b", list("xy"))],
            "--duplicates mean, first",
            {"duplicates": "first"},
            pd.concat([study("a", list("xxy")).iloc[:, [0, 2]], study("b", list("xy"))]),
        ),
        (
            [study("a", list("xy")), study("b", list("vu"))],
            "--feature-sheet, and --match-by",
            {
                "feature_sheet": pd.DataFrame({"gene": list("xyxy")}, list("xyuv")),
                "match_by": "gene",
            },
            pd.concat([study("a", list("xy")), study("b", list("yx"))]),
        ),
    ],
)
def test_following_a_remedy_gives_the_right_matrix(opened, frames, remedy, option, expected):
    with pytest.raises(InputError, match=remedy):
        opened(frames)
    assert_allclose(dense(opened(frames, **option).source), expected)


def test_fields_are_joined_by_their_coordinates(opened):
    axes = {"time": range(6), "lat": [0.0, 20.0], "lon": [0.0, 20.0, 40.0]}
    field = xr.DataArray(np.random.default_rng(0).normal(size=(6, 2, 3)), axes, list(axes))
    dataset = opened([field[:3], field[3:, ::-1].transpose("time", "lon", "lat")])
    assert_allclose(dense(dataset.source), field.to_numpy().reshape(6, -1))
    assert dataset.grid == ("lat", "lon")
    assert dataset.feature_sheet["lat"].tolist() == [0, 0, 0, 20, 20, 20]
    bare = field.drop_vars(["lat", "lon"])
    with pytest.raises(InputError, match="same order of dimensions"):
        opened([bare[:3], bare[3:].transpose("time", "lon", "lat")])


def test_thousands_of_files_need_few_handles(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 6)) * np.arange(1, 7)
    for number, row in enumerate(values):
        np.save(tmp_path / f"{number:04}.npy", row[None])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 64, limits[1]))
    try:
        result = vastpca.fit(tmp_path / "*.npy", quiet=True, threads=2)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_allclose(result.explained_variance, np.linalg.eigvalsh(np.cov(values.T))[::-1])


def test_the_files_of_a_collection_are_not_held_in_memory(tmp_path, saved):
    genes = [f"g{number}" for number in range(500)]
    files = [saved(f"{name}.csv", study(name, genes, 10).T) for name in "abcdef"]
    options, scratch = Options.of(samples="columns"), Scratch(str(tmp_path), "s")
    dataset = open_dataset(files, options, scratch, memory=2_000_000, threads=2)
    assert len(pickle.dumps(replace(dataset, sheet=None))) < 500 * 10 * 8
