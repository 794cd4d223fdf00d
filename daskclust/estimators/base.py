"""The fit that the estimators share."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskclust.algorithms.concentration import Run
from daskclust.common.messages import Message, Parameter
from daskclust.estimators import advice, storage
from daskclust.estimators.checks import check_parameters, check_size, draw_seed
from daskclust.estimators.fitted import Fitted
from daskclust.estimators.inputs import as_source
from daskclust.execution.chunks import BadRow
from daskclust.execution.passes import DataChanged, PassRunner
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.fitting import fit
from daskclust.fitting.automatic import estimate_alpha
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.constant_columns import VaryingColumns
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import Models, Setting, centers_only


class Clusterer(Fitted):
    """An estimator that fits clusters. A subclass gives the family of its models."""

    _count_name = "n_clusters"  # the parameter that messages name for the number of clusters

    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    scale: str | None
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
        source = self._prepared(source, source.names)
        check_size(self.n_clusters, source, self._unscaled_family(source))
        init = self._start(source)
        with self._watched():
            checkpoint = self._open_checkpoint(source, init, sample_weight is not None)
            passes = PassRunner(source, sample_weight)
            first_pass = passes.n_passes + 1
            try:
                data = self._fit_data(
                    passes, self.n_clusters, self._setting().alpha, checkpoint, init == "k-means++"
                )
                family = data.with_gaps(self._family(data.scale))
                run = self._run(data, family, init)
                if passes.n_passes < first_pass:  # a finished checkpoint must still be held against the data
                    passes.reduce(len)
            except DataChanged:
                if checkpoint.resumed and passes.n_passes <= first_pass:
                    raise checkpoint.refusal(
                        "belongs to other data, or to the same data in other chunks"
                    ) from None
                raise
            self._adopt(data, run, family)
        if not self.converged_:
            remedy = " steps were not enough to converge. Raise it, or go on from this model with "
            message = Message(Parameter("max_iter", self.max_iter), remedy, Parameter("init"), ".")
            warnings.warn(ConvergenceWarning(message), stacklevel=2)
        return self._announce()

    def _announce(self) -> Self:
        """End a fit: show its summary if asked to, and warn of its doubts."""
        if self.verbose:
            _display().print_summary(self._overview())
        advice.warn(advice.notes(self, self._findings), stacklevel=3)
        return self

    @property
    def _n_starts(self) -> int | None:
        return None if self.n_init == "auto" else int(self.n_init)

    def _run(self, data: FitData, family: Family, init: Models | str) -> Run:
        """Decide what is automatic, and fit."""
        part, setting = VaryingColumns(data, family), self._setting()
        given = part.narrowed(init) if isinstance(init, Models) else None
        family = self._suited_to(part.data, setting, part.family)
        if given is None and (given := self._own_start(part.data, setting, family)) is not None:
            setting = replace(setting, alpha=float(given.alpha[0]))
        elif getattr(self, "alpha", None) == "auto":
            setting = replace(setting, alpha=self._estimated_alpha(part.data, setting, family))
        start = init if given is None else replace(given, alpha=np.array([setting.alpha]))
        run = fit.fit(part.data, setting, family, start, self._n_starts, self.max_iter, self.tol)
        return part.widened(run, self.max_iter, self.tol)

    def _estimated_alpha(self, data: FitData, setting: Setting, family: Any) -> float:
        data.prepare_for_starts(family)
        return estimate_alpha(data, setting, family)

    def _own_start(self, data: FitData, setting: Setting, family: Family) -> Models | None:
        """A start, with its alpha, that takes the place of the search."""
        return None

    def _suited_to(self, data: FitData, setting: Setting, family: Any) -> Family:
        """`family`, with any option that the data decides."""
        return family

    def _fit_data(
        self, passes: PassRunner, k: int, alpha: float, checkpoint: Checkpoint, searched: bool = False
    ) -> FitData:
        scale = checkpoint.settings.get("scale", self.scale)
        data = FitData(
            passes, k, self._unscaled_family(passes.source), self.missing, scale, checkpoint, searched
        )
        fit.require_rows(data.scanned, k, alpha, self._count_name)
        return data

    def _adopt(self, data: FitData, run: Run, family: Family) -> None:
        """Take on the results of a finished run of one model."""
        source, scanned, evaluation = data.passes.source, data.scanned, run.evaluation
        self.n_features_in_ = source.layout.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if source.names is not None:
            self.feature_names_in_ = np.array(source.names, object)
        for name, value in family.figures(run.models, evaluation.moments).items():
            setattr(self, f"{name}_", value)
        self.__dict__.pop("transformed_centers_", None)
        if transforms := self._transforms(source.names, self.n_features_in_):
            self.transformed_centers_ = self.cluster_centers_
            self.cluster_centers_ = transforms.undo(self.transformed_centers_)
        self.scale_ = family.scale if data.scaled else None
        self.cluster_sizes_ = (
            evaluation.moments.sizes[0].round().astype(np.int64)
            if scanned.whole
            else evaluation.moments.sizes[0]
        )
        self.n_iter_, self.converged_ = int(run.n_iter[0]), bool(run.converged[0])
        self.n_rows_, self.n_skipped_ = scanned.n_rows, scanned.n_skipped
        if "threshold" in self._figures:
            self.alpha_ = float(run.models.alpha[0])
            self.n_trimmed_, self.threshold_ = (
                int(evaluation.moments.n_trimmed[0]),
                float(evaluation.cut_score[0]),
            )
        self._left_out, self._array_name, self._selected = source.left_out, source.array_name, False
        self._places, self._cut_row = data.passes.places, int(evaluation.cut_row[0])
        self.labels_ = self._fitted_labels(source)
        self._findings = advice.findings(self, sample.values) if (sample := data.sample_at_hand) else []
        self.n_passes_ = data.passes.n_passes + (not source.lazy)

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the constructor's arguments as they are, which is scikit-learn's rule."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _check_parameters(self) -> None:
        check_parameters(**self.get_params(deep=False))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        with one_blas_thread(), _display().shown() if self.verbose else nullcontext():
            yield

    def _start(self, source: Source) -> Models | str:
        """`init` as a name, or as a model in the source's columns, without shapes if only its centres apply."""
        init, shape = self.init, (self.n_clusters, source.layout.n_columns)
        if callable(init) or (isinstance(init, str) and init not in ("k-means++", "exact-k-means++")):
            choices = '"k-means++", "exact-k-means++", an array of centres or a fitted model'
            raise ValueError(Message(Parameter("init"), f" must be {choices}; got {init!r}."))
        if self.n_init not in ("auto", 1) and not (isinstance(init, str) and init == "k-means++"):
            raise ValueError(
                Message(
                    Parameter("n_init", self.n_init),
                    " asks for a search, and ",
                    Parameter("init"),
                    " gives the start. Leave out one of them.",
                )
            )
        if isinstance(init, str):
            return init
        if hasattr(init, "fit"):
            check_is_fitted(init)
        centers = np.array(getattr(init, "cluster_centers_", init), float)
        if centers.shape != shape or not np.isfinite(centers).all():
            raise ValueError(
                Message(
                    Parameter("init"),
                    f" must give finite centres of shape (clusters, columns) = {shape}; got shape {centers.shape}.",
                )
            )
        names = list(getattr(init, "feature_names_in_", getattr(init, "columns", [])))
        order = np.arange(shape[1])
        if source.names and names and all(isinstance(name, str) for name in names):
            if set(names) != set(source.names):
                raise ValueError(
                    Message(Parameter("init"), f" has the columns {names}, but the data has {source.names}.")
                )
            order = np.array([names.index(name) for name in source.names])
        if given := self._start_from(init):
            return self._unscaled_family(source).reordered(given, order)
        transforms = self._transforms(source.names, shape[1]) or np.asarray
        try:
            return centers_only(transforms(centers[:, order])[None], self._setting().alpha)
        except BadRow as bad:
            raise ValueError(
                Message(f"Centre {bad.args[0]} of ", Parameter("init"), " ", bad.args[1])
            ) from None

    def _start_from(self, init: Any) -> Models | None:
        """`init` as a whole model, if more of it applies than its centres."""
        return None

    def _unscaled_family(self, source: Source) -> Family:
        return self._family(np.ones(source.layout.n_columns))

    def _open_checkpoint(self, source: Source, init: Models | str, weighted: bool) -> Checkpoint:
        # From a given start only the bands are random, and those must not make two fits differ in rounding.
        seed = draw_seed(self.random_state) if isinstance(init, str) else 0
        if self.checkpoint is None:
            return Checkpoint(None, {}, seed)
        settings = {"method": self._name, **storage.settings(self.get_params(deep=False)), "init": None}
        if init == "exact-k-means++":
            settings["init"] = init
        elif isinstance(init, Models):
            settings["init"] = hashlib.sha256(
                b"".join(
                    map(
                        np.ndarray.tobytes,
                        (init.alpha, init.max_ratio, init.weights, init.centers, init.shapes),
                    )
                )
            ).hexdigest()[:16]
        data = {
            "weighted": weighted,
            "columns": source.names or source.layout.n_columns,
            "chunks": len(source.blocks[0]),
        }
        defaults = storage.settings(type(self)().get_params(deep=False))
        return Checkpoint(self.checkpoint, settings | data, seed, defaults)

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
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing in ("skip", "partial")
        return tags


def _display() -> Any:
    from daskclust import progress  # it brings in rich, which a quiet fit need not wait for

    return progress
