"""What the three estimators share."""

import hashlib
import os
from contextlib import ExitStack
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from daskclust.algorithms import fit
from daskclust.algorithms.concentration import Run
from daskclust.algorithms.starts import Setting
from daskclust.algorithms.study import Study
from daskclust.estimators import storage
from daskclust.estimators.checks import check_parameters, check_size, draw_seed
from daskclust.estimators.digest import Digest, digest
from daskclust.estimators.inputs import as_source
from daskclust.estimators.outputs import TABLE, Judge, one_blas_thread
from daskclust.execution.checkpoint import Checkpoint
from daskclust.execution.rows import DataChanged, Rows
from daskclust.execution.rowwise import map_rows
from daskclust.execution.sources import Source
from daskclust.kernels.scorer import prepare
from daskclust.maths.records import NO_ROW, Array, Method, Models, centers_only


class Clusterer(ClusterMixin, BaseEstimator):
    """Fitting, predicting and saving. A subclass says which method it is, and names its results."""

    _name: ClassVar[str]
    _figures: ClassVar[tuple[str, ...]] = (
        "cluster_centers",
        "cluster_sizes",
        "n_iter",
        "n_passes",
        "converged",
    )

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    scale: str | None
    missing: str
    feature_dim: str | None
    checkpoint: Any
    random_state: Any
    verbose: bool

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, on the active Dask scheduler.

        Parameters
        ----------
        X : array, DataFrame or xarray object of shape (n_rows, n_columns)
            NumPy, pandas or Dask, of any numeric dtype.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            Not negative. Whole numbers count as repeats.

        Returns
        -------
        self
        """
        self._check_parameters()
        source = as_source(X, self.feature_dim)
        check_size(self.n_clusters, source.layout.n_columns, self._method(np.ones(0)).gaussian)
        given = self._given_start(source)
        with self._watched():
            checkpoint = self._open_checkpoint(source, given, sample_weight is not None)
            rows = Rows(source, sample_weight)
            passes_before = rows.n_passes
            try:
                self._fit(rows, given, checkpoint)
            except DataChanged:
                if checkpoint.resumed and rows.n_passes <= passes_before + 1:
                    raise checkpoint.refusal(
                        "belongs to other data, or to the same data in other chunks"
                    ) from None
                raise
        if self.verbose:
            from daskclust.progress import print_summary

            print_summary(self.summary())
        return self

    def _fit(self, rows: Rows, given: Models | None, checkpoint: Checkpoint) -> None:
        setting, gaussian, passes_before = self._setting(), self._method(np.ones(0)).gaussian, rows.n_passes
        study = Study(rows, setting.k, gaussian, self.missing == "skip", self.scale, checkpoint)
        fit.require_rows(study.census, setting.k, setting.alpha)
        method = self._method(study.scale)
        from_centers = given is not None and not given.covariances.size
        if given is None:
            n_starts = None if self.n_init == "auto" else int(self.n_init)
            start = checkpoint.stage(
                "start", Models, lambda: fit.find_start(study, setting, method, n_starts)
            )
        else:
            start = fit.from_centers(study, given.centers[0], setting, method) if from_centers else given
        run = fit.finish(study, start, method, self.max_iter, self.tol, hard_first=from_centers)
        if given is None:
            run = fit.renumber(study, run, method)
        if rows.n_passes == passes_before:  # a finished checkpoint must still be held against the data
            rows.reduce(len)
        self._adopt(study, run, method)

    def _adopt(self, study: Study, run: Run, method: Method) -> None:
        """Take on the results of a finished run of one model."""
        source, census, tally = study.rows.source, study.census, run.tally
        self.n_features_in_ = source.layout.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if source.names is not None:
            self.feature_names_in_ = np.array(source.names, object)
        self.cluster_centers_, self.scale_ = (
            run.models.centers[0],
            None if self.scale is None else method.scale,
        )
        self.cluster_sizes_ = (
            tally.moments.sizes[0].round().astype(np.int64) if census.whole else tally.moments.sizes[0]
        )
        self.n_iter_, self.converged_ = int(run.n_iter[0]), bool(run.converged[0])
        self.n_rows_, self.n_skipped_ = census.n_rows, census.n_skipped
        self._adopt_results(run, method)
        self._places, self._cut_row = study.rows.places, int(tally.cut_row[0])
        self.labels_ = self._map(source, Judge.labels, "label", np.int32, fitted=True)
        self.n_passes_ = study.rows.n_passes + (not source.lazy)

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
        return self._map(self._source(X), Judge.labels, "label", np.int32)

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
        return self._map(self._source(X), Judge.scores, "score", np.float64)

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
        if keep and not hasattr(X, "columns"):
            raise ValueError("keep names columns, and so needs a DataFrame.")
        if absent := [name for name in keep if name not in X.columns]:
            raise ValueError(f"keep names the columns {absent}, which X lacks. It has {list(X.columns)}.")
        if clash := set(keep) & {"label", "score"}:
            raise ValueError(
                f"keep cannot carry a column named {clash.pop()!r}, as the result has one. Rename it."
            )
        return self._map(self._source(X), Judge.table, "labels", TABLE, fitted=fitted, keep=tuple(keep))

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
        rows, method = Rows(self._source(X), sample_weight), self._fitted_method()
        with one_blas_thread():
            study = Study(rows, 1, False, self.missing == "skip", None, Checkpoint(None, {}, 0))
            fit.require_rows(study.census, 1, self._setting().alpha)
            tally = study.all_rows.tally(self._models(), method)
        return float(tally.objective[0] / (tally.moments.sizes.sum() if method.gaussian else 1))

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
        check_parameters(n=n_sample)
        check_parameters(n=n_outliers)
        source = self._source(X)
        return digest(
            Rows(source), self._judge(source), self._models(), self._fitted_method(), n_sample, n_outliers
        )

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
        return self.digest(X, 1, n).outliers

    def summary(self) -> dict[str, Any]:
        """The fitted attributes as plain JSON values, without the labels, and with notes on what to check.

        Returns
        -------
        summary : dict
            An infinite figure is None.
        """
        check_is_fitted(self)
        figures = (*self._figures, "scale", "n_rows", "n_skipped")
        values = {name: storage.plain(getattr(self, f"{name}_")) for name in figures}
        return {"method": self._name, "columns": self._names(), **values, "notes": self._notes()}

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as JSON, whole or not at all. `daskclust.load` reads it.

        Parameters
        ----------
        path : str or path
            A file, or an fsspec URL.
        """
        storage.write(path, self.summary(), self.get_params(deep=False))

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the constructor's arguments as they are, which is scikit-learn's rule."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _setting(self) -> Setting:
        return Setting(
            int(self.n_clusters), float(getattr(self, "alpha", 0)), float(getattr(self, "max_ratio", 1))
        )

    def _method(self, scale: Array) -> Method:
        return Method(scale)

    def _adopt_results(self, run: Run, method: Method) -> None:
        raise NotImplementedError

    def _models(self) -> Models:
        return centers_only(np.asarray(self.cluster_centers_, float)[None], self._setting().alpha)

    def _notes(self) -> list[str]:
        empty = int((self.cluster_sizes_ == 0).sum())
        notes = [f"The fit stopped at max_iter={self.max_iter} before it converged."] * (not self.converged_)
        return notes + [f"{empty} of the clusters are empty: fewer would do as well."] * bool(empty)

    def _fitted_method(self) -> Method:
        return self._method(np.ones(self.n_features_in_) if self.scale_ is None else self.scale_)

    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None

    def _check_parameters(self) -> None:
        check_parameters(**self.get_params(deep=False))

    def _watched(self) -> Any:
        with ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            if self.verbose:
                from daskclust.progress import shown

                stack.enter_context(shown())
            return stack.pop_all()

    def _given_start(self, source: Source) -> Models | None:
        """`init` as a model in the source's columns, without covariances if only its centres apply."""
        init, shape = self.init, (self.n_clusters, source.layout.n_columns)
        if isinstance(init, str) and init == "k-means++":
            return None
        if isinstance(init, str) or callable(init):
            raise ValueError(
                f'init must be "k-means++", an array of centres or a fitted model; got {init!r}.'
            )
        if self.n_init not in ("auto", 1):
            raise ValueError(
                f"n_init={self.n_init} asks for a search, and init gives the start. Leave out one of them."
            )
        centers = np.array(
            getattr(check_is_fitted(init) or init, "cluster_centers_", None)
            if hasattr(init, "fit")
            else init,
            float,
        )
        if centers.shape != shape or not np.isfinite(centers).all():
            raise ValueError(
                f"init must give finite centres of shape (n_clusters, columns) = {shape}; got shape {centers.shape}."
            )
        names = list(getattr(init, "feature_names_in_", getattr(init, "columns", [])))
        order = np.arange(shape[1])
        if source.names and names and all(isinstance(name, str) for name in names):
            if set(names) != set(source.names):
                raise ValueError(f"init has the columns {names}, but X has {source.names}.")
            order = np.array([names.index(name) for name in source.names])
        return self._start_from(init, centers_only(centers[None][:, :, order], self._setting().alpha), order)

    def _start_from(self, init: Any, centers: Models, order: Array) -> Models:
        return centers

    def _open_checkpoint(self, source: Source, given: Models | None, weighted: bool) -> Checkpoint:
        # From a given start only the bands are random, and those must not make two fits differ in rounding.
        seed = draw_seed(self.random_state) if given is None else 0
        if self.checkpoint is None:
            return Checkpoint(None, {}, seed)
        settings = storage.settings(self.get_params(deep=False))
        start = (
            given
            and hashlib.sha256(b"".join(field.tobytes() for field in vars(given).values())).hexdigest()[:16]
        )
        data = {"columns": source.names or source.layout.n_columns, "chunks": len(source.blocks[0])}
        return Checkpoint(
            self.checkpoint,
            {"method": self._name, **settings, "init": start, "weighted": weighted, **data},
            seed,
        )

    def _source(self, X: Any) -> Source:
        check_is_fitted(self)
        source = as_source(
            X, self.feature_dim if hasattr(X, "dims") and not hasattr(X, "data_vars") else None, self._names()
        )
        if source.layout.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {source.layout.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns on which it was fitted."
            )
        return source

    def _judge(self, source: Source, cut_row: int = NO_ROW) -> Judge:
        with one_blas_thread():
            scorer = prepare(self._models(), self._fitted_method(), source.layout.dtype)
        return Judge(
            scorer, getattr(self, "threshold_", -np.inf), self.missing == "skip", self._names(), cut_row
        )

    def _map(
        self, source: Source, what: Any, name: str, dtype: Any, fitted: bool = False, **more: Any
    ) -> Any:
        if fitted and not hasattr(self, "_places"):
            raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
        judge = self._judge(source, self._cut_row if fitted else NO_ROW)
        return map_rows(
            source, what.__get__(judge), name, dtype, places=self._places if fitted else None, **more
        )

    def __getstate__(self) -> dict[str, Any]:
        # Lazy labels would carry their whole source along.
        state = dict(super().__getstate__())
        if getattr(state.get("labels_"), "__dask_graph__", lambda: None)() is not None:
            del state["labels_"]
        return state

    def __sklearn_clone__(self) -> Self:
        # Cloning would otherwise strip a fitted `init` of its fit.
        unstarted = copy(self).set_params(init="k-means++")
        return super(Clusterer, unstarted).__sklearn_clone__().set_params(init=self.init)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        return tags
