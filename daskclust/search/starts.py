"""Starting points for the search, made on rows in memory."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.algorithms.concentration import converge
from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.kernels import step
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import prepare
from daskclust.maths.records import Array, Method, Models, Moments, centers_only
from daskclust.maths.update import update


@dataclass(frozen=True)
class Setting:
    """The problem that one search solves."""

    k: int
    alpha: float
    max_ratio: float = 1.0


def seed(rows: InMemoryRows, k: int, alpha: float, scale: Array, rng: np.random.Generator) -> Array:
    """Greedy k-means++ that outliers cannot capture. Returns k positions, or fewer if no distinct row is left.

    D² is capped at its trimming quantile, both in the draw and in judging the trials. An outlier then saves
    only its own capped cost, where a row of a cluster that has no centre yet saves the whole cluster's.
    """
    points, weights, budget = standardised(rows.values, scale), rows.weights, rows.budgets(np.array([alpha]))
    norms, trials = np.einsum("ij,ij->i", points, points), 2 + int(np.log(k)) + 2 * (alpha > 0)
    rows.work += k * (len(rows) * (trials * 3 + points.shape[1] * 1.5 + 8) + 50_000)
    chosen = [_draw(weights, 1, rng)[0]]
    nearest = cdist(points[chosen], points, "sqeuclidean")[0]
    while len(chosen) < k and nearest.any():
        cap = nearest[trim(-nearest[None], weights, budget)[1][0]] if alpha else 0.0
        capped = np.minimum(nearest, cap) if cap else nearest
        candidates = _draw(weights * capped, trials, rng)
        rough = -2 * points[candidates] @ points.T  # the expanded form is exact enough to rank the trials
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
    rows: InMemoryRows, setting: Setting, method: Method, count: int, rng: np.random.Generator
) -> Models:
    """Starts from greedy seeds. For TCLUST, a few steps of trimmed k-means give the first clusters."""
    alpha, centers = setting.alpha, []
    # Seeding costs as much as a hundred steps, so thousands of centres are seeded on part of the rows.
    every = max(len(rows) // max(2**14, 4 * setting.k), 1)
    some = InMemoryRows(
        rows.values[::every], rows.weights[::every], rows.row_numbers[::every], complete=False
    )
    for _ in range(count):
        chosen = seed(some, setting.k, alpha, method.scale, rng)
        centers.append(some.values[np.resize(chosen, setting.k)])
    rows.work += some.work
    models = centers_only(np.array(centers, float), alpha)
    if not method.gaussian:
        return models
    plain = Method(method.scale)
    models = converge(rows, models, plain, 3, 1e-3).proposal
    found, kept = rows.assign(models, plain)
    return estimate(
        rows, spheres(models.centers, setting, method.scale, rows.values), found.labels, kept, method
    )


def random_starts(
    rows: InMemoryRows, setting: Setting, method: Method, count: int, rng: np.random.Generator
) -> Models:
    """The papers' starts: each cluster is fitted to a few rows drawn at random, p + 1 of them for TCLUST."""
    (n, p), k = rows.values.shape, setting.k
    drawn = _draw(rows.weights, count * k * (p + 1 if method.gaussian else 1), rng).reshape(count, k, -1)
    centers = rows.values[drawn[:, :, 0]].astype(float)
    if not method.gaussian:
        return centers_only(centers, setting.alpha)
    labels, kept, each = np.zeros((count, n), np.int32), np.zeros((count, n)), np.arange(count)[:, None, None]
    labels[each, drawn], kept[each, drawn] = np.arange(k)[:, None], rng.random((count, k, 1)) + 0.1
    return estimate(rows, spheres(centers, setting, method.scale, rows.values), labels, kept, method)


def spheres(centers: Array, setting: Setting, scale: Array, values: Array) -> Models:
    """TCLUST models with equal, round clusters, which assign and trim as trimmed k-means does.

    Their size is that of `values` about the first model's centres, so that the density's constant does not
    drown the distances. It is a power of 4, which keeps ties exact.
    """
    m, k, _ = centers.shape
    models = centers_only(centers, setting.alpha)
    squares = -step.assign(
        values[:: max(len(values) // 1024, 1)], prepare(models[0], Method(scale), values.dtype)
    ).scores[0]
    typical = np.sort(squares[squares > 0])[: max(len(squares) // 4, 1)][-1] if squares.any() else 1.0
    covariance = np.diag(4.0 ** (min(np.frexp(typical)[1], 600) // 2) * scale**2)
    return replace(
        models, max_ratio=np.full(m, setting.max_ratio), covariances=np.tile(covariance, (m, k, 1, 1))
    )


def estimate(rows: InMemoryRows, models: Models, labels: Array, kept: Array, method: Method) -> Models:
    """The M-step for rows whose labels and weights are given."""
    rows.work += len(models) * rows.cost(models.k, method)
    return update(models, moments_of(rows, models, labels, kept, method), method)


def moments_of(rows: InMemoryRows, models: Models, labels: Array, kept: Array, method: Method) -> Moments:
    m, n = labels.shape
    found = step.Assignment(labels, np.zeros((m, n)), np.empty((m, n, 0)), np.empty((m, 0)), np.zeros(m))
    scorer = prepare(models, replace(method, soft=False), rows.values.dtype)
    return step.accumulate(rows.values, rows.row_numbers, scorer, found, kept, np.zeros(m))


def _draw(chances: Array, count: int, rng: np.random.Generator) -> Array:
    cumulative = chances.cumsum()
    return np.searchsorted(cumulative, (1 - rng.random(count)) * cumulative[-1])
