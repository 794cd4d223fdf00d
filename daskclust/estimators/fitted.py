"""What a fitted model can do: label, score, explain and save."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from daskclust.common.messages import Message
from daskclust.estimators import advice, storage
from daskclust.estimators.checks import check_parameters
from daskclust.estimators.columns import names_or_positions
from daskclust.estimators.digest import Digest, Digester
from daskclust.estimators.inputs import as_source
from daskclust.estimators.predictor import TABLE, Predictor
from daskclust.estimators.shift import ShiftCheck
from daskclust.estimators.transforms import Transforms
from daskclust.execution.passes import BlockInfo, PassRunner
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import InMemory, Output, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.fit import require_rows
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import NO_ROW, SKIPPED, TRIMMED, Array, Models, Setting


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
    n_rows_: int
    n_skipped_: int
    n_iter_: int
    converged_: bool
    _places: list[BlockInfo]  # of the fitted rows; with `_cut_row`, they settle ties at the cut
    _cut_row: int
    _left_out: Mapping[str, str] = {}  # columns that `read` did not take as features, and why
    _array_name: str | None = None
    _selected = False  # `select` chose its settings
    _findings: Sequence[Message] = ()  # the notes for which the fit had evidence in its sample

    def predict(self, X: Any, trim: bool = True) -> Any:
        """Label each row with its best cluster; -1 if it scores below `threshold_`, -2 if it is skipped.

        If far more rows are trimmed than in the fit, a `DoubtfulResultWarning` names the columns that moved.
        A lazy result warns as it is computed, of the first such chunk.

        Parameters
        ----------
        X : array, DataFrame or xarray object
            Named columns are matched by name.
        trim : bool, default=True
            If false, every row gets its best cluster, however badly it fits.

        Returns
        -------
        labels : array of shape (n_rows,)
            Lazy if `X` is, and on the index or the coordinates of `X`.
        """
        check_parameters(trim=trim)
        source = self._source(X)
        check = self._shift_check(self._predictor(source, trim=trim))
        if source.lazy:
            return source.apply(row_output(source, check.labels, "label", np.int32))
        labels = source.apply(row_output(source, check.predictor.labels, "label", np.int32))
        if check.is_high(int((labels == TRIMMED).sum()), int((labels != SKIPPED).sum())):
            advice.warn(self._shift_notes(self.digest(X, advice.SAMPLE_ROWS, 1)))
        return labels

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

    def label_table(self, X: Any, fitted: bool = False, keep: Any = (), trim: bool = True) -> Any:
        """Labels and scores from one read of `X`.

        Parameters
        ----------
        X : array, DataFrame or xarray object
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
        if clash := set(keep) & {"label", "score"}:
            raise ValueError(
                f"keep cannot carry a column named {clash.pop()!r}, as the result has one. Rename it."
            )
        check_parameters(trim=trim)
        source = self._source(X, keep)
        return source.apply(self._labelling(source, fitted, trim)[1], tuple(keep))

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

    def digest(self, X: Any, n_sample: int = 5000, n_outliers: int = 20, keep: Any = ()) -> Digest:
        """A bounded sample of `X` and its worst outliers, from one pass. Plots and reports draw on this.

        Parameters
        ----------
        X : array, DataFrame or xarray object
        n_sample, n_outliers : int
            The most rows of each kind.
        keep : list of str, optional
            Other columns of a DataFrame. They name the outliers, and those with few values profile the clusters.

        Returns
        -------
        digest : Digest
        """
        check_parameters(n_sample=n_sample, n_outliers=n_outliers)
        source, digester = self._digester(X, n_sample, n_outliers, [keep] if isinstance(keep, str) else keep)
        if not (digest := digester.digest(source)).n_rows:
            raise ValueError("X has no usable rows.")
        return digest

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
            (Mahalanobis for TCLUST, or one minus the cosine); ``columns`` lists those that add most to it, and
            ``why`` gives their values.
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
        return fields | {"notes": advice.notes(self, self._findings)}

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

    def _fitted_transforms(self) -> Transforms | None:
        return self._transforms(self._names(), self.n_features_in_)

    def _untransformed(self, points: Array) -> Array:
        """Rows as the model sees them, in the data's own units."""
        transforms = self._fitted_transforms()
        return transforms.undo(points) if transforms else points

    def _transform_of_column(self) -> dict[int, str]:
        transforms = self._fitted_transforms()
        return {a: name for name, at in transforms.columns.items() for a in at} if transforms else {}

    def _prepared(self, source: Source, names: list[str] | None) -> Source:
        """`source`, with its chunks as the model takes them."""
        return source.transformed(self._transforms(names, source.layout.n_columns))

    def _family(self, scale: Array) -> Family:
        raise NotImplementedError

    def _fitted_family(self) -> Any:
        family = self._family(np.ones(self.n_features_in_) if self.scale_ is None else self.scale_)
        # The shares matter only while fitting.
        return replace(family, missing_shares=np.zeros(family.p)) if self.missing == "partial" else family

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

    def _centers(self) -> Array:
        """The clusters' centres, after any transforms."""
        return self._models().centers[0]

    def _cluster_of_component(self) -> Array:
        """A cluster is one of the family's components, unless the estimator merges them."""
        return np.arange(len(self.cluster_sizes_))

    def _own_notes(self) -> list[Message | None]:
        return [advice.empty_clusters(self), advice.binding_constraint(self)]

    def _overview(self) -> Any:
        """What the terminal shows."""
        from daskclust.progress import Overview  # it brings in rich, which a quiet fit need not wait for

        names = names_or_positions(self._names(), self.n_features_in_)
        lines = [
            advice.figures_line(self),
            *advice.decisions(self).values(),
            *advice.notes(self, self._findings),
        ]
        return Overview(
            self.cluster_sizes_, self.cluster_centers_, names, advice.telling_columns(self), lines
        )

    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None

    def _source(self, X: Any, keep: Sequence[str] = ()) -> Source:
        check_is_fitted(self)
        is_data_array = hasattr(X, "dims") and not hasattr(X, "data_vars")
        source = as_source(
            X, self.feature_dim if is_data_array else None, self._names(), keep, self._array_name
        )
        if source.layout.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {source.layout.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give the columns on which it was fitted."
            )
        return self._prepared(source, self._names())

    def _predictor(
        self, source: Source, cut_row: int = NO_ROW, family: Family | None = None, trim: bool = True
    ) -> Predictor:
        family, models = family or self._fitted_family(), self._models()
        with one_blas_thread():
            scorer = family.scorer(models, source.layout.dtype)
        threshold = getattr(self, "threshold_", -np.inf) if trim else -np.inf
        skip, blank = self.missing != "raise", source.has_blank_rows
        return Predictor(family, models, scorer, threshold, skip, self._names(), cut_row, blank)

    def _map(
        self,
        source: Source,
        what: Any,
        name: str,
        dtype: Any,
        family: Family | None = None,
        width: tuple[int, ...] = (),
    ) -> Any:
        """Apply the `Predictor` method `what` to each chunk, under the fitted family or a variant of it."""
        predictor = self._predictor(source, family=family)
        return source.apply(row_output(source, partial(what, predictor), name, dtype, width))

    def _fitted_labels(self, source: Source) -> Any:
        labels = self._predictor(source, self._cut_row).labels
        return source.apply(row_output(source, labels, "label", np.int32, places=self._places))

    def _labelling(self, source: Source, fitted: bool, trim: bool) -> tuple[Predictor, Output]:
        """Labels and scores. If the rows are the `fitted` ones, ties at the cut fall as they did in the fit."""
        if fitted and not hasattr(self, "_places"):
            raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
        predictor = self._predictor(source, self._cut_row if fitted and trim else NO_ROW, trim=trim)
        places = self._places if fitted else None
        return predictor, row_output(source, predictor.table, "labels", TABLE, places=places)

    def _digester(
        self,
        X: Any,
        n_sample: int,
        n_outliers: int = 20,
        keep: Sequence[str] = (),
        fitted: bool = False,
        trim: bool = True,
    ) -> tuple[Source, Digester]:
        source = self._source(X, keep)
        n_usable = self.n_rows_ - self.n_skipped_ if fitted else 0
        labelling = self._labelling(source, fitted, trim)
        return source, Digester.of(
            source,
            *labelling,
            self.cluster_sizes_,
            self._fitted_transforms(),
            n_sample,
            n_outliers,
            keep,
            n_usable,
        )

    def _shift_check(self, predictor: Predictor) -> ShiftCheck:
        share = getattr(self, "n_trimmed_", 0) / (self.n_rows_ - self.n_skipped_)
        places = getattr(self, "_places", [])
        chunks = frozenset(each[:2] for place in places for each in place.fingerprints or [])
        return ShiftCheck(predictor, share, chunks)

    def _shift_notes(self, digest: Digest) -> list[Message]:
        """What to say of new rows, if far more of them are trimmed than in the fit."""
        if not digest.n_trimmed:
            return []
        check = self._shift_check(self._predictor(InMemory(digest.points)))
        return check.notes(digest.n_trimmed, digest.n_rows, digest.points[digest.labels == TRIMMED])
