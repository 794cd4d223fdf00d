"""A fitted model. It never changes, and it predicts and saves itself."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import Chunk
from daskclust.execution.passes import BlockInfo, PassRunner
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import Output, Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family, NumericFamily
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import HUGE, NO_ROW, Array, Models, Moments, sum_by
from daskclust.maths.tree import Tree, inherited_numbers
from daskclust.model import storage
from daskclust.model.checks import check_parameters
from daskclust.model.inputs import as_source
from daskclust.model.parameters import METHODS, Parameters
from daskclust.model.predictor import TABLE, Predictor
from daskclust.model.reference import Reference
from daskclust.model.schema import Schema
from daskclust.model.sums import stored_sums
from daskclust.samples.groups import Groups
from daskclust.steps.data import require_rows, scan_rows
from daskclust.steps.scan import ScanOptions

NEAR_SHARE = 0.1  # of the rows: the nearest, by whose distance a component is remote


class Cut(NamedTuple):
    """Where trimming begins. Of the fitted rows that have exactly this score, those after `row` are trimmed."""

    score: float = -np.inf  # without the model's offset
    n_trimmed: int = 0
    row: int = NO_ROW
    places: list[BlockInfo] | None = None  # of the fitted rows, which a loaded model does not know
    keyed: Sequence[Any] = ()  # the columns that the fit read as categories, also those that it then left out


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
    components: Models  # a batch of one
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
    groups: Groups | None = None  # that stand for the rows of a k-means model, once it has been updated
    changes: Mapping[str, Any] | None = None  # of the clusters, since the merged model that was the start

    def __post_init__(self) -> None:
        if self.names and len(self.names) != self.n_clusters:  # they are those of other clusters
            object.__setattr__(self, "names", ())

    def __getstate__(self) -> dict[str, Any]:
        # A scorer can be as large as the model, and its layout suits this processor.
        return {name: value for name, value in vars(self).copy().items() if name != "_scorers"}

    # What it holds

    @cached_property
    def family(self) -> Family:
        return self.schema.family(self.parameters, self._missing_shares(len(self.schema.varying)))

    @cached_property
    def shown_family(self) -> NumericFamily:
        family = self.parameters.family(self.schema.units)
        return family.with_options(missing_shares=self._missing_shares(family.p))

    @cached_property
    def shown(self) -> Models:
        """The components on all the features, and without the other categories. A flag's centre is its mean."""
        return self._shown(self.components)

    def _shown(self, components: Models) -> Models:
        schema, numbers = self.schema, self.family.numeric_models(components)
        if len(schema.varying) == schema.n_features > 0:
            return numbers
        point = np.array([schema.constants.get(a, 0.0) for a in range(schema.n_features)])
        shown = self.shown_family.widened(numbers, schema.varying, point)
        levels = self._shares(components.centers[0], components is not self.components)
        for each, shares in zip(schema.categories, levels, strict=True):
            if each.feature is not None:
                shown.centers[0, :, each.feature] = shares @ [
                    *each.values,
                    *[np.mean(each.pooled or 0)] * bool(each.pooled),
                ]
        return shown

    @property
    def component_shares(self) -> list[Array]:
        """For each category, the share of each level in each component."""
        return self._shares(self.components.centers[0])

    @cached_property
    def _summed(self) -> Models:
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
        parts = [np.where(part.any(axis=1, keepdims=True), part, each.shares) for part, each in pairs]
        return [part / part.sum(axis=1, keepdims=True) for part in parts]

    @property
    def category_shares(self) -> list[Array]:
        """For each category, the share of each level in each cluster."""
        return self._shares(self._cluster_means(self._summed.centers[0]), self.means is not None)

    @cached_property
    def offset(self) -> float:
        """What the constant columns add to the score of every row."""
        if self.schema.categories or not self.schema.constants:
            return 0.0
        j = self.components.weights.argmax()
        return float(
            self.shown_family.peak_scores(self.shown)[0, j] - self.family.peak_scores(self.components)[0, j]
        )

    @cached_property
    def remoteness(self) -> Array | None:
        """With a tree, what each component takes from its rows' reported scores for lying far from most others.

        Small components fit a tight group of anomalies as well as any other rows. This does not affect trimming.
        """
        if self.tree is None:
            return None
        centers, (weights,) = (
            self.components.centers[0] / self.family.as_centers().scale,
            self.components.weights,
        )
        squares = cdist(centers, centers, "sqeuclidean").clip(max=HUGE)
        order = np.argsort(squares, axis=1, kind="stable")
        shares = np.diff(np.minimum(weights[order].cumsum(axis=1), NEAR_SHARE), prepend=0) / NEAR_SHARE
        numeric = self.family.numeric
        variance = np.exp((weights * numeric.log_determinants(self.components.shapes)[0]).sum() / numeric.p)
        return (np.take_along_axis(squares, order, axis=1) * shares).sum(axis=1) / (2 * variance)

    @property
    def threshold(self) -> float:
        """The reported score below which rows are trimmed."""
        return (
            self.cut.score + self.offset - (0.0 if self.remoteness is None else float(self.remoteness.max()))
        )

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
        return self._cluster_means(self._shown(self._summed).centers[0])

    def unmerged(self) -> Self:
        """The TCLUST model in which each component is a cluster."""
        parameters = replace(
            self.parameters,
            method="tclust",
            n_clusters=self.components.k,
            metric="euclidean",
            covariance=self.parameters.shape,
        )
        return replace(
            self, parameters=parameters, clusters=None, means=None, tree=None, names=(), changes=None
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
            np.add.at(shared, (earlier, clusters[: len(earlier)]), self.sizes[: len(earlier)] + 1e-300)
            clusters = inherited_numbers(shared)[clusters]
        clusters = clusters.astype(np.int32)
        names = self.names if self.clusters is not None and (clusters == self.clusters).all() else ()
        return replace(self, clusters=clusters, names=names, changes=None)

    def cut_at(self, n_clusters: int) -> Self:
        """The model that a fit with this number of clusters would have given."""
        return replace(self.at_level(n_clusters), parameters=replace(self.parameters, n_clusters=n_clusters))

    def levels(self, most: int = 10) -> Any:
        """A DataFrame of the clearest numbers of clusters, the clearest first."""
        import pandas as pd  # slow to import, and a fit of an array does without

        counts = self.clearest_levels(most)
        clearness = self.tree.clearness[np.array(counts) - 1] if self.tree else []
        return pd.DataFrame(
            {"n_clusters": counts, "clearness": clearness, "chosen": np.equal(counts, self.n_clusters)}
        )

    def clearest_levels(self, most: int) -> list[int]:
        clearness = self.tree.clearness if self.tree else np.empty(0)
        return [j + 1 for j in np.argsort(-clearness, kind="stable")[:most].tolist() if clearness[j] > 0]

    def reading(self, missing: str, feature_dim: Any) -> Self:
        """This model, for new rows whose gaps or dimensions are to be taken otherwise than the fitted ones."""
        if (missing, feature_dim) == (self.parameters.missing, self.parameters.feature_dim):
            return self
        return replace(self, parameters=replace(self.parameters, missing=missing, feature_dim=feature_dim))

    def attributes(self) -> dict[str, Any]:
        """The estimators' fitted attributes, without their underscores."""
        found: dict[str, Any] = self.shown_family.arrays(self.shown) | dict(self.figures)
        if self.clusters is not None:
            weights = sum_by(self.clusters, self._summed.weights[0])
            found = {"n_clusters": self.n_clusters, "weights": weights, "component_labels": self.clusters}
            found |= self.figures
        found |= {
            "cluster_centers": self.schema.untransformed(self.centers),
            "cluster_sizes": self.cluster_sizes,
        }
        found |= {"transformed_centers": self.centers} if self.schema.transforms else {}
        found |= {"scale": self.schema.scale, **self.counts._asdict()}
        found |= {} if self.changes is None else {"cluster_changes": self.changes}
        if self.parameters.trims:
            found |= {"alpha": self.alpha, "n_trimmed": self.cut.n_trimmed, "threshold": self.threshold}
        return found

    def fields(self) -> dict[str, Any]:
        """What a summary and a model file have in common. Arrays stay arrays."""
        schema = self.schema
        fields = {"method": self.parameters.method, "columns": schema.names, **self.attributes()}
        if self.clusters is not None:
            own = self.unmerged().attributes()
            arrays = [
                *self.shown_family.array_shapes(1),
                "cluster_sizes",
                *own.keys() & {"transformed_centers"},
            ]
            fields |= {f"component_{name.removeprefix('cluster_')}": own[name] for name in arrays}
            fields |= vars(self.tree) | {"component_means": self.means} if self.tree else {}
        fields |= {"transforms": schema.transform_of_column(), "column_remarks": dict(schema.remarks)}
        if schema.constants:
            fields |= {"constant_columns": list(schema.constants)}
        if self.threshold != self.cut.score:
            fields |= {"cut_score": self.cut.score}
        if schema.fill_values:
            fields |= {"fill_values": dict(schema.fill_values)}
        if schema.categories:
            pairs = zip(schema.categories, self.component_shares, strict=True)
            fields["categories"] = [
                asdict(each) | {"component_shares": shares.tolist()} for each, shares in pairs
            ]
            fields["category_unit"] = schema.category_unit
        fields |= {"left_out": dict(schema.left_out), "cluster_names": list(self.names)}
        return fields | {"array": schema.array, "reading": dict(schema.reading)}

    def save(
        self,
        path: str | os.PathLike,
        storage_options: dict[str, Any] | None = None,
        extra: dict[str, Any] | None = None,
    ) -> None:
        """Write model.json, whole or not at all, with any `extra` fields."""
        storage.write(path, (extra or {}) | self.stored_fields(), self.parameters, storage_options)

    def stored_fields(self) -> dict[str, Any]:
        """The `fields`, and what only a model file has."""
        sums = self.sums if self.family.has_shapes and self.clusters is None else None
        reference = {"reference": vars(self.reference)} if self.reference else {}
        return self.fields() | stored_sums(sums, self.groups) | reference

    # What it says of rows

    def source(self, X: Any, keep: Sequence[str] = (), fitted: bool = False) -> Source:
        """The rows of `X`, as the model scores them. The `fitted` rows are read just as the fit read them."""
        schema, is_data_array = self.schema, hasattr(X, "dims") and not hasattr(X, "data_vars")
        feature_dim = self.parameters.feature_dim if is_data_array else None
        source = as_source(
            X,
            feature_dim,
            schema.names,
            keep,
            schema.array,
            list(self.cut.keyed) if fitted else schema.other_columns,
        )
        schema.check_reading(source)
        if source.n_numbers != schema.n_features:
            raise ValueError(
                f"X has {source.n_numbers} features, but {METHODS[self.parameters.method].estimator} is "
                f"expecting {schema.n_features} features as input. Give the columns on which it was fitted."
            )
        return schema.rows_of(source, self.parameters.missing)

    def predictor(
        self, source: Source, family: Family | None = None, trim: bool = True, fitted: bool = False
    ) -> Predictor:
        """For chunks of `source`, under the model's family or a variant of it.

        If the rows are the `fitted` ones, ties at the cut fall as they did in the fit.
        """
        family, cut = family or self.family, self.cut if trim else Cut()
        scorers, dtype = self._scorers if family is self.family else {}, source.layout.row_dtype
        if (scorer := scorers.get(dtype)) is None:
            with one_blas_thread():
                scorer = scorers[dtype] = family.scorer(self.components, dtype)
        skip = self.parameters.missing != "raise"
        names = (self.schema.names and [self.schema.names[a] for a in self.schema.varying]) or None
        return Predictor(
            *(family, self.components, scorer, cut.score, skip, names, self.clusters),
            cut_row=cut.row if fitted else NO_ROW,
            offset=self.offset,
            lowest_kept=self.cut.score,
            remoteness=self.remoteness,
            skip_blank=source.has_blank_rows,
        )

    def map(
        self,
        X: Any,
        what: Callable[[Predictor, Chunk], Array],
        name: str,
        family: Family | None = None,
        width: tuple[int, ...] = (),
    ) -> Any:
        """Numbers for each row of `X`, in its shape, from a method of `Predictor`."""
        source = self.source(X)
        return source.apply(
            row_output(source, partial(what, self.predictor(source, family)), name, float, width)
        )

    def nearest_clusters(self, X: Any, n: int) -> tuple[Any, Any]:
        """The labels of each row's n nearest centres, and its distances to them. Lazy ones share their work."""
        check_parameters(n=n)
        if n > self.n_clusters:
            problem = f" must be at most the number of clusters, {self.n_clusters}; got {n}."
            raise ValueError(Message(Parameter("n"), problem))
        source, family, n = self.source(X), self.family, int(n)
        dtype = float if self.schema.categories else source.layout.row_dtype  # as `embedded` gives the rows
        finder = NearestCenters.of(self.components.centers[0], family.scale, dtype, n)
        nearest = partial(self.predictor(source).nearest, n=n, finder=finder)
        both = source.apply(row_output(source, nearest, "nearest", float, (2 * n,)))
        return source.ranks(both, 0, n, "label", np.int32), source.ranks(both, n, n, "distance", float)

    def labels(self, source: Source, trim: bool = True, fitted: bool = False) -> Any:
        """Each row's cluster, in the shape of the input."""
        labels, places = self.predictor(source, trim=trim, fitted=fitted).labels, self._places(fitted)
        return source.apply(row_output(source, labels, "label", np.int32, places=places))

    def predict(self, X: Any, trim: bool = True) -> Any:
        """Each row's cluster; -1 if it scores below the threshold, and -2 if it is skipped."""
        return self.labels(self.source(X), trim)

    def labelling(self, source: Source, fitted: bool, trim: bool) -> tuple[Predictor, Output]:
        """Labels and scores together, and what gives them."""
        places, predictor = self._places(fitted), self.predictor(source, trim=trim, fitted=fitted)
        return predictor, row_output(source, predictor.table, "labels", TABLE, places=places)

    def score(self, X: Any, sample_weight: Any = None) -> float:
        """The objective on `X`, of which the share alpha is trimmed anew."""
        passes, missing = PassRunner(self.source(X), sample_weight), self.parameters.missing
        with one_blas_thread():
            data = scan_rows(passes, ScanOptions(missing))
            require_rows(data.scanned, 1, self.alpha)
            return (
                self.family.mean_score(data.all_rows.evaluate(self.components, self.family).moments)
                + self.offset
            )

    @cached_property
    def _scorers(self) -> dict[np.dtype, Scorer]:
        """Those made so far. Threads that race to make one make equal ones, so no lock is needed."""
        return {}

    def _cluster_means(self, values: Array) -> Array:
        if self.clusters is None:
            return values
        weights = self._summed.weights[0]
        return sum_by(self.clusters, values * weights[:, None]) / sum_by(self.clusters, weights)[:, None]

    def _missing_shares(self, p: int) -> Array | None:
        # The values of the shares matter only in a fit.
        return np.zeros(p) if self.parameters.missing == "partial" else None

    def _places(self, fitted: bool) -> list[BlockInfo] | None:
        if fitted and self.cut.places is None:
            raise ValueError("fitted=True needs the model that was fitted, not a loaded one.")
        return self.cut.places if fitted else None
