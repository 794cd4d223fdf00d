"""A fitted model. It never changes. `predicting` applies it to rows, and `saving` writes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.common.messages import Message, Parameter
from daskclust.engine.samples.groups import Groups
from daskclust.execution.passes import BlockInfo
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family, NumericFamily
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import HUGE, NO_ROW, Array, ModelBatch, Moments, sum_by
from daskclust.maths.tree import Tree, inherited_numbers
from daskclust.model.checks import check_parameters
from daskclust.model.parameters import METHODS, Parameters
from daskclust.model.reference import Reference
from daskclust.model.schema import Schema

NEAR_SHARE = 0.1  # of the rows: the nearest, by whose distance a component is remote


class Cut(NamedTuple):
    """Where trimming begins. Of the fitted rows that have exactly this score, those after `row` are trimmed."""

    score: float = -np.inf  # without the model's offset
    n_trimmed: int = 0
    row: int = NO_ROW
    places: list[BlockInfo] | None = None  # of the fitted rows, which a loaded model does not know
    keyed: Sequence[
        Any
    ] = ()  # the columns that the fit read as categories, also those that it then left out


class Counts(NamedTuple):
    """What a fit read and did."""

    n_rows: int
    n_skipped: int
    n_iter: int
    n_passes: int
    converged: bool

    @property
    def n_fitted(self) -> int:
        """The rows that were not skipped."""
        return self.n_rows - self.n_skipped


@dataclass(frozen=True)
class Model:
    """The result of a fit. Its family and components take the schema's rows, in transformed units."""

    parameters: Parameters
    schema: Schema
    components: ModelBatch  # a batch of one
    sizes: Array  # of the components: their rows, or the weight of those
    figures: Mapping[str, float]  # the objective, and whatever else the family reports
    cut: Cut
    counts: Counts
    clusters: Array | None = None  # each component's; None if each is a cluster of its own
    sums: Moments | None = None  # over the kept rows
    findings: Sequence[Message] = ()  # the notes for which the fit had evidence in its sample
    selected: bool = False  # `select` chose the parameters
    equalised: bool = False  # the fit chose equal weights
    means: Array | None = None  # of all the rows of each component, if those are not its centre
    tree: Tree | None = None  # that joins the components. A merged model of format 2 has none
    names: Sequence[str] = ()  # of the clusters. With none, `explain.names` makes them
    reference: Reference | None = None  # of the fitted columns. A model of format 1 or 2 has none
    groups: Groups | None = (
        None  # that stand for the rows of a k-means model, once it has been updated
    )
    changes: Mapping[str, Any] | None = (
        None  # of the clusters, since the merged model that was the start
    )

    def __post_init__(self) -> None:
        if self.names and len(self.names) != self.n_clusters:  # they are those of other clusters
            object.__setattr__(self, "names", ())

    def __getstate__(self) -> dict[str, Any]:
        # A scorer can be as large as the model, and its layout suits this processor.
        return {name: value for name, value in vars(self).copy().items() if name != "_scorers"}

    @property
    def n_kept(self) -> int:
        """The fitted rows that were not trimmed."""
        return self.counts.n_fitted - self.cut.n_trimmed

    @cached_property
    def family(self) -> Family:
        one_row = (
            1.0 if self.sizes.dtype.kind == "i" else float(self.sizes.sum() / max(self.n_kept, 1))
        )
        return self.schema.family(
            self.parameters, self._missing_shares(len(self.schema.varying)), one_row
        )

    @cached_property
    def shown_family(self) -> NumericFamily:
        family = self.parameters.family(self.schema.units)
        return family.with_options(missing_shares=self._missing_shares(family.p))

    @cached_property
    def shown(self) -> ModelBatch:
        """The components on all the features, and without the other categories. A flag's centre is its mean."""
        return self._shown(self.components)

    def _shown(self, components: ModelBatch) -> ModelBatch:
        schema, numbers = self.schema, self.family.numeric_models(components)
        if len(schema.varying) == schema.n_features > 0:
            return numbers
        point = np.array([schema.constants.get(a, 0.0) for a in range(schema.n_features)])
        shown = self.shown_family.widened(numbers, schema.varying, point)
        levels = self._shares(components.centers[0], components is not self.components)
        for each, shares in zip(schema.categories, levels, strict=True):
            if each.feature is not None:
                values = each.values + [np.mean(each.pooled or 0)] * bool(each.pooled)
                shown.centers[0, :, each.feature] = shares @ values
        return shown

    @property
    def component_shares(self) -> list[Array]:
        """For each category, the share of each level in each component."""
        return self._shares(self.components.centers[0])

    @cached_property
    def summed(self) -> ModelBatch:
        """The components as their rows make them."""
        if self.means is None:
            return self.components
        weights = np.maximum(self.sizes / self.sizes.sum(), 1e-300)
        return replace(self.components, centers=self.means[None], weights=weights[None])

    def _shares(self, centers: Array, of_known: bool = False) -> list[Array]:
        """`means` holds shares of all the rows. With `of_known`, they become those of the rows that have a value."""
        parts = np.split(centers[:, self.family.numeric.p :], self.schema.edges[1:], axis=1)[:-1]
        if not of_known:
            return parts
        pairs = zip(parts, self.schema.categories, strict=True)
        parts = [
            np.where(part.any(axis=1, keepdims=True), part, each.shares) for part, each in pairs
        ]
        return [part / part.sum(axis=1, keepdims=True) for part in parts]

    @property
    def category_shares(self) -> list[Array]:
        """For each category, the share of each level in each cluster."""
        return self._shares(self._cluster_means(self.summed.centers[0]), self.means is not None)

    @cached_property
    def offset(self) -> float:
        """What the constant columns add to the score of every row."""
        if self.schema.categories or not self.schema.constants:
            return 0.0
        j = self.components.weights.argmax()
        with_constants = self.shown_family.peak_scores(self.shown)[0, j]
        return float(with_constants - self.family.peak_scores(self.components)[0, j])

    @cached_property
    def remoteness(self) -> Array | None:
        """With a tree, what each component takes from its rows' reported scores for lying far from most others.

        Small components fit a tight group of anomalies as well as any other rows. This does not affect trimming.
        """
        if self.tree is None:
            return None
        (weights,) = self.components.weights
        centers = self.components.centers[0] / self.family.as_centers().scale
        squares = cdist(centers, centers, "sqeuclidean").clip(max=HUGE)
        order = np.argsort(squares, axis=1, kind="stable")
        shares = (
            np.diff(np.minimum(weights[order].cumsum(axis=1), NEAR_SHARE), prepend=0) / NEAR_SHARE
        )
        numeric = self.family.numeric
        variance = np.exp(
            (weights * numeric.log_determinants(self.components.shapes)[0]).sum() / numeric.p
        )
        return (np.take_along_axis(squares, order, axis=1) * shares).sum(axis=1) / (2 * variance)

    @property
    def threshold(self) -> float:
        """The reported score below which rows are trimmed."""
        most_lost = 0.0 if self.remoteness is None else float(self.remoteness.max())
        return self.cut.score + self.offset - most_lost

    @property
    def row_width(self) -> int:
        return int(self.family.numeric.p) + len(self.schema.categories)

    @property
    def title(self) -> str:
        return METHODS[self.parameters.method].title

    @property
    def alpha(self) -> float:
        return float(self.components.alpha[0])

    @property
    def cluster_of_component(self) -> Array:
        return np.arange(self.components.k) if self.clusters is None else self.clusters

    @cached_property
    def cluster_sizes(self) -> Array:
        return sum_by(self.cluster_of_component, self.sizes)

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_sizes)

    @cached_property
    def centers(self) -> Array:
        """The clusters' centres as points, that is, after any transforms."""
        return self._cluster_means(self._shown(self.summed).centers[0])

    def unmerged(self) -> Self:
        """The TCLUST model in which each component is a cluster."""
        k, shape = self.components.k, self.parameters.shape
        own = replace(
            self.parameters, method="tclust", n_clusters=k, metric="euclidean", covariance=shape
        )
        return replace(
            self, parameters=own, clusters=None, means=None, tree=None, names=(), changes=None
        )

    def at_level(self, n_clusters: int, earlier: Array | None = None) -> Self:
        """This model, with its tree cut into so many clusters, the largest first.

        If the first components had the clusters `earlier`, each of those passes its number to its largest part.
        """
        if self.tree is None:
            raise ValueError(
                "This model has no tree to cut. Only a merged fit has one, from release 0.3.0 on: "
                "fit again with no number of clusters."
            )
        check_parameters(n_clusters=n_clusters)
        if n_clusters > self.components.k:
            problem = f" is more than the {self.components.k} components that the distinct rows were given. Lower it."
            raise ValueError(Message(Parameter("n_clusters", n_clusters), problem))
        groups = self.tree.cut(n_clusters)
        clusters = np.argsort(-np.bincount(groups, self.sizes), kind="stable").argsort()[groups]
        if earlier is not None:
            shared = np.zeros((earlier.max() + 1, n_clusters))
            # A cluster with no rows left keeps its number too.
            np.add.at(
                shared, (earlier, clusters[: len(earlier)]), self.sizes[: len(earlier)] + 1e-300
            )
            clusters = inherited_numbers(shared)[clusters]
        return replace(self, clusters=clusters.astype(np.int32), names=(), changes=None)

    def clearest_levels(self, most: int) -> list[int]:
        clearness = self.tree.clearness if self.tree else np.empty(0)
        return [
            j + 1 for j in np.argsort(-clearness, kind="stable")[:most].tolist() if clearness[j] > 0
        ]

    def reading(self, missing: str, feature_dim: Any) -> Self:
        """This model, for new rows whose gaps or dimensions are to be taken otherwise than the fitted ones."""
        if (missing, feature_dim) == (self.parameters.missing, self.parameters.feature_dim):
            return self
        return replace(
            self, parameters=replace(self.parameters, missing=missing, feature_dim=feature_dim)
        )

    def scorer(self, dtype: np.dtype) -> Scorer:
        """The components, laid out for rows of this dtype."""
        if dtype not in self._scorers:
            with one_blas_thread():
                self._scorers[dtype] = self.family.scorer(self.components, dtype)
        return self._scorers[dtype]

    @cached_property
    def _scorers(self) -> dict[np.dtype, Scorer]:
        """Those made so far. Threads that race to make one make equal ones, so no lock is needed."""
        return {}

    def _cluster_means(self, values: Array) -> Array:
        if self.clusters is None:
            return values
        weights = self.summed.weights[0]
        return (
            sum_by(self.clusters, values * weights[:, None])
            / sum_by(self.clusters, weights)[:, None]
        )

    def _missing_shares(self, p: int) -> Array | None:
        # The values of the shares matter only in a fit.
        return np.zeros(p) if self.parameters.missing == "partial" else None
