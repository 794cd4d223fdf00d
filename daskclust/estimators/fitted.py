"""What a fitted model can do: label, score, explain and save."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from daskclust.estimators import advice, storage
from daskclust.estimators.checks import check_parameters
from daskclust.estimators.digest import Digest, digest
from daskclust.estimators.inputs import as_source
from daskclust.estimators.predictor import TABLE, Predictor
from daskclust.estimators.transforms import Transforms
from daskclust.execution.passes import BlockInfo, PassRunner
from daskclust.execution.rowwise import map_rows
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.fit import require_rows
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import NO_ROW, Array, Models, Setting


class Fitted(ClusterMixin, BaseEstimator):
    """The half of an estimator that needs only its fitted attributes, and so serves a loaded model too."""

    _name: ClassVar[str]  # in files, and on the command line
    _title: ClassVar[str]  # for people
    _figures: ClassVar[tuple[str, ...]] = (  # beside the family's
        *("cluster_sizes", "scale", "n_rows", "n_skipped", "n_iter", "n_passes", "converged"),
    )

    n_clusters: int
    transforms: str | Mapping[Any, str] | None
    missing: str
    feature_dim: str | list[str] | None
    cluster_centers_: Array
    cluster_sizes_: Array
    scale_: Array | None
    alpha_: float
    n_features_in_: int
    n_iter_: int
    converged_: bool
    _places: list[BlockInfo]  # of the fitted rows; with `_cut_row`, they settle ties at the cut
    _cut_row: int
    _left_out: Mapping[str, str] = {}  # columns that `read` did not take as features, and why
    _array_name: str | None = None

    def predict(self, X: Any) -> Any:
        """Label each row with its best cluster; -1 if it scores below `threshold_`, -2 if it is skipped.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            Named columns are matched by name.

        Returns
        -------
        labels : array of shape (n_rows,)
            Lazy if `X` is, and on the index or the coordinates of `X`.
        """
        return self._map(self._source(X), Predictor.labels, "label", np.int32)

    def score_samples(self, X: Any) -> Any:
        """Score each row: minus its squared distance, or for TCLUST its log of weight times density.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        scores : array of shape (n_rows,)
            Higher is better; NaN for a skipped row. Lazy if `X` is.
        """
        return self._map(self._source(X), Predictor.scores, "score", np.float64)

    def label_table(self, X: Any, fitted: bool = False, keep: Any = ()) -> Any:
        """Labels and scores from one read of `X`.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        fitted : bool, default=False
            `X` holds the very rows and chunks of the fit, so ties at the cut fall as in `labels_`.
        keep : list of str, optional
            Columns of a DataFrame to carry through.

        Returns
        -------
        table : DataFrame, xarray Dataset or structured array
            With ``label`` and ``score``. Lazy if `X` is.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        if clash := set(keep) & {"label", "score"}:
            raise ValueError(
                f"keep cannot carry a column named {clash.pop()!r}, as the result has one. Rename it."
            )
        source = self._source(X, keep)
        return self._map(source, Predictor.table, "labels", TABLE, fitted=fitted, keep=tuple(keep))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The objective on `X`, of which the share alpha is trimmed anew. Higher is better.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional

        Returns
        -------
        score : float
            Minus the inertia; for TCLUST, the mean log-likelihood of the kept rows.
        """
        passes, family = PassRunner(self._source(X), sample_weight), self._fitted_family()
        with one_blas_thread():
            data = FitData(passes, 1, family, self.missing, None, Checkpoint(None, {}, 0))
            require_rows(data.scanned, 1, self._models().alpha[0])
            return family.mean_score(data.all_rows.evaluate(self._models(), family).moments)

    def digest(self, X: Any, n_sample: int = 5000, n_outliers: int = 20) -> Digest:
        """A bounded sample of `X` and its worst outliers, from one pass. Plots and reports draw on this.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        n_sample, n_outliers : int
            The most rows of each kind.

        Returns
        -------
        digest : Digest
        """
        check_parameters(n_sample=n_sample, n_outliers=n_outliers)
        source = self._source(X)
        return digest(PassRunner(source), self._predictor(source), n_sample, n_outliers)

    def outliers(self, X: Any, n: int = 20) -> Any:
        """The rows of `X` with the lowest scores, and what makes them odd, from one pass.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        n : int, default=20

        Returns
        -------
        outliers : pandas.DataFrame
            The worst first. ``row`` counts from 0; ``cluster`` is the nearest; ``distance`` is to its centre
            (Mahalanobis for TCLUST); ``columns`` lists those that add most to it, and ``why`` gives their values.
        """
        check_parameters(n=n)
        return self.digest(X, 1, n).outliers

    def summary(self) -> dict[str, Any]:
        """The fitted attributes as plain JSON values, without the labels, and with notes on what to check.

        Returns
        -------
        summary : dict
            An infinite figure is None.
        """
        fields = {name: storage.plain(value) for name, value in self._fields().items()}
        return fields | {"notes": advice.notes(self)}

    def _fields(self) -> dict[str, Any]:
        """What a summary and a model file have in common. Arrays stay arrays."""
        check_is_fitted(self)
        centers = ("cluster_centers", "transformed_centers") if self.transforms else ()
        figures = self._family_figures() | {
            name: getattr(self, f"{name}_") for name in (*centers, *self._figures)
        }
        return {
            "method": self._name,
            "columns": self._names(),
            **figures,
            "left_out": dict(self._left_out),
            "array": self._array_name,
        }

    def save(
        self,
        path: str | os.PathLike,
        *,
        storage_options: dict[str, Any] | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        """Write the model as JSON, whole or not at all. `daskclust.load` reads it.

        Parameters
        ----------
        path : str or path
            A file, or an fsspec URL.
        storage_options : dict, optional
            Settings for the URL's storage, such as credentials. They are not saved.
        extra : dict, optional
            Further JSON fields for the file, which `load` passes over.
        """
        storage.write(path, (extra or {}) | self._fields(), self.get_params(deep=False), storage_options)

    def _setting(self) -> Setting:
        """The problem that the parameters pose. An alpha that is yet to be found stands as 0."""
        alpha, ratio = getattr(self, "alpha", 0), getattr(self, "max_ratio", 1)
        return Setting(int(self.n_clusters), 0.0 if alpha == "auto" else float(alpha), float(ratio))

    def _transforms(self, names: list[str] | None, p: int) -> Transforms | None:
        return Transforms.of(self.transforms, names, p)

    def _prepared(self, source: Source, names: list[str] | None) -> Source:
        """`source`, with its chunks as the model takes them."""
        return source.transformed(self._transforms(names, source.layout.n_columns))

    def _family(self, scale: Array) -> Family:
        raise NotImplementedError

    def _fitted_family(self) -> Any:
        return self._family(np.ones(self.n_features_in_) if self.scale_ is None else self.scale_)

    def _family_figures(self) -> dict[str, Any]:
        """The fitted attributes that the family defines, in transformed units."""
        names = self._fitted_family().figure_shapes(self.n_clusters)
        figures = {name: getattr(self, f"{name}_") for name in names}
        return figures | {"cluster_centers": getattr(self, "transformed_centers_", self.cluster_centers_)}

    def _models(self) -> Models:
        setting = self._setting()
        if getattr(self, "alpha", None) == "auto":
            setting = replace(setting, alpha=self.alpha_)
        return self._fitted_family().models(self._family_figures(), setting)

    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None

    def _source(self, X: Any, keep: Sequence[str] = ()) -> Source:
        check_is_fitted(self)
        is_data_array = hasattr(X, "dims") and not hasattr(X, "data_vars")
        source = as_source(X, self.feature_dim if is_data_array else None, self._names(), keep)
        if source.layout.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {source.layout.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns on which it was fitted."
            )
        return self._prepared(source, self._names())

    def _predictor(self, source: Source, cut_row: int = NO_ROW, family: Family | None = None) -> Predictor:
        family, models = family or self._fitted_family(), self._models()
        with one_blas_thread():
            scorer = family.scorer(models, source.layout.dtype)
        threshold = getattr(self, "threshold_", -np.inf)
        skip, blank = self.missing == "skip", source.has_blank_rows
        return Predictor(family, models, scorer, threshold, skip, self._names(), cut_row, blank)

    def _map(
        self,
        source: Source,
        what: Any,
        name: str,
        dtype: Any,
        fitted: bool = False,
        family: Family | None = None,
        **more: Any,
    ) -> Any:
        """Apply the `Predictor` method `what` to each chunk, under the fitted family or a variant of it."""
        if fitted and not hasattr(self, "_places"):
            raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
        predictor = self._predictor(source, self._cut_row if fitted else NO_ROW, family)
        places = self._places if fitted else None
        return map_rows(source, partial(what, predictor), name, dtype, places=places, **more)
