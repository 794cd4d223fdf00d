"""The update of a k-means model.

A few groups in each cluster stand for the earlier rows. Unlike sums, they can change clusters.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.samples.groups import Groups, regrouped
from daskclust.execution.sources import InMemory
from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.kernels.scorer import Scorer
from daskclust.maths.matching import matched
from daskclust.maths.records import SKIPPED, Array, ModelBatch, Moments
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import fit
from daskclust.pipeline.update_steps import BatchSteps, EarlierMoments, Updated

# A batch whose mean loss is this many times that of the earlier rows is worth a new search.
POOR_FIT = 1.2
# That search tries this many starts.
SEARCH_STARTS = 8
# Its result is taken if it saves this share of the inertia.
WORTH_RENUMBERING = 0.005
# Beyond so many clusters, matching the old ones to the new takes too long.
MOST_MATCHED = 4096


class _KeptRows(NamedTuple):
    """The rows of a batch that are not trimmed, each as a group of its own."""

    groups: Groups
    labels: Array
    mean_loss: float


def update_groups(model: Model, data: FitData, start: ModelBatch) -> Updated:
    """The model after the batch `data`."""
    family = model.family if model.family.unit_length else Centers(model.family.scale)
    data = _as_points(data, model, start)
    groups = model.groups or _clusters_as_groups(model)
    inertia = model.figures["inertia"]
    earlier = _moments_of_groups(groups, inertia, start, family)
    steps = BatchSteps(data, earlier, family, model.parameters.max_iter)

    run = steps.converge(start)
    kept = _kept_rows(data, run.models, family)
    fits_poorly = kept.mean_loss > POOR_FIT * inertia / groups.weights.sum()
    if fits_poorly and 1 < start.k <= MOST_MATCHED:
        searched = _searched_centers(groups.joined(kept.groups), start, family, model.counts.n_rows)
        rival = steps.converge(searched)
        if rival.objective[0] > run.objective[0] * (1 - WORTH_RENUMBERING):
            run = rival
            kept = _kept_rows(data, run.models, family)

    run = steps.on_whole_batch(run)
    moments = run.evaluation.moments
    components = family.update(run.models, moments)
    model = replace(
        model,
        components=components,
        groups=_regrouped(groups, kept, run, family),
        sizes=moments.sizes[0],
        figures=family.figures(family.transferred(moments, run.models, components)),
        sums=None,
    )
    return Updated(model, run)


def _as_points(data: FitData, model: Model, start: ModelBatch) -> FitData:
    """The rows with a column for each level of a category, and with no missing cell."""
    has_categories = bool(model.schema.categories)
    if not has_categories and not data.scanned.missing_shares.any():
        return data
    scorer = model.family.scorer(start, data.passes.source.layout.row_dtype)
    complete = partial(_completed, scorer, model.family)
    return data.mapped(complete, np.zeros(model.family.p), float if has_categories else None)


def _completed(scorer: Scorer, family: Family, values: Array) -> Array:
    """Rows in the space of the centres, with their own centre's values in their missing cells."""
    labels = scorer.assign(values).labels[0]
    points = np.array(family.embedded(scorer.completed(values, labels.clip(0))))
    points[labels == SKIPPED] = np.nan
    return points


def _clusters_as_groups(model: Model) -> Groups:
    sizes = model.sizes.astype(float)
    means = model.components.centers[0]
    if model.family.unit_length:
        # The mean of directions is shorter than they are.
        means = means * (1 - model.figures["inertia"] / sizes.sum())
    return Groups(means, sizes, sizes * model.n_kept / sizes.sum()).take(sizes > 0)


def _moments_of_groups(
    groups: Groups, inertia: float, start: ModelBatch, family: Family
) -> EarlierMoments:
    """The earlier rows lose what their groups' means lose, and a fixed amount within the groups."""
    means = InMemoryRows(groups.means, groups.weights, np.arange(len(groups.means)), True)

    def of_means(models: ModelBatch) -> Moments:
        return means.evaluate(replace(models, alpha=np.zeros(1)), family).moments

    at_start = of_means(start)
    within = inertia + at_start.objective

    def of_rows(models: ModelBatch) -> Moments:
        moments = at_start if models is start else of_means(models)
        return replace(moments, objective=moments.objective - within)

    return of_rows


def _kept_rows(data: FitData, models: ModelBatch, family: Family) -> _KeptRows:
    batch = data.pilot_rows(models.alpha[0])
    assignment, (weights,) = batch.assign(models, family)
    kept = np.flatnonzero(weights > 0)
    groups = Groups(batch.values.take(kept, axis=0), weights[kept], np.ones(len(kept)))
    mean_loss = -assignment.scores[0, kept] @ groups.weights / groups.weights.sum()
    return _KeptRows(groups, assignment.labels[0, kept], float(mean_loss))


def _regrouped(groups: Groups, kept: _KeptRows, run: Run, family: Family) -> Groups:
    """A bounded number of groups, which stand for the earlier rows and for the batch."""
    old_labels = family.scorer(run.models, np.float64).assign(groups.means).labels[0]
    labels = np.r_[old_labels, kept.labels]
    groups, clusters = regrouped(groups.joined(kept.groups), labels, run.models.k, family.scale)

    # The groups come from the pilot, and are made to add up to the sums of all the rows.
    moments = run.evaluation.moments
    summed = groups.summed(clusters)
    true_means = moments.means(run.models.centers)[0]
    means = groups.means + true_means[clusters] - summed.means[clusters]
    weights = groups.weights * moments.mass[0, clusters] / summed.weights[clusters]
    return Groups(means, weights, groups.counts).take(weights > 0)


def _searched_centers(points: Groups, start: ModelBatch, family: Family, seed: int) -> ModelBatch:
    """Centres from a new fit of the points, each with the number of an old one that is near."""
    origin = np.zeros(family.p)
    if not family.unit_length:
        origin = np.average(points.means, 0, points.weights)
    counted = family.scale < np.inf
    scaled = ((points.means - origin) / family.scale)[:, counted]
    projected = scaled @ np.random.default_rng(0).normal(size=scaled.shape[1])
    if len(np.unique(projected)) < start.k:
        return start

    parameters = Parameters.of(
        "kmeans",
        n_clusters=start.k,
        metric="cosine" if family.unit_length else "euclidean",
        n_init=SEARCH_STARTS,
        tol=1e-3,
        missing="skip",
        random_state=seed,
    )
    new = fit(InMemory(scaled), parameters, points.weights).centers
    old = ((start.centers[0] - origin) / family.scale)[:, counted]
    centers = start.centers.copy()
    centers[0][:, counted] = origin[counted] + new[matched(old, new)] * family.scale[counted]
    return family.constrained(replace(start, centers=centers))
