"""How far a row lies from the middle of its cluster, where its score does not tell that.

In a cluster of several components, the highest scores are those of its densest component, which
may lie at its edge. Each column counts by how much it sets the clusters apart, so that a typical
row is typical in the columns that name its cluster.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskclust.execution.chunks import Numbering
from daskclust.explain.gains import cluster_moments, column_gains
from daskclust.explain.picked import LabelledBlock
from daskclust.maths.records import Array
from daskclust.model.model import Model

# A missing cell adds what the cell of an average row does, so that it is no advantage.
MISSING_DISTANCE = 1.0
# Every column has at least this weight, since none sets a single cluster apart.
LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Middles:
    """The middle of each cluster, in the rows that the model scores.

    Attributes
    ----------
    centers, deviations, weights : ndarray of shape (n_clusters, n_numbers)
    level_distances : ndarray of shape (n_clusters, n_levels + 1)
        What each level of a category adds: twice the log of how much rarer it is than the cluster's
        commonest, times the category's weight. The last column is for a missing or unseen value.
    n_categories : int
    """

    centers: Array
    deviations: Array
    weights: Array
    level_distances: Array
    n_categories: int

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def of(cls, model: Model) -> Self | None:
        """None if each cluster is one component, whose scores fall with the distance from it."""
        if model.clusters_are_components:
            return None
        varying = model.schema.varying
        centers, variances = (moment[:, : len(varying)] for moment in cluster_moments(model))
        scale = model.family.numeric.scale[: len(varying)]
        gains = column_gains(model)
        # A number also counts by how far this one cluster lies from the others in it.
        weights = LEAST_WEIGHT + gains.of_features[varying] + _offsets(model, centers, variances)

        of_levels = []
        for shares, level_gains in zip(model.category_shares, gains.of_levels, strict=True):
            rarity = 2 * np.log(shares.max(axis=1, keepdims=True) / shares)
            of_levels.append((LEAST_WEIGHT + level_gains.sum()) * rarity)
        of_missing = np.full((model.n_clusters, 1), LEAST_WEIGHT * MISSING_DISTANCE)
        level_distances = np.hstack([*of_levels, of_missing])
        deviations = np.sqrt(variances) * scale
        return cls(centers * scale, deviations, weights, level_distances, len(of_levels))

    def distances(self, block: LabelledBlock) -> Array:
        """Each row's weighted squared distance, in its cluster's standard deviations."""
        distances = np.empty(len(block.labels))
        start = 0
        for chunk in block.layout.chunks(block.data, None, Numbering((0,))):
            part = slice(start, start + len(chunk))
            # A row in no cluster is never picked, so any cluster will do for it.
            distances[part] = self._of_rows(chunk.values, block.labels[part].clip(0))
            start = part.stop
        return distances

    @np.errstate(all="ignore")
    def _of_rows(self, rows: Array, labels: Array) -> Array:
        steps = rows[:, : self.centers.shape[1]] - self.centers.take(labels, axis=0)
        steps /= self.deviations.take(labels, axis=0)
        steps[np.isnan(steps)] = np.sqrt(MISSING_DISTANCE)
        distances = np.einsum("ij,ij,ij->i", steps, steps, self.weights.take(labels, axis=0))
        if self.n_categories:
            # The codes of missing and unseen values lie beyond those of the levels.
            last = self.level_distances.shape[1] - 1
            # A skipped row has NaN in place of its codes.
            codes = np.fmin(rows[:, -self.n_categories :], last).astype(int)
            distances += self.level_distances[labels[:, None], codes].sum(axis=1)
        return distances


def _offsets(model: Model, centers: Array, variances: Array) -> Array:
    """Each cluster's squared distance from the overall mean, in each column's overall variance."""
    shares = model.cluster_sizes / model.cluster_sizes.sum()
    # An empty cluster has no figures.
    centers = np.nan_to_num(centers)
    squares = (centers - shares @ centers) ** 2
    return np.nan_to_num(squares / (shares @ (squares + np.nan_to_num(variances))))
