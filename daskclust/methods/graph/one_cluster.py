"""The test of whether points have any clusters at all.

Their tree is compared with those of made-up points that have the same covariance and no clusters,
from a Gaussian, an evenly filled box and, if the points are skewed, a skewed cloud. They have
clusters only if their splits are clearer than all those.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from daskclust.maths.records import Array
from daskclust.methods.graph.communities import pieces_of
from daskclust.methods.graph.joining import PLAIN_DIMENSIONS, SURE_VALLEY, Splits, join_pieces
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.problem import Budget

ERROR_RATE = 0.05  # at most, of finding clusters in any of the three
DRAWN_POINTS = 12_000  # in all the made-up sets of one kind,
FEWEST_DRAWS, MOST_DRAWS = 5, 24  # as far as these numbers of sets allow
SURE_SHARE = (
    0.02  # of the pairs of rows: chance makes no sure valley between groups that part so many
)
FEWEST_POINTS, MOST_VALUES = 1000, 20_000  # in the compared sets, where the data has as many
SKEWED = (
    0.15  # standard deviations from the median to the mean: half as many as in the skewed cloud
)
COUNTS = np.array([1, 8])  # the splits from the top whose mean height is compared
# Each column has a variance of 1.
DRAWS = (
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.uniform(0, 12**0.5, shape),
    lambda rng, shape: rng.lognormal(0, 1, shape) / np.sqrt(math.e * (math.e - 1)),
)


def has_clusters(
    graph: Graph,
    pieces: Array,
    splits: Splits,
    level: int,
    budget: Budget,
    rng: np.random.Generator,
) -> bool:
    """Whether the tree's first splits, of which those of `level` were chosen, are more than chance.
    """
    if ((splits.valleys > SURE_VALLEY) & (splits.isolated | (splits.parted > SURE_SHARE)))[
        : level - 1
    ].any():
        return True
    # In a plane or a space, clusters are sparser where they meet. One skewed cluster is cut where
    # it is dense. That says nothing of groups that no mutual edge joins, such as a tight cluster
    # within a diffuse one.
    all_meet = not splits.isolated[: level - 1].any()
    leads = np.abs(graph.points.mean(axis=0) - np.median(graph.points, axis=0))
    is_skewed = np.linalg.norm(leads) > SKEWED * np.linalg.norm(graph.points.std(axis=0))
    if (
        is_skewed
        and graph.dimension < PLAIN_DIMENSIONS
        and all_meet
        and np.median(splits.valleys[: level - 1]) < 0
    ):
        return False
    n, p = graph.points.shape
    if (size := max(FEWEST_POINTS, MOST_VALUES // p)) < n / 2:
        graph, n = Graph.of(graph.points[:size], graph.weights[:size]), size
        pieces, splits = _tree(graph, budget, rng)
    centred = graph.points - graph.points.mean(axis=0)
    spreads = np.sqrt(
        np.linalg.eigvalsh(centred.T @ centred if p < n else centred @ centred.T).clip(0)
    )
    own, shape = _signs(graph, pieces, splits), (n, len(spreads))
    n_draws = int(np.clip(DRAWN_POINTS // n, FEWEST_DRAWS, MOST_DRAWS))
    for draw in DRAWS if is_skewed else DRAWS[:-1]:
        others = np.empty((0, len(own)))
        while not _is_clearer(own, others, n_draws):
            if len(others) == n_draws:
                return False
            made_up = Graph.of(draw(rng, shape) * spreads, np.ones(n))
            others = np.vstack([others, _signs(made_up, *_tree(made_up, budget, rng))])
    return True


def _tree(graph: Graph, budget: Budget, rng: np.random.Generator) -> tuple[Array, Splits]:
    pieces, within = pieces_of(graph, replace(budget, n_starts=1), rng)
    return pieces, join_pieces(graph, pieces, within)


def _signs(graph: Graph, pieces: Array, splits: Splits) -> Array:
    """Figures that are low where there are clusters.

    They are mean heights; minus the first valley; and the share of the variance, along the line
    between the first two groups, that is left within them.
    """
    ordered = np.sort(np.r_[splits.log_gammas, np.zeros(COUNTS[-1])].clip(max=0))
    sides, left = splits.groups(2)[pieces] > 0, 1.0
    if sides.any():
        along = graph.points @ (
            graph.points[sides].mean(axis=0) - graph.points[~sides].mean(axis=0)
        )
        left = (sides.mean() * along[sides].var() + (~sides).mean() * along[~sides].var()) / (
            along.var() or 1.0
        )
    valley = splits.valleys[:1].clip(max=SURE_VALLEY).sum()
    return np.r_[ordered.cumsum()[COUNTS - 1] / COUNTS, -valley, np.log(max(left, 1e-12))]


def _is_clearer(own: Array, others: Array, n_draws: int) -> bool:
    """Whether `own` lies below what Student's t predicts for a further draw.

    The error rate is shared by all looks.
    """
    if (n := len(others)) < 2:
        return False
    share = ERROR_RATE / len(own) * (0.8 if n == n_draws else 0.2 / (n_draws - 2))
    spread = np.maximum(others.std(axis=0, ddof=1), 0.01) * np.sqrt(1 + 1 / n)
    return bool((own < others.mean(axis=0) + stdtrit(n - 1, share) * spread).any())
