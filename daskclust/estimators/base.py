"""What the estimators share. Each is a thin scikit-learn wrapper around a frozen `Model`."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskclust.common.messages import Message, Parameter
from daskclust.estimators import stream
from daskclust.execution.sources import Source
from daskclust.explain import advice, progress
from daskclust.explain.digest import Digest, digest_of, outliers_of, typical_rows_of
from daskclust.explain.names import cluster_names, renamed
from daskclust.explain.roles import column_frame
from daskclust.explain.shift import watched_labels
from daskclust.explain.summary import html_summary, print_summary
from daskclust.explain.topics import fitted_with_topics, texts_of, with_topics
from daskclust.inputs.predicting import for_each_row, labelling, objective, rows_for
from daskclust.inputs.remembered import weights_for
from daskclust.model import saving
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model
from daskclust.model.parameters import Parameters, missing_for_directions, takes
from daskclust.model.predictor import Predictor
from daskclust.model.schema import Schema
from daskclust.pipeline.fit import fit
from daskclust.pipeline.given import Init
from daskclust.pipeline.job import open_rows
from daskclust.sql.labels import to_sql


class Clusterer(ClusterMixin, BaseEstimator):
    """The methods that all the estimators share.

    The fitted attributes are copies of a frozen model's. So a parameter that is changed after a fit
    changes nothing that was fitted. Only `missing` and `feature_dim` apply to new rows.
    """

    _method: ClassVar[str]

    init: Any
    missing: str
    feature_dim: str | list[str] | None
    checkpoint: Any
    verbose: bool
    labels_: Any
    _model: Model
    _stream: "stream.Stream"
    # This makes the labels of the last batch, whose rows it holds until they are first read.
    _make_labels: Callable[[], Any]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, on the active Dask scheduler.

        Parameters
        ----------
        X : array, DataFrame or xarray object of shape (n_rows, n_columns)
            NumPy, pandas or Dask, of any numeric dtype. If a table has prose beside a vector, its
            words name the clusters.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight, which must not be negative. Whole numbers count as repeats.

        Returns
        -------
        self : estimator
            This estimator.
        """
        parameters = self._parameters()
        init = self._start()
        if isinstance(init, Model):
            sample_weight = weights_for(init.schema, X, sample_weight)
        source = open_rows(X, parameters, init, self.checkpoint)
        with self._progress():
            model = fit(source, parameters, sample_weight, init, self.checkpoint)
            model = fitted_with_topics(model, texts_of(model, source))
        self._hold(model, source)
        stream.end(self)
        stream.keep_few_rows(self, source, sample_weight)
        if not model.counts.converged:
            remedy = " steps were not enough to converge. Raise it, or go on from this model with "
            message = Message(
                Parameter("max_iter", parameters.max_iter), remedy, Parameter("init"), "."
            )
            warnings.warn(ConvergenceWarning(message), stacklevel=2)
        if self.verbose:
            print_summary(model)
        advice.warn(advice.notes(model))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in a new batch of rows, without the old ones.

        The first few thousand rows are kept in memory and fitted together. After them, or after
        `fit`, the columns, scale and parameters are settled. Old rows then count only through their
        sums, so ``cluster_sizes_``, the objective, ``threshold_`` and ``n_trimmed_`` are estimates.
        A new row is trimmed if it is among the worst share alpha of all the rows so far.

        Rows that have drifted far, as those in other units have, are taken in with a
        `DoubtfulResultWarning`. There is one too if a settled parameter has been changed.

        A very small `fit` keeps its rows, as the first batch. That is a TCLUST of under 16 rows a
        cluster, or a fit with no k of under 128 rows.

        Small batches are checked at once, and taken in together when the model is next used. A
        saved or pickled model holds no rows. ``labels_`` are those of the last batch. After an
        error the estimator is as it was.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            Named columns are matched by name.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight, as for `fit`.

        Returns
        -------
        self : estimator
            This estimator.
        """
        stream.add_batch(self, X, sample_weight)
        return self

    def predict(self, X: Any, trim: bool = True) -> Any:
        """Label each row with its best cluster; -1 if it is trimmed, and -2 if it is skipped.

        If the rows differ from the fitted ones, a `DoubtfulResultWarning` names the columns that
        moved and the clusters whose shares did. A lazy result warns when all of it has been
        computed.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            Named columns are matched by name.
        trim : bool, default=True
            If false, every row gets its best cluster, however badly it fits, and whatever it has in
            the columns that only describe the clusters. `MergedTCLUST` gives a row that is far from
            every component its nearest cluster.

        Returns
        -------
        labels : array of shape (n_rows,)
            Lazy if `X` is, and on the index or the coordinates of `X`.
        """
        check_parameters(trim=trim)
        return watched_labels(self._reader(), X, trim)

    def score_samples(self, X: Any) -> Any:
        """Score each row: minus its squared distance, or TCLUST's log of weight times density.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.

        Returns
        -------
        scores : array of shape (n_rows,)
            Higher is better; NaN for a skipped row. Lazy if `X` is.
        """
        return for_each_row(self._reader(), X, Predictor.scores, "score")

    def label_table(self, X: Any, fitted: bool = False, keep: Any = (), trim: bool = True) -> Any:
        """Labels and scores from one read of `X`.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        fitted : bool, default=False
            `X` holds the very rows and chunks of the fit, so ties at the cut fall as in `labels_`.
        keep : list of str, optional
            Columns of a DataFrame to carry through.
        trim : bool, default=True
            As for `predict`.

        Returns
        -------
        table : DataFrame, xarray Dataset or structured array
            With ``label`` and ``score``. Lazy if `X` is.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        for name in ("label", "score"):
            if name in keep:
                raise ValueError(
                    f"keep cannot carry a column named {name!r}, as the result has one. Rename it."
                )
        check_parameters(trim=trim)
        model = self._reader()
        source = rows_for(model, X, keep, fitted, trim)
        return source.apply(labelling(model, source, trim, fitted, with_scores=True), tuple(keep))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The objective on `X`, of which the share alpha is trimmed anew. Higher is better.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight, as for `fit`.

        Returns
        -------
        score : float
            Minus the inertia; for TCLUST, the mean log-likelihood of the kept rows.
        """
        return objective(self._reader(), X, sample_weight)

    def digest(self, X: Any, n_sample: int = 5000, n_outliers: int = 20, keep: Any = ()) -> Digest:
        """A bounded sample of `X` and its worst outliers, from one pass, for plots and reports.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        n_sample : int, default=5000
            The most rows in the sample.
        n_outliers : int, default=20
            The number of outliers to list.
        keep : list of str, optional
            Other columns of a DataFrame. They name the outliers, and those with few values profile
            the clusters.

        Returns
        -------
        digest : Digest
            The plots and `write_report` take it in place of `X`.
        """
        return digest_of(self._reader(), X, n_sample, n_outliers, keep)

    def outliers(self, X: Any, n: int = 20) -> Any:
        """The rows of `X` with the lowest scores, and what makes them odd, from one pass.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        n : int, default=20
            The number of rows to list.

        Returns
        -------
        outliers : pandas.DataFrame
            The worst first. ``row`` counts from 0; ``cluster`` is the nearest; ``distance`` is to
            its centre (Mahalanobis for TCLUST, or one minus the cosine); ``columns`` lists those
            that add most to it, and ``why`` gives their values. A wild value in a column that only
            describes the clusters adds its own distance, in spreads of that column.
        """
        check_parameters(n=n)
        return outliers_of(self._reader(), X, n)

    def typical_rows(self, X: Any, n: int = 5, keep: Any = ()) -> Any:
        """Each cluster's most typical rows, exact over all of `X`, from one pass.

        These have the highest scores. For `MergedTCLUST` they lie nearest to the cluster's mean, in
        its standard deviations and above all in the columns that set it apart.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        n : int, default=5
            The most rows of each cluster. Of equally typical rows, the earlier come first.
        keep : list of str, optional
            Other columns of a DataFrame to carry through, such as a key or a text.

        Returns
        -------
        rows : pandas.DataFrame
            By cluster, the best first: ``cluster``, ``row`` (from 0), ``score``, the kept columns
            and the model's. A column of `X` with one of the first three names gets ``input_``
            before it. Sparse rows of over 100 columns come without their values.
        """
        check_parameters(n=n)
        return typical_rows_of(self._reader(), X, n, keep)

    def sample_rows(self, X: Any, n: int, keep: Any = (), random_state: Any = None) -> Any:
        """Draw `n` rows from each cluster, uniformly and without replacement, in one pass.

        A smaller cluster gives all of its rows. Trimmed and skipped rows are never drawn.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            The rows, with the model's columns.
        n : int
            The number of rows from each cluster.
        keep : list of str, optional
            Columns of a DataFrame to carry through in their own types, such as a key or a vector.
        random_state : int, RandomState or Generator, optional
            One seed draws the same rows, whatever the chunks of `X`.

        Returns
        -------
        rows : pandas.DataFrame
            The columns are those of `typical_rows`, but a kept vector is not repeated as its parts.
            The rows are by cluster, in the order drawn, so the first few of each are the sample for
            a smaller `n`.
        """
        # The module needs pandas, which is slow to import.
        from daskclust.pipeline.sample_rows import sample_rows_of

        return sample_rows_of(self._reader(), X, n, keep, random_state)

    def rename_clusters(self, names: Mapping[int, str]) -> Self:
        """Give clusters your own names, which `save` stores and a warm start keeps.

        Parameters
        ----------
        names : dict
            From a cluster's number to its name. The other clusters keep theirs.

        Returns
        -------
        self : estimator
            This estimator.
        """
        self._model = renamed(self._fitted_model(), names)
        self.cluster_names_ = cluster_names(self._model)
        return self

    def name_clusters(self, X: Any) -> Self:
        """Name clusters by the prose beside a table's vector, as `fit` does, from one pass.

        Use it after a cut or an edit. A cluster that you or a text has named keeps its name.

        Parameters
        ----------
        X : DataFrame
            With the model's vector and a column of text; or what `daskclust.read` returned.

        Returns
        -------
        self : estimator
            This estimator.
        """
        model = self._reader()
        texts = texts_of(model, rows_for(model, X))
        if texts is None:
            raise ValueError(
                "name_clusters needs a table with the model's vector and a column of sentences. "
                "To give names of your own, use rename_clusters."
            )
        self._model = with_topics(model, texts)
        self.cluster_names_ = cluster_names(self._model)
        return self

    def to_sql(self, table: str, dialect: str = "duckdb", label_column: str = "label") -> str:
        """A query that labels a table's rows inside a database, as `predict` would.

        Parameters
        ----------
        table : str
            A table or view with the model's columns, such as ``sales.customers``.
        dialect : {"duckdb", "sqlite", "postgres", "bigquery", "snowflake", "spark"}
            The database that is to run the query. By default it is DuckDB.
        label_column : str, default="label"
            The name of the new column. DuckDB puts ``input_`` before a column of the table that has
            it; the others cannot, so choose one that the table lacks.

        Returns
        -------
        query : str
            A SELECT of the table's columns and the label. A row that `predict` would refuse gets
            -2. So does a row with missing cells under a very wide full covariance, with a warning.
        """
        return to_sql(self._reader(), table, dialect, label_column)

    @cached_property
    def cluster_names_(self) -> list[str]:
        """A name for each cluster. Those of a merged model's components are made on first use."""
        return cluster_names(self._fitted_model())

    @cached_property
    def cluster_centers_(self) -> Any:
        """The centres in the data's own columns. Those of a projection are made on first use."""
        model = self._fitted_model()
        if model.schema.projection is None:
            return model.schema.untransformed(model.centers).copy()
        return model.schema.projection.in_columns(model.centers)

    @property
    def columns_(self) -> Any:
        """What the fit did with each column: a DataFrame, indexed by the input's columns in order.

        A vector is one row, and the columns that `read` left out come last. The table is made on
        demand, and has these fields:

        - ``role`` is "number", "category", "dummy of X" or "vector" if the column shapes the
          clusters. If not, it is "describes", "constant" or "left out".
        - ``reason`` says why. A model from release 0.3.0 or earlier has it only for what was left
          out.
        - ``transform`` is a name such as "arcsinh:5", or is empty.
        - ``divisor`` is what a number is divided by after its transform, and holds any weight. It
          is NaN for other roles, and for a vector whose numbers have several.
        - ``influence`` is the column's share of what sets the clusters apart. The shares add up to
          1, and are 0 unless the column shapes the clusters. With one cluster they are equal.

        For k-means, influence is the share of the sum of squares between the clusters, in the fit's
        own distance. For the others it is the share of the log-likelihood that each column, taken
        alone, gains from the clusters. A number gains half the mean log ratio of its overall
        variance to a cluster's. A category gains its mutual information times its squared weight.
        Two closely related columns therefore count twice. Beyond 128 numbers or 64 components, the
        further variances are averages.
        """
        return column_frame(self._fitted_model())

    def summary(self) -> dict[str, Any]:
        """The fitted attributes as plain JSON, without the labels, and with notes on what to check.

        Returns
        -------
        summary : dict
            An infinite figure is None.
        """
        return advice.summary(self._fitted_model())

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
        saving.save(self._fitted_model(), path, storage_options, extra)

    @classmethod
    def _holding(cls, model: Model, source: Source | None = None) -> Self:
        """A fitted estimator with the model's own parameters."""
        return cls(**model.parameters.as_dict())._hold(model, source)

    def _hold(self, model: Model, source: Source | None) -> Self:
        """Take on a model in place of any other; with the `source` of its fit, its labels too."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.pop("_make_labels", None)
        self._model = model
        for name, value in saving.attributes(model).items():
            setattr(self, f"{name}_", copy(value))
        schema = model.schema
        if model.names:
            self.cluster_names_ = list(model.names)
        input_names = schema.input_names or schema.named_columns
        self.n_features_in_ = len(input_names) or _n_unnamed_columns(schema)
        if input_names:
            self.feature_names_in_ = np.array(input_names, object)
        self.center_columns_ = list(schema.columns)
        if schema.projection is not None:
            self.transformed_centers_ = self.cluster_centers_
            del self.cluster_centers_
            self.center_columns_ = schema.projection.columns
        self.categories_ = {category.name: category.levels for category in schema.categories}
        self.category_shares_ = _share_tables(model)
        if source is not None:
            rows = model.rows_of(source)
            self.labels_ = rows.apply(labelling(model, rows, fitted=True))
        return self

    def _defer_labels(self, label: Callable[[Model], Any]) -> None:
        """Keep the way to a batch's labels, which `label` gives under any model of its columns."""
        self._make_labels = partial(label, self._model)

    def _settle_labels(self) -> None:
        """Make any labels that were deferred, and let go of their rows."""
        make_labels = vars(self).get("_make_labels")
        if make_labels is not None:
            self.labels_ = make_labels()
            # Another thread may have done the same.
            self.__dict__.pop("_make_labels", None)

    def _fitted_model(self) -> Model:
        """The model, after any batches that wait. Raises a NotFittedError if there is none."""
        # scikit-learn's check takes as long as labelling a row.
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        return self._model

    def _reader(self) -> Model:
        """The model, with the two parameters that say how new rows are read as they stand now."""
        return self._reading(self._fitted_model())

    def _reading(self, model: Model) -> Model:
        missing = missing_for_directions(self.missing) if model.schema.unit_length else self.missing
        return model.reading(missing, self.feature_dim)

    def _parameters(self) -> Parameters:
        given = self.get_params(deep=False)
        taken = {name: value for name, value in given.items() if takes(self._method, name)}
        parameters = Parameters.of(self._method, **taken)
        earlier = getattr(self.init, "_model", self.init)
        if not isinstance(earlier, Model) or earlier.schema.unit_length:
            return parameters
        # A default cannot be told from a choice, so it gives way to the earlier model's scale.
        if parameters.metric != "cosine" and parameters.scale == Parameters.of(self._method).scale:
            return replace(parameters, scale=earlier.parameters.scale)
        return parameters

    def _start(self) -> Init:
        """`init`, with one of our estimators as its `Model`."""
        if hasattr(self.init, "fit"):
            check_is_fitted(self.init)
        return getattr(self.init, "_model", self.init)

    def _progress(self) -> AbstractContextManager[None]:
        return progress.shown() if self.verbose else nullcontext()

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the constructor's arguments as they are, which is scikit-learn's rule."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @property
    def _repr_html_(self) -> Any:
        """A notebook's summary of the clusters; before the fit, scikit-learn's diagram."""
        diagram = super()._repr_html_  # raises AttributeError if scikit-learn is set to show text
        return partial(html_summary, self._model) if hasattr(self, "_model") else diagram

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    def __getattr__(self, name: str) -> Any:
        """Make an attribute that is absent because `partial_fit` has put it off.

        While batches wait, the model and all the fitted attributes are absent. Once the batches
        have been taken in, `labels_` stays absent until it is first read.
        """
        if stream.is_fitted_attribute(name):
            stream.catch_up(self)
        if name == "labels_":
            self._settle_labels()
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __getstate__(self) -> dict[str, Any]:
        is_fitted = hasattr(self, "_model")
        # A stored model holds no rows.
        self._settle_labels()
        state = dict(super().__getstate__())
        if is_fitted:
            state.pop("_stream", None)
        # Lazy labels would carry their whole source along.
        if getattr(state.get("labels_"), "__dask_graph__", lambda: None)() is not None:
            del state["labels_"]
        return state

    def __sklearn_clone__(self) -> Self:
        # Cloning would otherwise strip a fitted `init` of its fit.
        unstarted = copy(self).set_params(init="k-means++")
        return super(Clusterer, unstarted).__sklearn_clone__().set_params(init=self.init)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing in ("skip", "partial")
        return tags


def _n_unnamed_columns(schema: Schema) -> int:
    """The width of an array, or of a table whose columns are only numbered."""
    return schema.n_read + len(schema.other_columns) + len(schema.left_out)


def _share_tables(model: Model) -> dict[Any, Any]:
    if not model.schema.categories:
        return {}
    import pandas as pd  # The import is slow, and a fit of an array does without it.

    index = pd.RangeIndex(model.n_clusters, name="cluster")
    pairs = zip(model.schema.categories, model.category_shares, strict=True)
    return {
        category.name: pd.DataFrame(shares, index, category.levels, copy=True)
        for category, shares in pairs
    }
