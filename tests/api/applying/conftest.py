import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def planted():
    """Makes labelled frames of a few strong components, an offset and some noise."""

    def make(n=60, p=40, rank=3, noise=0.1, seed=0):
        rng = np.random.default_rng(seed)
        values = (rng.normal(size=(n, rank)) * np.linspace(2, 1, rank)) @ rng.normal(size=(rank, p))
        values += rng.uniform(5, 9, p) + noise * rng.normal(size=(n, p))
        return pd.DataFrame(values, [f"s{i}" for i in range(n)], [f"g{j}" for j in range(p)])

    return make


@pytest.fixture
def counts(planted):
    rates = np.exp(planted() / 4) / 3
    return rates * 0 + np.random.default_rng(1).poisson(rates)


@pytest.fixture
def hidden():
    """Hides a share of a frame's values."""
    return lambda frame, share: frame.mask(np.random.default_rng(2).random(frame.shape) < share)


@pytest.fixture
def in_chunks(tmp_path):
    """Saves values as a Zarr array."""
    import zarr

    def save(values, chunks):
        zarr.create_array(tmp_path / "x.zarr", data=np.asarray(values), chunks=chunks)
        return tmp_path / "x.zarr"

    return save


@pytest.fixture
def many_tasks(monkeypatch):
    """Cuts small matrices as large ones are cut."""
    monkeypatch.setattr("vastpca.planning.cutting._ONE_TASK_BYTES", 0)
    monkeypatch.setattr("vastpca.planning.cutting._LEAST_BLOCK_BYTES", 1)


@pytest.fixture(scope="session")
def bladder(data):
    frame = pd.read_csv(data / "bioconductor/bladderbatch.tsv.gz", sep="\t", index_col=0).T
    sheet = pd.read_csv(data / "bioconductor/bladderbatch_samples.tsv", sep="\t", index_col=0)
    return frame, sheet.loc[frame.index]
