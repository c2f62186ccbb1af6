"""Writes small stores of every kind, with their inputs and what the release answered on them.

Run it with a release's own code whenever that release has a new format version, and commit the
archive. An archive is never written again: it stands for what users have on their disks.

    python tests/released/write_stores.py tests/released/format-1.tar.xz
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import vastpca

FITS = {
    "plain": ("counts.csv", {}),
    "where": ("counts.csv", {"where": "tissue == 'liver'"}),
    "normalize": ("counts.csv", {"normalize": 1e4}),
    "log2": ("counts.csv", {"log": "log2"}),
    "log2p1": ("counts.csv", {"log": "log2p1"}),
    "log1p": ("counts.csv", {"normalize": 1e4, "log": "log1p"}),
    "features": ("counts.csv", {"features": "features.txt"}),
    "variance": ("counts.csv", {"log": "log2", "top_variable": 8}),
    "dispersion": (
        "counts.csv",
        {"normalize": 100, "log": "log1p", "top_variable": 8, "variable_by": "dispersion"},
    ),
    "transpose": ("counts.csv", {"transpose": True}),
    "transpose-normalize": ("counts.csv", {"transpose": True, "normalize": 1e4, "log": "log2"}),
    "transpose-variance": ("counts.csv", {"transpose": True, "top_variable": 8, "scale": True}),
    "center-samples": ("counts.csv", {"center": "samples"}),
    "center-both": ("gaps.csv", {"center": "both", "scale": True}),
    "center-none": ("counts.csv", {"center": "none", "scale": True}),
    "scale": ("counts.csv", {"scale": True}),
    "missing-mean": ("gaps.csv", {}),
    "missing-drop": ("gaps.csv", {"missing": "drop"}),
    "missing-lowrank": ("gaps.csv", {"missing": "lowrank", "log": "log2"}),
    "missing-error": ("counts.csv", {"missing": "error"}),
    "collection": (["counts.csv", "new.csv"], {"log": "log2"}),
    "manifest": (None, {"manifest": "manifest.csv"}),
    "unlabelled": ("counts.npy", {"sheet": None, "top_variable": 8}),
    "of-converted": ("converted.zarr", {}),
    "of-corrected": ("without-batch.zarr", {}),
}


def write_inputs():
    rng = np.random.default_rng(1)
    samples = pd.Index([f"s{i}" for i in range(30)], name="sample")
    rates = np.exp(rng.normal(size=(30, 3)) @ rng.normal(0, 0.3, (3, 12)) + 5)
    counts = pd.DataFrame(rng.poisson(rates) + 1, samples, [f"g{j}" for j in range(12)])
    counts[:24].to_csv("counts.csv")
    counts[24:].to_csv("new.csv")
    np.save("counts.npy", counts[:24].to_numpy())
    counts[:24].mask(rng.random((24, 12)) < 0.02).to_csv("gaps.csv")
    sheet = {"tissue": ["liver", "lung"] * 15, "site": list("abc") * 10, "age": rng.random(30)}
    pd.DataFrame(sheet, samples).to_csv("sheet.csv")
    Path("features.txt").write_text("g1\ng2\ng3\ng5\ng8\ng11\n")
    Path("manifest.csv").write_text("path,log\ncounts.csv,log2\nnew.csv,log2p1\n")


def write_stores():
    """Returns each fit's input and the release's answers."""
    vastpca.convert(["counts.csv", "new.csv"], "converted.zarr", sheet="sheet.csv", log="log2")
    base = vastpca.fit("counts.csv", 3, sheet="sheet.csv", log="log2")
    base.project("new.csv", "projected.zarr", sheet="sheet.csv")
    base.correct("without-batch.zarr", batch="site", protect="tissue")
    base.correct("without-pc1.zarr", remove_pcs=[1])
    base.reconstruct(2, "reconstructed.zarr")
    vastpca.fit("gaps.csv", 3, sheet="sheet.csv").impute("imputed.zarr")
    answers = {}
    for name, (data, options) in FITS.items():
        result = vastpca.fit(data, 3, output=f"{name}.zarr", **{"sheet": "sheet.csv"} | options)
        data = data or "counts.csv"
        answers[name] = {
            "input": data,
            "scores": result.scores.to_numpy().tolist(),
            "projected": result.project(data).to_numpy().tolist(),
            "reconstructed": result.reconstruct().compute().tolist(),
        }
    return answers


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        Path("answers.json").write_text(json.dumps(write_stores()))
        for root in Path().glob("*.zarr/zarr.json"):  # Only roots hold paths.
            root.write_text(root.read_text().replace(folder, "/data"))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(".", filter=anonymous)
