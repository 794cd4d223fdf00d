"""Fresh starts, which are made from rows in memory; and the M-step that makes one from labels."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import converge
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.kernels.cut import trim
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.seeding import Seeding
from daskclust.maths.records import Array, ModelBatch, Moments, Setting, centers_only

# Seeding costs as much as a hundred steps, so it gets only about this many rows of a large sample.
SEEDING_ROWS = 2**14
# Standardised values are clipped to this size, so that sums of their squares cannot overflow.
LARGEST_VALUE = 1e120


def fresh_starts(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> ModelBatch:
    """Make `count` starts: a third by k-means++, and the rest from random rows."""
    n_seeded = max(count // 3, 1)
    starts = [_seeded_starts(rows, setting, family, n_seeded, rng)]
    if count > n_seeded:
        starts.append(_random_starts(rows, setting, family, count - n_seeded, rng))
    return ModelBatch.join(starts)


def _seeded_starts(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> ModelBatch:
    """Make starts by k-means++. Shapes come from a few steps of trimmed k-means."""
    stride = max(len(rows) // max(SEEDING_ROWS, 4 * setting.k), 1)
    thinned = rows.take(slice(None, None, stride), rows.weights[::stride].copy())
    thinned = replace(thinned, extra_trim=rows.extra_trim / stride)

    seeds = draw_seeds(thinned, setting, family, count, rng)
    rows.charge(thinned.work)
    # Seeds are repeated if the thinned rows have fewer than k distinct ones.
    positions = np.array([np.resize(one_start, setting.k) for one_start in seeds])
    centers = centers_only(thinned.points(family)[positions].astype(float), setting.alpha)
    if not family.starts_need_shapes:
        return centers
    settled = converge(rows, centers, family.as_centers(), max_iter=3, tol=1e-3).proposal
    return with_shapes(rows, settled, setting, family)


def _random_starts(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> ModelBatch:
    """Make the papers' starts: fit each cluster to the fewest random rows that determine it."""
    k = setting.k
    points = rows.points(family)
    drawn = _draw_positions(rows.weights, count * k * family.fewest_rows, rng).reshape(count, k, -1)
    models = family.from_centers(points[drawn[:, :, 0]].astype(float), setting, points)
    if not family.starts_need_shapes:
        return models

    starts = np.arange(count)[:, None, None]
    labels = np.zeros((count, len(rows)), np.int32)
    labels[starts, drawn] = np.arange(k)[:, None]
    # The rows of a cluster share one random weight, which gives the cluster a random proportion.
    kept = np.zeros((count, len(rows)))
    kept[starts, drawn] = rng.random((count, k, 1)) + 0.1
    return estimate(rows, models, labels, kept, family)


def draw_seeds(
    rows: InMemoryRows, setting: Setting, family: Family, count: int, rng: np.random.Generator
) -> list[Array]:
    """Choose k rows by a greedy k-means++ that outliers cannot capture, `count` times over.

    Each result holds their positions, and fewer than k if no distinct row is left. D² is capped at
    its trimming quantile, both in the draw and in judging the trials. An outlier then saves only
    its own capped cost, where a row of a cluster that has no centre yet saves the whole cluster's.
    """
    k = setting.k
    points = standardised(rows.points(family), family.scale)
    trimmed_weight = rows.budgets(np.array([setting.alpha]))
    n_trials = 2 + int(np.log(k))
    if setting.alpha > 0:
        n_trials += 2
    rows.charge(count * k * (len(rows) * (n_trials * 3 + points.shape[1] * 1.5 + 8) + 50_000))
    seeding = Seeding(points, rows.weights, n_trials)

    def one_start() -> Array:
        chosen = [seeding.begin(rng.random())]
        while len(chosen) < k:
            cap = _cap(seeding.squares, rows.weights, trimmed_weight) if setting.alpha else np.inf
            position = seeding.add(rng.random(n_trials), cap)
            if position < 0:
                break
            chosen.append(position)
        return np.array(chosen)

    return [one_start() for _ in range(count)]


def _cap(squares: Array, weights: Array, trimmed_weight: Array) -> float:
    """Return the square of the row at the cut. If that is 0, there is no cap."""
    _, cut_positions, _ = trim(-squares[None], weights, trimmed_weight)
    return float(squares[cut_positions[0]]) or np.inf


def _draw_positions(chances: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` positions with replacement, in proportion to their chances."""
    cumulative = chances.cumsum()
    return np.searchsorted(cumulative, (1 - rng.random(count)) * cumulative[-1])


@np.errstate(over="ignore")
def standardised(values: Array, scale: Array) -> Array:
    """Return the rows in scaled units about a rough median, with absurd values pulled in."""
    stride = max(len(values) // 64, 1)
    sorted_columns = np.sort(values[::stride], axis=0)
    middle = sorted_columns[len(sorted_columns) // 2].astype(float)
    return np.clip((values - middle) / scale, -LARGEST_VALUE, LARGEST_VALUE)


def with_shapes(
    rows: InMemoryRows, centers: ModelBatch, setting: Setting, family: Family
) -> ModelBatch:
    """Fit the family's models to the clusters that the trimmed k-means models `centers` make."""
    assignment, kept = rows.assign(centers, family.as_centers())
    models = family.from_centers(centers.centers, setting, rows.points(family))
    return estimate(rows, models, assignment.labels, kept, family)


def estimate(
    rows: InMemoryRows, models: ModelBatch, labels: Array, kept: Array, family: Family
) -> ModelBatch:
    """Take the M-step for rows whose labels (m, n) and kept weights (m, n) are given."""
    rows.charge(len(models) * rows.cost(models.k, family))
    return family.update(models, moments_from_labels(rows, models, labels, kept, family))


def moments_from_labels(
    rows: InMemoryRows, models: ModelBatch, labels: Array, kept: Array, family: Family
) -> Moments:
    """Sum the moments of rows whose labels (m, n) and kept weights (m, n) are given."""
    m, n = labels.shape
    assignment = Assignment(
        labels,
        scores=np.zeros((m, n)),
        shares=np.empty((m, n, 0)),
        margins=np.empty((m, 0)),
        ties=np.zeros(m),
    )
    scorer = family.hard().scorer(models, rows.values.dtype)
    n_trimmed = np.zeros(m)
    return scorer.accumulate(rows.values, rows.row_numbers, assignment, kept, n_trimmed)
