"""MergedTCLUST: clusters of any shape, and their number."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskclust.common.messages import Message, Parameter
from daskclust.estimators import advice
from daskclust.estimators.checks import MAX_CLUSTERS, check_parameters, check_size
from daskclust.estimators.predictor import Predictor
from daskclust.estimators.tclust import TCLUST
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import PassRunner
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.fitting.checkpoint import Checkpoint
from daskclust.fitting.components import covering_start
from daskclust.fitting.fit import require_rows
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.peaks import ALL_COLUMNS, peaks_of, value_spacings
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import SKIPPED, TRIMMED, Array, Models, Setting
from daskclust.maths.valleys import group_components

MOST_COMPONENTS = 40  # by default. More follow the shapes no better on real data, and the search grows slow
FEWEST_COMPONENTS = 8  # by default, however costly a component is, if the rows can determine them
SHAPE_NUMBERS = 50_000  # in all the components' shapes together, which bounds the cost of a step
ROWS_MARGIN = 5  # a component has this many times the rows that would just determine it
NEAR_MISS = 0.7  # of the depth that a valley needs
POSTERIOR_VALUES = 2**20  # in memory at once


@dataclass(frozen=True, kw_only=True)
class _MergedPredictor(Predictor):
    clusters: Array  # of the components
    soft_scorer: Scorer

    def clusters_of(self, components: Any) -> Any:
        return _relabelled(components, self.clusters)

    def posteriors(self, chunk: Chunk) -> Array:
        membership = np.eye(self.clusters.max() + 1)[self.clusters]
        posteriors, size = np.empty((len(chunk), membership.shape[1])), POSTERIOR_VALUES // len(membership)
        for start in range(0, len(chunk), size):
            found = self.soft_scorer.assign(chunk.values[start : start + size], shares=True)
            posteriors[start : start + size] = found.shares[0] @ membership
            posteriors[start : start + size][found.labels[0] == SKIPPED] = np.nan
        self._check(chunk.values, np.isnan(posteriors[:, 0]))
        return posteriors

    @np.errstate(divide="ignore")
    def discriminant_factors(self, chunk: Chunk) -> Array:
        (scores,) = self.assign(chunk.values).scores
        second, best = np.sort(np.c_[np.zeros(len(chunk)), self.posteriors(chunk)], axis=1)[:, -2:].T
        return np.where(scores >= self.threshold, np.log(second / best), scores - self.threshold)

    def _label(self, chunk: Chunk) -> tuple[Array, Array]:
        labels, scores = super()._label(chunk)
        return self.clusters_of(labels), scores


class _Components(TCLUST):
    """TCLUST while it fits the components. If it `adapts`, `n_clusters` is the fewest, and the rows decide."""

    adapts: bool
    _count_name = "n_components"

    @property
    def _name(self) -> str:  # type: ignore[override]
        """Only the same kind of fit may resume a checkpoint."""
        return "merged" if self.adapts else "merged from a given number of components"

    def _fit_data(
        self, passes: PassRunner, k: int, alpha: float, checkpoint: Checkpoint, searched: bool = False
    ) -> FitData:
        if sum(passes.source.lengths or [2]) == 1:
            raise ValueError("X has only one row (n_samples=1), and a cluster needs some spread.")
        if not self.adapts:
            return super()._fit_data(passes, k, alpha, checkpoint, searched)
        family = self._unscaled_family(passes.source)
        most = max(
            int(np.clip(SHAPE_NUMBERS // family.shape_size, FEWEST_COMPONENTS, MOST_COMPONENTS)), 3 * k
        )
        check_size(most, passes.source, family)
        data = FitData(passes, most, family, self.missing, self.scale, checkpoint)
        require_rows(data.scanned, k, alpha)
        self.n_clusters = data.k = max(k, min(most, _components_for(data, family, k, alpha)))
        data.search_rows = family.search_rows(data.k)
        return data

    def _own_start(self, data: FitData, setting: Setting, family: Any) -> Models | None:
        if self.init != "k-means++" or self.n_init != "auto":
            return None
        return covering_start(data, setting, family, self.alpha == "auto")

    def _estimated_alpha(self, data: FitData, setting: Setting, family: Any) -> float:
        return float(covering_start(data, setting, family, True).alpha[0])

    def _announce(self) -> Self:
        """Only the merged model has anything to say."""
        return self

    def _adopt(self, data: FitData, run: Any, family: Family) -> None:
        super()._adopt(data, run, family)
        self.data = data


def _components_for(data: FitData, family: Family, n_clusters: int, alpha: float) -> int:
    """As many components as the rows can determine, and more as the cube root of their number."""
    n, p = data.scanned.n_usable * (1 - alpha), family.p
    n_distinct = len(np.unique(data.pilot.thinned(max(4096, 8 * n_clusters)).values + 0.0, axis=0))
    # A family with few parameters is soon determined, but its centres are noisy all the same in many columns.
    determined = n // (ROWS_MARGIN * max(family.fewest_rows, min(p + 1, ALL_COLUMNS)))
    few = min(max(FEWEST_COMPONENTS, 2 * n_clusters), n // (2 * min(p + 1, ALL_COLUMNS)))
    return int(min(max(2 * n ** (1 / 3), 3 * n_clusters), max(determined, few), n_distinct // 2))


class MergedTCLUST(TCLUST):
    """Clusters of any shape, with no need to know how many: trimmed components, joined where no valley parts them.

    It fits one `TCLUST` with many components. Joining them needs no rows, and so costs no pass.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" makes a cluster of each peak of the density that has a clear valley around it, and at least 1% of
        the rows unless it lies far from all others. With a number, so many of the clearest peaks are clusters.
    n_components : int or "auto", default="auto"
        "auto" grows with the number of rows up to 40, or to three times a given `n_clusters`. Set it to a few
        times the number of clusters if you expect more than 20.
    alpha : float or "auto", default="auto"
    assignment : {"soft", "hard"}, default="soft"
    tol : float, default=1e-4
        As for `TCLUST`. Overlapping components would drift for long without changing the density.
    init : "k-means++", "exact-k-means++", array of centres or fitted model
        Centres, or a TCLUST, start the components. From a MergedTCLUST they also stay in their clusters,
        which keep their numbers.
    covariance, rank, max_ratio, restriction, max_shape_ratio, equal_weights, solver
        As for `TCLUST`. They apply to the components.
    n_init, max_iter, scale, transforms, missing, feature_dim, checkpoint, random_state, verbose
        As for `TCLUST`.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n_rows,)
        The cluster of each row's best component, the largest cluster being 0; -1 if trimmed, -2 if skipped.
    cluster_centers_ : ndarray of shape (n_clusters_, n_columns)
        The weighted mean of each cluster's components. That of a ring lies outside the cluster.
    cluster_sizes_, weights_ : ndarray of shape (n_clusters_,)
    components_ : TCLUST
        Fitted. ``log_likelihood_``, ``threshold_`` and the counts of rows, steps and passes are its own.
    component_labels_ : ndarray of shape (n_components,)
        The cluster of each component.
    valleys_ : pandas.DataFrame
        The valleys of the density, the clearest first: the ``cluster`` and ``neighbour`` on either side, which
        are equal if it was not taken to part them; the ``share`` of the rows on its smaller side; its ``depth``,
        as the logarithm of the lower peak over the saddle; and the depth ``needed`` with ``n_clusters="auto"``.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from daskclust import MergedTCLUST
    >>> MergedTCLUST(random_state=0).fit(make_moons(2000, noise=0.05, random_state=0)[0]).n_clusters_
    2
    """

    _name, _title = "merged", "merged TCLUST"

    n_clusters: Any
    n_components: Any
    components_: TCLUST

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        covariance: str = "full",
        rank: int | None = None,
        max_ratio: float = 12.0,
        restriction: str = "eigen",
        max_shape_ratio: float | str = "auto",
        equal_weights: bool = False,
        assignment: str = "soft",
        solver: str = "exact",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        scale: str | None = "auto",
        transforms: str | Mapping[Any, str] | None = None,
        missing: str = "raise",
        feature_dim: str | list[str] | None = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the components and join them.

        Parameters
        ----------
        X, y, sample_weight
            As for `TCLUST.fit`.

        Returns
        -------
        self
        """
        self._check_parameters()
        fitting = self._unfitted_components()
        with self._watched():
            fitting.fit(X, sample_weight=sample_weight)
            data = fitting.__dict__.pop("data")
            components = TCLUST()
            components.__dict__.update(
                {name: value for name, value in vars(fitting).items() if name != "adapts"}
            )
            self._merge(components, value_spacings(data.pilot.values))
            labels = components.labels_
            self.labels_ = (
                _relabelled(labels, self.component_labels_)
                if isinstance(labels, np.ndarray)
                else self._fitted_labels(data.passes.source)
            )
            self._findings = advice.findings(self, data.pilot.values) if data.sample_at_hand else []
        return self._announce()

    def predict_proba(self, X: Any) -> Any:
        """The posterior probability of each cluster, which is the sum of its components'; for trimmed rows too.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        probabilities : array of shape (n_rows, n_clusters_)
            NaN for a skipped row. Lazy if `X` is.
        """
        source = self._source(X)
        posteriors = self._predictor(source).posteriors
        return source.apply(row_output(source, posteriors, "probability", np.float64, (self.n_clusters_,)))

    def discriminant_factors(self, X: Any) -> Any:
        """How sure each decision is, as for `TCLUST`; but between whole clusters, not components.

        Parameters
        ----------
        X : array, DataFrame or xarray object

        Returns
        -------
        factors : array of shape (n_rows,)
        """
        source = self._source(X)
        return source.apply(
            row_output(source, self._predictor(source).discriminant_factors, "factor", np.float64)
        )

    @property
    def valleys_(self) -> Any:
        """The valleys of the density, as the class describes them."""
        import pandas as pd

        check_is_fitted(self)
        peaks, clusters = self._peaks, self.component_labels_[self._models().weights[0] > 0]
        columns = {"cluster": clusters, "neighbour": clusters[peaks.beyond], "share": peaks.share}
        table = pd.DataFrame(columns | {"depth": peaks.depth, "needed": peaks.needed})
        table = table[
            np.isfinite(peaks.depth) & ((peaks.depth > 0.01) | (clusters != clusters[peaks.beyond]))
        ]
        order = np.lexsort((-table["depth"], -table["depth"] / table["needed"]))
        return table.iloc[order].reset_index(drop=True)

    def _check_parameters(self) -> None:
        for name in ("n_clusters", "n_components"):
            if not (isinstance(value := getattr(self, name), str) and value == "auto"):
                try:
                    check_parameters(n_clusters=value)
                except ValueError:
                    problem = f' must be "auto" or a whole number from 1 to {MAX_CLUSTERS:,}; got {value!r}.'
                    raise ValueError(Message(Parameter(name), problem)) from None
        if "auto" not in (self.n_clusters, self.n_components) and self.n_components < self.n_clusters:
            given = Parameter("n_components", self.n_components), Parameter("n_clusters", self.n_clusters)
            raise ValueError(Message(given[0], " is too few to merge into ", given[1], ". Raise it."))
        TCLUST(**self._component_parameters(1))._check_parameters()

    def _component_parameters(self, k: int) -> dict[str, Any]:
        parameters = self.get_params(deep=False) | {"n_clusters": k, "verbose": False}
        del parameters["n_components"]
        return parameters | {"init": getattr(self.init, "components_", self.init)}

    def _unfitted_components(self) -> _Components:
        fitting = _Components(
            **self._component_parameters(1 if self.n_clusters == "auto" else self.n_clusters)
        )
        is_given = not isinstance(fitting.init, str) and not callable(fitting.init)
        if is_given and hasattr(fitting.init, "fit"):
            check_is_fitted(fitting.init)
        if self.n_components != "auto":
            fitting.n_clusters = self.n_components
        elif is_given:
            fitting.n_clusters = len(np.atleast_2d(getattr(fitting.init, "cluster_centers_", fitting.init)))
        fitting.adapts = self.n_components == "auto" and not is_given
        return fitting

    def _merge(self, components: TCLUST, spacings: Array, clusters: Array | None = None) -> None:
        """Take on fitted components, and join them into `clusters` or, by default, as the valleys say."""
        own = {
            *components.get_params(deep=False),
            *(f"{name}_" for name in _component_fields(components)),
            "labels_",
        }
        for name in ("feature_names_in_", "transformed_centers_"):
            self.__dict__.pop(name, None)
        self.__dict__.update({name: value for name, value in vars(components).items() if name not in own})
        self.components_, self._spacings = components, spacings
        sizes = components.cluster_sizes_
        # Whole weights count as repeats. Others say nothing of how much evidence there is.
        n_rows = sizes.sum() if sizes.dtype.kind == "i" else self.n_rows_ - self.n_skipped_
        self._peaks = peaks_of(self._models(), self._fitted_family(), float(n_rows), spacings)
        self.component_labels_ = clusters = self._joined() if clusters is None else clusters
        self.n_clusters_ = int(clusters.max()) + 1
        self.cluster_sizes_ = np.bincount(clusters, sizes).astype(sizes.dtype)
        self.weights_ = np.bincount(clusters, components.weights_)
        centers = self._centers()
        self.cluster_centers_ = self._untransformed(centers)
        if self.transforms:
            self.transformed_centers_ = centers

    def _joined(self) -> Array:
        sizes, used = self.components_.cluster_sizes_, self.components_.weights_ > 0
        start = self.init
        is_warm = isinstance(start, MergedTCLUST) and self.n_clusters in ("auto", start.n_clusters_)
        if is_warm and len(set(start.component_labels_[used])) == start.n_clusters_:
            return start.component_labels_  # no cluster has died out
        groups = np.zeros(len(sizes), np.int32)
        groups[used] = group_components(
            self._peaks, None if self.n_clusters == "auto" else int(self.n_clusters)
        )
        return np.argsort(-np.bincount(groups, sizes), kind="stable").argsort()[groups].astype(np.int32)

    def _fields(self) -> dict[str, Any]:
        check_is_fitted(self)
        fields = self.components_._fields()
        parts = {
            f"component_{name.removeprefix('cluster_')}": fields.pop(name)
            for name in _component_fields(self.components_)
        }
        clusters = {name: getattr(self, f"{name}_") for name in _CLUSTER_FIELDS}
        return fields | {"method": self._name} | clusters | parts | {"value_spacings": self._spacings}

    def _own_notes(self) -> list[Message | None]:
        n, k, valleys = self.n_clusters_, len(self.component_labels_), self.valleys_
        joined = valleys[valleys["cluster"] == valleys["neighbour"]]
        notes: list[Message | None] = []
        if self.n_clusters != "auto" and n < self.n_clusters:
            asked = Parameter("n_clusters", self.n_clusters)
            notes.append(advice.Doubt(f"Only {n} components have rows, too few for ", asked, ". Lower it."))
        if self.n_clusters == "auto" and (
            (n > k / 2 and k >= MOST_COMPONENTS / 2) or n == k >= FEWEST_COMPONENTS
        ):
            found = (
                f"The {n} clusters take up most of the {k} components, so there may be more. To see, raise "
            )
            notes.append(advice.Doubt(found, Parameter("n_components"), "."))
        if self.n_clusters == "auto" and len(close := joined[joined["depth"] > NEAR_MISS * joined["needed"]]):
            found = f"Cluster {close['cluster'].iloc[0]} has a shallow valley in it. To split it there, use "
            notes.append(Message(found, Parameter("n_clusters", n + 1, self._name), "."))
        return notes

    def _setting(self) -> Setting:
        return self.components_._setting()

    def _family_figures(self) -> dict[str, Any]:
        return self.components_._family_figures()

    def _models(self) -> Models:
        return self.components_._models()

    def _centers(self) -> Array:
        membership = np.eye(self.n_clusters_)[self.component_labels_].T * self.components_.weights_
        return membership / membership.sum(axis=1, keepdims=True) @ self._models().centers[0]

    def _cluster_of_component(self) -> Array:
        return self.component_labels_

    def _predictor(self, source: Source, *arguments: Any, **options: Any) -> Predictor:
        plain = super()._predictor(source, *arguments, **options)
        soft = replace(plain.family, soft=True).scorer(plain.models, source.layout.dtype)  # type: ignore[call-arg]
        return _MergedPredictor(**vars(plain), clusters=self.component_labels_, soft_scorer=soft)


_CLUSTER_FIELDS = ("n_clusters", "cluster_centers", "cluster_sizes", "weights", "component_labels")


def _component_fields(components: TCLUST) -> list[str]:
    """The fields of a TCLUST's file that describe its clusters, which are a merged model's components."""
    shapes = components._fitted_family().figure_shapes(components.n_clusters)
    return [*(name for name, shape in shapes.items() if shape), "cluster_sizes"] + [
        "transformed_centers"
    ] * bool(components.transforms)


def _relabelled(labels: Any, clusters: Array) -> Any:
    return np.append(clusters, np.array([SKIPPED, TRIMMED], clusters.dtype))[labels]
