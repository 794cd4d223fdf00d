"""Starts that usually need no search: a given model, or the paper's draw by k-means++."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import begin, converge
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.gaussian import gaussian_of
from daskclust.maths.matching import matched
from daskclust.maths.records import ModelBatch, centers_only
from daskclust.methods.problem import Problem
from daskclust.methods.starts.many_starts import search_many_starts
from daskclust.methods.starts.optima import SAMPLE_NOISE
from daskclust.methods.starts.race import polish
from daskclust.methods.starts.rounds import STEPS_PER_START

# A given model gets up to this many steps on the pilot.
PILOT_STEPS = 100


def take_given(data: FitData, problem: Problem) -> ModelBatch:
    """Return the given model as one of the family's. Centres alone get equal, round shapes."""
    given = problem.given
    family = problem.family
    assert given is not None
    if family.starts_need_shapes and _is_only_centers(problem):
        points = data.pilot_rows().points(family)
        return family.from_centers(given.centers, problem.setting, points)
    return family.constrained(given)


def draw_exact_seeds(data: FitData, problem: Problem) -> ModelBatch:
    """Draw the centres by k-means++ on all the rows."""
    seeds, _ = data.exact_seeds(problem.setting.k, problem.family)
    centers = centers_only(seeds.astype(float)[None], problem.setting.alpha)
    return take_given(data, replace(problem, given=centers))


def keep_given_clusters(data: FitData, problem: Problem) -> ModelBatch:
    """Return the given model, unless a cluster would lose all its rows and a search mends that."""
    start = take_given(data, problem)
    refilled = _search_to_refill(data, problem, start)
    return start if refilled is None else refilled


def step_from_given(data: FitData, problem: Problem) -> ModelBatch:
    """Do as `keep_given_clusters`, but step a kept model on the pilot, which can save passes."""
    start = take_given(data, problem)
    refilled = _search_to_refill(data, problem, start)
    if refilled is not None:
        return refilled
    return _step_on_pilot(data, problem, start)


def _is_only_centers(problem: Problem) -> bool:
    """Tell whether the given model came without shapes."""
    assert problem.given is not None
    return not problem.given.shapes.size


def _step_on_pilot(data: FitData, problem: Problem, start: ModelBatch) -> ModelBatch:
    """Return the pilot's optimum near `start`, if it gains more than fitting noise would."""
    family = problem.family.for_search()
    pilot = data.pilot_rows(start.alpha[0])
    first = begin(pilot, start, family, hard=_is_only_centers(problem))

    # The pilot cannot speak for a cluster of which it has hardly any rows.
    is_rare = first.evaluation.moments.sizes < family.fewest_rows * data.pilot.level
    if is_rare[start.weights > 0].any():
        return start

    optimum = polish(pilot, first.proposal, family, PILOT_STEPS * pilot.cost(start.k, family))
    gain = optimum.objective[0] - first.objective[0]
    # What fitting a sample's noise gains grows with the parameters, and falls with the rows.
    noise = max(SAMPLE_NOISE, 2 * start.k * (2 + family.shape_size) / len(pilot))
    unit = family.objective_unit(optimum.objective[0], pilot.total)
    return optimum.models if gain > noise * unit else start


def _search_to_refill(data: FitData, problem: Problem, start: ModelBatch) -> ModelBatch | None:
    """Search for a model with rows for the clusters that a few steps from `start` leave empty.

    Its clusters are numbered like those of `start`. The result is None if no cluster is left empty,
    or if the search fills no more of them.
    """
    # A cluster with a shape is lost with its last row. The steps refill one that is only a centre.
    if _is_only_centers(problem):
        return None
    family = problem.family.for_search()
    sample = InMemoryRows.of(data.pilot.thinned(problem.budget.start_rows))
    # A sample may lack a rare cluster by chance, and equal weights do not say which are rare.
    if gaussian_of(family).equal_weights and not sample.complete:
        return None
    is_common = start.weights * len(sample) > 2 * family.fewest_rows
    stepped = converge(sample, start, family, STEPS_PER_START, SAMPLE_NOISE)
    sizes = stepped.evaluation.moments.sizes
    if sizes[is_common].all():
        return None

    searched = search_many_starts(data, replace(problem, given=start))
    if np.count_nonzero(searched.weights) <= np.count_nonzero(sizes):
        return None
    scale = family.as_centers().scale
    order = matched(start.centers[0] / scale, searched.centers[0] / scale)
    return searched.clusters(order[None])
