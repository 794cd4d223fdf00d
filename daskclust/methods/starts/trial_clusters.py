"""Find the best place for one more cluster, by trying many small ones while the others stand still.

A trial then costs a fraction of a step, so a hundred can be tried for the price of a few starts
(Verbeek, Vlassis and Kröse 2003). This is what finds a rare cluster among the trimmed rows.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import HUGE, Array, ModelBatch
from daskclust.methods.starts.seeds import moments_from_labels

# The trials times the rows come to about this many scores, which take about a millisecond.
TRIAL_SCORES = 300_000
# There are at least this many trials, however many the rows are.
FEWEST_TRIALS = 24
# There are at most this many, however few the rows are.
MOST_TRIALS = 256
# Each trial is estimated from its rows, and takes the rows that it then wins, this many times.
TRIAL_STEPS = 3
# After each step the worse half of the trials is dropped, but at least this many go on. A large
# sample has fewer, and drops none: a rare cluster's trial may start slowly there.
FEWEST_LEADERS = 64
# A trial starts from up to this many times the rows that determine a cluster.
WIDEST_NEIGHBOURHOOD = 6
# This share of new clusters starts at a badly fitted row. The others start at any row.
WORST_ANCHOR_SHARE = 0.6


@np.errstate(all="ignore")  # A trial may be empty, or sit on an absurd value.
def add_trial_clusters(
    rows: InMemoryRows,
    points: Array,
    parent: ModelBatch,
    family: Family,
    count: int,
    rng: np.random.Generator,
) -> ModelBatch:
    """Return up to `count` copies of one model, each with a promising new cluster.

    `points` are the standardised rows.
    """
    family = family.hard()
    n_trials = _n_trials(len(rows), family)
    rows.charge(4 * n_trials * (rows.cost(1, family) + 10 * len(rows)) + 3e6)

    assignment, kept = rows.assign(parent, family)
    # A trial wins a row by beating its score. For a trimmed row, it must beat the cut's score.
    scores_to_beat = np.maximum(assignment.scores[0], assignment.scores[kept > 0].min())

    anchors = _draw_anchors(assignment.scores[0], kept[0], n_trials, rng)
    is_member = _draw_neighbourhoods(points, anchors, family.fewest_rows, rng)
    trials = _one_cluster_models(parent, rows.points(family)[anchors])
    for _ in range(TRIAL_STEPS):
        labels = np.zeros(is_member.shape, np.int32)
        moments = moments_from_labels(
            rows, trials, labels, np.where(is_member, rows.weights, 0.0), family
        )
        trials, parent_losses = family.update_trials(
            parent, trials, moments, kept.sum(), rows.weights.min()
        )
        scores = family.scorer(trials, rows.values.dtype).assign(rows.values).scores
        margins = scores - scores_to_beat
        gains = np.minimum(np.maximum(margins, 0), HUGE) @ rows.weights - parent_losses
        leaders = np.argsort(-gains)[: max(len(gains) // 2, FEWEST_LEADERS)]
        trials = trials[leaders]
        is_member = margins[leaders] > 0

    best = _first_different(is_member, count)
    return _with_added_cluster(parent, trials[best])


def n_worst_rows(n_rows: int, n_trimmed: int) -> int:
    """Count the rows that are badly fitted: the trimmed ones, and at least a twentieth."""
    return max(n_trimmed, n_rows // 20, 1)


def _n_trials(n_rows: int, family: Family) -> int:
    # Estimating one number of a shape costs about as much as scoring ten rows.
    affordable = TRIAL_SCORES / (n_rows + 10 * family.shape_size)
    most = min(max(n_rows, FEWEST_TRIALS), MOST_TRIALS)
    return int(np.clip(affordable, FEWEST_TRIALS, most))


def _draw_anchors(scores: Array, kept: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw the rows about which the trials start."""
    n_worst = n_worst_rows(len(scores), int((kept == 0).sum()))
    worst = np.argsort(scores)[:n_worst]
    is_among_worst = rng.random(count) < WORST_ANCHOR_SHARE
    bad_rows = rng.choice(worst, count)
    any_rows = rng.integers(len(scores), size=count)
    return np.where(is_among_worst, bad_rows, any_rows)


def _draw_neighbourhoods(
    points: Array, anchors: Array, fewest: int, rng: np.random.Generator
) -> Array:
    """Mark a few rows near each anchor, in an array of shape (anchors, rows).

    `fewest` rows determine a cluster, and no neighbourhood has fewer.
    """
    squares = cdist(points[anchors], points, "sqeuclidean")
    trials = np.arange(len(anchors))[:, None]
    most = min(WIDEST_NEIGHBOURHOOD * fewest, len(points))
    nearest = np.argpartition(squares, most - 1, axis=1)[:, :most]
    nearest = nearest[trials, squares[trials, nearest].argsort(axis=1)]

    sizes = np.round(fewest * WIDEST_NEIGHBOURHOOD ** rng.random(trials.shape))
    is_near = np.arange(most) < sizes
    # Half of the trials keep only the fewest rows that span a shape, which can span a thin one.
    is_thin = rng.random(trials.shape) < 0.5
    lots = np.where(is_near, rng.random(is_near.shape), np.inf)
    is_drawn = lots.argsort(axis=1).argsort(axis=1) < fewest

    is_member = np.zeros(squares.shape, bool)
    is_member[trials, nearest] = np.where(is_thin, is_drawn, is_near)
    return is_member


def _one_cluster_models(parent: ModelBatch, centers: Array) -> ModelBatch:
    """Return a model for each centre, whose only cluster is the parent's first, moved there."""
    count = len(centers)
    copies = parent[np.zeros(count, int)].clusters(np.zeros((count, 1), int))
    return replace(copies, centers=centers[:, None].astype(float))


def _first_different(is_member: Array, count: int) -> Array:
    """Choose up to `count` trials in order, skipping any whose rows earlier ones mostly have."""
    chosen = [0]
    is_taken = is_member[0].copy()
    for trial in range(1, len(is_member)):
        if len(chosen) == count:
            break
        n_shared = is_taken[is_member[trial]].sum()
        if 2 * n_shared < is_member[trial].sum():
            chosen.append(trial)
            is_taken |= is_member[trial]
    return np.array(chosen)


def _with_added_cluster(parent: ModelBatch, trials: ModelBatch) -> ModelBatch:
    """Return a copy of the parent for each trial, with the trial as its last cluster."""
    copies = parent[np.zeros(len(trials), int)]
    weights = np.concatenate([copies.weights, trials.weights], axis=1)
    return replace(
        copies,
        weights=weights / weights.sum(axis=1, keepdims=True),
        centers=np.concatenate([copies.centers, trials.centers], axis=1),
        shapes=np.concatenate([copies.shapes, trials.shapes], axis=1),
    )
