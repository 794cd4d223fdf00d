"""The update of a k-means model.

A few groups in each cluster stand for the earlier rows. Unlike sums, they can change clusters.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.samples.groups import Groups, regrouped
from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.kernels.estimates import cluster_means
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import SKIPPED, Array, ModelBatch, Moments
from daskclust.maths.sparse_rows import SparseRows
from daskclust.model.model import Model
from daskclust.pipeline.changes import GONE_SHARE
from daskclust.pipeline.update_batch import RowBatch, spread_positions
from daskclust.pipeline.update_search import searched_centers
from daskclust.pipeline.update_steps import BatchSteps, EarlierMoments, Updated

# A batch whose mean loss is this many times that of the earlier rows is worth a new search.
POOR_FIT = 1.2
# Its result is taken if it saves this share of the inertia.
WORTH_RENUMBERING = 0.005
# Beyond so many clusters, matching the old ones to the new takes too long.
MOST_MATCHED = 4096
# The groups are formed anew at least whenever the weight of all the rows has grown by this factor.
REGROUPING_GROWTH = 2
# For a batch that fits well, they are formed from this many of its rows for each cluster.
GROUPED_ROWS = 128


def steps_on_points(model: Model, batch: RowBatch) -> BatchSteps:
    """Steps on the rows with a column for each level of a category, and with no missing cell."""
    family = model.family if model.family.unit_length else Centers(model.family.scale)
    has_categories = bool(model.schema.categories)
    if has_categories or batch.lacks_cells:
        scorer = model.scorer(batch.rows.values.dtype)
        complete = partial(_completed, scorer, model.family, model.components.centers[0])
        batch = batch.mapped(complete, float if has_categories else None)
    return BatchSteps(model, batch, family)


def update_groups(steps: BatchSteps) -> Updated:
    """The model after the batch, whose `steps` are those of `steps_on_points`."""
    model = steps.model
    family = steps.family
    start = steps.start
    groups = model.groups or _clusters_as_groups(model)
    inertia = model.figures["inertia"]
    is_sparse = steps.batch.rows.is_sparse
    earlier = _EarlierRows(_sparse(groups) if is_sparse else groups, inertia, start, family)

    first = steps.begin(start, earlier)
    run = steps.converge(first, earlier)
    added = first.evaluation.moments - earlier(start)
    usual_loss = inertia / groups.weights.sum()
    fits_poorly = -added.objective[0] > POOR_FIT * usual_loss * added.sizes.sum()
    if fits_poorly and 1 < start.k <= MOST_MATCHED:
        run = _better_of_search(steps, run, groups, earlier)
    run, threshold = steps.finished(run, earlier)

    moments = run.evaluation.moments
    components = family.update(run.models, moments)
    model = replace(
        model,
        components=components,
        groups=_whole_clusters(run) if is_sparse else _new_groups(steps, run, earlier, fits_poorly),
        sizes=moments.sizes[0],
        figures=family.figures(family.transferred(moments, run.models, components)),
        sums=None,
    )
    return Updated(model, run, threshold, earlier.left_clusters(run.models))


def _completed(scorer: Scorer, family: Family, centers: Array, values: Array) -> Array:
    """Rows in the space of the centres, with their own centre's values in their missing cells.

    A category's unknown value takes its centre's shares, and so does not change them.
    """
    labels = scorer.assign(values).labels[0]
    nearest = labels.clip(0)
    points = np.array(family.embedded(scorer.completed(values, nearest)))
    p = family.numeric.p
    is_unknown = (values[:, p:] >= family.p - p)[:, family.categories_of_levels]
    np.copyto(points[:, p:], centers[nearest, p:], where=is_unknown)
    points[labels == SKIPPED] = np.nan
    return points


def _clusters_as_groups(model: Model) -> Groups:
    sizes = model.sizes.astype(float)
    means = model.components.centers[0]
    if model.family.unit_length:
        # The mean of directions is shorter than they are.
        means = means * (1 - model.figures["inertia"] / sizes.sum())
    return Groups(means, sizes, sizes * model.n_kept / sizes.sum()).take(sizes > 0)


def _sparse(groups: Groups) -> Groups:
    return groups._replace(means=SparseRows.of(groups.means))


def _whole_clusters(run: Run) -> Groups:
    """One group for each cluster. Dividing them would take dense copies of sparse rows."""
    clusters = _as_groups(run.evaluation.moments, run.models)
    return clusters.take(clusters.weights > 0)


def _as_groups(moments: Moments, models: ModelBatch) -> Groups:
    """The rows of each cluster, even of an empty one, as one group that is never divided."""
    return Groups(cluster_means(moments, models.centers)[0], moments.mass[0], np.ones(models.k))


class _Assigned(NamedTuple):
    """The cluster of each group under some model, and the moments of the groups' means."""

    clusters: Array
    moments: Moments


class _EarlierRows:
    """The earlier rows lose what their groups' means lose, and a fixed amount within the groups.

    Called with a model, it gives their moments. They are never trimmed.
    """

    def __init__(self, groups: Groups, inertia: float, start: ModelBatch, family: Family) -> None:
        self.groups = groups
        self._family = family
        self._start = start
        self._at_start = self._assign(start)
        self._loss_within = inertia + self._at_start.moments.objective

    def __call__(self, models: ModelBatch) -> Moments:
        moments = self.assigned(models).moments
        return replace(moments, objective=moments.objective - self._loss_within)

    def assigned(self, models: ModelBatch) -> _Assigned:
        """The groups under a model. Most updates only ever ask for their start."""
        return self._at_start if models.centers is self._start.centers else self._assign(models)

    def left_clusters(self, models: ModelBatch) -> list[int]:
        """The clusters in which hardly any of their groups' weight stays under a model."""
        before = self._at_start.clusters
        stays = self.assigned(models).clusters == before
        weights = np.bincount(before, self.groups.weights)
        staying_weights = np.bincount(before, self.groups.weights * stays)
        return np.flatnonzero(staying_weights < GONE_SHARE * weights).tolist()

    def _assign(self, models: ModelBatch) -> _Assigned:
        means = self.groups.means
        scorer = self._family.scorer(models, means.dtype)
        assignment = scorer.assign(means)
        kept = self.groups.weights[None]
        n_trimmed = np.zeros(1, np.int64)
        moments = scorer.accumulate(means, np.arange(len(means)), assignment, kept, n_trimmed)
        return _Assigned(assignment.labels[0], moments)


def _better_of_search(steps: BatchSteps, run: Run, groups: Groups, earlier: EarlierMoments) -> Run:
    """The result of a new search on the groups and the batch, if it is clearly better."""
    points = groups.joined(_kept_rows(steps, run.models, most=len(steps.batch.rows)))
    searched = searched_centers(points, steps.start, steps.family, steps.model.counts.n_rows)
    rival = steps.converge(steps.begin(searched, earlier), earlier)
    return rival if rival.objective[0] > run.objective[0] * (1 - WORTH_RENUMBERING) else run


def _kept_rows(steps: BatchSteps, models: ModelBatch, most: int) -> Groups:
    """The untrimmed rows among at most so many of the batch, each as a group of its own."""
    rows = steps.batch.rows_to_trim(models.alpha[0])
    weights = rows.assign(models, steps.family)[1][0] if models.alpha[0] else rows.weights
    sample = spread_positions(len(rows), most)
    kept = sample[weights[sample] > 0]
    stands_for = weights[kept] * (len(rows) / len(sample))
    return Groups(rows.values.take(kept, axis=0), stands_for, np.ones(len(kept)))


def _new_groups(steps: BatchSteps, run: Run, earlier: _EarlierRows, fits_poorly: bool) -> Groups:
    """A bounded number of groups, which stand for the earlier rows and for the batch."""
    groups = earlier.groups
    k = run.models.k
    weight_before_and_after = [groups.weights.sum(), run.evaluation.moments.mass.sum()]
    earlier_stage, stage = np.log(weight_before_and_after) // np.log(REGROUPING_GROWTH)
    # A first step only confirms the update that any batch brings.
    has_changed = fits_poorly or run.n_iter[0] > 1 or stage > earlier_stage
    # Rows that are like the earlier ones would only form the same groups again.
    if not has_changed and steps.model.groups is not None:
        clusters, moments = earlier.assigned(run.models)
        return _adding_up(groups, clusters, _as_groups(moments, run.models), run)

    most = len(steps.batch.rows) if fits_poorly else GROUPED_ROWS * k
    points = groups.joined(_kept_rows(steps, run.models, most))
    labels = steps.family.scorer(run.models, np.float64).assign(points.means).labels[0]
    groups, clusters = regrouped(points, labels, k, steps.family.scale)
    return _adding_up(groups, clusters, groups.summed(clusters), run)


def _adding_up(groups: Groups, clusters: Array, summed: Groups, run: Run) -> Groups:
    """The groups, moved and weighted so that those of each cluster have the sums of its rows.

    `summed` is what the groups of each cluster add up to now.
    """
    whole = _as_groups(run.evaluation.moments, run.models)
    means = groups.means + whole.means[clusters] - summed.means[clusters]
    weights = groups.weights * whole.weights[clusters] / summed.weights[clusters]
    # A cluster whose rows all missed the sample is one group.
    has_no_group = np.bincount(clusters, minlength=run.models.k) == 0
    groups = Groups(means, weights, groups.counts).joined(whole.take(has_no_group))
    return groups.take(groups.weights > 0)
