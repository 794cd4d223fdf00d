"""A model, taken on to a new batch of rows without the old ones.

The fitting loop runs on the batch together with what stands for the old rows: TCLUST's sums, or for the k-means a
few groups in each cluster, which may still change clusters. A merged model's components only follow their rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import Evaluator, Run, begin, converge
from daskclust.engine.data import FitData, scan_rows
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.samples.groups import Groups, regrouped
from daskclust.engine.scan import ScanOptions
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import InMemory, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.families.centers import Centers
from daskclust.kernels.scorer import Scorer
from daskclust.maths.matching import matched
from daskclust.maths.records import SKIPPED, Array, Evaluation, ModelBatch, Moments
from daskclust.model.model import Counts, Cut, Model
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import component_means, fit, with_constant_columns
from daskclust.pipeline.refine import require_optimum

FEWEST_TRIMMED = (
    10  # a batch whose share alpha is fewer rows is trimmed by the model's threshold instead
)
REFERENCE_ROWS = 2**13  # of a batch, that are added to those with which new rows are compared
MOST_TRIMMED = 2.0  # times alpha, of all the rows so far
FAR_LOSS = 5.0  # for each column, ten times that of an ordinary row
TOL = 1e-4  # smaller gains only fit the noise of one batch
POOR_FIT = 1.2  # times the old rows' mean loss: a batch that fits worse is worth a new search
WORTH_RENUMBERING = 0.005  # the share of the inertia that such a search must gain
SEARCH_STARTS, MOST_MATCHED = (
    8,
    4096,
)  # beyond so many clusters, to match old and new takes too long


@dataclass(frozen=True)
class _WithEarlier(Evaluator):
    """A batch's rows, and the moments that the earlier rows would have under any model."""

    batch: Evaluator
    earlier: Callable[[ModelBatch], Moments]

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        found = self.batch.evaluate(models, family)
        return replace(found, moments=found.moments + self.earlier(models))

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.batch.worst_rows(model, family, count)


def updated(model: Model, source: Source, weights: Any = None) -> Model:
    """`model` after the rows of `source`, which `model.source` has made."""
    _require_sums(model)
    passes, before = PassRunner(source, weights), model.counts
    with one_blas_thread():
        data = scan_rows(passes, ScanOptions(model.parameters.missing))
        new = _with_batch(model, data) if data.scanned.n_usable else model
    rows = before.n_rows + data.scanned.n_rows, before.n_skipped + data.scanned.n_skipped
    counts = Counts(*rows, new.counts.n_iter, passes.n_passes, new is model or new.counts.converged)
    return replace(
        new, cut=Cut(new.cut.score, new.cut.n_trimmed), counts=counts, findings=(), changes=None
    )


def _with_batch(model: Model, data: FitData) -> Model:
    """`model` with all that the batch's usable rows change, except the counts of rows."""
    n_rows, cut, pilot = data.scanned.n_usable, model.cut, data.pilot.thinned(REFERENCE_ROWS)
    if model.reference:
        model = replace(
            model,
            reference=model.reference.with_rows(pilot.values, 1 / pilot.inclusion(pilot.chances)),
        )
    trimmed_share = cut.n_trimmed / model.counts.n_fitted
    total, total_before = data.scanned.total, model.sizes.sum() / (1 - trimmed_share)
    share, alpha = total / (total + total_before), _share_below(data, model)
    by_threshold = model.parameters.merges or model.alpha * n_rows < FEWEST_TRIMMED
    if not by_threshold:
        # A fit of all the rows would trim a burst of outliers. But rows that keep coming must be let in at last.
        room = (MOST_TRIMMED * model.alpha - trimmed_share * (1 - share)) / share
        alpha = max(min(alpha, room), model.alpha)
    if alpha == 1:
        return replace(model, cut=Cut(cut.score, cut.n_trimmed + n_rows))
    method = (
        _moved
        if model.parameters.merges
        else _with_sums
        if model.family.has_shapes
        else _with_groups
    )
    new, run = method(model, data, replace(model.components, alpha=np.array([alpha])))
    threshold = (
        cut.score
        if by_threshold
        else cut.score + share * float(run.evaluation.cut_score[0] - cut.score)
    )
    new = with_constant_columns(new)
    is_whole = data.scanned.whole and model.sizes.dtype.kind == "i"
    return replace(
        new,
        components=replace(new.components, alpha=model.components.alpha),
        sizes=new.sizes.round().astype(np.int64) if is_whole else new.sizes,
        cut=Cut(threshold, cut.n_trimmed + int(run.evaluation.moments.n_trimmed[0])),
        counts=new.counts._replace(
            n_iter=max(int(run.n_iter[0]), 1),
            converged=model.parameters.merges or bool(run.converged[0]),
        ),
    )


def _require_sums(model: Model) -> None:
    instead = " Fit all the rows with ", Parameter("init"), " set to this model."
    if model.parameters.max_size_ratio is not None:
        raise ValueError(
            Message("An update could not keep ", Parameter("max_size_ratio"), ".", *instead)
        )
    if model.family.has_shapes and (model.means if model.parameters.merges else model.sums) is None:
        raise ValueError(
            Message(
                "This model lacks the sums that an update needs, as all do from before release 0.3.0.",
                *instead,
            )
        )


def _share_below(data: FitData, model: Model) -> float:
    """The batch's share below the threshold. A merged fit with no outliers has none, so far rows get one here."""
    rows, family, limit = data.pilot_rows(), model.family, model.cut.score
    if model.parameters.merges and model.parameters.alpha == "auto":
        peaks = family.peak_scores(model.components)
        limit = max(limit, peaks[np.isfinite(peaks)].min() - FAR_LOSS * (model.row_width + 10))
    if limit == -np.inf:
        return 0.0
    is_below = (
        family.scorer(model.components, rows.values.dtype).assign(rows.values).scores[0] < limit
    )
    return 1.0 if is_below.all() else float(rows.weights @ is_below / rows.total)


def _on_all_rows(
    data: FitData, run: Run, earlier: Callable[[ModelBatch], Moments], family: Family
) -> Run:
    """`run`, with the sums of the whole batch, if the pilot was only a part of it."""
    if not data.pilot.level:
        return run
    return replace(
        run, evaluation=_WithEarlier(data.all_rows, earlier).evaluate(run.models, family)
    )


def _with_sums(model: Model, data: FitData, start: ModelBatch) -> tuple[Model, Run]:
    family, sums = model.family, model.sums
    assert sums is not None
    earlier = partial(
        family.transferred, replace(sums, n_trimmed=0 * sums.n_trimmed), model.components
    )
    run = converge(
        _WithEarlier(data.pilot_rows(start.alpha[0]), earlier),
        start,
        family,
        model.parameters.max_iter,
        TOL,
    )
    require_optimum(run := _on_all_rows(data, run, earlier, family), family)
    models = family.update(run.models, run.evaluation.moments)
    sums = family.transferred(run.evaluation.moments, run.models, models)
    return replace(
        model, components=models, sums=sums, sizes=sums.sizes[0], figures=family.figures(sums)
    ), run


def _moved(model: Model, data: FitData, start: ModelBatch) -> tuple[Model, Run]:
    """Steps would move the boundaries that the graph has found, so each component only follows the mean of its rows."""
    family, before = model.family, model.means
    assert before is not None
    run = begin(data.all_rows if data.pilot.level else data.pilot_rows(), start, family)
    require_optimum(run, family, is_fitted=False)
    moments, p = run.evaluation.moments, family.numeric.p
    sizes = model.sizes + moments.sizes[0]
    shares = np.divide(moments.sizes[0], sizes, out=np.zeros(len(sizes)), where=sizes > 0)[:, None]
    means = before + shares * (component_means(start, moments, family) - before)
    centers = start.centers.copy()
    centers[0, :, :p] += (means - before)[:, :p]
    name = model.shown_family.figure_names[0]
    total = model.figures[name] - model.offset * model.sizes.sum() + family.figures(moments)[name]
    figures = {**model.figures, name: total}
    return replace(
        model,
        components=replace(start, centers=centers),
        means=means,
        sizes=sizes,
        figures=figures,
        sums=None,
    ), run


def _with_groups(model: Model, data: FitData, start: ModelBatch) -> tuple[Model, Run]:
    """The k-means work on points, which have a column for each level of a category, and no gaps."""
    family = model.family if model.family.unit_length else Centers(model.family.scale)
    if data.scanned.missing_shares.any() or model.schema.categories:
        scorer = model.family.scorer(start, data.passes.source.layout.row_dtype)
        data = data.mapped(
            partial(_points, scorer, model.family),
            np.zeros(family.p),
            float if model.schema.categories else None,
        )
    groups, inertia = model.groups or _clusters_as_groups(model), model.figures["inertia"]
    old = InMemoryRows(groups.means, groups.weights, np.arange(len(groups.means)), True)

    def between(models: ModelBatch) -> Moments:
        return old.evaluate(replace(models, alpha=np.zeros(1)), family).moments

    within = inertia + between(start).objective

    def earlier(models: ModelBatch) -> Moments:
        moments = between(models)
        return replace(moments, objective=moments.objective - within)

    batch, max_iter = data.pilot_rows(start.alpha[0]), model.parameters.max_iter
    run = converge(_WithEarlier(batch, earlier), start, family, max_iter, TOL)
    new, labels, loss = _kept(batch, run.models, family)
    if loss > POOR_FIT * inertia / old.total and 1 < start.k <= MOST_MATCHED:
        other = _searched_centers(groups.joined(new), start, family, model.counts.n_rows)
        other_run = converge(_WithEarlier(batch, earlier), other, family, max_iter, TOL)
        if other_run.objective[0] > run.objective[0] * (1 - WORTH_RENUMBERING):
            run = other_run
            new, labels, _ = _kept(batch, run.models, family)
    require_optimum(run := _on_all_rows(data, run, earlier, family), family)
    moments, models = run.evaluation.moments, family.update(run.models, run.evaluation.moments)
    labels = np.r_[family.scorer(run.models, np.float64).assign(groups.means).labels[0], labels]
    groups, clusters = regrouped(groups.joined(new), labels, start.k, family.scale)
    # A pilot's groups are made to add up to the sums of all the rows.
    whole, means = groups.summed(clusters), moments.means(run.models.centers)[0]
    weights = groups.weights * moments.mass[0, clusters] / whole.weights[clusters]
    groups = Groups(
        groups.means + means[clusters] - whole.means[clusters], weights, groups.counts
    ).take(weights > 0)
    figures = family.figures(family.transferred(moments, run.models, models))
    return replace(
        model, components=models, groups=groups, sizes=moments.sizes[0], figures=figures, sums=None
    ), run


def _points(scorer: Scorer, family: Family, values: Array) -> Array:
    """Rows in the space of the centres, with their own centre's values in their gaps."""
    labels = scorer.assign(values).labels[0]
    points = np.array(family.embedded(scorer.completed(values, labels.clip(0))))
    points[labels == SKIPPED] = np.nan
    return points


def _clusters_as_groups(model: Model) -> Groups:
    sizes, means = model.sizes.astype(float), model.components.centers[0]
    if model.family.unit_length:  # the mean of directions is shorter than they are
        means = means * (1 - model.figures["inertia"] / sizes.sum())
    return Groups(means, sizes, sizes * model.n_kept / sizes.sum()).take(sizes > 0)


def _kept(batch: InMemoryRows, models: ModelBatch, family: Family) -> tuple[Groups, Array, float]:
    """The rows that are not trimmed, their labels, and their mean loss."""
    found, (kept,) = batch.assign(models, family)
    at = np.flatnonzero(kept > 0)
    rows = Groups(batch.values[at], kept[at], np.ones(len(at)))
    return rows, found.labels[0, at], float(-np.average(found.scores[0, at], weights=kept[at]))


def _searched_centers(points: Groups, start: ModelBatch, family: Family, seed: int) -> ModelBatch:
    """Centres from a new search, each with the number of an old one that is near."""
    origin = np.average(points.means, 0, points.weights) * (not family.unit_length)
    counted = family.scale < np.inf
    scaled = ((points.means - origin) / family.scale)[:, counted]
    metric = "cosine" if family.unit_length else "euclidean"
    parameters = Parameters.of(
        "kmeans",
        n_clusters=start.k,
        metric=metric,
        n_init=SEARCH_STARTS,
        tol=1e-3,
        missing="skip",
        random_state=seed,
    )
    if len(np.unique(scaled @ np.random.default_rng(0).normal(size=scaled.shape[1]))) < start.k:
        return start
    found = fit(InMemory(scaled), parameters, points.weights).centers
    order = matched(((start.centers[0] - origin) / family.scale)[:, counted], found)
    centers = start.centers.copy()
    centers[0][:, counted] = origin[counted] + found[order] * family.scale[counted]
    return family.constrained(replace(start, centers=centers))
