"""Writes a made-up microarray collection with a planted batch effect, and its sample sheet.

python examples/studies.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def write_studies(folder: Path, n_studies: int = 6, n_samples: int = 20, n_probes: int = 5000):
    """Tables as laboratories share them: each with its own probe order, some turned around."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    probes = np.array([f"{number}_at" for number in range(200_000, 200_000 + n_probes)])
    baseline = rng.normal(8, 1.5, n_probes)
    # Each effect touches some of the probes. The scanner's is the batch effect, and the largest.
    tumour, growth, scanner = (
        rng.normal(0, size, n_probes) * (rng.random(n_probes) < share)
        for size, share in ((1, 0.1), (0.4, 0.1), (0.5, 0.8))
    )
    sheets = []
    for study in range(n_studies):
        samples = [f"S{study}_{number}" for number in range(n_samples)]
        is_tumour, new_scanner = np.arange(n_samples) % 2 == 1, study >= n_studies // 2
        purity = is_tumour + rng.normal(0, 0.15, n_samples)
        calibration = new_scanner + rng.normal(0, 0.06) + rng.normal(0, 0.05, n_samples)
        values = baseline + np.outer(purity, tumour) + np.outer(calibration, scanner)
        values += np.outer(rng.normal(size=n_samples), growth) + rng.normal(0, 0.25, values.shape)
        table = pd.DataFrame(values.round(3), samples, probes)
        table = table.sample(frac=0.99, axis=1, random_state=rng)
        (table if study % 3 == 0 else table.T).to_csv(folder / f"study{study}.tsv.gz", sep="\t")
        columns = {
            "sample": samples,
            "tissue": np.where(is_tumour, "tumour", "normal"),
            "scanner": "new" if new_scanner else "old",
        }
        sheets.append(pd.DataFrame(columns))
    pd.concat(sheets).to_csv(folder / "samples.csv", index=False)


if __name__ == "__main__":
    write_studies(Path(sys.argv[1]))
