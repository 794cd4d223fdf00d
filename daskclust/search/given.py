"""Starts that need no search: a given model, or the paper's draw by k-means++."""

from dataclasses import replace

from daskclust.maths.records import centers_only
from daskclust.search.optima import SAMPLE_NOISE
from daskclust.search.problem import Found, Problem
from daskclust.search.race import polish
from daskclust.steps.concentration import begin
from daskclust.steps.data import FitData


def take_given(data: FitData, problem: Problem) -> Found:
    """The given model, as one of the family's. Centres alone get equal, round shapes."""
    given, family = problem.given, problem.family
    assert given is not None
    if family.has_shapes and not given.shapes.size:
        return Found(family.from_centers(given.centers, problem.setting, data.pilot_rows().points(family)))
    return Found(family.constrained(given))


def draw_exact_seeds(data: FitData, problem: Problem) -> Found:
    """k-means++ on all the rows."""
    centers = data.exact_seeds(problem.setting.k, problem.family)[0].astype(float)
    return take_given(data, replace(problem, given=centers_only(centers[None], problem.setting.alpha)))


def step_from_given(data: FitData, problem: Problem) -> Found:
    """The given model after steps on the pilot, if they gain more than fitting the pilot's noise would."""
    assert problem.given is not None
    given, family = take_given(data, problem).models, problem.family.for_search()
    rows = data.pilot_rows(given.alpha[0])
    first = begin(rows, given, family, hard=not problem.given.shapes.size)
    # The pilot cannot speak for a cluster of which it has hardly any rows.
    if (first.evaluation.moments.sizes < family.fewest_rows * data.pilot.level)[given.weights > 0].any():
        return Found(given)
    near = polish(rows, first.proposal, family, 100 * rows.cost(given.k, family))
    noise = max(SAMPLE_NOISE, 2 * given.k * (2 + family.shape_size) / len(rows))
    gain = near.objective[0] - first.objective[0]
    return Found(
        near.models if gain > noise * family.objective_unit(near.objective[0], rows.total) else given
    )
