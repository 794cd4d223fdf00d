"""A fit, from the first read to the model: scan, plan, search, refine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.execution.callbacks import callbacks
from daskclust.execution.passes import PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.explain import advice
from daskclust.fit.checkpoint import Checkpoint
from daskclust.fit.columns import bare_schema, choose_schema, on_rows
from daskclust.fit.init import given_start, narrowed
from daskclust.fit.merging import component_count, merged, most_components
from daskclust.fit.plan import Plan, Start, choose_plan, has_many_centers, pilot_size
from daskclust.fit.refine import finish, refine
from daskclust.fit.size import check_size
from daskclust.maths.records import Array, Models, Setting
from daskclust.model.model import Counts, Cut, Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.search.alpha import estimate_alpha
from daskclust.search.shape_bound import BOUNDED_SHAPE_RATIO, would_collapse
from daskclust.steps.concentration import Run
from daskclust.steps.data import FitData, require_rows, scan_rows
from daskclust.steps.scan import ScanOptions


@dataclass(frozen=True)
class Refined:
    """Models that have reached their optima, and what was found on the way."""

    schema: Schema
    points: Array  # a few, in which notes find their evidence
    data: FitData
    plan: Plan
    run: Run


def fit(
    source: Source,
    parameters: Parameters,
    weights: Any = None,
    init: Any = "k-means++",
    checkpoint: Any = None,
) -> Model:
    """Fit one model. `init` and `checkpoint` are as for the estimators, but a fitted `init` is a `Model`."""
    with refined(source, parameters, weights, init, checkpoint) as found:
        return model_of(found, parameters, found.run, init)


@contextmanager
def refined(
    source: Source,
    parameters: Parameters,
    weights: Any = None,
    init: Any = "k-means++",
    path: Any = None,
    grid: tuple[Setting, ...] = (),
) -> Iterator[Refined]:
    """The stages of a fit, for the setting of `parameters` or for each of a `grid`. More passes may follow within."""
    schema = bare_schema(source, parameters)
    start, family = given_start(init, parameters, schema), parameters.family(schema.units)
    k = most_components(parameters, family, start)
    check_size(k, source, family, has_many_centers(family, k), len(grid) or 1)
    checkpoint = Checkpoint.of(path, parameters, source, start, weights is not None)
    passes = PassRunner(schema.points_of(source, parameters.missing), weights)
    with one_blas_thread(), checkpoint.held_against(passes):
        # Scan
        scale = checkpoint.settings.get("scale", parameters.scale)
        options = ScanOptions(parameters.missing, scale == "standard", checkpoint.seed, checkpoint.former)
        data = scan_rows(passes, options, pilot_size(source, parameters, family, k), checkpoint.stage)
        k = component_count(data, parameters, family, start, k)
        require_rows(
            data.scanned,
            k,
            parameters.setting(k).alpha,
            "n_components" if parameters.merges else "n_clusters",
        )
        schema = choose_schema(schema, data, family, scale)
        points = data.pilot.thinned(advice.SAMPLE_ROWS).values
        data, family = on_rows(schema, data, parameters)

        # Plan
        plan = choose_plan(
            data, parameters, family, grid or (parameters.setting(k),), narrowed(start, schema, parameters)
        )
        callbacks.get().remark(str(plan))

        # Search
        found = checkpoint.stage(
            "start", Start, lambda: search(data, plan, checkpoint.find("former", Models))
        )
        plan = _bounded(plan) if found.bounds_shapes else plan
        plan = plan if grid else replace(plan, problem=plan.problem.with_alpha(float(found.models.alpha[0])))

        # Refine
        yield Refined(schema, points, data, plan, refine(data, found.models, plan, checkpoint))


def search(data: FitData, plan: Plan, former: Models | None) -> Start:
    """Decide what the parameters leave open, and find the start. An older checkpoint may have a `former` one."""
    if bounded := bool((trial := plan.shape_trial) and would_collapse(data, trial.problem, trial.search)):
        plan = _bounded(plan)
    problem = plan.problem
    if former is not None and former.centers.shape == (1, problem.setting.k, problem.family.p):
        return Start(former, bounded)
    if trial := plan.alpha_trial:
        problem = problem.with_alpha(
            estimate_alpha(data.with_pilot(trial.n_rows), trial.problem, trial.search)
        )
    return Start(plan.search(data, problem), bounded)


def model_of(found: Refined, parameters: Parameters, run: Run, init: Any = None) -> Model:
    """The frozen result of a refined run of one model."""
    data, run = found.data, finish(found.data, run, found.plan)
    scanned, evaluation, moments = data.scanned, run.evaluation, run.evaluation.moments
    n_passes = data.passes.n_passes + (not data.passes.source.lazy)  # rows in memory are labelled at once
    n_skipped = scanned.n_skipped
    if (
        found.schema.constants and not data.passes.weighted
    ):  # a row with gaps may have had cells only in those
        n_skipped = scanned.n_rows - int(moments.sizes.sum() + moments.n_trimmed[0])
    threshold = float(evaluation.cut_score[0]) if run.models.alpha[0] else -np.inf
    model = Model(
        parameters,
        found.schema,
        run.models,
        moments.sizes[0].round().astype(np.int64) if scanned.whole else moments.sizes[0],
        found.plan.problem.family.figures(moments),
        Cut(threshold, int(moments.n_trimmed[0]), int(evaluation.cut_row[0]), data.passes.places),
        Counts(scanned.n_rows, n_skipped, int(run.n_iter[0]), n_passes, bool(run.converged[0])),
        sums=moments,
    )
    if found.schema.constants:
        model = replace(
            model, figures=model.family.widened_figures(model.figures, model.offset * model.sizes.sum())
        )
    model = merged(model, data, init) if parameters.merges else model
    return replace(model, findings=advice.findings(model, found.points))


def _bounded(plan: Plan) -> Plan:
    def bound(problem: Any) -> Any:
        return replace(problem, family=replace(problem.family, max_shape_ratio=BOUNDED_SHAPE_RATIO))

    trial = plan.alpha_trial and replace(plan.alpha_trial, problem=bound(plan.alpha_trial.problem))
    return replace(plan, problem=bound(plan.problem), alpha_trial=trial)
