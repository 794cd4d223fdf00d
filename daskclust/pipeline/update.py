"""A model, taken on to a new batch of rows without the old ones.

The fitting loop runs on the batch together with what stands for the old rows. For TCLUST those
are its sums, and for the k-means a few groups in each cluster (update_groups.py). A merged model's
components only follow their rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import begin
from daskclust.engine.data import FitData, scan_rows
from daskclust.engine.scan import ScanOptions
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch, sum_by
from daskclust.model.merged import MergedModel
from daskclust.model.model import Counts, Cut, Model
from daskclust.pipeline.job import Weights
from daskclust.pipeline.merged import component_means
from daskclust.pipeline.objective import require_finite
from daskclust.pipeline.update_groups import update_groups
from daskclust.pipeline.update_steps import BatchSteps, Updated

# If the share alpha of a batch is fewer rows than this, the model's threshold trims it instead.
FEWEST_TRIMMED = 10
# This many rows of a batch are added to those with which new rows are compared.
REFERENCE_ROWS = 2**13
# At most this many times alpha of all the rows so far are trimmed.
MOST_TRIMMED = 2.0


def updated(model: Model, source: Source, weights: Weights = None) -> Model:
    """`model` after the rows of `source`, which `rows_for` has made."""
    _require_sums(model)
    passes = PassRunner(source, weights)
    with one_blas_thread():
        data = scan_rows(passes, ScanOptions(model.parameters.missing))
        new = _with_batch(model, data) if data.scanned.n_usable else model
    counts = Counts(
        n_rows=model.counts.n_rows + data.scanned.n_rows,
        n_skipped=model.counts.n_skipped + data.scanned.n_skipped,
        n_iter=new.counts.n_iter,
        n_passes=passes.n_passes,
        converged=new is model or new.counts.converged,
    )
    new = replace(new, cut=Cut(new.cut.score, new.cut.n_trimmed), counts=counts, findings=())
    return replace(new, changes=None) if isinstance(new, MergedModel) else new


def _require_sums(model: Model) -> None:
    instead = Message(" Fit all the rows with ", Parameter("init"), " set to this model.")
    if model.parameters.max_size_ratio is not None:
        bound = Parameter("max_size_ratio")
        raise ValueError(Message("An update could not keep ", bound, ".", instead))
    sums = model.means if isinstance(model, MergedModel) else model.sums
    if sums is None and model.parameters.covariance is not None:
        complaint = (
            "This model lacks the sums that an update needs, as all do from before release 0.3.0."
        )
        raise ValueError(Message(complaint, instead))


def _with_batch(model: Model, data: FitData) -> Model:
    """`model` with all that the batch's usable rows change, except the counts of rows."""
    model = _with_histograms(model, data)
    n_rows = data.scanned.n_usable
    cut = model.cut
    trimmed_share = cut.n_trimmed / model.counts.n_fitted
    earlier_weight = model.sizes.sum() / (1 - trimmed_share)
    batch_share = data.scanned.total / (data.scanned.total + earlier_weight)

    alpha = _share_below_threshold(data, model)
    keeps_threshold = model.parameters.merges or model.alpha * n_rows < FEWEST_TRIMMED
    if not keeps_threshold:
        # A whole fit would trim a burst of outliers. But rows that keep coming must be let in.
        room = (MOST_TRIMMED * model.alpha - trimmed_share * (1 - batch_share)) / batch_share
        alpha = max(min(alpha, room), model.alpha)
    if alpha == 1:
        return replace(model, cut=Cut(cut.score, cut.n_trimmed + n_rows))

    new, run = _update(model, data, replace(model.components, alpha=np.array([alpha])))
    threshold = cut.score
    if not keeps_threshold:
        threshold += batch_share * float(run.evaluation.cut_score[0] - cut.score)
    sizes = new.sizes
    if data.scanned.whole and model.sizes.dtype.kind == "i":
        sizes = sizes.round().astype(np.int64)
    return replace(
        new.counting_constant_columns(),
        components=replace(new.components, alpha=model.components.alpha),
        sizes=sizes,
        cut=Cut(threshold, cut.n_trimmed + int(run.evaluation.moments.n_trimmed[0])),
        counts=new.counts._replace(n_iter=int(run.n_iter[0]), converged=bool(run.converged[0])),
    )


def _with_histograms(model: Model, data: FitData) -> Model:
    if model.reference is None:
        return model
    sample = data.pilot.thinned(REFERENCE_ROWS)
    rows_for_each = 1 / sample.inclusion(sample.chances)
    return replace(model, reference=model.reference.with_rows(sample.values, rows_for_each))


def _share_below_threshold(data: FitData, model: Model) -> float:
    threshold = model.cut.score
    if isinstance(model, MergedModel) and model.parameters.alpha == "auto":
        # Such a fit has no threshold if it met no outliers, so far rows get one here.
        threshold = model.far_score
    if threshold == -np.inf:
        return 0.0
    rows = data.pilot_rows()
    scores = model.scorer(rows.values.dtype).assign(rows.values).scores[0]
    is_below = scores < threshold
    return 1.0 if is_below.all() else float(rows.weights @ is_below / rows.total)


def _update(model: Model, data: FitData, start: ModelBatch) -> Updated:
    if isinstance(model, MergedModel):
        return _follow_rows(model, data, start)
    if model.parameters.covariance is None:
        return update_groups(model, data, start)
    return _update_sums(model, data, start)


def _update_sums(model: Model, data: FitData, start: ModelBatch) -> Updated:
    family = model.family
    assert model.sums is not None
    kept_sums = replace(model.sums, n_trimmed=np.zeros_like(model.sums.n_trimmed))
    earlier = partial(family.transferred, kept_sums, model.components)
    steps = BatchSteps(data, earlier, family, model.parameters.max_iter)
    run = steps.on_whole_batch(steps.converge(start))

    components = family.update(run.models, run.evaluation.moments)
    sums = family.transferred(run.evaluation.moments, run.models, components)
    figures = family.figures(sums)
    model = replace(model, components=components, sums=sums, sizes=sums.sizes[0], figures=figures)
    return Updated(model, run)


def _follow_rows(model: MergedModel, data: FitData, start: ModelBatch) -> Updated:
    """Move each component as far as the mean of its rows moves.

    Steps would move the boundaries that the graph has found.
    """
    family = model.family
    assert model.means is not None
    run = begin(data.all_rows if data.pilot.level else data.pilot_rows(), start, family)
    require_finite(run)
    moments = run.evaluation.moments

    sizes = model.sizes + moments.sizes[0]
    batch_shares = np.divide(moments.sizes[0], sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    batch_means = component_means(start, moments, family)
    means = model.means + batch_shares[:, None] * (batch_means - model.means)
    p = family.numeric.p
    centers = start.centers.copy()
    centers[0, :, :p] += (means - model.means)[:, :p]

    objective = model.shown_family.figure_names[0]
    earlier_total = model.figures[objective] - model.offset * model.sizes.sum()
    model = replace(
        model,
        components=replace(start, centers=centers),
        means=means,
        segments=_moved_segments(model, centers[0] - start.centers[0], sizes),
        sizes=sizes,
        figures={**model.figures, objective: earlier_total + family.figures(moments)[objective]},
        sums=None,
    )
    return Updated(model, replace(run, converged=np.ones(1, bool)))


def _moved_segments(model: MergedModel, moves: Array, sizes: Array) -> Segments | None:
    """Each segment's centre moves as its components do on average."""
    if model.segments is None:
        return None
    of_component = model.segments.of_component
    totals = sum_by(of_component, sizes.astype(float)).clip(1e-300)
    mean_moves = sum_by(of_component, moves * sizes[:, None]) / totals[:, None]
    return replace(model.segments, centers=model.segments.centers + mean_moves)
