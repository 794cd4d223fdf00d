"""The share of outliers, as the pilot tells it."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.kernels.cut import quantile_at
from daskclust.maths.records import HUGE, Array, ModelBatch
from daskclust.methods.problem import Problem, Search

FIRST_ALPHA, MOST_ALPHA = 0.33, 0.45
ROUNDS, SETTLED = 5, 0.003  # searches at most, and the change of alpha at which they end
# Standard deviations, on the scale of `_deviations`: a cluster's own rows lie within the first, but for 1% beyond
# the second and 0.03% beyond the third.
INSIDE, OUTSIDE, FAR_OUTSIDE = 2.8, 2.326, 3.43
SPARED = (
    0.75  # of that 1%. Less than all, since trimming too much is harmless, and too little is not.
)
MOST_PULL = 1.0  # the constraint keeps a far row from drawing a small cluster all the way


def estimate_alpha(data: FitData, problem: Problem, search: Search) -> float:
    """The share of the rows that belong to no cluster.

    This follows reweighted TCLUST (Dotto, Farcomeni, García-Escudero and Mayo-Iscar 2018): trim far too much,
    and take back the rows that the clusters explain. A small cluster may have been trimmed away with the
    outliers, so the search is repeated at each new share.
    """
    family, setting = problem.family.for_search(), problem.setting
    problem, alpha = replace(problem, family=family, given=None), FIRST_ALPHA
    for number in range(ROUNDS):
        problem = replace(problem, seed=problem.seed + 2 + number).with_alpha(alpha)
        problem = replace(problem, given=(model := search(data, problem).models))
        before, alpha = alpha, _outlying_share(data.pilot_rows(alpha), model, family)
        if abs(alpha - before) < SETTLED:
            break
    return with_margin(alpha, data, setting.k)


def with_margin(alpha: float, data: FitData, k: int) -> float:
    """The share to trim of all the rows, if the share `alpha` of the pilot is outlying."""
    # The pilot may hold fewer far outliers than their share, and a single one that is kept can ruin a cluster.
    alpha += data.trim_margin(alpha) / data.scanned.total
    return float(min(alpha, MOST_ALPHA, max(1 - k / data.scanned.n_usable - 1e-6, 0)))


@np.errstate(all="ignore")
def _outlying_share(rows: InMemoryRows, model: ModelBatch, family: Family) -> float:
    found, kept = rows.assign(model, family.hard())
    labels, inside = found.labels[0], kept[0] > 0
    squares = np.clip(2 * (family.peak_scores(model)[0, labels] - found.scores[0]), 0, HUGE)
    # A kept row has drawn its cluster's shape towards itself, so a trimmed one is judged as if it had too.
    sizes = np.bincount(labels, inside, model.k)[labels]
    pull = squares * family.shape_size / family.p**2 / np.maximum(sizes, 1)
    squares = np.where(inside, squares, squares / (1 + np.minimum(pull, MOST_PULL)))
    roots = np.cbrt(squares)  # nearly normal (Wilson and Hilferty 1931)
    order = np.lexsort((roots, labels))
    for _ in range(12):
        deviations = _deviations(roots, labels, order, rows.weights * inside, model.k)
        if (inside == (deviations < INSIDE)).all():
            break
        inside = deviations < INSIDE
    beyond, far = (
        rows.weights[~(deviations < bar)].sum() / rows.total for bar in (OUTSIDE, FAR_OUTSIDE)
    )
    return float(min(max(beyond - SPARED * ndtr(-OUTSIDE) * (1 - beyond), far), MOST_ALPHA))


def _deviations(roots: Array, labels: Array, order: Array, weights: Array, k: int) -> Array:
    """How many standard deviations each root lies above its cluster's median, going by the rows with weight.

    `order` sorts the rows by label, then by root. The spread is measured, since clusters need not have the
    shape that the model gives them.
    """
    below, totals = np.cumsum(weights[order]), np.bincount(labels, weights, k)
    middles = np.searchsorted(below, totals.cumsum() - totals / 2, "right").clip(max=len(order) - 1)
    medians = np.where(totals > 0, roots[order[middles]], 0.0)
    relative = np.where(roots > 0, roots / medians[labels], 0.0) - 1
    spread = _quantile(relative, weights * (medians[labels] > 0), 0.9) / ndtri(0.9 * ndtr(INSIDE))
    return np.where(relative > 1e-9, relative / max(spread, 0.0), 0.0)


def _quantile(values: Array, weights: Array, share: float) -> float:
    return values[quantile_at(values, weights, share)] if weights.any() else 0.0
