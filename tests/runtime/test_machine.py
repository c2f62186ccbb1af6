import sys

import psutil
import pytest

from vastpca.runtime import machine

MB = 1 << 20


@pytest.mark.parametrize("per_cpu", [False, True])
@pytest.mark.parametrize("asked", [None, 10**12])
def test_the_allowance_stays_inside_a_slurm_allocation(monkeypatch, per_cpu, asked):
    held = machine.resident() // MB
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    if per_cpu:
        monkeypatch.setenv("SLURM_MEM_PER_CPU", str((held + 400) // 4))
    else:
        monkeypatch.setenv("SLURM_MEM_PER_NODE", str(held + 400))
    assert held + 200 < machine.allowance(asked) / MB <= held + 400


def test_slurm_limits_the_cores_and_0_means_all_the_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert machine.cores() == 1
    assert machine.allowance(None) > machine.resident()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these")
@pytest.mark.parametrize(("limit", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_allowance_stays_under_a_resource_limit(limit, counted):
    process, kind = psutil.Process(), getattr(psutil, limit)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), counted) + 500 * MB, before[1]))
    try:
        added = machine.allowance(None) - machine.resident()
    finally:
        process.rlimit(kind, before)
    assert 200 * MB < added < 500 * MB
