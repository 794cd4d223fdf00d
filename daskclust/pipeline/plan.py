"""What a fit decides before it searches. A plan never changes afterwards."""

from dataclasses import dataclass, replace
from enum import Enum

from daskclust.common.messages import Message, Parameter
from daskclust.execution.callbacks import callbacks
from daskclust.maths.records import ModelBatch
from daskclust.methods.centers.regions import search_by_regions
from daskclust.methods.centers.search import ROUGH_TOL, move_many_centers, search_many_centers
from daskclust.methods.problem import Budget, Problem, Search
from daskclust.methods.sparse.search import search_sparse_rows
from daskclust.methods.starts.given import (
    draw_exact_seeds,
    keep_given_clusters,
    step_from_given,
    take_given,
)
from daskclust.methods.starts.grid import search_grid
from daskclust.methods.starts.many_starts import search_by_centers, search_many_starts
from daskclust.pipeline import budgets
from daskclust.pipeline.job import Job
from daskclust.pipeline.table import Table
from daskclust.pipeline.warm_start import start_for_rows

# A fit that still moves after this many steps is crossing a plateau, and would gain less than
# seeds differ by.
EARLY_STEPS = 4
# From there, tol="auto" is this many times looser.
LATE_TOL_FACTOR = 100
# A grid takes at most this many steps on all the rows, so that one slow setting cannot hold it up.
GRID_STEPS = 12
# These searches end with centres that are the means of their rows.
UPDATING_SEARCHES = (search_many_centers, move_many_centers, search_by_regions, search_sparse_rows)


class Steps(Enum):
    """Where the steps after the search are taken."""

    # The pilot holds every row.
    IN_MEMORY = "in memory"
    # Many steps are taken on a sample between two passes. See engine/leaps.py.
    BY_LEAPS = "by leaps"
    # Each step is a pass over all the rows.
    BY_PASSES = "by passes"


@dataclass(frozen=True)
class Plan:
    """The search, its problem, and how the fit goes on from its result."""

    search: Search
    problem: Problem
    # The search that one model with no given start would get. It also serves to estimate alpha.
    cold_search: Search
    pilot_rows: int
    steps: Steps
    # This is 0 if steps would undo what the search has done.
    max_iter: int
    # The tolerance after EARLY_STEPS, if it changes.
    late_tol: float | None
    # Whether the start is the best of many, and not a given or drawn one.
    is_searched: bool
    # Whether the search ends with an update, so that the first pass may also be the last.
    ends_with_update: bool
    # The parameters that were "auto", and that the search stage must settle.
    alpha_is_auto: bool
    shape_bound_is_auto: bool
    equal_weights_is_auto: bool

    def __str__(self) -> str:
        problem = self.problem
        lines = [
            f"k={problem.setting.k} in {problem.family.p:,} columns, seed {problem.seed}",
            f"pilot: {self.pilot_rows:,} rows",
        ]
        if self.alpha_is_auto:
            lines.append("alpha: from the pilot")
        if self.shape_bound_is_auto:
            lines.append("the bound on shapes: from the pilot")
        lines.append(f"start: {self.search.__name__.replace('_', ' ')}; {problem.budget}")
        lines.append(f"steps: {self.steps.value}, at most {self.max_iter:,}")
        return "plan: " + "\n  ".join(lines)


def make_plan(job: Job, table: Table) -> Plan:
    """The plan for one model of each of the job's settings."""
    parameters = job.parameters
    data = table.data
    size_ratio = parameters.max_size_ratio if job.k > 1 else None
    has_many_centers = size_ratio is not None or _has_many_centers(job, table)
    cold_search, budget = _cold_search(job, table, has_many_centers)
    given = start_for_rows(job, table)
    problem = Problem(job.settings, table.family, budget, data.seed, given, size_ratio=size_ratio)

    search, steps = _search_and_steps(job, table, problem, cold_search, has_many_centers)
    late_tol = None
    if parameters.tol == "auto":
        is_convergence_dear = budgets.is_convergence_dear(budget, job.k, table.family.p)
        if search is search_many_centers and is_convergence_dear:
            problem = replace(problem, budget=replace(budget, tol=ROUGH_TOL))
        if _may_cross_plateaus(search, steps):
            late_tol = LATE_TOL_FACTOR * budget.tol

    bounds_only_volumes = parameters.restriction == "deter"
    plan = Plan(
        search,
        problem,
        cold_search,
        pilot_rows=min(data.pilot_size, data.scanned.n_usable),
        steps=steps,
        max_iter=_max_iter(job, problem, data.is_in_memory),
        late_tol=late_tol,
        is_searched=job.start == "k-means++",
        ends_with_update=size_ratio is None and search in UPDATING_SEARCHES,
        alpha_is_auto=parameters.alpha == "auto",
        shape_bound_is_auto=bounds_only_volumes and parameters.max_shape_ratio == "auto",
        equal_weights_is_auto=parameters.equal_weights == "auto",
    )
    callbacks.get().remark(str(plan))
    return plan


def _has_many_centers(job: Job, table: Table) -> bool:
    if budgets.is_step_small(table.data.scanned.n_usable, job.k, table.family.p):
        return False
    return budgets.has_many_centers(table.family, job.k, table.data.is_in_memory)


def _cold_search(job: Job, table: Table, has_many_centers: bool) -> tuple[Search, Budget]:
    """The search for one model with no given start, and what it may spend."""
    parameters = job.parameters
    data = table.data
    family = table.family
    if job.source.layout.stays_sparse:
        return search_sparse_rows, budgets.budget_for_sparse_rows(data, parameters, job.k)
    if has_many_centers:
        return search_many_centers, budgets.budget_for_centers(data, parameters, family, job.k)
    may_use_centers = family.starts_need_shapes and parameters.n_starts is None
    if may_use_centers and budgets.are_starts_too_costly(data, family, job.k):
        budget = budgets.budget_for_starts(data, parameters, family.as_centers(), job.k)
        return search_by_centers, budget
    return search_many_starts, budgets.budget_for_starts(data, parameters, family, job.k)


def _search_and_steps(
    job: Job, table: Table, problem: Problem, cold_search: Search, has_many_centers: bool
) -> tuple[Search, Steps]:
    """How the start is found, and where the steps from it are taken."""
    in_memory = table.data.is_in_memory
    search: Search
    if _follows_textbook(job, problem):
        search = draw_exact_seeds if problem.given is None else take_given
        return search, Steps.BY_PASSES
    if job.source.layout.stays_sparse:
        # The centres have so many columns that no sample of a pass is large enough for leaps.
        steps = Steps.IN_MEMORY if in_memory else Steps.BY_PASSES
        search = cold_search if problem.given is None else take_given
        return search, steps
    search = _search(problem, cold_search, has_many_centers, in_memory)
    return search, _steps(has_many_centers, in_memory)


def _may_cross_plateaus(search: Search, steps: Steps) -> bool:
    """Whether the fit could spend many passes on tiny gains, as leaps and sparse rows can."""
    if steps is Steps.BY_PASSES:
        return search in (search_sparse_rows, take_given)
    return steps is Steps.BY_LEAPS


def _follows_textbook(job: Job, problem: Problem) -> bool:
    """Whether the user has asked for the plain algorithm, with one pass for each step."""
    if isinstance(job.start, ModelBatch):
        return job.parameters.tol == 0 and problem.size_ratio is None
    if job.start != "exact-k-means++":
        return False
    if problem.size_ratio is not None:
        raise ValueError(
            Message(
                Parameter("init", job.start),
                " is the textbook's algorithm, which knows no ",
                Parameter("max_size_ratio"),
                ". Leave one out.",
            )
        )
    return True


def _search(problem: Problem, cold: Search, has_many_centers: bool, in_memory: bool) -> Search:
    if problem.budget.spilled_rows:
        return search_by_regions
    if problem.given is None:
        return search_grid if len(problem.settings) > 1 else cold
    if has_many_centers:
        return move_many_centers
    return keep_given_clusters if in_memory else step_from_given


def _steps(has_many_centers: bool, in_memory: bool) -> Steps:
    if in_memory:
        return Steps.IN_MEMORY
    # With many centres, no sample that a pass could draw is large enough for leaps.
    return Steps.BY_PASSES if has_many_centers else Steps.BY_LEAPS


def _max_iter(job: Job, problem: Problem, in_memory: bool) -> int:
    if problem.size_ratio is not None:
        return 0  # Steps would move the centres back to the means, and so undo the balance.
    if len(problem.settings) > 1 and not in_memory:
        return GRID_STEPS
    return job.parameters.max_iter
