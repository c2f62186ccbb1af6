"""Every public file and collection, in every variant, against R's or LAPACK's values."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import vastpca
from vastpca.errors import InputError

VARIANTS = {
    "centred": {"missing": "drop"},
    "centred_scaled": {"missing": "drop", "scale": True},
    "mean_imputed_centred": {},
    "log2p1_centred": {"log": "log2p1"},
    "cp10k_log1p_centred": {"normalize": 10_000, "log": "log1p"},
}
SINGLE_CELL = ("anndata/", "tenx/")


def cases():
    folder = os.environ.get("VASTPCA_TEST_DATA")
    listed = json.loads(Path(folder, "expected.json").read_text()) if folder else {}
    for name, entry in (listed.get("files", {}) | listed.get("collections", {})).items():
        for variant in VARIANTS:
            if isinstance(entry["pca"], dict) and variant in entry["pca"]:
                on_cluster = name.startswith((*SINGLE_CELL, "gct/"))
                for scheduler in ("threads", "cluster")[: 1 + on_cluster]:
                    yield pytest.param(
                        name, entry, variant, scheduler, id=f"{name}-{variant}-{scheduler}"
                    )


def needed_options(name, entry):
    """Only what the file itself cannot say."""
    if name.startswith(("tables/", "bioconductor/", "GPL1914")):
        return {"samples": "rows" if entry["orientation"].startswith("samples") else "columns"}
    if name.startswith("matlab/") or "multiple_genomes" in name:
        return {"dataset": entry.get("genome") or entry["matrix"]}
    return {}


@pytest.mark.parametrize(("name", "entry", "variant", "scheduler"), list(cases()))
def test_reference_values(name, entry, variant, scheduler, data, request):
    reference = entry["pca"][variant]
    result = vastpca.fit(
        [data / file for file in entry.get("files", [name])],
        len(reference["explained_variance"]),
        client=request.getfixturevalue("client") if scheduler == "cluster" else None,
        **VARIANTS[variant] | needed_options(name, entry),
    )
    ends = [entry["first_sample"], entry["last_sample"]]
    loadings, samples = result.loadings, result.samples
    if name.startswith("netcdf/"):  # The reference counts positions, and our ids are coordinates.
        everywhere = vastpca.inspect(data / name).dataset
        loadings = loadings.set_axis(everywhere.features.get_indexer(loadings.index))
        samples = everywhere.samples.get_indexer(samples)
    assert [str(label) for label in samples[[0, -1]]] == ends
    for array in ("explained_variance", "explained_variance_ratio"):
        floor = 1e-12 * reference[array][0]
        np.testing.assert_allclose(getattr(result, array), reference[array], 1e-5, floor)
    if "pc1_scores_first5" in reference:
        scores = np.array(reference["pc1_scores_first5"])
        np.testing.assert_allclose(result.scores["PC1"][:5], scores, atol=1e-5 * abs(scores).max())
        top = loadings["PC1"].rename(str)[[reference["pc1_top_feature"]]].max()
        assert top == pytest.approx(reference["pc1_top_loading"], rel=1e-5)


@pytest.mark.parametrize(
    ("series", "cause"), [("GSE26471", "1 sample.*at least two"), ("GSE99709", "no rows")]
)
def test_series_without_a_pca_say_why(series, cause, data):
    with pytest.raises(InputError, match=cause):
        vastpca.fit(data / f"geo/{series}_series_matrix.txt.gz")
