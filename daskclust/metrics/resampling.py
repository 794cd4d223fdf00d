"""How well each cluster is found again in resampled rows.

The method is that of Hennig (2007), "Cluster-wise assessment of cluster stability".
"""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.engine.in_memory import CALL_COST
from daskclust.execution.chunks import sparse_layout
from daskclust.execution.sources import InMemory
from daskclust.explain.digest import Digest, LabelledRows, digest_of, sample_size
from daskclust.families.costs import step_cost
from daskclust.inputs.predicting import labelling
from daskclust.maths.records import UNFIT, Array
from daskclust.maths.sparse_rows import Rows, SparseRows
from daskclust.methods.starts.rounds import STEPS_PER_START
from daskclust.model.category import Category
from daskclust.model.checks import check_parameters, draw_seed
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters
from daskclust.model.schema import Schema
from daskclust.pipeline.fit import fit

# The rows are resampled and fitted this many times.
N_REFITS = 20
# The search of each refit has this many starts.
N_STARTS = 8
# A sample should have this many rows of each cluster.
CLUSTER_ROWS = 30
# A resample draws this share of the sample's rows, unless the smallest cluster needs more.
RESAMPLED_SHARE = 1 / 8
# A pass spends this many nanoseconds on reading one value.
READ_COST = 5
# If nobody has asked for stability, it may add this many nanoseconds to any fit.
UNNOTICED_COST = 2e9
# To a long fit it may add more, up to this share of the work.
MOST_ADDED = 1 / 5
# The search of a graph for one tree takes about this many nanoseconds, however few its rows.
GRAPH_COST = 15e6
# Each row adds this many to it.
GRAPH_ROW_COST = 60_000
# Work is counted as if each value took this many bytes.
ITEMSIZE = 8


def stability(model: Any, X: Any, *, n_refits: int = N_REFITS, random_state: Any = 0) -> Array:
    """How well each cluster is found again in resampled rows: from 0 to 1. Higher is better.

    One pass draws a sample of about 5,000 rows. Each refit searches afresh on a smaller bootstrap
    resample, with the model's settings and units. A cluster scores the mean Jaccard index of its
    best match (Hennig 2007), among the rows that the model does not trim. Separated clusters score
    above 0.95. Under 0.6, do not rely on the cluster.

    Parameters
    ----------
    model : estimator
        The fitted model.
    X : array, DataFrame or xarray object
        The fitted rows, or others like them. All count equally.
    n_refits : int, default=20
        The number of resamples.
    random_state : int, RandomState, Generator or None, default=0
        The seed.

    Returns
    -------
    stability : ndarray of shape (n_clusters,)
        NaN for a cluster with no row in any resample that has enough distinct rows to be fitted.
    """
    check_parameters(n_refits=n_refits)
    if not hasattr(model, "_reader"):
        raise TypeError(
            f"model must be a fitted daskclust estimator; got a {type(model).__name__}."
        )
    seed = draw_seed(random_state)
    fitted = model._reader()
    digest = digest_of(fitted, X, n_sample=rows_needed(fitted), n_outliers=1, n_described=0)
    return stability_of(fitted, digest, n_refits, seed)


def rows_needed(model: Model) -> int:
    """The size of the sample from which the resamples are drawn."""
    return max(sample_size(model), CLUSTER_ROWS * model.n_clusters)


def is_cheap(model: Model) -> bool:
    """Whether the refits take little time, or little beside the fit. It is counted, not timed."""
    n_rows = model.counts.n_rows
    pass_cost = step_cost(model.family, n_rows, model.components.k, ITEMSIZE)
    pass_cost += READ_COST * n_rows * model.row_width
    allowed_cost = max(UNNOTICED_COST, MOST_ADDED * model.counts.n_passes * pass_cost)
    return bool(N_REFITS * _refit_cost(model) < allowed_cost)


def _refit_cost(model: Model) -> float:
    """Roughly the nanoseconds of one refit."""
    n_resampled = _resample_size(model, min(rows_needed(model), model.counts.n_rows))
    step = step_cost(model.family, n_resampled, model.components.k, ITEMSIZE) + CALL_COST
    if model.clusters_are_components:
        return N_STARTS * STEPS_PER_START * step
    return GRAPH_COST + GRAPH_ROW_COST * n_resampled + STEPS_PER_START * step


def stability_of(model: Model, digest: Digest, n_refits: int = N_REFITS, seed: int = 0) -> Array:
    """`stability`, from the sample of a digest."""
    schema = _schema_of_rows(model.schema)
    rows, labels = digest.sparse_sample or _usable_rows(digest, schema.n_features)
    n_sampled = len(rows) if digest.sparse_sample else len(digest.rows)
    parameters = _refit_parameters(model, n_sampled, len(rows))
    n_resampled = _resample_size(model, len(rows))

    rng = np.random.default_rng(seed)
    totals = np.zeros(model.n_clusters)
    n_scored = np.zeros(model.n_clusters)
    for _ in range(n_refits):
        # A row that is drawn twice counts once, since its copies would look like a dense spot.
        drawn = np.unique(rng.integers(len(rows), size=n_resampled))
        seeded = replace(parameters, random_state=int(rng.integers(2**31)))
        new_labels = _refitted_labels(rows[drawn], seeded, schema)
        if new_labels is None:
            continue
        is_compared = (labels[drawn] >= 0) & (new_labels >= 0)
        old_labels = labels[drawn][is_compared]
        totals += _best_matches(old_labels, new_labels[is_compared], model.n_clusters)
        n_scored[np.unique(old_labels)] += 1
    return np.where(n_scored > 0, totals / np.maximum(n_scored, 1), np.nan)


def _usable_rows(digest: Digest, n_features: int) -> LabelledRows:
    # Every fit trims the rows that have a fill value, so they are left out.
    is_usable = (digest.rows != np.float64(UNFIT)).all(axis=1)
    # The row of a model of categories alone begins with a made-up zero, which is left out too.
    return LabelledRows(digest.rows[is_usable, -n_features:], digest.labels[is_usable])


def _refit_parameters(model: Model, n_sampled: int, n_usable: int) -> Parameters:
    """The model's parameters, for a short search on rows that are scaled and encoded already."""
    alpha = 0.0
    if model.alpha:
        # The sampled rows that are not usable have had their part of the trimming.
        alpha = max(1 - (1 - model.alpha) * n_sampled / max(n_usable, 1), 0.0)
    # A row has NaN in place of a missing code, whatever the model does with other missing cells.
    missing = "partial" if model.schema.missing_codes else model.parameters.missing
    return replace(
        model.parameters,
        missing=missing,
        alpha=alpha,
        n_components="auto",
        min_cluster_size=_least_share(model),
        n_init=N_STARTS if model.clusters_are_components else 1,
        scale=None,
        transforms=None,
        categorical=None,
        column_weights=None,
        feature_dim=None,
    )


def _least_share(model: Model) -> float | None:
    """`min_cluster_size` as a share, since a resample has fewer rows than the fit had."""
    least = model.parameters.min_cluster_size
    if least is None or least < 1:
        return least
    total = model.sizes.sum() * model.counts.n_fitted / model.n_kept
    # A share of 1 would be read as one row.
    return float(min(least / total, np.nextafter(1, 0)))


def _refitted_labels(rows: Rows, parameters: Parameters, schema: Schema) -> Array | None:
    """Fit some rows, and label them with no trimming. The result is None if they cannot be fit."""
    if isinstance(rows, SparseRows):
        source = InMemory(rows.matrix(), sparse_layout(rows.matrix()))
    else:
        source = InMemory(rows)
    try:
        model = fit(source, parameters, schema=schema)
    except ValueError:
        # The resample has too few distinct rows for so many clusters.
        return None
    scored = model.rows_of(source, trim=False)
    return scored.apply(labelling(model, scored, trim=False))


def _resample_size(model: Model, n_rows: int) -> int:
    """A part of the sample, or as much of it as the smallest cluster needs.

    A resample as large as the fitted rows would share their accidents, and so find even arbitrary
    slices again.
    """
    sizes = model.cluster_sizes[model.cluster_sizes > 0]
    rows_of_smallest = max(CLUSTER_ROWS, 2 * model.family.fewest_rows)
    n_needed = rows_of_smallest * sizes.sum() / sizes.min()
    return int(min(max(RESAMPLED_SHARE * n_rows, n_needed), n_rows))


def _best_matches(old_labels: Array, new_labels: Array, n_clusters: int) -> Array:
    """For each of the old clusters, its highest Jaccard index with any new one."""
    pairs, n_shared = np.unique([old_labels, new_labels], axis=1, return_counts=True)
    old, new = pairs
    n_in_either = np.bincount(old_labels)[old] + np.bincount(new_labels)[new] - n_shared
    best = np.zeros(n_clusters)
    np.maximum.at(best, old, n_shared / n_in_either)
    return best


def _schema_of_rows(schema: Schema) -> Schema:
    """The schema for data that has the form of this one's rows: numbers, and then codes."""
    n_numbers = len(schema.varying)
    categories = []
    for c, category in enumerate(schema.categories):
        codes = np.arange(schema.edges[c], schema.edges[c + 1], dtype=float).tolist()
        coded = Category(category.name, n_numbers + c, codes, [], category.shares)
        categories.append(replace(coded, counted=category.counted, weight=category.weight))
    return Schema(
        names=None,
        n_features=n_numbers + len(categories),
        unit_length=schema.unit_length,
        scale=np.concatenate([schema.units[schema.varying], np.ones(len(categories))]),
        keeps_scale=True,
        categories=categories,
        category_unit=schema.category_unit,
    )
