"""What each workload's reading and arithmetic alone would take, and the plan's forecasts."""

import argparse
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import vastpca
from benchmarks.contestants import K
from benchmarks.measuring import header, in_turns, line, run, warm
from benchmarks.workloads import prepared
from vastpca.kernels.buffers import Buffers
from vastpca.planning.plan import Plan


def read_once(plan: Plan) -> None:
    partitioning = plan.partitioning

    def read(partition: slice) -> None:
        deque(partitioning.read(plan.method.source, partition, Buffers()), 0)

    with ThreadPoolExecutor(partitioning.threads) as pool:
        list(pool.map(read, partitioning.partitions))


def flops(plan: Plan, done: dict) -> float:
    """Of the Krylov steps or the scatter matrix, and of the last pass."""
    method, density = plan.method, plan.method.source.density or 1
    solving = 4 * (done["passes"] - 1) * done["width"] or method.short * density
    return method.long * method.short * density * (solving + 4 * K)


def main(arguments: argparse.Namespace) -> None:
    square = np.ones((4000, 4000), "f4")
    rate = 2 * len(square) ** 3 / in_turns([lambda: square @ square], 5)[0]
    fresh = in_turns([lambda: np.ones(4 * 10**9, "u1")], 1)[0] / 4
    print(f"float32 BLAS: {rate / 1e9:.0f} GFLOP/s. Fresh memory: {fresh:.1f} s/GB.\n")
    names = ("Reading", "Arithmetic", "Floor", "Run", "Run over floor")
    header("Workload", "Memory", *names, "Passes (planned)", "Peak GB (planned)")
    for workload in ("tall", "wide", "square", "cells", "genome"):
        path, _ = prepared(workload, arguments.folder, arguments.seed)
        for memory in (None, "1GB"):
            warm(path)
            runs = [
                run("vastpca", path, memory=memory, forecast=True) for _ in range(arguments.repeats)
            ]
            done = sorted(runs, key=lambda done: done["seconds"])[len(runs) // 2]
            plan, passes = vastpca.inspect(path).plan, done["passes"]
            reading = done["reads"] * in_turns([partial(read_once, plan)], arguments.repeats)[0]
            arithmetic = flops(plan, done) / rate
            floor = reading + arithmetic
            figures = (reading, arithmetic, floor, done["seconds"], done["seconds"] / floor)
            line(
                workload,
                memory or "default",
                *(f"{value:.1f}" for value in figures),
                f"{passes} ({done['planned_passes']})",
                f"{done['peak'] / 1e9:.2f} ({done['planned_peak'] / 1e9:.2f})",
            )
