"""TCLUST."""

from collections.abc import Mapping
from typing import Any

from daskclust.estimators.gaussian import GaussianClusterer


class TCLUST(GaussianClusterer):
    """Trimmed Gaussian clusters, each with its own shape.

    It is the method of García-Escudero, Gordaliza, Matrán and Mayo-Iscar (2008).

    `KMeans` describes the parameters and attributes that are not listed here. TCLUST has no
    `metric`, `max_size_ratio` or ``inertia_``. If `init` holds centres, the first assignment is
    that of trimmed k-means.

    Parameters
    ----------
    n_clusters : int, default=3
        The number of clusters, k.
    alpha : float or "auto", default=0.05
        The share of rows to trim, as for `TrimmedKMeans`.
    covariance : {"full", "tied", "diag", "spherical", "lowrank"}, default="full"
        The shape that a cluster may have. The last three take time and memory in proportion to the
        number of columns.

        - "full" gives each cluster its own matrix.
        - "tied" gives all the clusters the same matrix.
        - "diag" gives each cluster a variance for each column.
        - "spherical" gives each cluster one variance.
        - "lowrank" gives each cluster `rank` long axes, and one variance in all other directions.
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
        "hard" puts each row in one cluster. "soft" is trimmed mixture EM, which with alpha=0 fits
        a Gaussian mixture.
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

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
        Each cluster's prior weight. The weights add up to 1.
    covariances_ : ndarray
        The shape is (n_clusters, n_columns, n_columns) if "full", (n_columns, n_columns) if "tied",
        (n_clusters, n_columns) if "diag", and (n_clusters,) if "spherical". The last is in scaled
        units.
    loadings_ : ndarray of shape (n_clusters, rank, n_columns)
        With "lowrank", each cluster's long axes.
    noise_variances_ : ndarray of shape (n_clusters, n_columns)
        With "lowrank", this and ``loadings_`` replace ``covariances_``. The covariance of cluster j
        is ``loadings_[j].T @ loadings_[j] + np.diag(noise_variances_[j])``.
    log_likelihood_ : float
        The sum over the kept rows, with all constants, in the data's own units.
    unconstrained_ratio_ : float
        The ratio that these clusters would have without the constraint. Above `max_ratio`, it
        binds.
    alpha_ : float
        The share that was trimmed.
    n_trimmed_ : int
        The number of rows labelled -1.
    threshold_ : float
        The lowest kept score; minus infinity if nothing is trimmed.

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
