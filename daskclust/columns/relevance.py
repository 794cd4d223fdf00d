"""One test, for numbers and categories alike, of whether a column shows any structure.

A column that depends on no other, and has no valley, would only add noise to every distance.
"""

from collections.abc import Callable

import numpy as np

from daskclust.maths.records import Array
from daskclust.maths.structure import TESTED_ROWS, are_related, has_valley
from daskclust.model.reasons import Reason

# Fewer rows cannot show a relation, and so say nothing against one.
FEWEST_TESTED = 100
# The pairs of more columns would take too long to count.
MOST_TESTED = 256
# The test reads at most this many cells.
TESTED_CELLS = 2**18


def judge(numbers: Array, levels: Array) -> list[Reason]:
    """The reason why each number, and then each category, does or does not shape the clusters.

    `numbers` and `levels` have a row for each column. A missing cell is NaN, or the level -1.
    """
    n_columns = len(numbers) + len(levels)
    n_rows = numbers.shape[1]
    if n_rows < FEWEST_TESTED or not 1 < n_columns <= MOST_TESTED:
        return [Reason.UNTESTED] * n_columns
    tested = np.random.default_rng(0).permutation(n_rows)[
        : min(TESTED_ROWS, TESTED_CELLS // n_columns)
    ]
    all_numbers = numbers
    numbers = numbers[:, tested]
    levels = levels[:, tested]

    number_restates = _restates_another(numbers, np.isfinite(numbers), _keep_order_of)
    category_restates = _restates_another(levels, levels >= 0, _follow_from)
    restates = np.r_[number_restates, category_restates]
    is_related = np.zeros(n_columns, bool)
    is_related[~restates] = are_related(
        numbers[~number_restates], levels[~category_restates], len(tested)
    )

    reasons = []
    for a in range(n_columns):
        if restates[a]:
            reasons.append(Reason.RESTATES)
        elif is_related[a]:
            reasons.append(Reason.RELATED)
        elif a < len(numbers) and has_valley(all_numbers[a]):
            reasons.append(Reason.VALLEY)
        else:
            reasons.append(Reason.UNRELATED)
    if restates.any() and not any(reason.shapes_clusters for reason in reasons):
        # Columns that follow from each other are then all the structure that there is.
        is_related = are_related(numbers, levels, len(tested))
        return [Reason.RELATED if related else Reason.UNRELATED for related in is_related]
    return reasons


def _restates_another(
    columns: Array, is_known: Array, follow_from: Callable[[Array, Array], Array]
) -> Array:
    """Whether each column follows from another, as a country from a city, or a total from a count.

    Their relation would be no sign of clusters. Of two that follow from each other, the first is
    kept.
    """
    p = len(columns)
    determines = np.zeros((p, p), bool)
    for a in range(p):
        # The first rows rule out nearly every pair.
        candidates = np.flatnonzero(follow_from(columns[a, :200], columns[:, :200]))
        candidates = candidates[(is_known[a] & is_known[candidates]).mean(axis=1) >= 0.5]
        determines[a, candidates] = follow_from(columns[a], columns[candidates])
    comes_first = np.less.outer(np.arange(p), np.arange(p))
    return np.asarray((determines & (~determines.T | comes_first)).any(axis=0))


def _keep_order_of(number: Array, others: Array) -> Array:
    """Whether each of the `others` is a function of `number` that only rises, or only falls."""
    known = np.flatnonzero(np.isfinite(number))
    rising = known[number[known].argsort()]
    is_tie = number[rising[1:]] == number[rising[:-1]]
    ordered = others[:, rising]
    # Each cell is compared with all the earlier ones, so that a missing cell hides no change.
    falls = ordered < np.fmax.accumulate(ordered, axis=1)
    rises = ordered > np.fmin.accumulate(ordered, axis=1)
    breaks_tie = is_tie & ((ordered[:, 1:] < ordered[:, :-1]) | (ordered[:, 1:] > ordered[:, :-1]))
    return ~(falls.any(axis=1) & rises.any(axis=1)) & ~breaks_tie.any(axis=1)


def _follow_from(column: Array, others: Array) -> Array:
    """Whether each of the `others` has one level wherever `column` has one."""
    is_known = (column >= 0) & (others >= 0)
    n_levels = column.max() + 1
    cells = (np.arange(len(others))[:, None], np.where(is_known, column, n_levels))
    level_beside = np.zeros((len(others), n_levels + 1), others.dtype)
    level_beside[cells] = others
    return ((level_beside[cells] == others) | ~is_known).all(axis=1)
