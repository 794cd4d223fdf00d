"""The test of whether points have any clusters at all.

They have some if a column has a gap that is too wide for chance. Otherwise they have none if their
columns are independent and without a valley. Nor have they any if that holds along their principal
axes and they are symmetric, as one Gaussian or an even box is. Within one cluster, categories are
independent too. Any other points have structure, and are divided.
"""

import numpy as np
from scipy.sparse.linalg import svds
from scipy.special import chdtrc

from daskclust.maths.records import Array
from daskclust.maths.structure import (
    ERROR_RATE,
    TESTED_ROWS,
    are_related,
    chance_of_gap,
    has_valley,
)
from daskclust.methods.graph.joining import Splits
from daskclust.methods.graph.level import choose_level
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.points import Points, counted_categories
from daskclust.methods.graph.problem import GraphProblem

# The points are tested along this many of their widest axes.
TESTED_AXES = 8


def has_clusters(points: Points, graph: Graph, problem: GraphProblem, splits: Splits) -> bool:
    """Whether the points differ from one cluster by more than chance."""
    # The other tests need many points, but a fall in density by the factor e shows among few.
    n_clusters = choose_level([splits], graph.dimension)
    if (splits.valleys[: n_clusters - 1] > 1).any():
        return True
    if problem.has_clusters is not None:
        return problem.has_clusters
    family = problem.family
    p = family.numeric.p
    rows = points.pilot.values[points.positions[:TESTED_ROWS]]
    codes = rows[:, p + counted_categories(family)]
    levels = np.where(codes < len(family.categories_of_levels), codes, -1).astype(int)
    if are_related([], levels.T, len(rows)).any():
        return True

    # Filled cells would look like structure.
    is_complete = np.isfinite(rows[:, :p]).all(axis=1)
    if not family.has_numbers or is_complete.sum() <= TESTED_AXES:
        return False
    n_levels = np.count_nonzero(np.isfinite(family.scale[p:]))
    last = graph.points.shape[1] - n_levels
    numbers = graph.points[:TESTED_ROWS][is_complete, last - p : last]
    if _numbers_have_structure(numbers):
        return True
    return any(chance_of_gap(column) < ERROR_RATE / p for column in numbers.T)


def _numbers_have_structure(numbers: Array) -> bool:
    if numbers.shape[1] <= TESTED_AXES and not _have_structure(numbers.T):
        return False
    axes = _along_principal_axes(numbers)
    return _is_skewed(axes) or _have_structure(axes)


def _have_structure(columns: Array) -> bool:
    is_any_related = are_related(columns, [], columns.shape[1]).any()
    return bool(is_any_related) or any(has_valley(column) for column in columns)


def _along_principal_axes(points: Array) -> Array:
    """The points' coordinates, with a row for each of the widest axes."""
    centered = points - points.mean(axis=0)
    if min(centered.shape) <= 8 * TESTED_AXES:
        left, spreads, _ = np.linalg.svd(centered, full_matrices=False)
    else:
        left, spreads, _ = svds(centered, TESTED_AXES, tol=1e-2, v0=np.ones(min(centered.shape)))
    widest = np.argsort(-spreads)[:TESTED_AXES]
    return left.T[widest[spreads[widest] > 1e-6 * spreads.max()]]


def _is_skewed(axes: Array) -> bool:
    """The test of Mardia (1970), which is the same in every direction."""
    p, n = axes.shape
    standard = axes / axes.std(axis=1, keepdims=True)
    third_moments = (standard[:, None] * standard) @ standard.T / n
    freedom = p * (p + 1) * (p + 2) / 6
    return bool(chdtrc(freedom, n / 6 * (third_moments**2).sum()) < ERROR_RATE)
