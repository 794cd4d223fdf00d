"""Find the best place for one more cluster, by trying many small ones while the others stand still.

A trial then costs a fraction of a step, so a hundred can be tried for the price of a few starts (Verbeek,
Vlassis and Kröse 2003). This is what finds a rare cluster among the trimmed rows.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import HUGE, Array, ModelBatch
from daskclust.methods.starts.seeds import moments_of

TRIAL_SCORES = 300_000  # trials times rows: about a millisecond of scoring


@np.errstate(all="ignore")  # a trial may be empty, or sit on an absurd value
def add_trial_clusters(
    rows: InMemoryRows,
    points: Array,
    parent: ModelBatch,
    family: Family,
    count: int,
    rng: np.random.Generator,
) -> ModelBatch:
    """Return up to `count` copies of one model, each with a promising new cluster. `points` are standardised rows."""
    family, n = family.hard(), len(points)
    found, kept = rows.assign(parent, family)
    held = np.maximum(
        found.scores[0], found.scores[kept > 0].min()
    )  # a trimmed row is worth the cut's score
    m = int(np.clip(TRIAL_SCORES / (n + 10 * family.shape_size), 24, min(max(n, 24), 256)))
    rows.charge(4 * m * (rows.cost(1, family) + 10 * n) + 3e6)

    worst = np.argsort(found.scores[0])[: max(int((kept == 0).sum()), n // 20, 1)]
    anchors = np.where(rng.random(m) < 0.6, rng.choice(worst, m), rng.integers(n, size=m))
    members = _neighbourhoods(points, anchors, family.fewest_rows, rng)
    trials = parent[np.zeros(m, int)].clusters(np.zeros((m, 1), int))
    trials = replace(trials, centers=rows.points(family)[anchors, None].astype(float))
    for _ in range(3):
        moments = moments_of(
            rows, trials, np.zeros(members.shape, np.int32), members * rows.weights, family
        )
        trials, lost = family.update_trials(parent, trials, moments, kept.sum(), rows.weights.min())
        lead = family.scorer(trials, rows.values.dtype).assign(rows.values).scores - held
        members = lead > 0
    gains = np.minimum(np.maximum(lead, 0), HUGE) @ rows.weights - lost
    best = _different(np.argsort(-gains), members, count)

    copies, trials = parent[np.zeros(len(best), int)], trials[best]
    both = {
        name: np.concatenate([vars(copies)[name], vars(trials)[name]], axis=1)
        for name in ("weights", "centers", "shapes")
    }
    return replace(
        copies, **both | {"weights": both["weights"] / both["weights"].sum(axis=1, keepdims=True)}
    )


def _different(ranking: Array, members: Array, count: int) -> Array:
    """The first trials in `ranking` that do not share most of their rows with a better one."""
    chosen, taken = list[int](), np.zeros(members.shape[1], bool)
    for i in ranking:
        if len(chosen) < count and (not chosen or 2 * taken[members[i]].sum() < members[i].sum()):
            chosen.append(i)
            taken |= members[i]
    return np.array(chosen)


def _neighbourhoods(points: Array, anchors: Array, fewest: int, rng: np.random.Generator) -> Array:
    """A few rows near each anchor. Half take only the fewest that span a shape, which can then be a thin one."""
    apart, members = (
        cdist(points[anchors], points, "sqeuclidean"),
        np.zeros((len(anchors), len(points)), bool),
    )
    for distances, member in zip(apart, members, strict=True):
        size = min(round(fewest * 6 ** rng.random()), len(points))
        near = np.argpartition(distances, size - 1)[:size]
        member[rng.permutation(near)[:fewest] if rng.random() < 0.5 else near] = True
    return members
