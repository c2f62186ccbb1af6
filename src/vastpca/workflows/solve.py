"""Runs a plan, checks its answer on the data, and moves to a stronger plan if it falls short."""

import uuid
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vastpca.errors import AccuracyError, BudgetError, RangeError
from vastpca.kernels.moments import Moments
from vastpca.planning.cost import between_passes
from vastpca.planning.plan import Plan
from vastpca.planning.planner import FLOAT32, FLOAT64, Problem, plan_fit
from vastpca.preprocessing.steps.standardize import Prepared
from vastpca.runtime.machine import one_blas_thread
from vastpca.solvers.goal import GUARD, Goal, Status
from vastpca.solvers.gram import gram
from vastpca.solvers.randomized import randomized
from vastpca.solvers.tsqr import tsqr
from vastpca.sources.base import Source
from vastpca.sources.views.selected import transpose
from vastpca.store.publishing import OutputTransaction
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.profile import EmptyFeaturesError
from vastpca.streaming.reader import Reader
from vastpca.workflows.components import Components, project
from vastpca.workflows.job import Job

# Float32 products cannot resolve a component with less than this share of the first's variance.
_FLOAT32_RANGE = 1e-5
_BRIEF_SECONDS = 0.25


@dataclass(frozen=True)
class Solution:
    prepared: Prepared
    plan: Plan
    components: Components


class _Outcome(NamedTuple):
    status: Status
    components: Components | None = None  # if the last pass was reached
    moments: Moments | None = None  # with EMPTY_FEATURES


def solve(
    job: Job,
    prepared: Prepared,
    transaction: OutputTransaction | None = None,
    revisited: bool = False,
) -> Solution:
    """`revisited` says that later passes will read the source, so its values are worth keeping."""
    revisited = revisited or job.options.missing == "lowrank"
    problem = Problem.of(prepared.source.shape, job.options)
    problem = replace(problem, stored=bool(transaction))
    while True:
        plan = plan_fit(prepared.source, problem, job.resources)
        with prepared.stage.naming_cells():
            if plan.method.rechunked:
                prepared = prepared.with_source(_rechunked(job, prepared.source, plan))
                problem = replace(problem, may_rechunk=False)
                continue
            with _driver_threads(plan):
                copies = revisited or _worth_insuring(job, plan)
                outcome = _attempt(job, prepared, plan, problem.goal, transaction, copies)
        if outcome.moments:
            prepared = prepared.with_values(outcome.moments)
        retry = _next_problem(job, prepared.source, problem, plan, outcome.status)
        if retry is None:
            return Solution(prepared, plan, _accepted(job, plan, outcome))
        problem = retry


def _next_problem(
    job: Job, source: Source, problem: Problem, plan: Plan, status: Status
) -> Problem | None:
    """What to plan for after an attempt that ended so. None if there is nothing more to try."""
    goal = problem.goal
    match status:
        case Status.EMPTY_FEATURES:
            return replace(problem, goal=Problem.of(source.shape, job.options).goal)
        case Status.TOO_FEW_COMPONENTS:
            more = min(4 * goal.max_components, goal.max_rank)
            return replace(problem, goal=replace(goal, max_components=more))
        case Status.REPEATED_EIGENVALUE:
            return replace(problem, least_width=goal.max_components + GUARD)
        case Status.INACCURATE if plan.method.narrow:
            return replace(problem, may_narrow=False)
        case Status.OUT_OF_RANGE | Status.INACCURATE if problem.dtype == FLOAT32:
            return replace(problem, dtype=FLOAT64)
        case Status.INACCURATE if plan.solver != "tsqr":
            return _with_solver(job, source, problem, "tsqr")
        case Status.TOO_FLAT:
            return _with_solver(job, source, problem, "gram")
    return None


def _driver_threads(plan: Plan) -> AbstractContextManager[None]:
    """One BLAS thread for brief work between passes: idle ones spin on the next pass's cores."""
    brief = plan.partitioning.n_partitions > 1 and between_passes(plan.method) < _BRIEF_SECONDS
    return one_blas_thread() if brief else nullcontext()


def _attempt(
    job: Job,
    prepared: Prepared,
    plan: Plan,
    goal: Goal,
    transaction: OutputTransaction | None,
    copies_source: bool,
) -> _Outcome:
    method, checkpoints = plan.method, prepared.stage.passes.checkpoints
    reader = Reader(
        method.source,
        plan.partitioning,
        method.dtype,
        prepared.standardizer,
        narrow=method.narrow,
        wide_registers=method.wide_registers,
        group=uuid.uuid4().hex if plan.partitioning.copy.share else None,
        copies_source=copies_source,
    )
    try:
        matrix = StreamedMatrix(reader, job.runtime, checkpoints, prepared.profile(method.dtype))
        with closing(matrix):
            return _first_checked(matrix, plan, goal, transaction)
    # Passes find these two while they read, and can only raise them.
    except EmptyFeaturesError as empty:
        return _Outcome(Status.EMPTY_FEATURES, moments=empty.moments)
    except RangeError:
        return _Outcome(Status.OUT_OF_RANGE)


def _worth_insuring(job: Job, plan: Plan) -> bool:
    """Whether to keep exact values beside rounded tiles, in case those turn out too coarse."""
    source, (n, p) = job.dataset.source, job.dataset.source.shape
    both = (n * p * source.bytes_per_cell + plan.partitioning.copy.size) / plan.workers
    return source.remote and plan.method.narrow and both < plan.method.disk


def _first_checked(
    matrix: StreamedMatrix, plan: Plan, goal: Goal, transaction: OutputTransaction | None
) -> _Outcome:
    """The first of the solver's estimates that passes the check on the data."""
    if plan.method.krylov:
        estimates = randomized(matrix, goal, plan.method.krylov)
    else:
        estimates = {"gram": gram, "tsqr": tsqr}[plan.solver](matrix, goal)
    components = None
    for estimate in estimates:
        if isinstance(estimate, Status):
            return _Outcome(estimate)
        if matrix.dtype == FLOAT32 and estimate.values[-1] < _FLOAT32_RANGE * estimate.values[0]:
            return _Outcome(Status.OUT_OF_RANGE)
        components = project(matrix, estimate, goal, transaction)
        if components.triplets.coarse:
            matrix.projects_rounded = False
            components = project(matrix, estimate, goal, transaction)
        if not components.triplets.unmet.any():
            return _Outcome(Status.CONVERGED, components)
    return _Outcome(Status.INACCURATE, components)


def _with_solver(job: Job, source: Source, problem: Problem, solver: str) -> Problem | None:
    """The problem for another solver, if the choice is ours and that one fits in memory."""
    if job.options.solver != "auto":
        return None
    problem = replace(problem, solvers=(solver,))
    try:
        plan_fit(source, problem, job.resources)
    except BudgetError:
        return None
    return problem


def _accepted(job: Job, plan: Plan, outcome: _Outcome) -> Components:
    """The components of the last attempt, or the error that says why they will not do."""
    if outcome.status == Status.TOO_FLAT:
        raise AccuracyError(
            f"The randomized solver did not reach --tol {job.options.tol:g} in "
            f"{job.runtime.progress.passes} passes: the spectrum is too flat. Raise --tol or "
            "--memory, or ask for fewer components."
        )
    if (components := outcome.components) is None:
        raise RangeError
    if outcome.status == Status.CONVERGED:
        return components
    # Components that are within the rounding of the stored values count as zero.
    stored = job.dataset.source.dtype
    if stored.kind == "f":
        components = components.with_zero_below(float(np.finfo(stored).eps))
    triplets = components.triplets
    if not triplets.unmet.any():
        return components
    first = int(triplets.unmet.argmax())
    share = (triplets.singular_values[first] / triplets.singular_values[0]) ** 2
    remedies = [f"Use -k {first}"] if first else []
    if plan.solver != "tsqr":
        fits = job.options.solver != "auto"
        remedies.append("--solver tsqr" if fits else "enough --memory for the tsqr solver")
    remedies.append("raise --tol")
    raise AccuracyError(
        f"The {plan.solver} solver cannot resolve PC{first + 1}, which has {share:.0e} of the "
        f"variance of PC1, to --tol {job.options.tol:g}. " + ", or ".join(remedies) + "."
    )


def _rechunked(job: Job, source: Source, plan: Plan) -> Source:
    from vastpca.streaming.rechunk import staged

    orient = (lambda same: same) if plan.method.samples_long else transpose
    threads = job.resources.threads
    copy = orient(staged(orient(source), job.runtime, job.scratch, job.free_memory, threads))
    job.runtime.everywhere(copy.fingerprints)
    return copy
