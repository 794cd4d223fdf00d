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


def _number_gains(model: Model) -> Array:
    """The gains in the numbers that shape the clusters."""
    numeric = model.family.numeric
    is_occupied = model.sizes > 0
    weights = model.sizes[is_occupied] / model.sizes.sum()
    centers = model.summed.centers[0][is_occupied, : numeric.p] / numeric.scale
    between = weights @ _squares(centers - weights @ centers)
    if not model.family.scores_are_log_densities:
        return between

    within = _component_variances(model, between)[is_occupied]
    _, clusters = np.unique(model.cluster_of_component[is_occupied], return_inverse=True)
    cluster_weights = sum_by(clusters, weights)
    parts = (weights / cluster_weights[clusters])[:, None]
    cluster_centers = sum_by(clusters, parts * centers)
    steps = centers - cluster_centers[clusters]
    cluster_variances = sum_by(clusters, parts * (within + _squares(steps)))
    overall_variances = between + weights @ within
    return np.nan_to_num(cluster_weights @ np.log(overall_variances / cluster_variances) / 2)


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
