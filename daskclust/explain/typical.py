"""How far a row lies from the middle of its cluster, where its score does not tell that.

In a cluster of several components, the highest scores are those of its densest component, which
may lie at its edge.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskclust.execution.chunks import Numbering
from daskclust.explain.gains import cluster_moments
from daskclust.explain.picked import LabelledBlock
from daskclust.maths.records import Array
from daskclust.model.model import Model

# A missing cell adds what the cell of an average row does, so that it is no advantage.
MISSING_DISTANCE = 1.0


@dataclass(frozen=True)
class Middles:
    """The middle of each cluster, in the rows that the model scores.

    Attributes
    ----------
    centers, deviations : ndarray of shape (n_clusters, n_numbers)
    level_distances : ndarray of shape (n_clusters, n_levels + 1)
        What each level of a category adds: twice the log of how much rarer it is than the cluster's
        commonest. The last column is for a missing or unseen value.
    n_categories : int
    """

    centers: Array
    deviations: Array
    level_distances: Array
    n_categories: int

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(cls, model: Model) -> Self | None:
        """None if each cluster is one component, whose scores fall with the distance from it."""
        if model.clusters_are_components:
            return None
        n_numbers = len(model.schema.varying)
        centers, variances = cluster_moments(model)
        scale = model.family.numeric.scale
        of_levels = [
            2 * np.log(shares.max(axis=1, keepdims=True) / shares)
            for shares in model.category_shares
        ]
        of_missing = np.full((model.n_clusters, 1), MISSING_DISTANCE)
        return cls(
            centers=(centers * scale)[:, :n_numbers],
            deviations=(np.sqrt(variances) * scale)[:, :n_numbers],
            level_distances=np.hstack([*of_levels, of_missing]),
            n_categories=len(of_levels),
        )

    def distances(self, block: LabelledBlock) -> Array:
        """Each row's squared distance, in its cluster's standard deviations."""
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
        distances = np.einsum("ij,ij->i", steps, steps)
        if self.n_categories:
            # The codes of missing and unseen values lie beyond those of the levels.
            last = self.level_distances.shape[1] - 1
            codes = rows[:, -self.n_categories :].astype(int).clip(max=last)
            distances += self.level_distances[labels[:, None], codes].sum(axis=1)
        return distances
