"""TCLUST."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskclust.algorithms.concentration import Run
from daskclust.common.messages import Message, Parameter
from daskclust.estimators.base import Clusterer
from daskclust.estimators.predictor import Predictor
from daskclust.estimators.storage import plain
from daskclust.families.base import Family
from daskclust.families.diagonal import DiagonalCovariance, SphericalCovariance
from daskclust.families.full import FullCovariance
from daskclust.families.gaussian import Gaussian
from daskclust.families.lowrank import LowRankCovariance
from daskclust.families.tied import TiedCovariance
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.shape_bound import without_collapse
from daskclust.maths.records import Array, Models, Setting

FREE_SHAPE_RATIO = 1e10  # no real bound, as in R
FAMILIES: dict[str, Any] = {
    "full": FullCovariance,
    "tied": TiedCovariance,
    "diag": DiagonalCovariance,
    "spherical": SphericalCovariance,
    "lowrank": LowRankCovariance,
}


class TCLUST(Clusterer):
    """Trimmed Gaussian clusters of any shape (García-Escudero, Gordaliza, Matrán and Mayo-Iscar 2008).

    Parameters
    ----------
    n_clusters : int, default=3
    alpha : float or "auto", default=0.05
        The share of rows to trim: exactly ceil(n * alpha) get the label -1. "auto" estimates the share of
        the rows that belong to no cluster.
    covariance : {"full", "tied", "diag", "spherical", "lowrank"}, default="full"
        A matrix for each cluster; one matrix for all; a variance for each column of a cluster; one variance
        a cluster; or `rank` long axes a cluster and one variance in all other directions. The last three
        take time and memory in proportion to the number of columns.
    rank : int, optional
        With "lowrank", the dimension of the subspace along which each cluster lies.
    max_ratio : float, default=12.0
        The most by which the clusters' eigenvalues, or their determinants, may differ.
    restriction : {"eigen", "deter"}, default="eigen"
        Which of the two `max_ratio` bounds.
    max_shape_ratio : float or "auto", default="auto"
        With "deter", the most by which one cluster's own eigenvalues may differ. "auto" is 1e10, or 100 where a
        cluster would then lie flat on one repeated value of a column.
    equal_weights : bool, default=False
        Fix every cluster's weight at 1 / n_clusters.
    assignment : {"hard", "soft"}, default="hard"
        "soft" is trimmed mixture EM; with alpha=0, a Gaussian mixture.
    solver : {"exact", "dykstra"}, default="exact"
        The constraint's solver for the steps on all the rows. Both give one answer; Dykstra's is slower.
    tol : float, default=1e-6
        Stop when the next update would add no more than this to the log-likelihood of the average kept row.
    scale : {"auto", None, "robust", "standard"}, default="auto"
        As for `KMeans`. The constraint holds in scaled units.
    init, n_init, max_iter, transforms, missing, feature_dim, checkpoint, random_state, verbose
        As for `KMeans`. From centres, the first assignment is that of trimmed k-means.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
    covariances_ : ndarray
        Of shape (n_clusters, n_columns, n_columns) if "full", (n_columns, n_columns) if "tied",
        (n_clusters, n_columns) if "diag", and (n_clusters,) if "spherical". The last is in scaled units.
    loadings_ : ndarray of shape (n_clusters, rank, n_columns)
    noise_variances_ : ndarray of shape (n_clusters, n_columns)
        With "lowrank", these two stand in place of ``covariances_``: cluster j has the covariance
        ``loadings_[j].T @ loadings_[j] + np.diag(noise_variances_[j])``.
    log_likelihood_ : float
        Summed over the kept rows, with all constants, and like the parameters in the data's own units.
    unconstrained_ratio_ : float
        The ratio that these clusters would have without the constraint. Above `max_ratio`, it binds.
    alpha_ : float
        The share that was trimmed.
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
    _figures = (*Clusterer._figures, "alpha", "n_trimmed", "threshold")

    weights_: Array
    log_likelihood_: float
    alpha: float | str
    covariance: str
    rank: int | None
    max_ratio: float
    restriction: str
    max_shape_ratio: float | str
    equal_weights: bool
    assignment: str
    solver: str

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
        equal_weights: bool = False,
        assignment: str = "hard",
        solver: str = "exact",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-6,
        scale: str | None = "auto",
        transforms: str | Mapping[Any, str] | None = None,
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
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

        For a row with gaps it is the distance of a complete row that is as unlikely.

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
        covariance, deter = Parameter("covariance", self.covariance), Parameter("restriction", "deter")
        if self.covariance == "lowrank" and self.rank is None:
            raise ValueError(
                Message(
                    covariance, " needs ", Parameter("rank"), ", the dimension of each cluster's subspace."
                )
            )
        if self.covariance != "lowrank" and self.rank is not None:
            raise _applies_only("rank", Parameter("covariance", "lowrank"))
        if self.covariance == "tied" and self.restriction == "deter":
            reason = (
                ", where all determinants are equal. Leave it out, to bound the matrix's own eigenvalues."
            )
            raise ValueError(Message(deter, " has no meaning with ", covariance, reason))
        if self.max_shape_ratio not in ("auto", FREE_SHAPE_RATIO):
            if self.covariance == "spherical":
                reason = ", where every cluster is round. Leave it out."
                raise ValueError(
                    Message(Parameter("max_shape_ratio"), " has no meaning with ", covariance, reason)
                )
            if self.restriction == "eigen":
                raise _applies_only("max_shape_ratio", deter)

    def _family(self, scale: Array) -> Gaussian:
        soft, equal = self.assignment == "soft", bool(self.equal_weights)
        shape_ratio = FREE_SHAPE_RATIO if self.max_shape_ratio == "auto" else float(self.max_shape_ratio)
        options = soft, equal, self.restriction, shape_ratio, self.solver
        if self.rank is None:
            return FAMILIES[self.covariance](scale, *options)
        if self.rank >= len(scale):
            raise ValueError(
                Message(
                    Parameter("rank", self.rank),
                    f" must be below the number of columns, n_features={len(scale)}. Lower it, or use ",
                    Parameter("covariance", "full"),
                    ".",
                )
            )
        return FAMILIES[self.covariance](scale, *options, rank=int(self.rank))

    def _suited_to(self, data: FitData, setting: Setting, family: Any) -> Family:
        automatic = self.restriction == "deter" and self.max_shape_ratio == "auto"
        return without_collapse(data, setting, family) if automatic else family

    def _adopt(self, data: FitData, run: Run, family: Family) -> None:
        for name in ("covariances_", "loadings_", "noise_variances_"):  # of a fit with another `covariance`
            self.__dict__.pop(name, None)
        super()._adopt(data, run, family)

    def _start_from(self, init: Any) -> Models | None:
        if hasattr(init, "components_"):  # merged clusters have centres, but no one shape
            return None
        if not isinstance(init, TCLUST) or (init.covariance, init.rank) != (self.covariance, self.rank):
            return None
        # A loaded model has the positions of its columns as text.
        other_transforms = plain(init.transforms or None) != plain(self.transforms or None)
        if other_transforms or (self.covariance == "spherical" and init.scale != self.scale):
            return None  # its variances are in other units
        models = init._fitted_family().models(init._family_figures(), self._setting())
        return replace(models, weights=np.full((1, models.k), 1 / models.k)) if self.equal_weights else models


def _applies_only(name: str, setting: Parameter) -> ValueError:
    return ValueError(
        Message(Parameter(name), " applies only with ", setting, ". Set that, or leave it out.")
    )
