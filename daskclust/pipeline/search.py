"""The search stage: settle the parameters that were left open, and find a start on the pilot."""

from dataclasses import replace

from daskclust.engine.data import FitData
from daskclust.families.diagonal import SphericalCovariance
from daskclust.maths.records import ModelBatch
from daskclust.methods.centers.search import search_many_centers
from daskclust.methods.problem import Problem, Start
from daskclust.methods.sparse.search import search_sparse_rows
from daskclust.methods.starts.alpha import estimate_alpha
from daskclust.methods.starts.many_starts import search_again, search_many_starts
from daskclust.methods.starts.optima import MANY_CLUSTERS, SAMPLE_NOISE
from daskclust.methods.starts.shape_bound import would_collapse
from daskclust.pipeline import budgets
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.plan import Plan
from daskclust.pipeline.refine import Refinement

# A cluster with less than this share of an even share of the rows is as good as empty.
USABLE_SHARE = 0.01
# A search that only serves to estimate alpha gets this share of a whole search's work.
ALPHA_EFFORT = 0.4
# On sparse rows, such a search ends at this tolerance.
ALPHA_TOL = 1e-3
# The variances of the round clusters that stand in for those of k-means may differ by this ratio.
VARIANCE_RATIO = 12.0


def search(data: FitData, plan: Plan, checkpoint: Checkpoint) -> Start:
    """The start for the steps on all the rows, from the checkpoint if it has one."""
    former = checkpoint.former_start(plan.problem.setting.k, plan.problem.family.p)
    return checkpoint.stage("start", Start, lambda: _find_start(data, plan, former))


def search_overlooked_rows(refinement: Refinement) -> ModelBatch | None:
    """A better start, if the first pass has found a group of rows that the pilot lacked."""
    problem = refinement.problem
    may_search = refinement.plan.is_searched and problem.budget.n_starts is None
    if refinement.leaps is None or not may_search or len(problem.settings) > 1:
        return None
    drawn = refinement.leaps.sample(refinement.run)
    return search_again(refinement.data, drawn, refinement.run.models, problem)


def _find_start(data: FitData, plan: Plan, former: ModelBatch | None) -> Start:
    problem = plan.problem
    bounds_shapes = plan.shape_bound_is_auto and would_collapse(
        data, _one_cold_model(problem), plan.cold_search
    )
    if bounds_shapes:
        problem = problem.with_bounded_shapes()
    if plan.alpha_is_auto:
        problem = problem.with_alpha(_estimate_alpha(data, plan, _one_cold_model(problem)))
    models = plan.search(data, problem)
    forced_equal_weights = plan.equal_weights_is_auto and _has_tiny_cluster(models)
    if forced_equal_weights:
        models = plan.search(data, problem.with_equal_weights())
    start = Start(models, bounds_shapes, forced_equal_weights)
    return start if former is None else _unless_worse(former, start, data, plan)


def _unless_worse(former: ModelBatch, start: Start, data: FitData, plan: Plan) -> Start:
    """Go on from an older checkpoint's model, unless the pilot clearly prefers the new start."""
    family = start.settled(plan.problem).family
    former = replace(former, alpha=start.models.alpha)
    rows = data.pilot_rows(former.alpha[0])
    old = rows.evaluate(former, family).objective[0]
    new = rows.evaluate(start.models, family).objective[0]
    is_as_good = old >= new - SAMPLE_NOISE * family.objective_unit(new, rows.total)
    return replace(start, models=former) if is_as_good else start


def _has_tiny_cluster(models: ModelBatch) -> bool:
    return bool(models.weights.min() < USABLE_SHARE / models.k)


def _one_cold_model(problem: Problem) -> Problem:
    """The problem for a search whose model only serves to settle a parameter."""
    return Problem(
        (problem.setting,),
        problem.family,
        replace(problem.budget, n_starts=None),
        problem.seed,
    )


def _estimate_alpha(data: FitData, plan: Plan, problem: Problem) -> float:
    """The share of the rows that fit no cluster, from searches that are cheaper than the plan's."""
    family = problem.family
    k = problem.setting.k
    cold_search = plan.cold_search
    n_rows = data.pilot_size
    budget = replace(problem.budget, work=ALPHA_EFFORT * problem.budget.work)

    has_many = budgets.has_many_centers(family, k) or k > MANY_CLUSTERS
    by_distance = not family.scores_are_log_densities
    if cold_search is search_sparse_rows:
        n_rows = min(budget.start_rows, n_rows)
        budget = replace(budget, sparse_starts=1, tol=max(budget.tol, ALPHA_TOL))
    elif cold_search is search_many_centers and has_many:
        n_rows = min(budgets.alpha_rows(k), n_rows)
        budget = replace(budget, compressed_rows=n_rows, n_shakes=0, tol=1.0)
    elif by_distance and k <= MANY_CLUSTERS and not family.has_categories:
        # k-means would sooner halve a large cluster than take in a small one, which would then
        # pass for outliers. Round clusters with variances of their own do not.
        problem = replace(
            problem,
            family=SphericalCovariance(family.scale, missing_shares=family.missing_shares),
            settings=(replace(problem.setting, max_ratio=VARIANCE_RATIO),),
        )
        cold_search = search_many_starts
    return estimate_alpha(data.with_pilot(n_rows), replace(problem, budget=budget), cold_search)
