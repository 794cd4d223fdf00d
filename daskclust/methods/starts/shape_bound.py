"""A test, on the pilot, of whether the shapes of the clusters need a bound.

A bound on the determinants alone leaves a cluster free to lie flat on one repeated value of a
column, such as a flag. The likelihood rewards that above all else.
"""

import numpy as np

from daskclust.engine.data import FitData
from daskclust.maths.records import Array
from daskclust.methods.problem import Problem, Search

# A value in a smaller share of the rows than this cannot hold a cluster that matters.
REPEATED_SHARE = 0.03
# Repeated values are looked for in about this many rows.
INSPECTED_ROWS = 4096


def would_collapse(data: FitData, problem: Problem, search: Search) -> bool:
    """Tell whether a search with no bound finds a cluster that lies flat on one value."""
    family = problem.family
    rows = data.pilot_rows(problem.setting.alpha)
    numbers = rows.points(family)[:, : family.numeric.p]
    has_repeats = _has_repeated_value(numbers, family.fewest_rows)
    if not has_repeats.any():
        return False

    model = search(data, problem)
    assignment, kept = rows.assign(model, family.hard())
    for cluster in range(problem.setting.k):
        is_member = (assignment.labels[0] == cluster) & (kept[0] > 0)
        members = numbers[is_member][:, has_repeats]
        if len(members) > family.fewest_rows and _has_constant_column(members):
            return True
    return False


def _has_repeated_value(numbers: Array, fewest_rows: int) -> Array:
    """Tell for each column whether one value fills enough rows to hold a cluster."""
    stride = max(len(numbers) // INSPECTED_ROWS, 1)
    sorted_columns = np.sort(numbers[::stride], axis=0)
    span = max(int(REPEATED_SHARE * len(sorted_columns)), fewest_rows)
    return (sorted_columns[span:] == sorted_columns[:-span]).any(axis=0)


def _has_constant_column(values: Array) -> bool:
    return bool((values == values[0]).all(axis=0).any())
