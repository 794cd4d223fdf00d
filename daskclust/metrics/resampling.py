"""How well each cluster is found again in resampled rows (Hennig 2007, "Cluster-wise assessment of stability")."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from daskclust.engine.in_memory import CALL_COST
from daskclust.execution.sources import InMemory
from daskclust.explain.digest import Digest, digest_of, sample_size
from daskclust.families.costs import step_cost
from daskclust.inputs.predicting import labelling
from daskclust.maths.records import UNFIT, Array
from daskclust.methods.starts.rounds import STEPS_PER_START
from daskclust.model.checks import check_parameters, draw_seed
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.pipeline.fit import fit

N_REFITS = 20
N_STARTS = 8  # of each refit's search
CLUSTER_ROWS = 30  # that a sample should have of each cluster
RESAMPLED_SHARE = 1 / 8
READ_COST = 5  # nanoseconds that a pass spends on reading one value
MOST_ADDED = 1 / 5  # to the work of a fit, if nobody has asked for stability


def stability(model: Any, X: Any, *, n_refits: int = N_REFITS, random_state: Any = 0) -> Array:
    """How well each cluster is found again when the rows are resampled: from 0 to 1. Higher is better.

    One pass draws a sample of about 5,000 rows. Each refit searches afresh on a smaller bootstrap resample, with the
    model's settings and units. A cluster scores the mean Jaccard index of its best match (Hennig 2007), among the
    rows that the model does not trim. Separated clusters score above 0.95; below 0.75, doubt the cluster.

    Parameters
    ----------
    model : fitted estimator
    X : array, DataFrame or xarray object
        The fitted rows, or others like them. All count equally.
    n_refits : int, default=20
    random_state : int, RandomState, Generator or None, default=0

    Returns
    -------
    stability : ndarray of shape (n_clusters,)
        NaN for a cluster with no row in the sample.
    """
    check_parameters(n_refits=n_refits)
    if not hasattr(model, "_reader"):
        raise TypeError(
            f"model must be a fitted daskclust estimator; got a {type(model).__name__}."
        )
    seed, model = draw_seed(random_state), model._reader()
    return stability_of(
        model, digest_of(model, X, rows_needed(model), 1, n_described=0), n_refits, seed
    )


def rows_needed(model: Model) -> int:
    """The size of the sample."""
    return max(sample_size(model), CLUSTER_ROWS * model.n_clusters)


def is_cheap(model: Model) -> bool:
    """Whether the refits add little to the work of the model's own fit. Both are counted, and not timed."""
    n_rows, k, family = model.counts.n_rows, model.components.k, model.family
    step = step_cost(family, _resample_size(model, min(rows_needed(model), n_rows)), k, 8)
    refit = N_STARTS * STEPS_PER_START * (step + CALL_COST)  # the search of a graph costs no more
    one_pass = step_cost(family, n_rows, k, 8) + READ_COST * n_rows * model.row_width
    return bool(N_REFITS * refit < MOST_ADDED * model.counts.n_passes * one_pass)


def stability_of(model: Model, digest: Digest, n_refits: int = N_REFITS, seed: int = 0) -> Array:
    """`stability`, from the sample of a digest."""
    schema, rng = _schema_of_rows(model.schema), np.random.default_rng(seed)
    # Rows with a fill value are trimmed by every fit, so they are left out together with their part of alpha.
    usable = (digest.rows != np.float64(UNFIT)).all(axis=1)
    rows, labels = digest.rows[usable, -schema.n_features :], digest.labels[usable]
    alpha = (
        max(1 - (1 - model.alpha) * len(usable) / max(len(rows), 1), 0.0) if model.alpha else 0.0
    )
    parameters = replace(
        model.parameters,
        alpha=alpha,
        n_components="auto",
        n_init=1 if model.parameters.merges else N_STARTS,
        scale=None,
        transforms=None,
        categorical=None,
        feature_dim=None,
    )
    size = _resample_size(model, len(rows))
    totals, n_scored = np.zeros(model.n_clusters), np.zeros(model.n_clusters)
    for _ in range(n_refits):
        drawn, repeats = np.unique(rng.integers(len(rows), size=size), return_counts=True)
        source, own = InMemory(rows[drawn]), labels[drawn]
        try:
            seeded = replace(parameters, random_state=int(rng.integers(2**31)))
            refitted = fit(source, seeded, repeats.astype(float), schema=schema)
        except ValueError:  # the resample has too few distinct rows for so many clusters
            continue
        scored = refitted.schema.rows_of(source, parameters.missing)
        found = scored.apply(labelling(refitted, scored, trim=False))
        kept = (own >= 0) & (found >= 0)
        totals += _best_matches(own[kept], found[kept], model.n_clusters, refitted.n_clusters)
        n_scored += np.bincount(own[kept], minlength=model.n_clusters) > 0
    return np.where(n_scored > 0, totals / np.maximum(n_scored, 1), np.nan)


def _resample_size(model: Model, n_rows: int) -> int:
    """A part of the sample, or as much of it as the smallest cluster needs.

    A resample as large as the fitted rows shares their accidents, and so finds even arbitrary slices again.
    """
    sizes = model.cluster_sizes[model.cluster_sizes > 0]
    needed = max(CLUSTER_ROWS, 2 * model.family.fewest_rows) * sizes.sum() / sizes.min()
    return int(min(max(RESAMPLED_SHARE * n_rows, needed), n_rows))


def _best_matches(own: Array, found: Array, n_own: int, n_found: int) -> Array:
    """For each cluster among the labels `own`, its highest Jaccard index with a cluster among those `found`."""
    shared = csr_array((np.ones(len(own)), (own, found)), (n_own, n_found)).tocoo()
    unions = np.bincount(own)[shared.row] + np.bincount(found)[shared.col] - shared.data
    best = np.zeros(n_own)
    np.maximum.at(best, shared.row, shared.data / unions)
    return best


def _schema_of_rows(schema: Schema) -> Schema:
    """The schema for data that is already in the form of this one's rows: numbers, and then the categories' codes."""
    p = len(schema.varying)
    categories = [
        replace(
            each,
            feature=p + c,
            values=np.arange(*schema.edges[c : c + 2], dtype=float).tolist(),
            pooled=[],
        )
        for c, each in enumerate(schema.categories)
    ]
    return Schema(
        None,
        p + len(categories),
        unit_length=schema.unit_length,
        scale=np.r_[schema.units[schema.varying], np.ones(len(categories))],
        keeps_scale=True,
        categories=categories,
        is_related=schema.is_related,
        category_unit=schema.category_unit,
    )
