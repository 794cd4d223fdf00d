"""An estimate of the share of outliers, from the pilot.

This follows reweighted TCLUST (Dotto, Farcomeni, García-Escudero and Mayo-Iscar 2018): trim far too
much, and take back the rows that the clusters explain. The cube root of a squared distance is
nearly normal (Wilson and Hilferty 1931), so each row is judged by its deviation: the number of
standard deviations by which its root lies above its cluster's median.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.kernels.cut import quantile_at
from daskclust.maths.records import HUGE, Array, ModelBatch
from daskclust.methods.problem import Problem, Search

# The first search trims this share.
FIRST_ALPHA = 0.33
# No estimate exceeds this share.
MOST_ALPHA = 0.45
# The search is run at most this many times.
MOST_SEARCHES = 5
# The searches end when the estimate changes by less than this.
SETTLED_CHANGE = 0.003
# Rows are taken back and the deviations measured again at most this many times after a search.
MOST_REWEIGHTINGS = 12
# A normal cluster has 1% of its own rows beyond this deviation.
TAIL_DEVIATION = 2.326
# It has 0.03% beyond this one, so all the rows there count as outliers.
FAR_DEVIATION = 3.43
# This share of the normal tail is not counted as outliers. It is less than all, since trimming too
# much is harmless, and trimming too little is not.
SPARED_TAIL = 0.75
# The constraint keeps a far row from pulling a small cluster's shape by more than about this.
MOST_PULL = 1.0
# A row with a smaller deviation than this is an inlier, and helps to measure the others.
INLIER_DEVIATION = 2.8
# The standard deviation of the roots is measured at this quantile of the inliers.
SPREAD_QUANTILE = 0.9
# A normal cluster's tail may seem this many times as wide as it should, by chance or because the
# constraint has bent the cluster's shape.
WIDEST_NORMAL_TAIL = 1.3


class Roots(NamedTuple):
    """For each row, the cube root of its squared distance from its cluster."""

    values: Array
    labels: Array
    weights: Array
    # Whether the model keeps the row.
    is_kept: Array


class Excesses(NamedTuple):
    """For each row, by what share its root exceeds the median of its cluster's inliers."""

    values: Array
    # This is 0 for a row that is no inlier, or whose cluster has the median 0.
    inlier_weights: Array


def estimate_alpha(data: FitData, problem: Problem, search: Search) -> float:
    """Estimate the share of the rows that belong to no cluster.

    A small cluster may have been trimmed away with the outliers, so the search is repeated at each
    new share, beginning from the last model.
    """
    family = problem.family.for_search()
    problem = replace(problem, family=family, given=None)
    alpha = FIRST_ALPHA
    for n_done in range(MOST_SEARCHES):
        # The fit's own search uses the seed and the next one, so these searches use later ones.
        problem = replace(problem, seed=problem.seed + 2 + n_done).with_alpha(alpha)
        model = search(data, problem)
        problem = replace(problem, given=model)
        previous = alpha
        alpha = _outlying_share(data.pilot_rows(previous), model, family)
        if abs(alpha - previous) < SETTLED_CHANGE:
            break
    return alpha_with_margin(alpha, data, problem.setting.k)


def alpha_with_margin(alpha: float, data: FitData, k: int) -> float:
    """Return the share to trim of all the rows, if the share `alpha` of the pilot is outlying.

    The pilot may hold fewer far outliers than their share, and a single one that is kept can ruin
    a cluster.
    """
    sampling_margin = data.trim_margin(alpha) / data.scanned.total
    leaving_k_rows = max(1 - k / data.scanned.n_usable - 1e-6, 0)
    return float(min(alpha + sampling_margin, MOST_ALPHA, leaving_k_rows))


@np.errstate(all="ignore")
def _outlying_share(rows: InMemoryRows, model: ModelBatch, family: Family) -> float:
    """Return the share of the rows that lie farther out than the clusters' own tails explain.

    Only the numbers are judged. What categories add to a distance is far from normal, so ordinary
    rows with a less common value would pass for outliers.
    """
    numeric = family.numeric
    rows = _numbers_of(rows, numeric.p)
    roots = _roots(rows, family.numeric_models(model), numeric)
    deviations = _deviations(roots, numeric.p)

    def share_beyond(limit: float) -> float:
        is_within = deviations < limit  # This is false for NaN, which counts as beyond.
        return rows.weights[~is_within].sum() / rows.total

    in_tail = share_beyond(TAIL_DEVIATION)
    spared = SPARED_TAIL * ndtr(-TAIL_DEVIATION) * (1 - in_tail)
    outlying = max(in_tail - spared, share_beyond(FAR_DEVIATION))
    return float(min(outlying, MOST_ALPHA))


def _numbers_of(rows: InMemoryRows, p: int) -> InMemoryRows:
    """Return the first p columns, without the rows that lack all of them."""
    if rows.is_sparse:
        return rows  # They have only numbers, and lack none.
    numbers = rows.values[:, :p]
    usable = np.flatnonzero(np.isfinite(numbers).any(axis=1))
    return replace(rows, values=numbers).take(usable, rows.weights[usable])


def _roots(rows: InMemoryRows, model: ModelBatch, family: Family) -> Roots:
    assignment, kept = rows.assign(model, family.hard())
    labels = assignment.labels[0]
    is_kept = kept[0] > 0
    squares = _squared_distances(model, labels, assignment.scores[0], is_kept, family)
    return Roots(np.cbrt(squares), labels, rows.weights, is_kept)


def _squared_distances(
    model: ModelBatch, labels: Array, scores: Array, is_kept: Array, family: Family
) -> Array:
    """Return each row's squared distance from its cluster, in the cluster's own metric.

    A kept row has pulled its cluster's shape towards itself, so a trimmed one is judged as if it
    had too.
    """
    squares = np.clip(2 * (family.peak_scores(model)[0, labels] - scores), 0, HUGE)
    cluster_sizes = np.bincount(labels, is_kept, model.k)[labels]
    pulls = squares * family.shape_size / family.p**2 / np.maximum(cluster_sizes, 1)
    return np.where(is_kept, squares, squares / (1 + np.minimum(pulls, MOST_PULL)))


def _deviations(roots: Roots, p: int) -> Array:
    """Return by how many standard deviations each root lies above the median of its cluster.

    The standard deviation is measured in the tail, since clusters need not have the shape that the
    model gives them. But noise that begins at a cluster's edge widens that measure until it is
    explained away. Such noise shows as a wide tail around an inner half that is no wider than a
    normal cluster's, and the normal standard deviation is then used.
    """
    normal_spread = _normal_spread(p)

    def spread_of(excesses: Excesses) -> float:
        return max(_outer_spread(excesses), normal_spread)

    excesses = _settled_excesses(roots, INLIER_DEVIATION, spread_of)
    spread = spread_of(excesses)
    has_wide_tail = spread > WIDEST_NORMAL_TAIL * normal_spread
    if has_wide_tail and _inner_spread(excesses) <= normal_spread:
        spread = normal_spread
        excesses = _settled_excesses(roots, TAIL_DEVIATION, lambda _: normal_spread)
    return excesses.values / spread


def _settled_excesses(
    roots: Roots, inlier_deviation: float, spread_of: Callable[[Excesses], float]
) -> Excesses:
    """Measure each row's excess by the inliers, and choose those anew, until they settle."""
    order = np.lexsort((roots.values, roots.labels))
    is_inlier = roots.is_kept
    for _ in range(MOST_REWEIGHTINGS):
        weights = np.where(is_inlier, roots.weights, 0.0)
        medians = _cluster_medians(roots, order, weights)[roots.labels]
        excesses = Excesses(
            values=np.where(roots.values > 0, roots.values / medians, 0.0) - 1,
            inlier_weights=np.where(medians > 0, weights, 0.0),
        )
        was_inlier = is_inlier
        is_inlier = excesses.values < inlier_deviation * spread_of(excesses)
        if (is_inlier == was_inlier).all():
            break
    return excesses


def _cluster_medians(roots: Roots, order: Array, weights: Array) -> Array:
    """Return the weighted median of each cluster, or 0 if it has no weight.

    `order` sorts the rows by label, and then by root.
    """
    cumulative = np.cumsum(weights[order])
    totals = np.bincount(roots.labels, weights)
    halfway = totals.cumsum() - totals / 2
    middles = np.searchsorted(cumulative, halfway, "right").clip(max=len(order) - 1)
    return np.where(totals > 0, roots.values[order[middles]], 0.0)


def _normal_spread(p: int) -> float:
    """Return the standard deviation of the excesses in a normal cluster, as its tail shows it."""
    tail_square = chdtri(p, ndtr(-TAIL_DEVIATION))
    median_square = chdtri(p, 0.5)
    return float((np.cbrt(tail_square / median_square) - 1) / TAIL_DEVIATION)


def _inner_spread(excesses: Excesses) -> float:
    """Return the standard deviation of the excesses, as the inliers below the median show it."""
    is_inner = (excesses.values < 0) & (excesses.inlier_weights > 0)
    if not is_inner.any():
        return 0.0
    squares = excesses.values[is_inner] ** 2
    return float(np.sqrt(np.average(squares, weights=excesses.inlier_weights[is_inner])))


def _outer_spread(excesses: Excesses) -> float:
    """Return the standard deviation of the excesses, as a high quantile of the inliers shows it."""
    if not excesses.inlier_weights.any():
        return 0.0
    position = quantile_at(excesses.values, excesses.inlier_weights, SPREAD_QUANTILE)
    # The inliers lack the normal's upper tail, which lowers the quantile that they should have.
    normal_quantile = ndtri(SPREAD_QUANTILE * ndtr(INLIER_DEVIATION))
    return float(excesses.values[position] / normal_quantile)
