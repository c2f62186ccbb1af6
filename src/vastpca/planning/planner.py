"""Chooses the solver, the precision and the streamed axis."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from vastpca.errors import BudgetError, OptionError
from vastpca.options import DEFAULT_COMPONENTS, Options
from vastpca.planning.cost import expected_steps, seconds
from vastpca.planning.cutting import cut_to_fit
from vastpca.planning.plan import STATISTICS, Method, Plan
from vastpca.runtime.base import Resources
from vastpca.runtime.machine import has_wide_registers
from vastpca.runtime.progress import size_text
from vastpca.solvers.goal import GUARD, Goal
from vastpca.solvers.randomized import Krylov
from vastpca.sources.base import Source
from vastpca.sources.working_copy import disk_folder, usable_disk

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# How long Krylov takes depends on the spectrum, so it must promise this much of a gain.
_KRYLOV_RISK = 1.3
# Among plans this close in time, the one that reads least wins: the disk may be slow.
_CLOSE = 1.1
# Below this much arithmetic, float32 would save only a few milliseconds.
_CHEAP_FLOPS = 2e9
_FLOAT32_TOL = 1e-6
_NARROW_TOL = 5e-6  # Below this, the allowance for a 16-bit copy would seldom fit.
_WIDTHS = (16, 32, 48, 64, 96, 128, 192, 256)
# With --variance, the most components that the first attempt looks for.
_FIRST_COUNT = 200


@dataclass(frozen=True)
class Problem:
    """What is to be solved, with what earlier attempts have shown that it takes."""

    goal: Goal
    solvers: tuple[str, ...]
    dtype: np.dtype
    stored: bool
    least_width: int = 0
    may_rechunk: bool = True
    may_narrow: bool = True
    scratch: str | None = None  # the option

    @classmethod
    def of(cls, shape: tuple[int, int], options: Options) -> "Problem":
        cheap = shape[0] * shape[1] * min(*shape, 1000) <= _CHEAP_FLOPS
        dtype = FLOAT64 if cheap or options.tol < _FLOAT32_TOL else FLOAT32
        automatic = ("gram",) if cheap else ("gram", "randomized")
        solvers = automatic if options.solver == "auto" else (options.solver,)
        return cls(
            _goal(shape, options),
            solvers,
            dtype,
            stored=options.output is not None,
            may_rechunk=options.scratch != "none",
            may_narrow=options.tol >= _NARROW_TOL,
            scratch=options.scratch,
        )


def plan_fit(source: Source, problem: Problem, resources: Resources) -> Plan:
    """The quickest plan that fits. A Krylov plan knows when `gram` would be quicker after all."""
    plans = _plans(_methods(source, problem), problem.may_rechunk, resources)
    best = min(plans, key=lambda plan: plan.seconds * (_KRYLOV_RISK if plan.method.krylov else 1))
    limit = _CLOSE * best.seconds
    close = [plan for plan in plans if plan.solver == best.solver and plan.seconds <= limit]
    best = min(
        close, key=lambda plan: (math.ceil(plan.partitioning.reads(plan.passes)), plan.seconds)
    )
    exact = [plan.seconds for plan in plans if plan.solver == "gram"]
    if best.method.krylov and exact:
        a_step = seconds(best.method, best.partitioning, best.workers, more_passes=1) - best.seconds
        krylov = best.method.krylov._replace(step_budget=min(exact) / a_step)
        return replace(best, method=replace(best.method, krylov=krylov))
    return best


def plan_statistics(
    source: Source, resources: Resources, width: int = 0, stored: bool = True, tiled: bool = True
) -> Plan:
    """For a pass that only measures, or multiplies by `width` vectors, along the better axis."""
    methods = [
        Method(source, STATISTICS, FLOAT64, samples_long, width, stored=stored, tiled=tiled)
        for samples_long in (True, False)
    ]
    return min(_plans(methods, False, resources), key=lambda plan: plan.seconds)


def _goal(shape: tuple[int, int], options: Options) -> Goal:
    n, p = shape
    by_feature, by_sample = (options.center in (axis, "both") for axis in ("features", "samples"))
    max_rank = max(min(n - by_feature, p - by_sample), 1)
    if (options.n_components or 0) > min(shape):
        raise OptionError(
            f"-k is {options.n_components}, but {n:,} samples x {p:,} features have at most "
            f"{max_rank:,} components. Give a smaller -k, or leave it out."
        )
    usual = DEFAULT_COMPONENTS if options.variance is None else _FIRST_COUNT
    count = options.n_components or min(usual, max_rank)
    return Goal(count, max_rank, options.variance, options.tol, options.seed)


def _methods(source: Source, problem: Problem) -> Iterator[Method]:
    n, p = source.shape
    k = problem.goal.max_components
    may_narrow = source.density is None and problem.dtype == FLOAT32 and problem.may_narrow
    # Numba uses AVX-512 only if it is not told to compile for another processor.
    wide = has_wide_registers() and not os.environ.get("NUMBA_CPU_NAME")
    folder = None if source.in_memory else disk_folder(problem.scratch)
    disk = usable_disk(folder)
    for samples_long, solver in product((n >= p, n < p), problem.solvers):
        method = Method(source, solver, problem.dtype, samples_long, k, stored=problem.stored)
        method = replace(method, disk=disk, folder=folder)
        krylovs = _krylovs(method, problem.least_width) if solver == "randomized" else [None]
        narrowings = (False, True) if may_narrow and solver != "tsqr" else (False,)
        for krylov, narrow in product(krylovs, narrowings):
            yield replace(method, krylov=krylov, narrow=narrow, wide_registers=narrow and wide)


def _krylovs(method: Method, least_width: int) -> Iterator[Krylov]:
    wide_enough = [width for width in _WIDTHS if width >= least_width] or [least_width]
    for width in sorted({min(width, method.short) for width in wide_enough}):
        # A basis that seldom needs a restart, one for the steps expected, or the least that works.
        least = 2 * (method.components + GUARD + width)
        expected = max(expected_steps(method, width) * width, least)
        for capacity in dict.fromkeys([max(2 * least, 12 * width), expected, least]):
            yield Krylov(width, min(capacity, method.short))


def _plans(methods: Iterable[Method], may_rechunk: bool, resources: Resources) -> list[Plan]:
    plans: list[Plan] = []
    refused: list[tuple[int, Method]] = []
    for method in methods:
        direct = cut_to_fit(method, resources)
        found = [direct]
        if isinstance(direct, int):
            refused.append((direct, method))
        elif may_rechunk and method.chunk_rows > direct.partitioning.block_rows:
            found.append(cut_to_fit(replace(method, rechunked=True), resources))
        plans += [plan for plan in found if isinstance(plan, Plan)]
    if not plans:
        raise _too_small(*min(refused, key=lambda refusal: refusal[0]), resources)
    return plans


def _too_small(need: int, method: Method, resources: Resources) -> BudgetError:
    what = "Reading" if method.solver == STATISTICS else f"The {method.solver} solver on"
    job = f"{what} {method.source.shape[0]:,} x {method.source.shape[1]:,} values"
    if need <= resources.memory:
        shortage = f"needs more than the {size_text(resources.driver_free or 0)} free on the client"
    else:
        where = "" if resources.driver_free is None else " on each worker"
        shortage = (
            f"needs about {size_text(need * 1.05)}{where}, and {size_text(resources.memory)} is "
            "allowed"
        )
    remedies = ["Raise --memory"]
    if method.solver in ("gram", "tsqr") and method.short > 1000:
        remedies.append(f"use --solver randomized, which holds no {method.short:,}-square matrix")
    elif not method.stored:
        remedies.append("give an output, so that the result goes to disk")
    elif method.components > 1:
        remedies.append("ask for fewer components")
    return BudgetError(f"{job} {shortage}. {', or '.join(remedies)}.")
