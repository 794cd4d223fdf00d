"""What estimators can say of each row if their clusters are made of Gaussians."""

from typing import Any

from daskclust.estimators.base import Clusterer
from daskclust.inputs.predicting import for_each_row
from daskclust.model.predictor import Predictor


class GaussianClusterer(Clusterer):
    """An estimator whose scores are logarithms of weight times density."""

    def predict_proba(self, X: Any) -> Any:
        """The posterior probability of each cluster, for trimmed rows too.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.

        Returns
        -------
        probabilities : array of shape (n_rows, n_clusters)
            NaN for a skipped row. Lazy if `X` is.
        """
        model = self._reader()
        return for_each_row(
            model, X, Predictor.posteriors, "probability", "soft", (model.n_clusters,)
        )

    def mahalanobis(self, X: Any) -> Any:
        """The squared Mahalanobis distance from each row to its best cluster, for trimmed rows too.

        For a row with missing cells it is the distance of a complete row that is as unlikely.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.

        Returns
        -------
        distances : array of shape (n_rows,)
            Lazy if `X` is.
        """
        return for_each_row(self._reader(), X, Predictor.mahalanobis, "mahalanobis", "hard")

    def discriminant_factors(self, X: Any) -> Any:
        """How sure each decision is: at most 0, and doubtful near 0 (above log 0.1, say).

        For a kept row this is the second-best cluster's log of weight times density, minus the
        best's. For a trimmed row it is the score minus `threshold_`.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.

        Returns
        -------
        factors : array of shape (n_rows,)
            Minus infinity for a kept row if there is one cluster. Lazy if `X` is.
        """
        return for_each_row(self._reader(), X, Predictor.discriminant_factors, "factor")
