"""Find the cut among rows that are all in memory: a weighted selection, in linear time."""

import numpy as np

from daskclust.kernels.jit import frozen, inner, kernel
from daskclust.maths.records import Array


def trim(
    scores: Array, weights: Array, budgets: Array, slack: float = 0.0
) -> tuple[Array, Array, Array]:
    """Take the weight `budgets` (m,) off the lowest `scores` (m, n), later rows first among equals.

    Returns the weight that each row keeps (m, n), the position of the lowest row that keeps any (m,), and the
    number of rows below that one (m,). Weight up to `slack` is rounding, and leaves no sliver of a row.
    """
    if not budgets.any() and not slack and weights.all():
        last_lowest = len(weights) - 1 - scores[:, ::-1].argmin(axis=1)
        return np.tile(weights, (len(scores), 1)), last_lowest, np.zeros(len(scores), np.int64)
    kept, (cuts, counts) = np.empty(scores.shape), np.zeros((2, len(scores)), np.int64)
    room = np.empty((2, scores.shape[1]))
    _trim(frozen(scores), frozen(weights), frozen(budgets), float(slack), kept, cuts, counts, room)
    return kept, cuts, counts


def quantile_at(values: Array, weights: Array, share: float) -> int:
    """The position of the lowest value that is left once this share of the weight is trimmed."""
    return int(trim(values[None], weights, np.array([share * weights.sum()]))[1][0])


@kernel
def _trim(
    scores: Array,
    weights: Array,
    budgets: Array,
    slack: float,
    kept: Array,
    cuts: Array,
    counts: Array,
    room: Array,
) -> None:
    n = len(weights)
    for model in range(len(scores)):
        score, keep = scores[model], kept[model]
        level, left = _select(score, weights, budgets[model] + slack, room[0], room[1])
        cut, count = -1, 0
        for i in range(n):
            keep[i] = weights[i] if score[i] >= level else 0.0
            count += score[i] < level
        for i in range(n - 1, -1, -1):
            if score[i] == level:
                cut = i
                if weights[i] > left:
                    keep[i] -= left - slack if left > 2 * slack else 0.0
                    break
                left -= weights[i]
                keep[i] = 0.0
                count += 1
        cuts[model], counts[model] = cut, count


@inner
def _select(
    scores: Array, weights: Array, budget: float, some: Array, their: Array
) -> tuple[float, float]:
    """The score at which the budget runs out, and what is left of it for the rows with that score."""
    n, state = len(scores), 12345
    for i in range(n):
        some[i], their[i] = scores[i], weights[i]
    while True:
        # Few rows are trimmed, so that the first pivot had better be a low one.
        pivot = np.inf
        for _ in range(4 if n == len(scores) else 1):
            state = (state * 48271) % 2147483647
            pivot = min(pivot, some[state % n])
        below = equal = 0.0
        for i in range(n):
            below += their[i] if some[i] < pivot else 0.0
            equal += their[i] if some[i] == pivot else 0.0
        lower = budget < below
        if not lower and budget < below + equal:
            return pivot, budget - below
        count = np.uint64(0)
        for i in range(n):
            score = some[i]
            some[count], their[count] = score, their[i]
            count += np.uint64(score < pivot if lower else score > pivot)
        if count == 0:
            return pivot, budget - below
        n, budget = np.int64(count), budget if lower else budget - below - equal  # type: ignore[assignment]
