"""TCLUST."""

from collections.abc import Mapping
from typing import Any

from daskclust.estimators.gaussian import GaussianClusterer


class TCLUST(GaussianClusterer):
    """Trimmed Gaussian clusters, each with its own shape.

    It is the method of García-Escudero, Gordaliza, Matrán and Mayo-Iscar (2008).

    Parameters
    ----------
    n_clusters : int, default=3
    alpha : float or "auto", default=0.05
        The share of rows to trim: exactly ceil(n * alpha) get the label -1. "auto" estimates the
        share of the rows that belong to no cluster.
    covariance : {"full", "tied", "diag", "spherical", "lowrank"}, default="full"
        A matrix for each cluster; one matrix for all; a variance for each column of a cluster; one
        variance a cluster; or `rank` long axes a cluster and one variance in all other directions.
        The last three take time and memory in proportion to the number of columns.
    rank : int, optional
        With "lowrank", the dimension of the subspace along which each cluster lies.
    max_ratio : float, default=12.0
        The most by which the clusters' eigenvalues, or their determinants, may differ.
    restriction : {"eigen", "deter"}, default="eigen"
        Which of the two `max_ratio` bounds.
    max_shape_ratio : float or "auto", default="auto"
        With "deter", the most by which one cluster's own eigenvalues may differ. "auto" is 1e10, or
        100 where a cluster would then lie flat on one repeated value of a column.
    equal_weights : bool or "auto", default=False
        Fix every cluster's weight at 1 / n_clusters. "auto" does so if free weights leave a cluster
        empty.
    assignment : {"hard", "soft"}, default="hard"
        "soft" is trimmed mixture EM; with alpha=0, a Gaussian mixture.
    solver : {"exact", "dykstra"}, default="exact"
        The constraint's solver for the steps on all the rows. Both give one answer; Dykstra's is
        slower.
    tol : float or "auto", default="auto"
        Stop when the next update would add no more than this to the log-likelihood of the average
        kept row. "auto" is 1e-6, and 1e-4 from the sixth pass on.
    scale : {"auto", None, "robust", "standard"}, default="auto"
        As for `KMeans`. The constraint holds in scaled units.
    column_weights : dict, optional
        As for `KMeans`. But a fitted covariance undoes a number's weight, as far as its kind and
        `max_ratio` allow.
    init, n_init, max_iter, transforms, categorical, missing, feature_dim, checkpoint, random_state,
    verbose
        As for `KMeans`. From centres, the first assignment is that of trimmed k-means.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
    covariances_ : ndarray
        Of shape (n_clusters, n_columns, n_columns) if "full", (n_columns, n_columns) if "tied",
        (n_clusters, n_columns) if "diag", and (n_clusters,) if "spherical". The last is in scaled
        units.
    loadings_ : ndarray of shape (n_clusters, rank, n_columns)
    noise_variances_ : ndarray of shape (n_clusters, n_columns)
        With "lowrank", these two stand in place of ``covariances_``: cluster j has the covariance
        ``loadings_[j].T @ loadings_[j] + np.diag(noise_variances_[j])``.
    log_likelihood_ : float
        Summed over the kept rows, with all constants, and like the parameters in the data's own
        units.
    unconstrained_ratio_ : float
        The ratio that these clusters would have without the constraint. Above `max_ratio`, it
        binds.
    alpha_ : float
        The share that was trimmed.
    n_trimmed_ : int
    threshold_ : float
        The lowest kept score; minus infinity if nothing is trimmed. The other attributes are those
        of `KMeans`, without ``inertia_``.

    Examples
    --------
    >>> from daskclust import TCLUST
    >>> X = [[0], [1], [2], [20], [22], [24], [500]]
    >>> TCLUST(2, alpha=0.1, random_state=0).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    _method = "tclust"

    def __init__(
        self,
        n_clusters: int = 3,
        *,
        alpha: float | str = 0.05,
        covariance: str = "full",
        rank: int | None = None,
        max_ratio: float = 12.0,
        restriction: str = "eigen",
        max_shape_ratio: float | str = "auto",
        equal_weights: bool | str = False,
        assignment: str = "hard",
        solver: str = "exact",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        scale: str | None = "auto",
        transforms: str | Mapping[Any, str] | None = None,
        categorical: Any = "auto",
        column_weights: Mapping[Any, float] | None = None,
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
