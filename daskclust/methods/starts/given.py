"""Starts that need no search: a given model, or the paper's draw by k-means++."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import begin, converge
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.maths.matching import matched
from daskclust.maths.records import ModelBatch, centers_only
from daskclust.methods.problem import Found, Problem
from daskclust.methods.starts.many_starts import search_many_starts
from daskclust.methods.starts.optima import SAMPLE_NOISE
from daskclust.methods.starts.race import polish
from daskclust.methods.starts.rounds import STEPS_PER_START


def take_given(data: FitData, problem: Problem) -> Found:
    """The given model, as one of the family's. Centres alone get equal, round shapes."""
    given, family = problem.given, problem.family
    assert given is not None
    if family.has_shapes and not given.shapes.size:
        return Found(
            family.from_centers(given.centers, problem.setting, data.pilot_rows().points(family))
        )
    return Found(family.constrained(given))


def draw_exact_seeds(data: FitData, problem: Problem) -> Found:
    """k-means++ on all the rows."""
    centers = data.exact_seeds(problem.setting.k, problem.family)[0].astype(float)
    return take_given(
        data, replace(problem, given=centers_only(centers[None], problem.setting.alpha))
    )


def keep_given_clusters(data: FitData, problem: Problem) -> Found:
    """The given model; or if one of its clusters would lose all its rows, a search's, under the given numbers."""
    given = take_given(data, problem).models
    return Found(_refilled(data, problem, given) or given)


def step_from_given(data: FitData, problem: Problem) -> Found:
    """The given model after steps on the pilot, if they gain more than fitting the pilot's noise would."""
    assert problem.given is not None
    given, family = take_given(data, problem).models, problem.family.for_search()
    if refilled := _refilled(data, problem, given):
        return Found(refilled)
    rows = data.pilot_rows(given.alpha[0])
    first = begin(rows, given, family, hard=not problem.given.shapes.size)
    # The pilot cannot speak for a cluster of which it has hardly any rows.
    if (first.evaluation.moments.sizes < family.fewest_rows * data.pilot.level)[
        given.weights > 0
    ].any():
        return Found(given)
    near = polish(rows, first.proposal, family, 100 * rows.cost(given.k, family))
    noise = max(SAMPLE_NOISE, 2 * given.k * (2 + family.shape_size) / len(rows))
    gain = near.objective[0] - first.objective[0]
    return Found(
        near.models
        if gain > noise * family.objective_unit(near.objective[0], rows.total)
        else given
    )


def _refilled(data: FitData, problem: Problem, given: ModelBatch) -> ModelBatch | None:
    """A model that has rows for the clusters which a few steps from a fitted one leave empty, if there are any.

    A cluster with a shape dies with its last row. One that is only a centre gets new rows in the steps themselves.
    """
    assert problem.given is not None
    if not problem.given.shapes.size:
        return None
    family, sample = problem.family.for_search(), data.pilot.thinned(problem.budget.start_rows)
    rows = InMemoryRows.of(sample)
    # A sample may lack a rare cluster by chance, and equal weights do not say which are rare.
    is_common = given.weights * len(rows) > 2 * family.fewest_rows
    if family.numeric.equal_weights and not rows.complete:
        return None
    stepped = converge(rows, given, family, STEPS_PER_START, SAMPLE_NOISE)
    if stepped.evaluation.moments.sizes[is_common].all():
        return None
    found = search_many_starts(data, replace(problem, given=given)).models
    if np.count_nonzero(found.weights) <= np.count_nonzero(stepped.evaluation.moments.sizes):
        return None
    scale = family.as_centers().scale
    return found.clusters(matched(given.centers[0] / scale, found.centers[0] / scale)[None])
