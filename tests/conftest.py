import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C and hands that on, and several tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public data files."""
    folder = os.environ.get("VASTPCA_TEST_DATA")
    if not folder:
        pytest.skip("VASTPCA_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def expected(data):
    """Reference results for those files, from R and LAPACK."""
    return json.loads((data / "expected.json").read_text())


@pytest.fixture(scope="session")
def client():
    """Two worker processes on loopback. It is not the default client: pass it."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def small_blocks(monkeypatch):
    """Plans cut even a tiny matrix into many blocks and tasks, as they would a large one."""
    from vastpca.planning import cost, cutting

    monkeypatch.setattr(cutting, "_ONE_TASK_BYTES", 0)
    monkeypatch.setattr(cutting, "_LEAST_BLOCK_BYTES", 1)
    monkeypatch.setattr(cutting, "_BLOCK_BYTES", 4000)
    monkeypatch.setattr(cost, "RATES", replace(cost.RATES, per_block=0))


@pytest.fixture
def compiled_loops(monkeypatch):
    """Plans take 16-bit tiles and our own products even for a tiny matrix, on any processor."""
    from vastpca.planning import cost, planner

    monkeypatch.setattr(planner, "has_wide_registers", lambda: True)
    monkeypatch.setattr(cost, "RATES", replace(cost.RATES, loading_numba=0, sweep=1e3))


@pytest.fixture
def float32_first(monkeypatch):
    """Plans start in float32 even for a tiny matrix, as they would for a large one."""
    from vastpca.planning import planner

    monkeypatch.setattr(planner, "_CHEAP_FLOPS", 0)
