"""Writes a made-up microarray collection in the formats of GEO, with planted batch effects.

python examples/studies.py FOLDER

Six studies lie on two platforms. FOLDER/new has a seventh study, on a third platform.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd

TISSUES = ["liver", "lung", "kidney"]
PROBE_IDS = {"GPL900001": "{}_at", "GPL900002": "ILMN_{}", "GPL900003": "{}"}


def write_studies(folder: Path, n_studies: int = 6, n_samples: int = 21, n_genes: int = 3000):
    rng = np.random.default_rng(0)
    genes = [f"GENE{number}" for number in range(n_genes)]
    # The biology: each tissue has genes of its own, and some genes follow the rate of growth.
    effects = rng.normal(0, 1, (4, n_genes)) * (rng.random((4, n_genes)) < 0.15)
    effects *= np.array([1.2, 1, 0.8, 0.4])[:, None]
    baseline = rng.normal(8, 1.5, n_genes)

    def write_study(folder: Path, number: int, platform: str, probes: pd.DataFrame) -> pd.DataFrame:
        tissue = np.arange(n_samples) % len(TISSUES)
        traits = np.c_[
            np.eye(3)[tissue] + rng.normal(0, 0.1, (n_samples, 3)), rng.normal(size=n_samples)
        ]
        values = (baseline + traits @ effects)[:, probes["gene"]] + probes["affinity"].to_numpy()
        values += rng.normal(0, 0.3, len(probes))  # what this laboratory does to each probe
        values += rng.normal(0, 0.3, (n_samples, 1)) + rng.normal(0, 0.25, values.shape)
        if number == 2:
            values[4, rng.random(len(probes)) < 0.4] = np.nan  # an array that failed
        samples = [f"GSM9{number}{sample:03}" for sample in range(n_samples)]
        table = pd.DataFrame(values.T.round(3), probes["ID"], samples)
        write_series(folder / f"GSE90000{number}_series_matrix.txt.gz", platform, table)
        return pd.DataFrame({"sample": samples, "tissue": np.array(TISSUES)[tissue]})

    *old, new = PROBE_IDS
    for place, platforms, numbers in (
        (folder, old, range(1, n_studies + 1)),
        (folder / "new", [new], [n_studies + 1]),
    ):
        place.mkdir(parents=True, exist_ok=True)
        probes = {name: write_platform(place, name, genes, rng) for name in platforms}
        used = [platforms[at * len(platforms) // len(numbers)] for at in range(len(numbers))]
        sheets = [
            write_study(place, n, name, probes[name]) for n, name in zip(numbers, used, strict=True)
        ]
        pd.concat(sheets).to_csv(place / "samples.csv", index=False)


def write_platform(folder: Path, name: str, genes: list[str], rng) -> pd.DataFrame:
    """Most genes get a probe and many get several. Some probes have no symbol, or two."""
    covered = np.flatnonzero(rng.random(len(genes)) < 0.95)
    gene = rng.permutation(np.r_[covered, rng.choice(covered, len(genes) // 2)])
    symbols = pd.Series(genes)[gene].reset_index(drop=True)
    fate = rng.random(len(gene))
    symbols = symbols.mask(fate < 0.05, symbols + " /// " + genes[0]).mask(fate < 0.03, "")
    ids = [PROBE_IDS[name].format(200_000 + number) for number in range(len(gene))]
    table = pd.DataFrame({"ID": ids, "Gene symbol": symbols})
    with gzip.open(folder / f"{name}.annot.gz", "wt") as file:
        file.write(f"^Annotation\n!Annotation_platform = {name}\n!platform_table_begin\n")
        file.write(table.to_csv(sep="\t", index=False) + "!platform_table_end\n")
    return table.assign(gene=gene, affinity=rng.normal(0, 0.6, len(gene)))


def write_series(path: Path, platform: str, table: pd.DataFrame) -> None:
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write('!Series_title\t"A made-up study"\n')
        file.write("\t".join(["!Sample_platform_id", *[platform] * table.shape[1]]) + "\n")
        file.write("!series_matrix_table_begin\n" + table.to_csv(sep="\t", index_label="ID_REF"))
        file.write("!series_matrix_table_end\n")


if __name__ == "__main__":
    write_studies(Path(sys.argv[1]))
