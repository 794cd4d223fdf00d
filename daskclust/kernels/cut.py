"""Find the cut among rows that are all in memory: a weighted quickselect, in linear time."""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, inner, kernel
from daskclust.maths.records import Array

# The first pivot is the lowest of this many scores, since the cut is usually among the lowest.
FIRST_DRAWS = 4
# A sample of about this many rows tells which of many rows are too high to be the cut.
SAMPLED_ROWS = 512
# With fewer rows than this, the sample would save nothing.
FEWEST_ROWS = 4 * SAMPLED_ROWS
# The sample trims this share of its weight more than the rows do. That is three standard errors or
# more at a trimmed share up to a tenth, and a miss only costs time.
SAMPLE_MARGIN = 0.04
# Pivots are drawn by a Lehmer generator with this seed, so that they are the same in every run.
PIVOT_SEED = 12345
# The generator's multiplier.
PIVOT_MULTIPLIER = 48271
# The generator's modulus.
PIVOT_MODULUS = 2**31 - 1


class Trimmed(NamedTuple):
    """What trimming leaves of n rows, under each of m models.

    Attributes
    ----------
    kept : ndarray of shape (m, n)
        The weight that each row keeps.
    cuts : ndarray of shape (m,)
        The position of the lowest row that keeps any weight.
    counts : ndarray of shape (m,)
        The number of rows that rank below that one.
    """

    kept: Array
    cuts: Array
    counts: Array


def trim(scores: Array, weights: Array, budgets: Array, slack: float = 0.0) -> Trimmed:
    """Take weight off the rows with the lowest scores. Among equal scores, later rows go first.

    Parameters
    ----------
    scores : ndarray of shape (m, n)
    weights : ndarray of shape (n,)
    budgets : ndarray of shape (m,)
        The weight to take off under each model.
    slack : float
        A weight up to this counts as rounding, and leaves no sliver of a row.
    """
    m, n = scores.shape
    trimmed = Trimmed(np.empty((m, n)), np.zeros(m, np.int64), np.zeros(m, np.int64))
    scores = frozen(scores)
    weights = frozen(weights)
    trims_nothing = not slack and not np.count_nonzero(budgets)
    if trims_nothing and _keep_all(scores, weights, trimmed.kept, trimmed.cuts):
        return trimmed
    _trim(scores, weights, frozen(budgets), float(slack), np.empty((2, n)), trimmed)
    return trimmed


def quantile_at(values: Array, weights: Array, share: float) -> int:
    """The position of the lowest value that is left once this share of the weight is trimmed."""
    budget = share * weights.sum()
    return int(trim(values[None], weights, np.array([budget])).cuts[0])


@kernel
def _keep_all(scores: Array, weights: Array, kept: Array, cuts: Array) -> bool:
    """Put each cut at the last of the lowest rows. That fails if one of them weighs nothing."""
    for model in range(len(scores)):
        lowest = np.inf
        for i in range(len(weights)):
            kept[model, i] = weights[i]
            if scores[model, i] <= lowest:
                lowest = scores[model, i]
                cuts[model] = i
        if weights[cuts[model]] == 0:
            return False
    return True


@kernel
def _trim(
    all_scores: Array, weights: Array, budgets: Array, slack: float, pool: Array, trimmed: Trimmed
) -> None:
    n = len(weights)
    for model in range(len(all_scores)):
        scores = all_scores[model]
        kept = trimmed.kept[model]
        budget = budgets[model] + slack
        n_pooled = _pool_lowest(scores, weights, budget, pool)
        cut_score, budget = _select(pool[0], pool[1], n_pooled, budget)

        count = 0
        for i in range(n):
            kept[i] = weights[i] if scores[i] >= cut_score else 0.0
            count += scores[i] < cut_score

        # What is left of the budget goes to the rows that have the cut's score, the last first.
        cut = -1
        for i in range(n - 1, -1, -1):
            if scores[i] != cut_score:
                continue
            cut = i
            if weights[i] > budget:
                if budget > 2 * slack:
                    kept[i] -= budget - slack
                break
            budget -= weights[i]
            kept[i] = 0.0
            count += 1
        trimmed.cuts[model] = cut
        trimmed.counts[model] = count


@inner
def _pool_lowest(scores: Array, weights: Array, budget: float, pool: Array) -> int:
    """Fill the pool with the lowest rows, among which is the cut, and return their number."""
    every_row = np.int64(1)
    if len(scores) >= FEWEST_ROWS:
        stride = len(scores) // SAMPLED_ROWS
        n_pooled, weight = _fill_pool(scores, weights, stride, np.inf, pool)
        ceiling, _ = _select(pool[0], pool[1], n_pooled, budget / stride + SAMPLE_MARGIN * weight)
        n_pooled, weight = _fill_pool(scores, weights, every_row, ceiling, pool)
        if budget < weight:
            return n_pooled
    return _fill_pool(scores, weights, every_row, np.inf, pool)[0]


@inner
def _fill_pool(
    scores: Array, weights: Array, stride: int, ceiling: float, pool: Array
) -> tuple[int, float]:
    """Copy the rows at every `stride` that score at most `ceiling`. Returns count and weight."""
    count = np.uint64(0)
    for i in range(0, len(scores), stride):
        score = scores[np.uint64(i)]
        pool[0, count] = score
        pool[1, count] = weights[np.uint64(i)]
        count += np.uint64(not score > ceiling)
    n_pooled = int(np.int64(count))
    weight = 0.0
    for i in range(n_pooled):
        weight += pool[1, i]
    return n_pooled, weight


@inner
def _select(
    pool_scores: Array, pool_weights: Array, n_pooled: int, budget: float
) -> tuple[float, float]:
    """The score at which the budget runs out, and what is left of it for rows with that score.

    The pool holds the rows that may still be the cut. Each round draws a pivot from it, and keeps
    only the side of the pivot on which the budget runs out.
    """
    state = PIVOT_SEED
    n_draws = FIRST_DRAWS
    while True:
        pivot = np.inf
        for _ in range(n_draws):
            state = (state * PIVOT_MULTIPLIER) % PIVOT_MODULUS
            pivot = min(pivot, pool_scores[state % n_pooled])

        weight_below = 0.0
        weight_equal = 0.0
        for i in range(n_pooled):
            weight_below += pool_weights[i] if pool_scores[i] < pivot else 0.0
            weight_equal += pool_weights[i] if pool_scores[i] == pivot else 0.0
        is_cut_lower = budget < weight_below
        if not is_cut_lower and budget < weight_below + weight_equal:
            return pivot, budget - weight_below

        n_pooled = _keep_side(pool_scores[:n_pooled], pool_weights, pivot, is_cut_lower)
        if n_pooled == 0:
            return pivot, budget - weight_below
        if not is_cut_lower:
            budget = budget - weight_below - weight_equal
        n_draws = 1


@inner
def _keep_side(scores: Array, weights: Array, pivot: float, lower: bool) -> int:
    """Move the rows below the pivot, or else those above it, to the front. Returns their number."""
    count = np.uint64(0)
    for i in range(len(scores)):
        score = scores[i]
        scores[count] = score
        weights[count] = weights[i]
        count += np.uint64(score < pivot if lower else score > pivot)
    return int(np.int64(count))
