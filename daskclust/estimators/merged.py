"""MergedTCLUST: clusters of any shape, and their number."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskclust.estimators.gaussian import GaussianClusterer
from daskclust.estimators.tclust import TCLUST
from daskclust.execution.sources import Source
from daskclust.maths.records import SKIPPED, TRIMMED
from daskclust.model.model import Model


class MergedTCLUST(GaussianClusterer):
    """Clusters of any shape, with no need to know how many: trimmed components, joined where no valley parts them.

    It fits one `TCLUST` with many components. Joining them needs no rows, and so costs no pass.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" makes a cluster of each peak of the density that has a clear valley around it, and at least 1% of
        the rows unless it lies far from all others. With a number, so many of the clearest peaks are clusters.
    n_components : int or "auto", default="auto"
        "auto" grows with the number of rows up to 40, or to three times a given `n_clusters`. Set it to a few
        times the number of clusters if you expect more than 20.
    alpha : float or "auto", default="auto"
    assignment : {"soft", "hard"}, default="soft"
    tol : float, default=1e-4
        As for `TCLUST`. Overlapping components would drift for long without changing the density.
    init : "k-means++", "exact-k-means++", array of centres or fitted model
        Centres, or a TCLUST, start the components. From a MergedTCLUST they also stay in their clusters,
        which keep their numbers.
    covariance, rank, max_ratio, restriction, max_shape_ratio, equal_weights, solver
        As for `TCLUST`. They apply to the components.
    n_init, max_iter, scale, transforms, categorical, missing, feature_dim, checkpoint, random_state, verbose
        As for `TCLUST`.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n_rows,)
        The cluster of each row's best component, the largest cluster being 0; -1 if trimmed, -2 if skipped.
    cluster_centers_ : ndarray of shape (n_clusters_, n_columns)
        The weighted mean of each cluster's components. That of a ring lies outside the cluster.
    cluster_sizes_, weights_ : ndarray of shape (n_clusters_,)
    components_ : TCLUST
        Fitted. ``log_likelihood_``, ``threshold_`` and the counts of rows, steps and passes are its own.
    component_labels_ : ndarray of shape (n_components,)
        The cluster of each component.
    valleys_ : pandas.DataFrame
        The valleys of the density, the clearest first: the ``cluster`` and ``neighbour`` on either side, which
        are equal if it was not taken to part them; the ``share`` of the rows on its smaller side; its ``depth``,
        as the logarithm of the lower peak over the saddle; and the depth ``needed`` with ``n_clusters="auto"``.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from daskclust import MergedTCLUST
    >>> MergedTCLUST(random_state=0).fit(make_moons(2000, noise=0.05, random_state=0)[0]).n_clusters_
    2
    """

    _method = "merged"

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        metric: str = "euclidean",
        covariance: str = "auto",
        rank: int | None = None,
        max_ratio: float = 1e4,
        restriction: str = "eigen",
        max_shape_ratio: float | str = "auto",
        equal_weights: bool | str = False,
        assignment: str = "hard",
        solver: str = "exact",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-5,
        scale: str | None = "auto",
        transforms: str | Mapping[Any, str] | None = None,
        categorical: Any = "auto",
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    def cut(self, n_clusters: int) -> Self:
        """The same fit at another level of its tree. It reads no data, and its sizes are exact.

        Parameters
        ----------
        n_clusters : int
            At most the number of components.

        Returns
        -------
        model : MergedTCLUST
            Another fitted model. It has ``labels_`` if this one does.
        """
        check_is_fitted(self)
        other = self._holding(self._model.cut_at(n_clusters))
        if hasattr(self, "labels_"):
            other.components_.labels_ = labels = self.components_.labels_
            other.labels_ = _relabelled(labels, other._model.clusters)
        return other

    @property
    def levels_(self) -> Any:
        """The clearest numbers of clusters, as the class describes them."""
        check_is_fitted(self)
        return self._model.levels()

    def _hold(self, model: Model, source: Source | None) -> Self:
        super()._hold(model, None)
        self.components_ = TCLUST._holding(model.unmerged(), source)
        if source is not None:
            self.labels_ = _relabelled(self.components_.labels_, model.clusters)
        if model.tree is not None:
            self.linkage_ = model.tree.linkage.copy()
        return self


def _relabelled(labels: Any, clusters: Any) -> Any:
    """The components' labels as the clusters', in any shape of result and as lazily."""
    relabel = partial(np.take, np.append(clusters, [SKIPPED, TRIMMED]).astype(np.int32))
    if hasattr(labels, "dims"):
        return labels.copy(data=_relabelled(labels.data, clusters))
    if hasattr(labels, "divisions"):
        return labels.map_partitions(_relabelled, clusters, meta=labels._meta)
    if hasattr(labels, "iloc"):
        return type(labels)(relabel(labels.to_numpy()), labels.index, name=labels.name)
    return labels.map_blocks(relabel, meta=labels._meta) if hasattr(labels, "map_blocks") else relabel(labels)
