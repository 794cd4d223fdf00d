"""A fit with no k, after the scan and the columns: search a graph, and sum all the rows once.

Its components take no steps, since those would move the boundaries that the graph has found.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.columns.weights import weights_by_name
from daskclust.engine.concentration import Run, begin, with_exact_figures
from daskclust.engine.in_memory import InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.explain.names import renamed
from daskclust.families.base import Family
from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch, Moments, mean_by
from daskclust.methods.graph.problem import GraphProblem, GraphResult
from daskclust.methods.graph.search import search_graph
from daskclust.methods.problem import Budget
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.reasons import Reason
from daskclust.model.schema import Schema
from daskclust.pipeline.budgets import (
    FEWEST_COMPONENTS,
    GRAPH_ROWS,
    MOST_SHARES,
    most_components,
    wants_fine_components,
)
from daskclust.pipeline.changes import (
    asks_for_other_clusters,
    changes_since,
    lasting_names,
    unchanged_clusters,
    with_earlier_clusters,
)
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.job import Job
from daskclust.pipeline.objective import require_finite
from daskclust.pipeline.result import model_of_run, with_names_and_notes, with_weightless_rows
from daskclust.pipeline.suggestions import could_join, could_split
from daskclust.pipeline.table import Table
from daskclust.pipeline.warm_start import start_for_rows


def fit_merged(job: Job, table: Table) -> MergedModel:
    """Find the components and their tree, and count their rows."""
    problem = _pose(job.parameters, table, table.family, _most_components(job, table))
    problem = replace(
        problem,
        given=start_for_rows(job, table),
        wants_fine_components=wants_fine_components(job.passes.source),
    )
    if isinstance(job.earlier, MergedModel):
        problem = replace(
            problem, clusters=job.earlier.clusters, segments=_segments(job.earlier, problem)
        )
    callbacks.get().remark(str(problem))

    searched = job.checkpoint.stage("start", GraphResult, lambda: search_graph(table.data, problem))
    model = _make_model(job, table, searched, _sum_rows(table, searched, job.checkpoint))
    counts = model.counts._replace(n_passes=model.counts.n_passes + job.projected.n_passes)
    return replace(model, counts=counts, findings=[*model.findings, *job.projected.notes])


def count_groups(table: Table) -> int:
    """The number of clusters that a fit with no k finds in these rows."""
    parameters = Parameters.of("merged")
    family = table.schema.family(parameters, table.family.missing_shares)
    problem = _pose(parameters, table, family, most_components(parameters, family, "k-means++"))
    return search_graph(table.data, problem).tree.level


def component_means(models: ModelBatch, moments: Moments, family: Family) -> Array:
    """The mean of each component's rows.

    The shares of categories are not smoothed, since that would add up over a cluster.
    """
    p = family.numeric.p
    means = family.update(models, moments).centers[0]
    means[:, p:] = moments.sums[0, :, p:].clip(0) / moments.divisor[0, :, None]
    return means


def _pose(parameters: Parameters, table: Table, family: Family, k: int) -> GraphProblem:
    n_clusters = 0 if parameters.n_clusters == "auto" else int(parameters.n_clusters)
    budget = Budget(
        work=0.0,
        start_rows=max(GRAPH_ROWS, 4 * max(n_clusters, k)),
        compared_rows=0,
        n_starts=parameters.n_starts,
        tol=parameters.tolerance,
        n_rounds=parameters.max_iter,
    )
    return GraphProblem(
        (parameters.setting(k),),
        family,
        budget,
        table.data.seed,
        n_clusters=n_clusters,
        is_exact=parameters.n_components != "auto",
        is_round=parameters.covariance == "auto",
        alpha_is_auto=parameters.alpha == "auto",
        has_clusters=_has_clusters(table),
        column_weights=_weights_of_scaled_numbers(parameters, table.schema),
    )


def _weights_of_scaled_numbers(parameters: Parameters, schema: Schema) -> Array | None:
    """The weight of each number, if the fit has chosen their divisors by itself."""
    names = [schema.columns[a] for a in schema.varying]
    if parameters.scale != "auto" or schema.scale is None:
        return None
    if any(schema.reasons.get(name) is Reason.VECTOR for name in names):
        return None
    others = [*schema.other_columns, *schema.left_out]
    weights = weights_by_name(parameters.column_weights, schema, others)
    return np.array([weights.get(name, 1.0) for name in names])


def _most_components(job: Job, table: Table) -> int:
    """The job's limit, or a lower one if each component has very many shares of categories."""
    n_levels = int(table.schema.edges[-1])
    if job.parameters.n_components != "auto" or not isinstance(job.start, str) or not n_levels:
        return job.k
    return min(job.k, max(MOST_SHARES // n_levels, FEWEST_COMPONENTS))


def _segments(earlier: MergedModel, problem: GraphProblem) -> Segments | None:
    """The earlier model's segments, each at the mean of its components as the new fit has them."""
    if earlier.segments is None or problem.given is None or not problem.family.is_hard:
        return None
    of_component = earlier.segments.of_component
    centers = mean_by(of_component, problem.given.centers[0], earlier.summed.weights[0])
    return Segments(centers, of_component)


def _has_clusters(table: Table) -> bool | None:
    """What the columns alone prove, if anything."""
    schema = table.schema
    reasons = set(schema.reasons.values())
    if Reason.NONE_BETTER in reasons:
        return False
    # Within one cluster, categories are independent.
    if not len(schema.varying) and Reason.RELATED in reasons:
        return True
    return None


def _sum_rows(table: Table, searched: GraphResult, checkpoint: Checkpoint) -> Run:
    """Label, trim and sum all the rows, exactly."""
    data = table.data
    family = table.family.with_segments(searched.segments.unless_empty())

    def evaluate() -> Run:
        rows = data.pilot_rows() if data.is_in_memory else data.all_rows
        run = begin(rows, searched.models, family)
        require_finite(run)
        return with_exact_figures(data.all_rows, run, family)

    callbacks.get().phase("step")
    run = checkpoint.stage("steps", Run, evaluate)
    if data.is_in_memory:
        run = with_weightless_rows(data, run, family)
    return replace(run, converged=np.ones(1, bool))


def _make_model(job: Job, table: Table, searched: GraphResult, run: Run) -> MergedModel:
    parameters = job.parameters
    family = table.family.with_segments(searched.segments.unless_empty())
    components = replace(
        model_of_run(table, parameters, family, run), seed=job.checkpoint.random_state
    )
    model = MergedModel(
        **components.fields(),
        clusters=np.arange(run.models.k),
        means=component_means(run.models, run.evaluation.moments, table.family),
        tree=searched.tree,
    )
    if parameters.alpha == "auto" and not model.alpha:
        model = _trimming_far_rows(model, lowest_score=float(run.evaluation.cut_score[0]))
    earlier = job.earlier
    model = _with_clusters(model, searched.tree.level, earlier)
    if earlier is None:
        return with_names_and_notes(model, table, None)
    model = replace(model, changes=_changes(model, earlier, table))
    model = with_names_and_notes(model, table, earlier)
    # Where the user has asked for other clusters, some of the earlier ones may still be there.
    return renamed(model, lasting_names(model, earlier))


def _trimming_far_rows(model: MergedModel, lowest_score: float) -> MergedModel:
    """Give a fit that found no outliers a threshold below all its rows, to trim far new rows."""
    return replace(model, cut=model.cut._replace(score=min(model.far_score, lowest_score)))


def _changes(model: MergedModel, earlier: Model, table: Table) -> dict[str, Any]:
    """What has become of the earlier clusters, and which of them the user could join or split."""
    changes = changes_since(model, earlier)
    if isinstance(earlier, MergedModel):
        kept = unchanged_clusters(model, earlier)
        rows = InMemoryRows.of(table.data.pilot.thinned(GRAPH_ROWS))
        changes["could_join"] = could_join(model, earlier, kept, rows)
        changes["could_split"] = could_split(model, earlier, kept, rows)
    return changes


def _with_clusters(model: MergedModel, level: int, earlier: Model | None) -> MergedModel:
    """The clusters of an earlier merged model; or a cut of the tree, by default at `level`."""
    if model.parameters.n_clusters != "auto":
        level = int(model.parameters.n_clusters)
    if not isinstance(earlier, MergedModel):
        return model.at_level(level)
    if asks_for_other_clusters(model, earlier):
        return model.at_level(level, earlier.clusters)
    return with_earlier_clusters(model, earlier)
