"""The search for few clusters: many starts race on a small sample, and the best is polished on the pilot."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import TRIM_ROWS, FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.maths.records import HUGE, ModelBatch
from daskclust.methods.problem import Found, Problem
from daskclust.methods.starts.optima import distinct
from daskclust.methods.starts.race import polish
from daskclust.methods.starts.rounds import (
    SEARCH_WORK,
    Effort,
    refine_by_shaking,
    search,
    search_in_tasks,
)
from daskclust.methods.starts.seeds import with_shapes
from daskclust.methods.starts.strata import Strata, stratified

POLISH_SHARE = 0.15  # of the search's work; the leaps do the rest
# A cluster's worth is judged with the others standing still, which overstates it by up to about this factor.
OVERSTATED = 8


def search_many_starts(data: FitData, problem: Problem) -> Found:
    """The best model that the pilot can tell, with its largest cluster first. A given model joins the starts."""
    setting, family, budget, rng = (
        problem.setting,
        problem.family.for_search(),
        problem.budget,
        problem.rng(),
    )
    strata = stratified(data, setting, family, rng)
    rough, large = start_sample(strata, problem, rng), strata.rows
    small, size = rough, min(budget.compared_rows, len(large) // 2)
    if size > 2 * len(rough) and (finer := strata.draw(size, rng, TRIM_ROWS)).has_distinct(
        setting.k
    ):
        small = finer
    callbacks.get().phase("search")
    best = search_in_tasks(
        small, setting, family, Effort(budget.work, budget.n_starts), rng, problem.given, rough
    )
    best = polish(large, best.models, family, budget.work * (1 if large.complete else POLISH_SHARE))
    if large.complete and not small.complete and budget.n_starts is None:
        best = refine_by_shaking(large, best, family, min(budget.work, SEARCH_WORK) / 2, rng)
        if _overlooked(small, large, best.models, family):
            best = _search_among(large, best.models, problem)
    return Found(best.models.clusters(best.by_size()))


def search_by_centers(data: FitData, problem: Problem) -> Found:
    """Let trimmed k-means pick the start, for a family whose own search would cost many times the rest of the fit."""
    centers = search_many_starts(
        data, replace(problem, family=problem.family.as_centers(), given=None)
    ).models
    return Found(
        with_shapes(
            data.pilot_rows(problem.setting.alpha),
            centers,
            problem.setting,
            problem.family.for_search(),
        )
    )


def start_sample(strata: Strata, problem: Problem, rng: np.random.Generator) -> InMemoryRows:
    """The rows on which a search makes its starts."""
    k = problem.setting.k
    if strata.rows.complete and len(strata.rows) <= 2 * problem.family.search_rows(k):
        return strata.rows
    small = strata.draw(problem.budget.start_rows, rng, TRIM_ROWS)
    return small if small.has_distinct(k) else strata.rows


def search_again(
    data: FitData, drawn: InMemoryRows, start: ModelBatch, problem: Problem
) -> ModelBatch | None:
    """A better start, if the first pass has `drawn` rows that the pilot lacked and that are worth a cluster."""
    if not _overlooked(
        data.pilot_rows(problem.setting.alpha), drawn, start, problem.family.for_search()
    ):
        return None
    best = _search_among(drawn, start, problem)
    return best.models.clusters(best.by_size())


@np.errstate(all="ignore")
def _overlooked(seen: InMemoryRows, more: InMemoryRows, model: ModelBatch, family: Family) -> bool:
    """Whether the kept rows of `more` that fit worse than any of `seen` cost as much as a cluster is worth."""
    if model.k == 1 or not len(more):
        return False
    found, kept = seen.assign(model, family)
    floor = found.scores[kept > 0].min()
    worth = np.bincount(
        found.labels[0], np.where(kept > 0, kept * np.fmin(found.gaps, HUGE), 0)[0], model.k
    )
    found, kept = more.assign(model, family)
    excess = np.where(kept > 0, kept * np.clip(floor - found.scores, 0, HUGE), 0).sum()
    return bool(excess * OVERSTATED > worth.min())


def _search_among(rows: InMemoryRows, model: ModelBatch, problem: Problem) -> Run:
    """Search on a sample that favours the `rows` which `model` fits badly. The result is no worse on them."""
    setting, family, work = problem.setting, problem.family.for_search(), problem.budget.work
    rng = np.random.default_rng(problem.seed + 1)
    small = Strata(rows, model, family).draw(family.search_rows(setting.k), rng, None)
    found = search(small, setting, family, Effort(work), rng, model)
    return distinct(
        Run.join([polish(rows, each, family, work / 2) for each in (found.models, model)]), 1
    )
