"""The search for one model: many starts race on a sample, and the pilot polishes the best."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.families.costs import search_rows
from daskclust.maths.records import HUGE, ModelBatch
from daskclust.methods.problem import Problem
from daskclust.methods.starts.optima import best_distinct, largest_first
from daskclust.methods.starts.race import polish, polish_winner
from daskclust.methods.starts.rounds import (
    SEARCH_WORK,
    is_plain_kmeans,
    refine_by_shaking,
    search_in_rounds,
)
from daskclust.methods.starts.seeds import with_shapes
from daskclust.methods.starts.strata import Samples, Strata, draw_samples, pilot_for_search
from daskclust.methods.starts.tasks import search_in_tasks

# Polishing gets this share of the work if the pilot is only a sample, since leaps do the rest.
POLISH_SHARE = 0.15
# A cluster's utility is judged while the others stand still, which overstates it by up to about
# this factor.
UTILITY_OVERSTATED = 8


def search_many_starts(data: FitData, problem: Problem) -> ModelBatch:
    """Find the best model of the pilot, with its largest cluster first.

    A given model joins the starts.
    """
    setting = problem.setting
    budget = problem.budget
    family = problem.family.for_search()
    rng = problem.rng()

    pilot = pilot_for_search(data, setting)
    samples = draw_samples(data, pilot, problem, rng)

    callbacks.get().phase("search")
    optima = search_in_tasks(samples, setting, family, budget, rng, problem.given)
    polish_work = budget.work if pilot.complete else budget.work * POLISH_SHARE
    if samples.fine is pilot:
        best = polish_winner(pilot, optima[:1], family, polish_work)
    else:
        best = polish(pilot, optima.models, family, polish_work)

    # If the pilot holds every row, no pass will follow to show what the samples have missed.
    if pilot.complete and not samples.fine.complete and budget.n_starts is None:
        if not is_plain_kmeans(setting, family):
            best = refine_by_shaking(pilot, best, family, min(budget.work, SEARCH_WORK) / 2, rng)
        if _overlooks_a_cluster(best.models, samples.fine, pilot, family):
            best = _search_among_misfits(pilot, best.models, problem)
    return largest_first(best)


def search_by_centers(data: FitData, problem: Problem) -> ModelBatch:
    """Let trimmed k-means pick the start, and then give its clusters their shapes.

    This is for a family whose own search would cost many times the rest of the fit.
    """
    kmeans_problem = replace(problem, family=problem.family.as_centers(), given=None)
    centers = search_many_starts(data, kmeans_problem)
    pilot = data.pilot_rows(problem.setting.alpha)
    return with_shapes(pilot, centers, problem.setting, problem.family.for_search())


def search_again(
    data: FitData, drawn: InMemoryRows, start: ModelBatch, problem: Problem
) -> ModelBatch | None:
    """Return a better start, if the rows that a pass has `drawn` show a cluster the pilot lacks."""
    pilot = data.pilot_rows(problem.setting.alpha)
    if not _overlooks_a_cluster(start, pilot, drawn, problem.family.for_search()):
        return None
    return largest_first(_search_among_misfits(drawn, start, problem))


@np.errstate(all="ignore")
def _overlooks_a_cluster(
    model: ModelBatch, searched: InMemoryRows, larger: InMemoryRows, family: Family
) -> bool:
    """Tell whether a `larger` sample has rows that deserve a cluster, which `searched` lacks.

    Those are the kept rows that fit worse than any kept row of `searched`. They deserve a cluster
    if they cost about as much as the model would lose without its least useful one.
    """
    if model.k == 1 or not len(larger):
        return False
    assignment, kept = searched.assign(model, family)
    lowest_score = assignment.scores[kept > 0].min()
    margins = np.where(kept > 0, kept * np.fmin(assignment.margins, HUGE), 0)
    utilities = np.bincount(assignment.labels[0], margins[0], model.k)

    assignment, kept = larger.assign(model, family)
    shortfalls = np.clip(lowest_score - assignment.scores, 0, HUGE)
    misfits_cost = np.where(kept > 0, kept * shortfalls, 0).sum()
    return bool(misfits_cost * UTILITY_OVERSTATED > utilities.min())


def _search_among_misfits(rows: InMemoryRows, model: ModelBatch, problem: Problem) -> Run:
    """Search on a sample that favours the rows which `model` fits badly.

    The result is no worse on `rows` than `model` is.
    """
    setting = problem.setting
    budget = problem.budget
    family = problem.family.for_search()
    rng = np.random.default_rng(problem.seed + 1)

    strata = Strata(rows, model, family)
    sample = strata.draw_with_same_outliers(search_rows(family, setting.k), rng)
    optima = search_in_rounds(Samples.single(sample), setting, family, budget, rng, model)
    new = polish(rows, optima.models, family, budget.work / 2)
    old = polish(rows, model, family, budget.work / 2)
    return best_distinct(Run.join([new, old]), 1)
