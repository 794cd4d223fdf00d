"""MergedTCLUST: clusters of any shape, and their number."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskclust.common.parallel import map_rows
from daskclust.estimators.gaussian import GaussianClusterer
from daskclust.estimators.tclust import TCLUST
from daskclust.execution.sources import Source
from daskclust.explain import advice
from daskclust.explain.edits import Edited, cut_at, edited, lost_names
from daskclust.maths.records import SKIPPED, TRIMMED
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model


class MergedTCLUST(GaussianClusterer):
    """Clusters of any shape, with no need to know how many.

    A graph of nearest neighbours in a sample gives several trees of groups, and one level of the
    tree that agrees best with the others is chosen. Small trimmed components cover the groups, and
    every row takes the cluster of its best component. Where compact segments fit the graph, that is
    its best component within the nearest segment.

    `TCLUST` and `KMeans` describe the parameters and attributes that are not listed here. `rank`,
    `restriction`, `max_shape_ratio` and `assignment` apply to the components. There is no `solver`.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" is the tree's clearest level. It is 1 if the rows look like one Gaussian or an evenly
        filled box: along their principal axes they are symmetric, independent and without a valley,
        and their categories are unrelated. So a skewed cloud is divided; see ``separated_``. A
        number is a cut of the same tree.
    n_components : int or "auto", default="auto"
        The number of components, and so the most clusters that a cut can have. "auto" grows with
        the number of rows, up to 512 round components or fewer of another shape.
    min_cluster_size : int or float, optional
        The fewest rows, or their least weight, that a cluster may have. Below 1 it is a share of
        all the rows that are not skipped. A smaller group joins its neighbour in the tree. With a
        number of clusters, here or in `cut`, the tree is cut deeper until so many are large enough;
        it is an error if no level has them.
    alpha : float or "auto", default="auto"
        "auto" trims the rows that lie much more thinly than the cluster next to them.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by their direction alone.
    covariance : {"auto", "full", "tied", "diag", "spherical", "lowrank"}, default="auto"
        The shape of the components. "auto" makes them round, which suits any number of columns.
    init : "k-means++", array of centres or fitted model
        Centres, or a TCLUST, start the components. From a MergedTCLUST they also stay in their
        clusters, which keep their numbers and names unless `n_clusters` asks for another number of
        them. With "auto", a distinct new group takes the next number. ``cluster_changes_`` lists
        it, and the clusters that you may want to join or split.
    n_init : int or "auto", default="auto"
        The number of trees that are compared. "auto" is 4 to 24; 1 is faster, but less steady.
    max_iter : int, default=300
        The most rounds in which a search joins communities.
    tol : float or "auto", default="auto"
        A point changes its community only if that gains this share of its edges' weight.
    max_ratio : float, default=10000
        The most by which the components' eigenvalues, or their determinants, may differ.
    equal_weights : bool, default=False
        Give all the components the same weight. TCLUST's "auto" is refused.
    missing : {"partial", "skip", "raise"}, default="partial"
        By default a row counts with the cells that it has, and the summary says how many it lacked.
    scale : {"auto", None, "robust", "standard"}, default="auto"
        As for `KMeans`, but with another default.

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters.
    labels_ : array of shape (n_rows,)
        The cluster of each row's best component, the largest cluster being 0; -1 if trimmed, -2 if
        skipped.
    cluster_centers_ : ndarray of shape (n_clusters_, n_columns)
        The mean of each cluster's rows. That of a ring lies outside the cluster.
    separated_ : ndarray of bool, of shape (n_clusters_,)
        Whether a gap parts the cluster from all the others. If not, it is a slice of a cloud.
        Rows that differ in a category lie apart, so the gap may be in the categories alone. A
        model from release 0.3.0 or earlier lacks this attribute.
    cluster_changes_ : dict
        After a fit from another MergedTCLUST, the clusters that are ``new`` or ``gone``, and the
        suggestions ``could_join`` and ``could_split``. If you asked for another number of clusters,
        it also has those that were ``split``, ``joined`` or, to fill a freed number,
        ``renumbered``.
    threshold_ : float
        The score below which `predict` calls a row an outlier.
    components_ : TCLUST
        The fitted components. ``log_likelihood_`` and the counts of rows, steps and passes are
        theirs.
    component_labels_ : ndarray of shape (n_components,)
        The cluster of each component.
    linkage_ : ndarray of shape (n_components - 1, 4)
        The tree over the components, as SciPy's linkage matrix.
    levels_ : pandas.DataFrame
        The clearest levels of the tree, the clearest first: ``n_clusters``, its ``clearness`` as a
        share of that of all levels, and whether it is the ``chosen`` one.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from daskclust import MergedTCLUST
    >>> X, _ = make_moons(2000, noise=0.05, random_state=0)
    >>> MergedTCLUST(random_state=0).fit(X).n_clusters_
    2
    """

    _method = "merged"
    _model: MergedModel

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_components: int | str = "auto",
        min_cluster_size: float | None = None,
        alpha: float | str = "auto",
        metric: str = "euclidean",
        covariance: str = "auto",
        rank: int | None = None,
        max_ratio: float = 1e4,
        restriction: str = "eigen",
        max_shape_ratio: float | str = "auto",
        equal_weights: bool = False,
        assignment: str = "hard",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        scale: str | None = "auto",
        transforms: str | Mapping[Any, str] | None = None,
        categorical: Any = "auto",
        column_weights: Mapping[Any, float] | None = None,
        missing: str = "partial",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    def cut(self, n_clusters: int) -> Self:
        """The same fit at another level of its tree. It reads no data, and its sizes are exact.

        A cluster that is neither split nor joined keeps the name that you gave it. A warning lists
        the others.

        Parameters
        ----------
        n_clusters : int
            At most the number of components. Each cluster still has `min_cluster_size`.

        Returns
        -------
        model : MergedTCLUST
            Another fitted model. It has ``labels_`` if this one does.
        """
        check_is_fitted(self)
        cut = cut_at(self._model, n_clusters)
        advice.warn(lost_names(cut.lost_names, "rename_clusters"))
        return self._with_clusters_of(cut)

    def split(self, cluster: int, n: int = 2) -> Self:
        """The same fit with one cluster divided. It reads no data, and its sizes are exact.

        The largest part keeps the cluster's number, and the other parts take the next free ones.
        The other clusters keep their numbers and names.

        Parameters
        ----------
        cluster : int
            The number of the cluster to divide.
        n : int, default=2
            The number of parts. They are the cluster's top branches in the tree, and each still
            has `min_cluster_size`.

        Returns
        -------
        model : MergedTCLUST
            Another fitted model. It has ``labels_`` if this one does.
        """
        check_is_fitted(self)
        split = edited(self._model, splits=[(cluster, n)])
        advice.warn(lost_names(split.lost_names, "rename_clusters"))
        return self._with_clusters_of(split)

    def merge(self, clusters: Iterable[int]) -> Self:
        """The same fit with some clusters as one. It reads no data, and its sizes are exact.

        The new cluster takes the lowest of their numbers. The other clusters keep their names and
        numbers, except that the last ones take the numbers that have become free.

        Parameters
        ----------
        clusters : list of int
            Two or more clusters. They need not be neighbours.

        Returns
        -------
        model : MergedTCLUST
            Another fitted model. It has ``labels_`` if this one does.
        """
        check_is_fitted(self)
        if not isinstance(clusters, Iterable):
            raise TypeError(f"merge takes a list of clusters, such as [1, 3]; got {clusters!r}.")
        merged = edited(self._model, merges=[list(clusters)])
        advice.warn(lost_names(merged.lost_names, "rename_clusters"))
        return self._with_clusters_of(merged)

    def _with_clusters_of(self, edit: Edited) -> Self:
        """An estimator for a model that has the components of this one in other clusters."""
        other = self._holding(edit.model)
        if hasattr(self.components_, "labels_"):
            other.components_.labels_ = self.components_.labels_
            other.labels_ = _relabelled(self.components_.labels_, edit.model.cluster_of_component)
        return other

    @property
    def levels_(self) -> Any:
        """The clearest numbers of clusters, as the class describes them."""
        import pandas as pd  # The import is slow, and a fit of an array does without it.

        check_is_fitted(self)
        tree = self._model.tree
        counts = self._model.clearest_levels(10)
        clearness = tree.clearness[np.array(counts) - 1] if tree else []
        chosen = np.equal(counts, self._model.n_clusters)
        return pd.DataFrame({"n_clusters": counts, "clearness": clearness, "chosen": chosen})

    def _defer_labels(self, label: Callable[[Model], Any]) -> None:
        components = self.components_
        clusters = self._model.clusters
        components._defer_labels(label)
        self._make_labels = lambda: _relabelled(components.labels_, clusters)

    def _hold(self, model: Model, source: Source | None) -> Self:
        super()._hold(model, None)
        self.components_ = TCLUST._holding(model.unmerged(), source)
        if source is not None:
            self.labels_ = _relabelled(self.components_.labels_, self._model.clusters)
        if self._model.tree is not None:
            self.linkage_ = self._model.tree.linkage.copy()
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
    if hasattr(labels, "map_blocks"):
        return labels.map_blocks(relabel, meta=labels._meta)
    # NumPy widens the labels before it looks them up, which in pieces takes no memory to speak of.
    return map_rows(relabel, labels.ravel(), np.int32, piece_rows=2**18).reshape(labels.shape)
