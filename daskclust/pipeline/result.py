"""The last stage: a frozen model from the figures of all the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData
from daskclust.engine.samples.priority import Sample
from daskclust.explain import advice
from daskclust.explain.changes import refilled_note
from daskclust.explain.names import named
from daskclust.explain.shift import reference_of
from daskclust.families.base import Family
from daskclust.maths.records import Array, sum_by
from daskclust.methods.problem import BOUNDED_SHAPE_RATIO, Start
from daskclust.model.encoding import without_codes
from daskclust.model.model import Counts, Cut, Model, ModelKind
from daskclust.model.parameters import Parameters
from daskclust.pipeline.job import Job
from daskclust.pipeline.plan import Steps
from daskclust.pipeline.refine import Refinement
from daskclust.pipeline.table import Table
from daskclust.pipeline.warm_start import refilled_clusters


def make_model(job: Job, table: Table, refinement: Refinement, run: Run | None = None) -> Model:
    """The model that a refinement has reached; or that of `run`, which is one cell of its grid."""
    run = refinement.numbered_by_size(run or refinement.run)
    if refinement.plan.steps is Steps.IN_MEMORY:
        run = with_weightless_rows(table.data, run, refinement.family)
    if not refinement.plan.max_iter:
        # The search's own steps have converged, and one more has summed the rows.
        run = replace(run, n_iter=np.ones(1, int), converged=np.ones(1, bool))
    parameters = _settled_parameters(job.parameters, refinement.start)
    model = model_of_run(table, parameters, refinement.family, run)
    model = replace(
        model,
        seed=job.checkpoint.random_state,
        forced_equal_weights=refinement.start.forced_equal_weights,
    )
    refilled = []
    if job.earlier is not None:
        refilled = refilled_clusters(table.data, refinement.problem, run.models)
    return with_names_and_notes(model, table, job.earlier, refilled)


def with_weightless_rows(data: FitData, run: Run, family: Family) -> Run:
    """A run on the pilot, with the rows of weight zero too. They count among the trimmed ones."""
    scanned = data.scanned
    if scanned.n_usable + scanned.n_skipped == scanned.n_rows:
        return run
    return replace(run, evaluation=data.all_rows.evaluate(run.models, family))


def model_of_run(table: Table, parameters: Parameters, family: Family, run: Run) -> Model:
    """The model whose figures are those of the run's evaluation."""
    passes = table.data.passes
    if not passes.has_verified:
        # Labels will be read from the source, so it must give the same rows twice.
        passes.reduce(len)
    moments = run.evaluation.moments
    sizes = moments.sizes[0]
    if table.data.scanned.whole:
        sizes = sizes.round().astype(np.int64)
    model = Model(
        parameters,
        table.schema,
        run.models,
        sizes,
        family.figures(moments),
        _cut(table.data, run),
        _counts(table, run),
        sums=moments,
        segments=family.segments,
    )
    if table.points is not None:
        model = replace(model, described_means=_described_means(model, table.points))
    return model.counting_constant_columns()


def _described_means(model: Model, points: Sample) -> Array:
    """Each component's mean in the columns that only describe, among the pilot's kept rows."""
    schema = model.schema
    to_rows = schema.to_rows("partial", model.cut.keyed, model.parameters.may_trim)
    assert to_rows is not None
    rows = to_rows(points.values)
    assignment = model.scorer(rows.dtype).assign(rows)
    is_kept = assignment.scores[0] >= model.cut.score
    labels = assignment.labels[0, is_kept]
    values = without_codes(points.values[is_kept], to_rows.missing_codes)[:, list(schema.described)]
    is_known = np.isfinite(values)
    weights = is_known * points.stands_for[is_kept, None]
    totals = sum_by(labels, weights, model.components.k)
    sums = sum_by(labels, np.where(is_known, values, 0) * weights, model.components.k)
    middles = np.array([usual.middle for usual in schema.described.values()])
    return np.where(totals > 0, sums / totals.clip(1e-300), middles)


def with_names_and_notes(
    model: ModelKind, table: Table, earlier: Model | None, refilled: Sequence[int] = ()
) -> ModelKind:
    """`model` with what is said of it: its names, its notes, and its columns' histograms.

    The `refilled` clusters have the numbers of `earlier` ones, but other rows.
    """
    schema = table.schema
    sample = table.sample
    points = sample.thinned(advice.SAMPLE_ROWS).values[:, : schema.n_features]
    keyed = table.data.passes.source.categories
    to_rows = schema.to_rows(model.parameters.missing, keyed, model.parameters.may_trim)
    if to_rows is not None:
        sample = replace(sample, values=to_rows(sample.values))
    rows = sample.thinned(advice.SAMPLE_ROWS).values
    model = replace(model, reference=reference_of(model, sample))
    findings = advice.findings(model, points, rows)
    if earlier is not None and refilled:
        findings.append(refilled_note(earlier, refilled))
    return replace(named(model, earlier, refilled), findings=findings)


def _settled_parameters(parameters: Parameters, start: Start) -> Parameters:
    """The parameters with what the search has decided, to which an update must keep."""
    if parameters.equal_weights == "auto":
        parameters = replace(parameters, equal_weights=start.forced_equal_weights)
    if start.bounds_shapes:
        parameters = replace(parameters, max_shape_ratio=BOUNDED_SHAPE_RATIO)
    return parameters


def _cut(data: FitData, run: Run) -> Cut:
    evaluation = run.evaluation
    return Cut(
        score=float(evaluation.cut_score[0]) if run.models.alpha[0] else -np.inf,
        n_trimmed=int(evaluation.moments.n_trimmed[0]),
        row=int(evaluation.cut_row[0]),
        places=data.passes.places,
        numbers=data.passes.source.names,
        keyed=data.passes.source.categories,
    )


def _counts(table: Table, run: Run) -> Counts:
    passes = table.data.passes
    scanned = table.data.scanned
    n_skipped = scanned.n_skipped
    schema = table.schema
    may_lose_cells = schema.constants or schema.described or schema.missing_codes
    if may_lose_cells and not passes.weighted:
        # A row may have had cells only in columns that take no part, and is then skipped as well.
        moments = run.evaluation.moments
        n_skipped = scanned.n_rows - int(moments.sizes.sum() + moments.n_trimmed[0])
    # Rows in memory are labelled at once, which reads them once more.
    n_passes = passes.n_passes if passes.source.lazy else passes.n_passes + 1
    return Counts(
        n_rows=scanned.n_rows,
        n_skipped=n_skipped,
        n_iter=int(run.n_iter[0]),
        n_passes=n_passes,
        converged=bool(run.converged[0]),
        weighted=scanned.weighted,
    )
