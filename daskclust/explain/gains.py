"""How much the clusters gain in each column, in the units of the fit's own objective.

For k-means the gain is the squared distance between the clusters' centres and the overall mean.
For Gaussians it is the log-likelihood that a column, taken alone, has with the clusters and lacks
without them. So clusters that differ only in their widths, as rings do, have a gain too.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from daskclust.explain.influence import MOST_COMPARED, column_basis
from daskclust.maths.records import HUGE, Array, sum_by
from daskclust.model.model import Model

# The family is asked for the variances of this many columns. The others take their mean.
MOST_MEASURED = 128


class Gains(NamedTuple):
    """The gain of the average row. It is 0 in a column that does not shape the clusters."""

    of_features: Array
    # For each category, the gain in each of its levels.
    of_levels: list[Array]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def column_gains(model: Model) -> Gains:
    """The gains in all the model's columns."""
    schema = model.schema
    of_features = np.zeros(schema.n_features)
    if len(schema.varying):
        of_features[schema.varying] = _number_gains(model).clip(0)
    return Gains(of_features, _level_gains(model))


def _level_gains(model: Model) -> list[Array]:
    weights = model.cluster_sizes / model.cluster_sizes.sum()
    gains = []
    for category, shares in zip(model.schema.categories, model.category_shares, strict=True):
        overall = weights @ shares
        if not category.counted:
            terms = np.zeros_like(shares)
        elif model.family.scores_are_log_densities:
            terms = rel_entr(shares, overall.clip(1e-300))
        else:
            terms = (model.schema.category_unit * (shares - overall)) ** 2
        gains.append(category.weight**2 * (weights @ terms).clip(0))
    return gains


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def cluster_moments(model: Model) -> tuple[Array, Array]:
    """Each cluster's mean and variance in each of a row's numbers, in scaled units.

    The family must have covariances. The figures of an empty cluster are NaN.
    """
    weights, centers = _weights_and_centers(model)
    clusters = model.cluster_of_component
    parts = (weights / sum_by(clusters, weights)[clusters])[:, None]
    cluster_centers = sum_by(clusters, parts * centers)
    within = _component_variances(model, _variances_between(weights, centers))
    steps = centers - cluster_centers[clusters]
    return cluster_centers, sum_by(clusters, parts * (within + _squares(steps)))


def _number_gains(model: Model) -> Array:
    """The gains in the numbers that shape the clusters."""
    if not model.family.scores_are_log_densities:
        return _variances_between(*_weights_and_centers(model))

    is_occupied = model.cluster_sizes > 0
    weights = model.cluster_sizes[is_occupied] / model.cluster_sizes.sum()
    centers, variances = (moment[is_occupied] for moment in cluster_moments(model))
    overall_variances = _variances_between(weights, centers) + weights @ variances
    return np.nan_to_num(weights @ np.log(overall_variances / variances) / 2)


def _weights_and_centers(model: Model) -> tuple[Array, Array]:
    """The components' shares, and their means in scaled units. An empty one lies at 0."""
    numeric = model.family.numeric
    centers = model.summed.centers[0][:, : numeric.p] / numeric.scale
    return model.sizes / model.sizes.sum(), np.where(model.sizes[:, None] > 0, centers, 0.0)


def _variances_between(weights: Array, centers: Array) -> Array:
    return weights @ _squares(centers - weights @ centers)


def _squares(steps: Array) -> Array:
    return np.nan_to_num(steps**2).clip(max=HUGE)


def _component_variances(model: Model, between: Array) -> Array:
    """Each component's variance in each number, in scaled units.

    Only the heaviest components are measured, in the numbers with most variance `between` them.
    """
    numeric = model.family.numeric
    components = model.family.numeric_models(model.components)
    heaviest = np.argsort(-model.sizes, kind="stable")[:MOST_COMPARED]
    columns = np.argsort(-between, kind="stable")[:MOST_MEASURED]
    basis = column_basis(numeric.p, columns) / numeric.scale[:, None]
    covariances = np.array([numeric.covariance(components, j, basis) for j in heaviest])
    measured = covariances.diagonal(axis1=1, axis2=2)

    of_heaviest = np.tile(measured.mean(axis=1, keepdims=True), numeric.p)
    of_heaviest[:, columns] = measured
    usual = np.average(of_heaviest, axis=0, weights=model.sizes[heaviest])
    variances = np.tile(usual, (components.k, 1))
    variances[heaviest] = of_heaviest
    return variances
