"""A model, taken on to a new batch of rows without the old ones.

The fitting loop runs on the batch together with what stands for the old rows. For TCLUST those
are its sums (update_sums.py), and for the k-means a few groups in each cluster (update_groups.py).
A merged model's components only follow their rows.

update_batch.py   Reads the new rows.
update_cut.py     Says which of them are trimmed.
update_steps.py   Runs the loop on them and the old rows together.
update_search.py  Searches again, if a k-means fits them poorly.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import begin
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.explain.changes import refilled_note
from daskclust.explain.histograms import histograms_of
from daskclust.explain.names import named
from daskclust.families.segments import Segments
from daskclust.maths.records import Array, mean_by
from daskclust.model.merged import MergedModel
from daskclust.model.model import Counts, Cut, Model
from daskclust.pipeline.job import Weights
from daskclust.pipeline.merged import component_means
from daskclust.pipeline.objective import require_finite
from daskclust.pipeline.update_batch import HeldRows, RowBatch
from daskclust.pipeline.update_cut import alpha_after
from daskclust.pipeline.update_groups import steps_on_points, update_groups
from daskclust.pipeline.update_steps import BatchSteps, Updated
from daskclust.pipeline.update_sums import update_sums


def updated(model: Model, source: Source, weights: Weights = None) -> Model:
    """`model` after the rows of `source`, which `rows_for` has made."""
    held = HeldRows.of(source, weights)
    if held is not None:
        return updated_in_memory(model, held)
    require_sums(model)
    # A code for a missing answer is no reason to refuse or skip a row. Where there are codes, the
    # way to rows has already dealt with the cells that were really missing.
    missing = "partial" if model.schema.missing_codes else model.parameters.missing
    passes = PassRunner(source, weights)
    with one_blas_thread():
        batch = RowBatch.scanned(passes, missing)
        new = _with_batch(model, batch)
    return _with_counts(new, batch, passes.n_passes)


def updated_in_memory(model: Model, held: HeldRows) -> Model:
    """`model` after rows that need no scan."""
    require_sums(model)
    batch = RowBatch.of_held(held)
    with one_blas_thread():
        new = _with_batch(model, batch)
    return _with_counts(new, batch, n_passes=1)


def require_sums(model: Model) -> None:
    """Raise a ValueError if the model cannot be updated."""
    instead = (" Fit all the rows with ", Parameter("init"), " set to this model.")
    if model.parameters.max_size_ratio is not None:
        bound = Parameter("max_size_ratio")
        raise ValueError(Message("An update could not keep ", bound, ".", *instead))
    sums = model.means if isinstance(model, MergedModel) else model.sums
    if sums is None and model.parameters.covariance is not None:
        complaint = (
            "This model lacks the sums that an update needs, as all do from before release 0.3.0."
        )
        raise ValueError(Message(complaint, *instead))


def _with_counts(model: Model, batch: RowBatch, n_passes: int) -> Model:
    """`model` with the batch's rows counted, and without what held only of the fitted rows."""
    counts = Counts(
        n_rows=model.counts.n_rows + batch.n_rows,
        n_skipped=model.counts.n_skipped + batch.n_skipped,
        n_iter=model.counts.n_iter,
        n_passes=n_passes,
        converged=model.counts.converged or not batch.n_usable,
        weighted=model.counts.weighted or batch.weighted,
    )
    cut = Cut(model.cut.score, model.cut.n_trimmed)
    model = replace(model, cut=cut, counts=counts)
    return replace(model, changes=None) if isinstance(model, MergedModel) else model


def _with_batch(model: Model, batch: RowBatch) -> Model:
    """`model` with all that the batch's usable rows change, except the counts of rows."""
    # The findings were those of the fit's own sample.
    model = replace(model, findings=())
    if not batch.n_usable:
        return model
    if model.parameters.covariance is None:
        steps = steps_on_points(model, batch)
    else:
        steps = BatchSteps(model, batch, model.family)
    alpha = np.array([alpha_after(model, steps.first_cut, batch.rows.weights.sum())])
    if steps.first_cut.share == 1:
        components = replace(model.components, alpha=alpha)
        cut = Cut(steps.first_cut.score, model.cut.n_trimmed + batch.n_usable)
        return _with_histograms(replace(model, components=components, cut=cut), batch)

    new, run, threshold, refilled = _update(steps)
    sizes = new.sizes
    if batch.whole and model.sizes.dtype.kind == "i":
        sizes = sizes.round().astype(np.int64)
    # The last update follows the run's own steps.
    n_iter = min(int(run.n_iter[0]) + 1, model.parameters.max_iter)
    new = replace(
        new.counting_constant_columns(),
        components=replace(new.components, alpha=alpha),
        sizes=sizes,
        cut=Cut(threshold, model.cut.n_trimmed + int(run.evaluation.moments.n_trimmed[0])),
        counts=new.counts._replace(n_iter=n_iter, converged=bool(run.converged[0])),
    )
    if refilled:
        new = _with_refilled(new, model, refilled)
    return _with_histograms(new, batch)


def _with_refilled(model: Model, earlier: Model, refilled: Sequence[int]) -> Model:
    """`model` without what was said of the rows that have left the `refilled` clusters."""
    if model.described_means is not None:
        means = model.described_means.copy()
        means[list(refilled)] = [usual.middle for usual in model.schema.described.values()]
        model = replace(model, described_means=means)
    unnamed = replace(model, names=(), findings=[refilled_note(earlier, refilled)])
    return named(unnamed, earlier, refilled)


def _with_histograms(model: Model, batch: RowBatch) -> Model:
    reference = model.reference
    if reference is None:
        return model
    added = histograms_of(reference, *batch.compared)
    return replace(model, reference=reference.with_batch(batch.compared, added))


def _update(steps: BatchSteps) -> Updated:
    if isinstance(steps.model, MergedModel):
        return _follow_rows(steps.model, steps)
    if steps.model.parameters.covariance is None:
        return update_groups(steps)
    return update_sums(steps)


def _follow_rows(model: MergedModel, steps: BatchSteps) -> Updated:
    """Move each component as far as the mean of its rows moves.

    Steps would move the boundaries that the graph has found.
    """
    family = model.family
    start = steps.start
    data = steps.batch.beyond_pilot
    assert model.means is not None
    run = begin(steps.batch.rows if data is None else data.all_rows, start, family)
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
    return Updated(model, replace(run, converged=np.ones(1, bool)), steps.first_cut.score)


def _moved_segments(model: MergedModel, moves: Array, sizes: Array) -> Segments | None:
    """Each segment's centre moves as its components do on average."""
    if model.segments is None:
        return None
    mean_moves = mean_by(model.segments.of_component, moves, sizes)
    return replace(model.segments, centers=model.segments.centers + mean_moves)
