"""The M-step: from moments to the best parameters that the constraint allows."""

from dataclasses import replace

import numpy as np

from daskclust.maths.constraints import SOLVERS, determinant
from daskclust.maths.records import Array, Method, Models, Moments

# Beyond this ratio within one cluster, float64 cannot tell a covariance matrix from a singular one.
RESOLVABLE_RATIO = 1e14


@np.errstate(over="ignore", invalid="ignore")  # a start may hold a value whose square overflows
def update(models: Models, moments: Moments, method: Method) -> Models:
    """Re-estimate weights, centres and covariances. An empty cluster keeps its centre."""
    centers = new_centers(models, moments)
    if not method.gaussian:
        return replace(models, centers=centers)
    values, vectors = spectra(moments, method)
    # With no spread at all there is nothing to estimate from.
    flat = ~values.any(axis=(1, 2))
    values[flat] = 1.0
    # A move of the search may leave a model no rows at all.
    mass = np.where(moments.mass.any(axis=1, keepdims=True), moments.mass, models.weights)
    values = restrict(values, mass, models.max_ratio, method)
    covariances = compose(values, vectors, method)
    covariances[flat] = models.covariances[flat]
    weights = models.weights > 0 if method.equal_weights else mass
    weights = weights / weights.sum(axis=1, keepdims=True)
    return replace(models, weights=weights, centers=centers, covariances=covariances)


def new_centers(models: Models, moments: Moments) -> Array:
    shift = _shift(moments)
    return models.centers + np.where(np.isfinite(shift), shift, 0.0)


def compose(values: Array, vectors: Array, method: Method) -> Array:
    """Covariances in the data's units, from eigenvalues and eigenvectors in scaled ones."""
    scaled = (vectors * values[:, :, None, :]) @ vectors.mT
    return (scaled + scaled.mT) * (np.outer(method.scale, method.scale) / 2)


def spectra(moments: Moments, method: Method) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of the unconstrained covariances (divisor n_j), in scaled units."""
    shift = _shift(moments) / method.scale
    divisor = _divisor(moments)[:, :, None, None] * np.outer(method.scale, method.scale)
    raw = moments.scatter / divisor - shift[:, :, :, None] * shift[:, :, None, :]
    values, vectors = np.linalg.eigh(np.where(np.abs(raw) < 1e290, raw, 0.0))
    # A long move of the centre leaves this much rounding in the subtraction above. The next step removes it.
    noise = 1e-15 * (shift**2).sum(axis=2, keepdims=True)
    return np.maximum(values, np.where(noise < 1e290, noise, 0.0)), vectors


def restrict(values: Array, sizes: Array, ratio: Array, method: Method) -> Array:
    """Apply the method's constraint to eigenvalues (m, k, p)."""
    solve = SOLVERS[method.solver]
    if method.restriction == "deter":
        values = determinant(values, sizes, ratio, min(method.max_shape_ratio, RESOLVABLE_RATIO), solve)
    else:
        values = solve(values, sizes, ratio)
    return np.maximum(values, values.max(axis=2, keepdims=True) / RESOLVABLE_RATIO)


@np.errstate(all="ignore")
def gain(old: Models, new: Models, moments: Moments, method: Method) -> Array:
    """What the update from `old` to `new` adds to the objective, free of the data's units.

    For k-means it is the share of the inertia; for TCLUST, log-likelihood per kept row (the Kullback-Leibler
    divergence, to second order). Taken from the parameters, it is not drowned by the objective's rounding.
    """
    moved = (new.centers - old.centers) / method.scale
    if not method.gaussian:
        saved = (moments.mass * (moved**2).sum(axis=2)).sum(axis=1)
        return np.where(saved > 0, saved / np.abs(moments.objective), 0.0)
    units = np.outer(method.scale, method.scale)
    precision = np.linalg.inv(new.covariances / units)
    stretch = precision @ ((new.covariances - old.covariances) / units)
    each = np.einsum("mka,mkab,mkb->mk", moved, precision, moved) / 2
    each += np.einsum("mkab,mkba->mk", stretch, stretch) / 4 + np.log(new.weights / old.weights) ** 2 / 2
    return np.where(moments.mass > 0, moments.mass * each, 0.0).sum(axis=1) / moments.mass.sum(axis=1)


def _divisor(moments: Moments) -> Array:
    return np.where(moments.mass > 0, moments.mass, 1.0)


def _shift(moments: Moments) -> Array:
    return moments.sums / _divisor(moments)[:, :, None]
