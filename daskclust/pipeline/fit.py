"""A fit, from the first read to the model: scan, plan, search, refine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.columns.decide import FEWEST_TESTED, bare_schema, choose_schema, on_rows
from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData, require_rows, scan_rows
from daskclust.engine.samples.priority import Sample
from daskclust.engine.scan import ScanOptions
from daskclust.execution.callbacks import callbacks
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.explain import advice
from daskclust.explain.names import named
from daskclust.explain.shift import COMPARED_ROWS, reference_of
from daskclust.families.base import Family
from daskclust.inputs.sources import as_source
from daskclust.maths.records import Array, ModelBatch, Moments, Setting
from daskclust.maths.tree import Tree
from daskclust.methods.problem import Problem, TreeTask
from daskclust.methods.starts.alpha import estimate_alpha
from daskclust.methods.starts.shape_bound import BOUNDED_SHAPE_RATIO, would_collapse
from daskclust.model.model import Counts, Cut, Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.pipeline.changes import changes_of_components, in_place_of, is_outgrown
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.init import given_start, inherited, narrowed, translated
from daskclust.pipeline.plan import (
    Plan,
    Start,
    choose_plan,
    has_many_centers,
    most_components,
    pilot_size,
)
from daskclust.pipeline.refine import finish, refine
from daskclust.pipeline.size import check_size

USABLE_SHARE = 0.01  # of an even share of the rows: a smaller cluster is as good as empty


@dataclass(frozen=True)
class Refined:
    """Models that have reached their optima, and what was found on the way."""

    schema: Schema
    sample: Sample  # of a few points, for the notes and the reference
    data: FitData
    plan: Plan
    start: Start
    run: Run


def open_rows(X: Any, parameters: Parameters, init: Any = None, checkpoint: Any = None) -> Source:
    """`X` as the source of a fit: its numbers, and the columns that may be categories."""
    categorical, guess, names = parameters.categorical, parameters.scale == "auto", None
    if checkpoint is not None and Checkpoint.is_from_numbers_alone(checkpoint):
        categorical, guess = None, False
    elif categorical == "auto" and (parameters.metric == "cosine" or isinstance(init, Model)):
        categorical = None if parameters.metric == "cosine" else init.schema.other_columns
    if isinstance(init, Model) and init.schema.left_out and parameters.categorical == "auto":
        names = init.schema.names
    return as_source(
        X,
        parameters.feature_dim,
        names,
        categorical=categorical,
        guess=guess and isinstance(init, str | None),
    )


def fit(
    source: Source,
    parameters: Parameters,
    weights: Any = None,
    init: Any = "k-means++",
    checkpoint: Any = None,
    schema: Schema | None = None,
) -> Model:
    """Fit one model. `init` and `checkpoint` are as for the estimators, but a fitted `init` is a `Model`.

    A given `schema` settles the transforms, units and categories.
    """
    with refined(source, parameters, weights, init, checkpoint, schema=schema) as found:
        model = model_of(found, parameters, found.run, init)
        if not is_outgrown(model, init):
            return model
        # Its clusters have split or joined, which only a search without the old components can follow.
        plan = replace(found.plan, problem=replace(found.plan.problem, given=None))
        plan, start = _search_stage(
            found.data, plan, unsaved := Checkpoint(None, {}, found.data.seed)
        )
        if start.models.alpha[0] > model.alpha / 2:  # the trimmed rows are noise under any start
            return model
        run = refine(found.data, start.models, plan, unsaved)
        fresh = model_of(replace(found, plan=plan, start=start), parameters, run)
        return in_place_of(model, fresh, init, found.data.pilot.values)


@contextmanager
def refined(
    source: Source,
    parameters: Parameters,
    weights: Any = None,
    init: Any = "k-means++",
    path: Any = None,
    grid: tuple[Setting, ...] = (),
    schema: Schema | None = None,
) -> Iterator[Refined]:
    """The stages of a fit, for the setting of `parameters` or for each of a `grid`. More passes may follow within."""
    schema, inherits = (
        (schema, True) if schema else inherited(bare_schema(source, parameters), init, parameters)
    )
    start = given_start(init, parameters, schema)
    family: Family = parameters.family(schema.units)
    k = most_components(parameters, family, start)
    check_size(k, source, family, has_many_centers(family, k), len(grid) or 1)
    checkpoint = Checkpoint.of(path, parameters, source, start, weights is not None)
    passes = PassRunner(schema.points_of(source, parameters.missing), weights)
    with one_blas_thread(), checkpoint.held_against(passes):
        # Scan
        scale = checkpoint.settings.get("scale", parameters.scale)
        options = ScanOptions(
            parameters.missing, scale == "standard", checkpoint.seed, checkpoint.former
        )
        data = scan_rows(
            passes, options, pilot_size(source, parameters, family, k), checkpoint.stage
        )
        needed = (
            k
            if not parameters.merges
            else 1
            if parameters.n_clusters == "auto"
            else parameters.n_clusters
        )
        require_rows(data.scanned, needed, parameters.setting(k).alpha)
        if parameters.merges and parameters.n_components != "auto":
            require_rows(data.scanned, k, 0.0, "n_components")
        schema, data = choose_schema(
            schema, data, replace(parameters, scale=None if schema.unit_length else scale), inherits
        )
        sample = data.pilot.thinned(COMPARED_ROWS)
        data, family = on_rows(schema, data, parameters)

        # Plan
        start = narrowed(start, init, schema, parameters)
        plan = choose_plan(
            data,
            parameters,
            family,
            grid or (parameters.setting(k),),
            translated(start, init, data, family)
            if parameters.tol
            else start,  # tol=0 asks for plain steps
            known_of_clusters(schema, data, init),
        )
        callbacks.get().remark(str(plan))

        # Search and refine
        plan, found = _search_stage(data, plan, checkpoint)
        yield Refined(
            schema, sample, data, plan, found, refine(data, found.models, plan, checkpoint)
        )


def known_of_clusters(schema: Schema, data: FitData, init: Any = None) -> TreeTask:
    """What the columns and the start say of the clusters, before any search."""
    # One cluster has independent categories. So related ones prove several, and others alone prove one.
    has_clusters = schema.is_related or (
        None if len(schema.varying) or data.scanned.n_usable < FEWEST_TESTED else False
    )
    return TreeTask(
        has_clusters=has_clusters, clusters=init.clusters if isinstance(init, Model) else None
    )


def _search_stage(data: FitData, plan: Plan, checkpoint: Checkpoint) -> tuple[Plan, Start]:
    """The plan with all that the search has decided, and the start."""
    start = checkpoint.stage(
        "start", Start, lambda: _find_start(data, plan, checkpoint.find("former", ModelBatch))
    )
    plan = _decided(plan, start.bounds_shapes, start.equals_weights)
    if len(plan.problem.settings) == 1:
        plan = replace(plan, problem=plan.problem.with_alpha(float(start.models.alpha[0])))
    return plan, start


def _find_start(data: FitData, plan: Plan, former: ModelBatch | None) -> Start:
    """Decide what the parameters leave open, and find the start. An older checkpoint may have a `former` one."""
    bounded = bool(
        (trial := plan.shape_trial) and would_collapse(data, trial.problem, trial.search)
    )
    problem = (plan := _decided(plan, bounded, False)).problem
    if (
        former is not None
        and not problem.tree
        and former.centers.shape == (1, problem.setting.k, problem.family.p)
    ):
        return Start(former, bounded, False)
    if trial := plan.alpha_trial:
        problem = problem.with_alpha(
            estimate_alpha(data.with_pilot(trial.n_rows), trial.problem, trial.search)
        )
    start, tree = plan.search(data, problem)
    if equal := plan.needs_every_cluster and bool(start.weights.min() < USABLE_SHARE / start.k):
        start = plan.search(
            data, replace(problem, family=problem.family.with_options(equal_weights=True))
        ).models
    return Start(start, bounded, equal, **(vars(tree) if tree else {}))


def model_of(found: Refined, parameters: Parameters, run: Run, init: Any = None) -> Model:
    """The frozen result of a refined run of one model."""
    data, run = found.data, finish(found.data, run, found.plan)
    scanned, evaluation, moments = data.scanned, run.evaluation, run.evaluation.moments
    n_passes = data.passes.n_passes + (
        not data.passes.source.lazy
    )  # rows in memory are labelled at once
    n_skipped = scanned.n_skipped
    # A row with gaps may have had cells only in the constant columns.
    if found.schema.constants and not data.passes.weighted:
        n_skipped = scanned.n_rows - int(moments.sizes.sum() + moments.n_trimmed[0])
    threshold = float(evaluation.cut_score[0]) if run.models.alpha[0] else -np.inf
    equalised = (
        parameters.equal_weights == "auto" and found.plan.problem.family.numeric.equal_weights
    )
    # An update must keep to what the search has decided.
    if parameters.equal_weights == "auto":
        parameters = replace(parameters, equal_weights=equalised)
    if found.start.bounds_shapes:
        parameters = replace(parameters, max_shape_ratio=BOUNDED_SHAPE_RATIO)
    model = Model(
        parameters,
        found.schema,
        run.models,
        moments.sizes[0].round().astype(np.int64) if scanned.whole else moments.sizes[0],
        found.plan.problem.family.figures(moments),
        Cut(
            threshold,
            int(moments.n_trimmed[0]),
            int(evaluation.cut_row[0]),
            data.passes.places,
            data.passes.source.categories,
        ),
        Counts(
            scanned.n_rows,
            n_skipped,
            max(
                int(run.n_iter[0]), int(not found.plan.max_iter)
            ),  # such a fit's one step only sums the rows
            n_passes,
            bool(run.converged[0]) or not found.plan.max_iter,
        ),
        sums=moments,
        equalised=equalised,
    )
    model = with_constant_columns(model)
    if parameters.merges:
        model = _with_tree(model, found, init)
    to_rows = (
        found.schema.narrowing(parameters.missing, data.passes.source.categories)[0] or np.asarray
    )
    sample = replace(found.sample, values=to_rows(found.sample.values))
    points = found.sample.thinned(advice.SAMPLE_ROWS).values[:, : found.schema.n_features]
    rows = sample.thinned(advice.SAMPLE_ROWS).values
    model = replace(model, reference=reference_of(model, sample))
    return replace(named(model, init), findings=advice.findings(model, points, rows))


def with_constant_columns(model: Model) -> Model:
    """`model`, whose figures then count the columns that took no part."""
    if not model.offset:
        return model
    figures = model.shown_family.widened_figures(model.figures, model.offset * model.sizes.sum())
    return replace(model, figures=figures)


def _with_tree(model: Model, found: Refined, init: Any) -> Model:
    """The components, joined into clusters. Those of an earlier model keep their numbers."""
    assert model.sums is not None
    tree, asked = (
        Tree(found.start.linkage, found.start.clearness, found.start.level),
        model.parameters.n_clusters,
    )
    means = component_means(model.components, model.sums, found.plan.problem.family)
    model = replace(model, tree=tree, means=means).at_level(
        tree.level if asked == "auto" else asked, init.clusters if isinstance(init, Model) else None
    )
    return (
        replace(model, changes=changes_of_components(model, init))
        if isinstance(init, Model)
        else model
    )


def component_means(models: ModelBatch, moments: Moments, family: Family) -> Array:
    """The mean of each component's rows. Shares are not smoothed, since that would add up over a cluster."""
    means, p = family.update(models, moments).centers[0], family.numeric.p
    means[:, p:] = moments.sums[0, :, p:].clip(0) / moments.divisor[0, :, None]
    return means


def _decided(plan: Plan, bounds_shapes: bool, equals_weights: bool) -> Plan:
    """`plan`, with the options that the search stage has turned on."""
    options: dict[str, Any] = {"max_shape_ratio": BOUNDED_SHAPE_RATIO} if bounds_shapes else {}
    options |= {"equal_weights": True} if equals_weights else {}

    def changed(problem: Problem) -> Problem:
        return replace(problem, family=problem.family.with_options(**options))

    trial = plan.alpha_trial and replace(
        plan.alpha_trial, problem=changed(plan.alpha_trial.problem)
    )
    return replace(plan, problem=changed(plan.problem), alpha_trial=trial)
