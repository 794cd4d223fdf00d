"""A new search within the update of a k-means, on points that stand for all the rows so far."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.engine.samples.groups import Groups
from daskclust.execution.chunks import sparse_layout
from daskclust.execution.sources import InMemory
from daskclust.families.base import Family
from daskclust.maths.matching import matched
from daskclust.maths.records import Array, ModelBatch
from daskclust.maths.sparse_rows import SparseRows
from daskclust.model.parameters import Parameters
from daskclust.pipeline.fit import fit

# The search tries this many starts.
SEARCH_STARTS = 8
# It ends at this tolerance, since the update's own steps follow.
SEARCH_TOL = 1e-3


def searched_centers(points: Groups, start: ModelBatch, family: Family, seed: int) -> ModelBatch:
    """Centres from a new fit of the points, each with the number of an old one that is near.

    The result is `start` itself if fewer than k of the points differ.
    """
    if isinstance(points.means, SparseRows):
        return _searched_sparse(points, start, family, seed)
    return _searched_dense(points, start, family, seed)


def _searched_dense(points: Groups, start: ModelBatch, family: Family, seed: int) -> ModelBatch:
    origin = np.zeros(family.p)
    if not family.unit_length:
        origin = np.average(points.means, 0, points.weights)
    counted = family.scale < np.inf
    scaled = ((points.means - origin) / family.scale)[:, counted]
    if _count_distinct(scaled) < start.k:
        return start

    new = _fitted_centers(InMemory(scaled), points.weights, start.k, family, seed)
    old = ((start.centers[0] - origin) / family.scale)[:, counted]
    centers = start.centers.copy()
    centers[0][:, counted] = origin[counted] + new[matched(old, new)] * family.scale[counted]
    return family.constrained(replace(start, centers=centers))


def _searched_sparse(points: Groups, start: ModelBatch, family: Family, seed: int) -> ModelBatch:
    """Sparse points are not centred, since that would fill their zeros."""
    rows = points.means
    scaled = rows.with_values(rows.values / family.scale[rows.columns]).matrix()
    if _count_distinct(scaled) < start.k:
        return start

    source = InMemory(scaled, sparse_layout(scaled))
    new = _fitted_centers(source, points.weights, start.k, family, seed)
    centers = new[matched(start.centers[0] / family.scale, new)] * family.scale
    return family.constrained(replace(start, centers=centers[None]))


def _count_distinct(matrix: Any) -> int:
    """The different rows of an array or a sparse matrix, by a random projection."""
    direction = np.random.default_rng(0).normal(size=matrix.shape[1])
    return len(np.unique(matrix @ direction))


def _fitted_centers(source: InMemory, weights: Array, k: int, family: Family, seed: int) -> Array:
    parameters = Parameters.of(
        "kmeans",
        n_clusters=k,
        metric="cosine" if family.unit_length else "euclidean",
        n_init=SEARCH_STARTS,
        tol=SEARCH_TOL,
        missing="skip",
        random_state=seed,
    )
    return fit(source, parameters, weights).centers
