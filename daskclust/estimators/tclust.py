"""TCLUST."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskclust.estimators.base import Clusterer
from daskclust.estimators.predictor import Predictor
from daskclust.families.full import FullCovariance
from daskclust.families.gaussian import Gaussian
from daskclust.maths.records import Array, Models
from daskclust.messages import Message, Parameter

DEFAULT_SHAPE_RATIO = 1e10


class TCLUST(Clusterer):
    """Trimmed Gaussian clusters of any shape (García-Escudero, Gordaliza, Matrán and Mayo-Iscar 2008).

    Parameters
    ----------
    n_clusters : int, default=3
    alpha : float, default=0.05
        The share of rows to trim: exactly ceil(n * alpha) get the label -1.
    max_ratio : float, default=12.0
        The most by which the clusters' eigenvalues, or their determinants, may differ.
    restriction : {"eigen", "deter"}, default="eigen"
        Which of the two `max_ratio` bounds.
    max_shape_ratio : float, default=1e10
        With "deter", the most by which one cluster's own eigenvalues may differ.
    equal_weights : bool, default=False
        Fix every cluster's weight at 1 / n_clusters.
    assignment : {"hard", "soft"}, default="hard"
        "soft" is trimmed mixture EM; with alpha=0, a Gaussian mixture.
    solver : {"exact", "dykstra"}, default="exact"
        The constraint's solver for the steps on all the rows. Both give one answer; Dykstra's is slower.
    tol : float, default=1e-6
        Stop when the next update would add no more than this to the log-likelihood of the average kept row.
    init, n_init, max_iter, scale, missing, feature_dim, checkpoint, random_state, verbose
        As for `KMeans`. From centres, the first assignment is that of trimmed k-means. With `scale`, the
        constraint holds in scaled units.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
    covariances_ : ndarray of shape (n_clusters, n_columns, n_columns)
    log_likelihood_ : float
        Summed over the kept rows, with all constants, and like the parameters in the data's own units.
    unconstrained_ratio_ : float
        The ratio that these clusters would have without the constraint. Above `max_ratio`, it binds.
    n_trimmed_ : int
    threshold_ : float
        The lowest kept score; minus infinity if nothing is trimmed. The other attributes are those of
        `KMeans`, without ``inertia_``.

    Examples
    --------
    >>> from daskclust import TCLUST
    >>> TCLUST(2, alpha=0.1, random_state=0).fit_predict([[0], [1], [2], [20], [22], [24], [500]]).tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    _name, _title = "tclust", "TCLUST"
    _figures = (*Clusterer._figures, "n_trimmed", "threshold")

    weights_: Array
    log_likelihood_: float
    alpha: float
    max_ratio: float
    restriction: str
    max_shape_ratio: float
    equal_weights: bool
    assignment: str
    solver: str

    def __init__(
        self,
        n_clusters: int = 3,
        *,
        alpha: float = 0.05,
        max_ratio: float = 12.0,
        restriction: str = "eigen",
        max_shape_ratio: float = DEFAULT_SHAPE_RATIO,
        equal_weights: bool = False,
        assignment: str = "hard",
        solver: str = "exact",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-6,
        scale: str | None = None,
        missing: str = "raise",
        feature_dim: str | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    def predict_proba(self, X: Any) -> Any:
        """The posterior probability of each cluster, for trimmed rows too.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        probabilities : array of shape (n_rows, n_clusters)
            NaN for a skipped row. Lazy if `X` is.
        """
        source, soft = self._source(X), replace(self._fitted_family(), soft=True)
        return self._map(
            source, Predictor.posteriors, "probability", np.float64, family=soft, width=(len(self.weights_),)
        )

    def mahalanobis(self, X: Any) -> Any:
        """The squared Mahalanobis distance from each row to its best cluster, for trimmed rows too.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        distances : array of shape (n_rows,)
            Lazy if `X` is.
        """
        source, hard = self._source(X), self._fitted_family().hard()
        distances = partial(Predictor.mahalanobis, peak_scores=hard.peak_scores(self._models())[0])
        return self._map(source, distances, "mahalanobis", np.float64, family=hard)

    def discriminant_factors(self, X: Any) -> Any:
        """How sure each decision is: at most 0, and doubtful near 0 (above log 0.1, say).

        For a kept row this is the second-best cluster's log of weight times density, minus the best's. For a
        trimmed row it is the score minus `threshold_`.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        factors : array of shape (n_rows,)
            Minus infinity for a kept row if there is one cluster. Lazy if `X` is.
        """
        return self._map(self._source(X), Predictor.discriminant_factors, "factor", np.float64)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.restriction == "eigen" and self.max_shape_ratio != DEFAULT_SHAPE_RATIO:
            raise ValueError(
                Message(
                    Parameter("max_shape_ratio"),
                    " applies only with ",
                    Parameter("restriction", "deter"),
                    ". Set that, or leave it out.",
                )
            )

    def _family(self, scale: Array) -> Gaussian:
        soft, equal = self.assignment == "soft", bool(self.equal_weights)
        return FullCovariance(scale, soft, equal, self.restriction, float(self.max_shape_ratio), self.solver)

    def _start_from(self, init: Any) -> Models | None:
        if not isinstance(init, TCLUST):
            return None
        models = init._fitted_family().models(init._family_figures(), self._setting())
        return replace(models, weights=np.full((1, models.k), 1 / models.k)) if self.equal_weights else models
