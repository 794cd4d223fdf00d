"""The update of a TCLUST model, whose sums stand for the earlier rows.

Those rows stay together. But two of their clusters may become one, which frees a cluster for a new
group. Otherwise far rows would widen one cluster, and the constraint would then widen all.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.concentration import Run
from daskclust.maths.records import Array, Moments
from daskclust.model.model import Model
from daskclust.pipeline.update_cut import mean_kept_score
from daskclust.pipeline.update_steps import BatchSteps, EarlierMoments, Updated

# If a batch's mean log-likelihood is this far below that of the earlier rows, a cluster is freed.
POOR_FIT = 1.0
# The result is taken if it adds this much to the mean log-likelihood of all the kept rows.
WORTH_RENUMBERING = 0.01


def update_sums(steps: BatchSteps) -> Updated:
    """The model after the batch."""
    model = steps.model
    family = steps.family
    assert model.sums is not None
    kept_sums = replace(model.sums, n_trimmed=np.zeros_like(model.sums.n_trimmed))
    earlier: EarlierMoments = partial(family.transferred, kept_sums, model.components)

    first = steps.begin(steps.start, earlier)
    run = steps.converge(first, earlier)
    added = first.evaluation.moments - kept_sums
    expected = added.sizes.sum() * (mean_kept_score(model) - POOR_FIT)
    refilled = []
    if added.objective[0] < expected and model.components.k > 1:
        heir, freed = _nearest_pair(model)
        rival, rival_earlier = _with_freed_cluster(steps, kept_sums, freed, heir)
        least_gain = WORTH_RENUMBERING * run.evaluation.moments.sizes.sum()
        # An objective that has overflowed fails this comparison, and so gives way.
        if not rival.objective[0] <= run.objective[0] + least_gain:
            run = rival
            earlier = rival_earlier
            refilled = [freed]
    run, threshold = steps.finished(run, earlier)

    components = family.update(run.models, run.evaluation.moments)
    sums = family.transferred(run.evaluation.moments, run.models, components)
    figures = family.figures(sums)
    model = replace(model, components=components, sums=sums, sizes=sums.sizes[0], figures=figures)
    return Updated(model, run, threshold, refilled)


def _with_freed_cluster(
    steps: BatchSteps, sums: Moments, freed: int, heir: int
) -> tuple[Run, EarlierMoments]:
    """Join two clusters, start the freed one on a badly fitted row, and converge."""
    family = steps.family
    sources = np.arange(steps.start.k)
    sources[freed] = heir
    # While the two have the same parameters, their sums can be added.
    doubled = steps.start.clusters(sources[None])
    joined_sums = _handed_over(family.transferred(sums, steps.start, doubled), freed, heir)
    earlier = partial(family.transferred, joined_sums, doubled)

    p = family.numeric.p
    centers = doubled.centers.copy()
    centers[0, freed, :p] = _badly_fitted_row(steps)[:p]
    seeded = steps.begin(replace(doubled, centers=centers), earlier)
    # The seeded weights do not add up to 1, so only their update has a true objective.
    return steps.converge(steps.begin(seeded.proposal, earlier), earlier), earlier


def _nearest_pair(model: Model) -> tuple[int, int]:
    """The larger and the smaller of the two clusters with the least Ward distance."""
    centers = model.components.centers[0] / model.family.as_centers().scale
    sizes = model.sizes.astype(float)
    pair_sizes = np.add.outer(sizes, sizes)
    costs = cdist(centers, centers, "sqeuclidean") * np.outer(sizes, sizes)
    costs = np.divide(costs, pair_sizes, out=np.full_like(costs, np.inf), where=pair_sizes > 0)
    np.fill_diagonal(costs, np.inf)
    a, b = divmod(int(costs.argmin()), len(sizes))
    return (a, b) if sizes[a] >= sizes[b] else (b, a)


def _handed_over(moments: Moments, giver: int, heir: int) -> Moments:
    """The moments with all of one cluster's rows in another."""
    fields = {}
    for name in ("sizes", "mass", "sums", "scatter"):
        field = getattr(moments, name).copy()
        field[0, heir] += field[0, giver]
        field[0, giver] = 0
        fields[name] = field
    return replace(moments, **fields)


def _badly_fitted_row(steps: BatchSteps) -> Array:
    """The middle one of the kept rows that score below their mean. The worst may be alone."""
    rows = steps.batch.rows_to_trim(steps.start.alpha[0])
    assignment, (weights,) = rows.assign(steps.start, steps.family)
    kept = np.flatnonzero(weights > 0)
    scores = assignment.scores[0, kept]
    n_below = np.count_nonzero(scores < np.average(scores, weights=weights[kept]))
    chosen = kept[np.argsort(scores, kind="stable")[[n_below // 2]]]
    scorer = steps.family.scorer(steps.start, rows.values.dtype)
    return scorer.completed(rows.values[chosen], assignment.labels[0, chosen])[0]
