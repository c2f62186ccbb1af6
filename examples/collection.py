"""One PCA over many study files, and a look at whether it shows biology or batches.

python examples/collection.py                               # makes its own small collection
python examples/collection.py 'studies/*.txt.gz' samples.csv
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import vastpca


def make_studies(folder: Path, n_studies: int = 6, n_samples: int = 12, n_probes: int = 3000):
    """Tables as laboratories share them: each with its own probe order, some turned around."""
    rng = np.random.default_rng(0)
    probes = np.array([f"{number}_at" for number in range(200_000, 200_000 + n_probes)])
    baseline = rng.normal(8, 1.5, n_probes)
    tumour_effect = rng.normal(0, 1, n_probes) * (rng.random(n_probes) < 0.1)
    scanner_effect = rng.normal(0, 0.6, n_probes)  # the planted batch effect
    sheets = []
    for study in range(n_studies):
        samples = [f"S{study}_{number}" for number in range(n_samples)]
        is_tumour, new_scanner = np.arange(n_samples) % 2 == 1, study >= n_studies // 2
        values = baseline + np.outer(is_tumour, tumour_effect) + new_scanner * scanner_effect
        values += rng.normal(0, 0.3, values.shape)
        table = pd.DataFrame(values.round(3), samples, probes).sample(
            frac=0.99, axis=1, random_state=rng
        )
        (table if study % 3 == 0 else table.T).to_csv(folder / f"study{study}.tsv.gz", sep="\t")
        tissue, scanner = np.where(is_tumour, "tumour", "normal"), "new" if new_scanner else "old"
        sheets.append(pd.DataFrame({"sample": samples, "tissue": tissue, "scanner": scanner}))
    pd.concat(sheets).to_csv(folder / "samples.csv", index=False)
    return str(folder / "study*.tsv.gz"), str(folder / "samples.csv")


def analyse(files: str, sheet: str | None = None) -> vastpca.Result:
    result = vastpca.fit(files, 5, sheet=sheet, top_variable=1000)
    print(result)
    print(result.associate())
    return result


if len(sys.argv) > 1:
    result = analyse(*sys.argv[1:3])
else:
    with tempfile.TemporaryDirectory() as folder:
        result = analyse(*make_studies(Path(folder)))
