"""Runs a plan, checks its answer on the data, and moves to a stronger plan if it falls short."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from vastpca.errors import AccuracyError, BudgetError, RangeError
from vastpca.planning.cost import between_passes
from vastpca.planning.plan import Plan
from vastpca.planning.planner import FLOAT32, FLOAT64, Problem, plan_fit
from vastpca.runtime.machine import one_blas_thread
from vastpca.solvers.goal import GUARD, TooFewComponentsError
from vastpca.solvers.gram import gram
from vastpca.solvers.randomized import RepeatedEigenvalueError, StepLimitError, randomized
from vastpca.solvers.tsqr import tsqr
from vastpca.sources.base import Source
from vastpca.sources.views.selected import transpose
from vastpca.store.publishing import OutputTransaction
from vastpca.streaming.checkpoints import Checkpoints
from vastpca.streaming.matrix import StreamedMatrix
from vastpca.streaming.profile import EmptyFeaturesError
from vastpca.streaming.reader import Reader
from vastpca.workflows.components import Components, project
from vastpca.workflows.job import Job
from vastpca.workflows.preprocess import Prepared, naming_cells

# Float32 products cannot resolve a component with less than this share of the first's variance.
_FLOAT32_RANGE = 1e-5
_BRIEF_SECONDS = 0.25


@dataclass(frozen=True)
class Solution:
    prepared: Prepared
    plan: Plan
    components: Components


class _ShortfallError(Exception):
    """An attempt missed the goal, with the components that it reached, if it got that far."""

    def __init__(self, components: Components | None = None) -> None:
        self.components = components


def solve(
    job: Job, prepared: Prepared, checkpoints: Checkpoints, transaction: OutputTransaction | None
) -> Solution:
    problem = replace(
        Problem.of(prepared.dataset.source.shape, job.options), stored=bool(transaction)
    )
    plan = plan_fit(prepared.dataset.source, problem, job.resources)
    while True:
        dataset = prepared.dataset
        try:
            with naming_cells(dataset, job.options.transpose):
                if not plan.method.staged:
                    with _driver_threads(plan):
                        components = _attempt(
                            job, prepared, plan, problem, checkpoints, transaction
                        )
                    return Solution(prepared, plan, components)
                source = _staged(job, dataset.source, plan)
            prepared = replace(prepared, dataset=replace(dataset, source=source))
            problem = replace(problem, may_stage=False)
        except EmptyFeaturesError as empty:
            prepared = prepared.with_values(empty.moments)
            problem = replace(
                problem, goal=Problem.of(prepared.dataset.source.shape, job.options).goal
            )
        except TooFewComponentsError:
            room = min(4 * problem.goal.room, problem.goal.existing)
            problem = replace(problem, goal=replace(problem.goal, room=room))
        except RepeatedEigenvalueError:
            problem = replace(problem, least_width=problem.goal.room + GUARD)
        except RangeError:
            if problem.dtype == FLOAT64:
                raise
            problem = replace(problem, dtype=FLOAT64)
        except StepLimitError:
            if not (exact := _instead(job, dataset.source, problem, "gram")):
                raise _too_flat(job) from None
            problem = exact
        except _ShortfallError as shortfall:
            if problem.dtype == FLOAT32 or shortfall.components is None:
                problem = replace(problem, dtype=FLOAT64)
            elif plan.solver != "tsqr" and (
                exact := _instead(job, dataset.source, problem, "tsqr")
            ):
                problem = exact
            else:
                return Solution(prepared, plan, _last_resort(job, plan, shortfall.components))
        plan = plan_fit(prepared.dataset.source, problem, job.resources)


def _driver_threads(plan: Plan) -> AbstractContextManager[None]:
    """BLAS threads spin for a while after their work, on the cores that the next pass needs."""
    brief = plan.partitioning.n_partitions > 1 and between_passes(plan.method) < _BRIEF_SECONDS
    return one_blas_thread() if brief else nullcontext()


def _attempt(
    job: Job,
    prepared: Prepared,
    plan: Plan,
    problem: Problem,
    checkpoints: Checkpoints,
    transaction: OutputTransaction | None,
) -> Components:
    method, goal = plan.method, problem.goal
    reader = Reader(
        method.source,
        plan.partitioning,
        method.dtype,
        prepared.standardizer,
        compiled=method.compiled,
    )
    matrix = StreamedMatrix(reader, job.runtime, checkpoints, prepared.profile(method.dtype))
    if method.krylov:
        estimates = randomized(matrix, goal, method.krylov)
    else:
        estimates = {"gram": gram, "tsqr": tsqr}[plan.solver](matrix, goal)
    components = None
    try:
        for estimate in estimates:
            values = estimate.values
            if method.dtype == FLOAT32 and values[-1] < _FLOAT32_RANGE * values[0]:
                raise _ShortfallError
            components = project(matrix, estimate, goal, transaction)
            if not components.triplets.unmet.any():
                return components
    finally:
        matrix.release()
    raise _ShortfallError(components)


def _instead(job: Job, source: Source, problem: Problem, solver: str) -> Problem | None:
    """The demand with another solver, if the choice is ours and that one fits in memory."""
    if job.options.solver != "auto":
        return None
    problem = replace(problem, solvers=(solver,))
    try:
        plan_fit(source, problem, job.resources)
    except BudgetError:
        return None
    return problem


def _too_flat(job: Job) -> AccuracyError:
    return AccuracyError(
        f"The randomized solver did not reach --tol {job.options.tol:g} in "
        f"{job.runtime.progress.passes} passes: the spectrum is too flat. Raise --tol or "
        "--memory, or ask for fewer components."
    )


def _last_resort(job: Job, plan: Plan, components: Components) -> Components:
    """Components within the rounding of the stored values are zero. Anything else is a failure."""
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


def _staged(job: Job, source: Source, plan: Plan) -> Source:
    from vastpca.streaming.rechunk import staged

    orient = (lambda same: same) if plan.method.samples_long else transpose
    threads = job.resources.threads
    copy = orient(staged(orient(source), job.runtime, job.scratch, job.room, threads))
    job.runtime.everywhere(copy.fingerprints)
    return copy
