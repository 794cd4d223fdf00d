"""Starting points for the search, made on rows in memory."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.concentration import converge
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import Assignment
from daskclust.maths.records import Array, ModelBatch, Moments, Setting, centers_only

SEEDING_ROWS = (
    2**14
)  # seeding costs as much as a hundred steps, so it gets only part of a large sample


def seed(
    rows: InMemoryRows, k: int, alpha: float, family: Family, rng: np.random.Generator
) -> Array:
    """Greedy k-means++ that outliers cannot capture. Returns k positions, or fewer if no distinct row is left.

    D² is capped at its trimming quantile, both in the draw and in judging the trials. An outlier then saves
    only its own capped cost, where a row of a cluster that has no centre yet saves the whole cluster's.
    """
    points, weights, budget = (
        standardised(rows.points(family), family.scale),
        rows.weights,
        rows.budgets(np.array([alpha])),
    )
    norms, trials = np.einsum("ij,ij->i", points, points), 2 + int(np.log(k)) + 2 * (alpha > 0)
    rows.charge(k * (len(rows) * (trials * 3 + points.shape[1] * 1.5 + 8) + 50_000))
    chosen = [_draw(weights, 1, rng)[0]]
    nearest = cdist(points[chosen], points, "sqeuclidean")[0]
    while len(chosen) < k and nearest.any():
        cap = nearest[trim(-nearest[None], weights, budget)[1][0]] if alpha else 0.0
        capped = np.minimum(nearest, cap) if cap else nearest
        candidates = _draw(weights * capped, trials, rng)
        rough = (
            -2 * points[candidates] @ points.T
        )  # the expanded form is exact enough to rank the trials
        rough += norms
        rough += norms[candidates, None]
        chosen.append(candidates[(np.clip(rough, 0, capped, out=rough) @ weights).argmin()])
        nearest = np.minimum(nearest, cdist(points[chosen[-1:]], points, "sqeuclidean")[0])
    return np.array(chosen)


@np.errstate(over="ignore")
def standardised(values: Array, scale: Array) -> Array:
    """Rows in scaled units about a middling row, with absurd values pulled in so that no square overflows."""
    middle = np.sort(values[:: max(len(values) // 64, 1)], axis=0)
    return np.clip((values - middle[len(middle) // 2].astype(float)) / scale, -1e120, 1e120)


def seeded_starts(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> ModelBatch:
    """Starts from greedy seeds. Where clusters have shapes, a few steps of trimmed k-means give their first rows."""
    every = max(len(rows) // max(SEEDING_ROWS, 4 * setting.k), 1)
    some = replace(
        rows.take(slice(None, None, every), rows.weights[::every].copy()),
        extra_trim=rows.extra_trim / every,
    )
    seeds = [
        np.resize(seed(some, setting.k, setting.alpha, family, rng), setting.k)
        for _ in range(count)
    ]
    rows.charge(some.work)
    models = centers_only(some.points(family)[np.array(seeds)].astype(float), setting.alpha)
    if not family.has_shapes:
        return models
    return with_shapes(
        rows, converge(rows, models, family.as_centers(), 3, 1e-3).proposal, setting, family
    )


def with_shapes(
    rows: InMemoryRows, centers: ModelBatch, setting: Setting, family: Family
) -> ModelBatch:
    """The family's models of the clusters that these trimmed k-means models make of the rows."""
    found, kept = rows.assign(centers, family.as_centers())
    return estimate(
        rows,
        family.from_centers(centers.centers, setting, rows.points(family)),
        found.labels,
        kept,
        family,
    )


def random_starts(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> ModelBatch:
    """The papers' starts: each cluster is fitted to the fewest rows that determine it, drawn at random."""
    n, k = len(rows), setting.k
    drawn = _draw(rows.weights, count * k * family.fewest_rows, rng).reshape(count, k, -1)
    models = family.from_centers(
        rows.points(family)[drawn[:, :, 0]].astype(float), setting, rows.points(family)
    )
    if not family.has_shapes:
        return models
    labels, kept, each = (
        np.zeros((count, n), np.int32),
        np.zeros((count, n)),
        np.arange(count)[:, None, None],
    )
    labels[each, drawn], kept[each, drawn] = np.arange(k)[:, None], rng.random((count, k, 1)) + 0.1
    return estimate(rows, models, labels, kept, family)


def estimate(
    rows: InMemoryRows, models: ModelBatch, labels: Array, kept: Array, family: Family
) -> ModelBatch:
    """The M-step for rows whose labels and weights are given."""
    rows.charge(len(models) * rows.cost(models.k, family))
    return family.update(models, moments_of(rows, models, labels, kept, family))


def moments_of(
    rows: InMemoryRows, models: ModelBatch, labels: Array, kept: Array, family: Family
) -> Moments:
    """The moments of rows whose labels (m, n) and weights (m, n) are given."""
    m, n = labels.shape
    found = Assignment(labels, np.zeros((m, n)), np.empty((m, n, 0)), np.empty((m, 0)), np.zeros(m))
    scorer = family.hard().scorer(models, rows.values.dtype)
    return scorer.accumulate(rows.values, rows.row_numbers, found, kept, np.zeros(m))


def _draw(chances: Array, count: int, rng: np.random.Generator) -> Array:
    cumulative = chances.cumsum()
    return np.searchsorted(cumulative, (1 - rng.random(count)) * cumulative[-1])
