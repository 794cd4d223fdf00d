"""A given start: how it is adapted to the new rows, and which of its clusters have not lasted."""

from dataclasses import replace

import numpy as np

from daskclust.engine.data import TRIM_SIGMAS, FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.problem import Problem
from daskclust.methods.starts.given import take_given
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.pipeline.changes import GONE_SHARE
from daskclust.pipeline.job import Job
from daskclust.pipeline.table import Table

# A start is judged on this many rows of the pilot.
JUDGED_ROWS = 4096


def start_for_rows(job: Job, table: Table) -> ModelBatch | None:
    """The given start, if there is one, on the columns that take part in the fit."""
    if isinstance(job.start, str):
        return None
    start = table.schema.on_varying(job.start, job.parameters)
    shares = _category_shares(start.k, job.earlier, table.schema)
    start = replace(start, centers=np.concatenate([start.centers[0], *shares], axis=1)[None])
    # With tol=0 the user asks for plain steps from exactly this start.
    if job.earlier is None or job.parameters.tol == 0:
        return start
    return _shifted(start, job.earlier, table)


def refilled_clusters(data: FitData, problem: Problem, fitted: ModelBatch) -> list[int]:
    """The clusters of the `fitted` model, of whose rows the given start had hardly any in them.

    With a fixed k, a cluster whose rows have gone moves on to a part of another, or to a new group.
    """
    rows = InMemoryRows.of(data.pilot.thinned(JUDGED_ROWS))
    family = problem.family.hard()
    start = take_given(data, problem)
    at_start = family.scorer(start, rows.values.dtype).assign(rows.values)
    at_end, (kept,) = rows.assign(fitted, family)
    is_kept = (kept > 0) & (at_end.labels[0] >= 0)
    before = at_start.labels[0, is_kept]
    after = at_end.labels[0, is_kept]
    n_rows = np.bincount(after, minlength=fitted.k)
    n_stayed = np.bincount(after[before == after], minlength=fitted.k)
    # Among a few rows of a sample, none may have stayed by chance.
    is_judged = rows.complete | (GONE_SHARE * n_rows >= 1)
    return np.flatnonzero(is_judged & (n_stayed < GONE_SHARE * n_rows)).tolist()


def _category_shares(k: int, earlier: Model | None, schema: Schema) -> list[Array]:
    """Each category's shares in each cluster. Only a model with the same categories knows them."""
    if earlier is None or _levels(earlier.schema) != _levels(schema):
        return [np.tile(category.shares, (k, 1)) for category in schema.categories]
    return earlier.component_shares if k == earlier.components.k else earlier.category_shares


def _levels(schema: Schema) -> list[tuple[object, list[object]]]:
    return [(category.name, category.levels) for category in schema.categories]


@np.errstate(all="ignore")
def _shifted(start: ModelBatch, earlier: Model, table: Table) -> ModelBatch:
    """The start, moved as far as the rows' mean has moved, if all the rows have shifted so.

    Steps alone would give a shifted cluster to its neighbour. A new group, or other shares, move
    the mean too. But then the old centres already lie among their rows, and are left there.
    """
    family = table.family
    # Neither directions nor rows that are mostly zeros can shift as a whole.
    is_sparse = table.data.passes.source.layout.stays_sparse
    if earlier.schema.unit_length or is_sparse or not family.has_numbers:
        return start
    p = family.numeric.p
    rows = InMemoryRows.of(table.data.pilot.thinned(JUDGED_ROWS))
    alpha = max(float(start.alpha[0]), earlier.alpha)
    before, (kept,) = rows.assign(centers_only(start.centers, alpha), family.as_centers())

    sizes = earlier.sizes if start.k == earlier.components.k else earlier.cluster_sizes
    old_mean = sizes @ start.centers[0, :, :p] / sizes.sum()
    new_mean = kept[kept > 0] @ rows.points(family)[kept > 0, :p] / kept.sum()
    centers = start.centers.copy()
    centers[0, :, :p] += new_mean - old_mean
    if not np.isfinite(centers).all():
        return start

    after, _ = rows.assign(centers_only(centers, alpha), family.as_centers())
    old_scores = before.scores[0]
    new_scores = after.scores[0]
    # This is a sign test.
    most_are_nearer = np.sign(new_scores - old_scores).sum() > TRIM_SIGMAS * np.sqrt(len(rows))
    best_are_nearer = np.quantile(new_scores, 0.75) > np.quantile(old_scores, 0.75)
    return replace(start, centers=centers) if most_are_nearer and best_are_nearer else start
